//! The read-only account with which a peer reads this cluster's API, and the peer's kubeconfig.
//!
//! Its token is a Secret's, not a requested one: that does not expire, and deleting it revokes it.

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use farside_model::{ClusterName, keys};
use farside_tunnel::certs::certificate_pem;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::flags::{self, Parsed};
use super::install::rbac;
use super::wait::{Patience, Progress};
use super::{objects, peer};
use crate::cluster::Cluster;
use crate::output;

const ACCOUNT_PREFIX: &str = "farside-reader-";

/// What the exporter holds for `importer`. The token's Secret comes last, as it needs its account.
pub fn account(exporter: &Cluster, importer: &ClusterName) -> Vec<Value> {
    let name = account_name(importer);
    let token = json!({
        "metadata": {"annotations": {"kubernetes.io/service-account.name": name}},
        "type": "kubernetes.io/service-account-token",
    });
    let mut all = rbac::reader(&exporter.namespace, &name, importer.as_str());
    all.push(objects::new_in(&exporter.namespace, "v1", "Secret", &name, token));
    all
}

fn account_name(importer: &ClusterName) -> String {
    format!("{ACCOUNT_PREFIX}{importer}")
}

/// Whether the name is that of an account that farside makes.
pub fn is_account(name: &str) -> bool {
    name.starts_with(ACCOUNT_PREFIX)
}

/// What the importer holds for `exporter`.
pub fn kubeconfig_secret(namespace: &str, exporter: &ClusterName, kubeconfig: &str) -> Value {
    let data = json!({keys::KUBECONFIG_KEY: BASE64_STANDARD.encode(kubeconfig)});
    objects::new_in(namespace, "v1", "Secret", &kubeconfig_name(exporter), json!({"data": data}))
}

pub fn kubeconfig_name(exporter: &ClusterName) -> String {
    format!("farside-kubeconfig-{exporter}")
}

pub async fn rehearse(exporter: &Cluster, importer: &ClusterName) -> anyhow::Result<()> {
    for object in account(exporter, importer) {
        objects::rehearse(exporter, &object).await?;
    }
    Ok(())
}

/// Makes the account, which goes when `grant` does, and gives a kubeconfig for it.
pub async fn create(
    exporter: &Cluster,
    importer: &ClusterName,
    grant: Option<&Value>,
    server: &str,
    patience: Patience,
) -> anyhow::Result<String> {
    // Such a token is a function of its account's UID. Once its Secret has been deleted, only a new
    // account keeps the revoked token from coming back.
    let mut parts = account(exporter, importer);
    let mut complete = true;
    for part in parts.iter().filter(|part| part["apiVersion"] == "v1") {
        complete &= objects::find(exporter, part).await?.is_some();
    }
    for part in parts.iter().filter(|part| !complete && part["apiVersion"] == "v1") {
        objects::delete(exporter, part).await?;
    }
    let mut account_uid = None;
    for part in &mut parts {
        grant.inspect(|grant| peer::own(part, grant));
        if part["kind"] == "Secret" {
            part["metadata"]["annotations"]["kubernetes.io/service-account.uid"] =
                json!(account_uid);
        }
        let stored = objects::apply(exporter, part).await?;
        if part["kind"] == "ServiceAccount" {
            account_uid = stored.metadata.uid;
        }
    }
    kubeconfig(exporter, &exporter.namespace, &account_name(importer), server, patience).await
}

/// A kubeconfig with the token in the Secret `name`.
pub async fn kubeconfig(
    exporter: &Cluster,
    namespace: &str,
    name: &str,
    server: &str,
    patience: Patience,
) -> anyhow::Result<String> {
    let secrets = kube::Api::<Secret>::namespaced(exporter.client.clone(), namespace);
    let issued = async || {
        let mut data = secrets.get(name).await?.data.unwrap_or_default();
        Ok(match data.remove("token") {
            Some(token) => Progress::Done((token.0, data.remove("ca.crt").unwrap_or_default().0)),
            None => Progress::Pending("Kubernetes has not filled in its Secret".into()),
        })
    };
    let (token, mut roots) = patience.wait_for(&format!("the token of {name}"), issued).await?;
    output::done(format_args!("the read-only account {name} is ready in {exporter}"));

    // The outside address may be served under another CA than the one that pods see.
    let outside = exporter.config.root_cert.iter().flatten();
    roots.extend(outside.flat_map(|der| format!("\n{}", certificate_pem(der)).into_bytes()));
    ensure!(!roots.is_empty(), "{exporter} does not tell its API server's CA");
    let cluster = objects::without_nulls(json!({
        "server": server,
        "certificate-authority-data": BASE64_STANDARD.encode(roots),
        "tls-server-name": exporter.config.tls_server_name.as_ref().filter(|_| server == address_of(exporter)),
    }));
    let token = String::from_utf8(token).context("the account's token is not text")?;
    Ok(serde_saphyr::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "peer", "cluster": cluster}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": "peer", "context": {"cluster": "peer", "user": name}}],
        "current-context": "peer",
    }))?)
}

/// The address in the kubeconfig that the importer holds for `exporter` already.
pub async fn earlier_address(
    importer: &Cluster,
    exporter: &ClusterName,
) -> anyhow::Result<Option<String>> {
    earlier(importer, exporter, "/clusters/0/cluster/server").await
}

/// The name of the exporter's Secret that its token came from.
pub async fn earlier_token(
    importer: &Cluster,
    exporter: &ClusterName,
) -> anyhow::Result<Option<String>> {
    earlier(importer, exporter, "/users/0/name").await
}

async fn earlier(
    importer: &Cluster,
    exporter: &ClusterName,
    field: &str,
) -> anyhow::Result<Option<String>> {
    let secret =
        objects::find(importer, &kubeconfig_secret(&importer.namespace, exporter, "")).await?;
    let read = || {
        let encoded = secret.as_ref()?.data["data"][keys::KUBECONFIG_KEY].as_str()?;
        let config: Value =
            serde_saphyr::from_slice(&BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        Some(config.pointer(field)?.as_str()?.to_owned())
    };
    Ok(read())
}

/// The address that this command itself uses, if another cluster's pods can use it too.
pub fn default_address(exporter: &Cluster) -> anyhow::Result<String> {
    let address = address_of(exporter);
    let host = exporter.config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let local =
        host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback() || ip.is_unspecified());
    ensure!(
        !local && host != "localhost" && parse_address(&address).is_ok(),
        "another cluster cannot reach the API server of {exporter} at {address}; pass \
         --api-server-address"
    );
    Ok(address)
}

fn address_of(cluster: &Cluster) -> String {
    cluster.config.cluster_url.to_string().trim_end_matches('/').to_owned()
}

pub fn parse_address(text: &str) -> Parsed<String> {
    let url = text.parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    flags::checked(
        text.trim_end_matches('/'),
        url.is_some(),
        "a URL such as https://192.0.2.1:6443",
    )
}
