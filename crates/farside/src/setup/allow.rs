//! `farside allow`: the grant that lets one cluster use another's Services.

use clap::Args;
use farside_model::{ClusterGrant, ClusterGrantSpec, ObjectKey, keys};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use super::flags::{self, List, Parsed};
use super::peer::{Change, Member};
use super::wait::Patience;
use super::yaml;
use crate::cluster::{Cluster, ClusterArgs};
use crate::output;

const MAX_SHOWN: usize = 20;

/// Print or apply the grant that lets this cluster use another's Services
///
/// --context is the importing cluster. The grant belongs in the exporting one, and holds no secret.
#[derive(Args)]
#[command(after_help = "Examples:
  farside allow --context east > grant-for-west.yaml
  farside allow --context east --into west --namespaces web --services db/mongo")]
pub struct Allow {
    /// Apply the grant in this context, instead of printing it; fields without a flag stay
    #[arg(long, value_name = "CONTEXT")]
    into: Option<String>,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    grant: GrantFields,
}

#[derive(Args)]
#[command(next_help_heading = "The grant's fields (lists are comma-separated; \"\" empties one)")]
pub struct GrantFields {
    /// The namespaces whose labelled Services are shared [default: *, which is all]
    #[arg(long, value_name = "NAMESPACES", value_parser = flags::list(namespace_or_all))]
    namespaces: Vec<List>,
    /// Services, as NAMESPACE/NAME, that are shared without a label
    #[arg(long, value_name = "SERVICES", value_parser = flags::list(flags::service))]
    services: Vec<List>,
}

impl Allow {
    pub async fn run(self, access: &ClusterArgs) -> anyhow::Result<()> {
        let importer = Member::connect(access).await?;
        let Some(context) = &self.into else {
            return yaml::print(&[self.grant.change(&importer, None, self.patience).await?.wanted]);
        };
        let exporter = Member::connect(&access.with_context(context)).await?;
        exporter.ensure_is_not(&importer.cluster, importer.name())?;
        let grant = self.grant.change(&importer, Some(&exporter.cluster), self.patience).await?;
        grant.ensure_is_ours(&exporter.cluster)?;
        show_shared(&exporter, &grant).await?;
        grant.apply(&exporter.cluster).await.map(drop)
    }
}

impl GrantFields {
    pub fn are_given(&self) -> bool {
        !(self.namespaces.is_empty() && self.services.is_empty())
    }

    /// The grant for `importer`, on top of the one that `exporter` has.
    pub async fn change(
        &self,
        importer: &Member,
        exporter: Option<&Cluster>,
        patience: Patience,
    ) -> anyhow::Result<Change> {
        let mut grant = Change::start::<ClusterGrant>(importer.name(), exporter).await?;
        let default = grant.is_new().then(|| vec!["*".to_owned()]);
        grant.set(json!({
            "namespaces": flags::joined(&self.namespaces).or(default),
            "services": flags::joined(&self.services),
        }))?;
        grant.pin(importer.roots(patience).await?)?;
        Ok(grant)
    }
}

/// Says which of the exporter's Services the grant covers today.
pub async fn show_shared(exporter: &Member, grant: &Change) -> anyhow::Result<()> {
    let spec: ClusterGrantSpec = serde_json::from_value(grant.wanted["spec"].clone())?;
    let (name, peer) = (exporter.name(), super::objects::name(&grant.wanted));
    let not_mirrors = format!("{}!={}", keys::MANAGED_BY, keys::MANAGER);
    let params = ListParams::default().labels(&not_mirrors);
    let services = match exporter.cluster.all::<Service>().list_metadata(&params).await {
        Ok(services) => services,
        Err(error) => {
            let reason = crate::cluster::reason(&error);
            output::warning(format_args!("cannot show what {name} will share: {reason}"));
            return Ok(());
        }
    };
    let keyed = services.iter().map(|service| (ObjectKey::of(&service.metadata), service.labels()));
    let shared: Vec<String> = keyed
        .filter(|(key, labels)| spec.covers(key, labels))
        .map(|(key, _)| key.to_string())
        .collect();
    let mut shown = shared.iter().take(MAX_SHOWN).cloned().collect::<Vec<_>>().join(", ");
    if shared.len() > MAX_SHOWN {
        shown += &format!(" and {} more", shared.len() - MAX_SHOWN);
    }
    if shared.is_empty() {
        shown =
            format!("no Service yet; export one with the label {}=true", keys::EXPORT_LABELS[0]);
    }
    output::progress(format_args!("  {name} will share with {peer}: {shown}"));
    for missing in spec.services.iter().filter(|service| !shared.contains(service)) {
        output::warning(format_args!("the grant names {missing}, which {name} does not have"));
    }
    Ok(())
}

fn namespace_or_all(text: &str) -> Parsed<String> {
    if text == "*" { Ok(text.to_owned()) } else { flags::namespace(text) }
}
