//! An exporter that runs Linkerd's gateway. Nothing is written there: its multicluster extension
//! has an account for peers already.

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use farside_linkerd::keys;
use farside_model::ClusterName;
use farside_tunnel::certs::TrustRoots;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::json;

use super::exporter::Exporter;
use crate::cluster::{Cluster, ClusterArgs};
use crate::output;
use crate::setup::peer::{Change, Member};
use crate::setup::wait::Patience;
use crate::setup::{flags, reader};

const ISSUER_REMEDY: &str = "give it an issuer under one of them, with `farside install \
                             --issuer-cert FILE --issuer-key FILE --trust-roots FILE`";

#[derive(Args)]
#[command(next_help_heading = "Linking to Linkerd")]
pub struct LinkerdFlags {
    /// What the exporter's gateway speaks [default: farside]
    #[arg(long, value_name = "PROTOCOL", value_enum, ignore_case = true)]
    gateway_protocol: Option<Protocol>,
    /// What the Linkerd cluster is called, in the link and in mirrors' names [default: its context]
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<ClusterName>,
    /// Where Linkerd's control plane runs [default: linkerd]
    #[arg(long, value_name = "NAME", value_parser = flags::namespace)]
    linkerd_namespace: Option<String>,
    /// Where Linkerd's gateway runs [default: linkerd-multicluster]
    #[arg(long, value_name = "NAME", value_parser = flags::namespace)]
    gateway_namespace: Option<String>,
    /// The remote-access account there, whose token the importer gets [default: as before, or
    /// Linkerd's own]
    #[arg(long, value_name = "NAME")]
    service_account_name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Protocol {
    Farside,
    Linkerd,
}

#[derive(Deserialize)]
struct Mesh {
    #[serde(rename = "clusterDomain")]
    domain: String,
    #[serde(rename = "identityTrustAnchorsPEM")]
    anchors: String,
}

impl LinkerdFlags {
    pub fn are_in_use(&self) -> bool {
        self.gateway_protocol == Some(Protocol::Linkerd)
    }

    pub fn names_an_account(&self) -> bool {
        self.service_account_name.is_some()
    }

    pub fn ensure_protocol_stays(&self, link: &Change) -> anyhow::Result<()> {
        ensure!(
            self.gateway_protocol.is_some() || link.field("gatewayProtocol") != "Linkerd",
            "this link leads to Linkerd's gateway: pass --gateway-protocol linkerd to keep it so, \
             or --gateway-protocol farside"
        );
        Ok(())
    }

    pub async fn exporter(
        &self,
        access: &ClusterArgs,
        importer: Option<&Member>,
    ) -> anyhow::Result<Exporter> {
        if self.are_in_use() {
            return self.linkerd(access.connect().await?, importer).await;
        }
        let names = [&self.linkerd_namespace, &self.gateway_namespace, &self.service_account_name];
        ensure!(
            self.cluster_name.is_none() && names.iter().all(|name| name.is_none()),
            "--cluster-name, --linkerd-namespace, --gateway-namespace and --service-account-name \
             need --gateway-protocol linkerd"
        );
        Exporter::farside(access).await
    }

    async fn linkerd(
        &self,
        cluster: Cluster,
        importer: Option<&Member>,
    ) -> anyhow::Result<Exporter> {
        let name = self.cluster_name.clone().or_else(|| cluster.context.parse().ok());
        let name =
            name.with_context(|| format!("{cluster} will not do as a name; pass --cluster-name"))?;
        let control = self.linkerd_namespace.as_deref().unwrap_or(keys::CONTROL_PLANE_NAMESPACE);
        let home = self.gateway_namespace.as_deref().unwrap_or(keys::MULTICLUSTER_NAMESPACE);
        let account = self.service_account_name.as_deref().unwrap_or(keys::REMOTE_ACCESS_ACCOUNT);
        let earlier = match importer.filter(|_| self.service_account_name.is_none()) {
            Some(importer) => reader::earlier_token(&importer.cluster, &name).await?,
            None => None,
        };

        let mesh = mesh(&cluster, control).await?;
        let anchors = TrustRoots::from_pem(&mesh.anchors)
            .with_context(|| format!("the mesh's trust anchors in {cluster} cannot be used"))?;
        let fields = json!({
            "gatewayProtocol": "Linkerd",
            "gatewayIdentity": gateway_identity(&cluster, home).await?,
            "trustRoots": anchors.to_pem(),
            "clusterDomain": mesh.domain,
        });
        Ok(Exporter {
            name,
            domain: mesh.domain,
            gateway: (home.to_owned(), keys::GATEWAY.to_owned()),
            member: None,
            token: Some((home.to_owned(), token_secret(&cluster, home, account, earlier).await?)),
            fields,
            cluster,
        })
    }
}

/// Linkerd's gateway has no grants: it admits whoever has a certificate under the mesh's anchors.
pub async fn ensure_trusted(
    exporter: &Exporter,
    importer: Option<&Member>,
    patience: Patience,
) -> anyhow::Result<()> {
    let Some(importer) = importer else {
        output::warning(format_args!(
            "the importer's certificate must chain to the mesh's trust anchors: {ISSUER_REMEDY}"
        ));
        return Ok(());
    };
    let anchors = TrustRoots::from_pem(exporter.fields["trustRoots"].as_str().unwrap_or(""))?;
    let own = TrustRoots::from_pem(importer.roots(patience).await?)?;
    let count = |roots: &TrustRoots| roots.summaries().count();
    ensure!(
        count(&anchors.union(&own)) < count(&anchors) + count(&own),
        "Linkerd's gateway in {} would refuse {}, whose certificates do not chain to the mesh's \
         trust anchors; {ISSUER_REMEDY}",
        exporter.name,
        importer.name()
    );
    Ok(())
}

async fn mesh(cluster: &Cluster, namespace: &str) -> anyhow::Result<Mesh> {
    let what = format!("the ConfigMap {namespace}/{}", keys::CONFIG_MAP);
    let maps = Api::<ConfigMap>::namespaced(cluster.client.clone(), namespace);
    let found = maps.get_opt(keys::CONFIG_MAP).await;
    let found = found.with_context(|| format!("cannot read {what} in {cluster}"))?;
    let values = found.and_then(|map| map.data?.remove("values")).with_context(|| {
        format!("{cluster} lacks {what}; install Linkerd there, or pass --linkerd-namespace")
    })?;
    let mut mesh: Mesh = serde_saphyr::from_str(&values).ok().with_context(|| {
        format!("{what} in {cluster} lacks clusterDomain or identityTrustAnchorsPEM")
    })?;
    // With an external CA the values hold no anchors, and only the proxies' own bundle does.
    if mesh.anchors.trim().is_empty() {
        let bundle = maps.get(keys::TRUST_BUNDLE).await;
        let bundle =
            bundle.with_context(|| format!("cannot read the mesh's trust anchors in {cluster}"))?;
        mesh.anchors =
            bundle.data.and_then(|mut data| data.remove("ca-bundle.crt")).unwrap_or_default();
    }
    Ok(mesh)
}

async fn gateway_identity(cluster: &Cluster, namespace: &str) -> anyhow::Result<String> {
    let what = format!("the Service {namespace}/{}", keys::GATEWAY);
    let services = Api::<Service>::namespaced(cluster.client.clone(), namespace);
    let found = services.get_opt(keys::GATEWAY).await;
    let found = found.with_context(|| format!("cannot read {what} in {cluster}"))?;
    let service = found.with_context(|| {
        format!("{cluster} lacks {what}; run `linkerd multicluster install`, or pass --gateway-namespace")
    })?;
    let identity = service.annotations().get(keys::GATEWAY_IDENTITY).filter(|id| !id.is_empty());
    identity.cloned().with_context(|| {
        format!("{what} in {cluster} lacks the annotation {}", keys::GATEWAY_IDENTITY)
    })
}

/// The Secret that the importer has its token from or, lacking that, one of `account`.
async fn token_secret(
    cluster: &Cluster,
    namespace: &str,
    account: &str,
    earlier: Option<String>,
) -> anyhow::Result<String> {
    let tokens = ListParams::default().fields("type=kubernetes.io/service-account-token");
    let secrets = Api::<Secret>::namespaced(cluster.client.clone(), namespace);
    let listed = secrets.list_metadata(&tokens).await;
    let listed =
        listed.with_context(|| format!("cannot list the Secrets of {namespace} in {cluster}"))?;
    if let Some(name) = earlier.filter(|name| !reader::is_account(name)) {
        ensure!(
            listed.iter().any(|secret| secret.name_any() == name),
            "{cluster} no longer has the link's token {namespace}/{name}; pass \
             --service-account-name"
        );
        return Ok(name);
    }
    let owner = "kubernetes.io/service-account.name";
    let found = listed.iter().find(|s| s.annotations().get(owner).is_some_and(|o| o == account));
    found.map(ResourceExt::name_any).with_context(|| {
        format!(
            "{cluster} has no token of the account {namespace}/{account}; make one with `linkerd \
             multicluster allow`, and pass --service-account-name"
        )
    })
}
