//! The operator's own issuer: from files, or in a Secret that exists or will.

use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, ValueHint};
use farside_model::keys;
use farside_tunnel::certs::{Issuer, TrustRoots};
use serde_json::{Value, json};

use super::values::{ISSUER_SECRET, Values};
use crate::setup::{objects, yaml};

#[derive(Args)]
#[command(next_help_heading = "Shared trust root (without these, the cluster makes its own CA)")]
pub struct IssuerArgs {
    /// This cluster's issuer: a CA certificate under the shared root, with any intermediates
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "issuer_key")]
    issuer_cert: Option<PathBuf>,
    /// The issuer's private key
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "issuer_cert")]
    issuer_key: Option<PathBuf>,
    /// The shared root, unless --issuer-cert holds it
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "issuer_cert")]
    trust_roots: Option<PathBuf>,
    /// A Secret in farside's namespace with tls.crt, tls.key and ca.crt; it may come later
    #[arg(long, value_name = "NAME")]
    issuer_secret: Option<String>,
}

impl IssuerArgs {
    /// The Secret that these flags choose over the `given` values, if they choose one.
    pub fn secret_name(&self, given: &Value) -> Option<&str> {
        let unnamed = given["identity"]["issuerSecret"].as_str().is_none_or(str::is_empty);
        self.issuer_secret
            .as_deref()
            .or((unnamed && self.issuer_cert.is_some()).then_some(ISSUER_SECRET))
    }

    /// The Secret that the files make, once peers would accept what it signs.
    pub fn secret(&self, values: &Values) -> anyhow::Result<Option<Value>> {
        let (Some(cert), Some(key)) = (&self.issuer_cert, &self.issuer_key) else {
            return Ok(None);
        };
        let name = &values.identity.issuer_secret;
        anyhow::ensure!(!name.is_empty(), "--issuer-cert needs a Secret's name to be kept under");
        anyhow::ensure!(
            !values.identity.cert_manager.is_in_use(),
            "cert-manager fills the Secret {name}; leave out --issuer-cert, or identity.certManager"
        );
        let roots = self.trust_roots.as_deref().map(read_roots).transpose()?.unwrap_or_default();
        let cluster = values.cluster_name.as_str();
        let issuer =
            Issuer::from_pem(cluster, yaml::read_bytes(cert)?, yaml::read_bytes(key)?, roots)
                .with_context(|| {
                    format!("{} and {} are no usable issuer", cert.display(), key.display())
                })?;
        let data = json!({
            "tls.crt": BASE64_STANDARD.encode(issuer.chain_pem()),
            "tls.key": BASE64_STANDARD.encode(issuer.key_pem()),
            keys::ROOTS_KEY: BASE64_STANDARD.encode(issuer.roots().to_pem()),
        });
        let content = json!({"type": "kubernetes.io/tls", "data": data});
        Ok(Some(objects::new_in(values.namespace(), "v1", "Secret", name, content)))
    }
}

fn read_roots(path: &Path) -> anyhow::Result<String> {
    let roots = TrustRoots::from_pem(yaml::read_bytes(path)?);
    Ok(roots.with_context(|| format!("{} holds no usable root", path.display()))?.to_pem())
}
