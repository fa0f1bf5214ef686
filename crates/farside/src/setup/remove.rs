//! `farside unlink` and `farside revoke`.

use anyhow::{Context, anyhow};
use clap::Args;
use farside_model::{ClusterGrant, ClusterLink, ClusterName, keys};
use k8s_openapi::api::core::v1::Service;
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::wait::{Patience, Progress};
use super::{manager, objects, reader};
use crate::cluster::{Cluster, ClusterArgs};
use crate::output;

/// Remove a link, and with it the link's mirrors
#[derive(Args)]
#[command(after_help = "Example:\n  farside unlink west --context east")]
pub struct Unlink {
    /// The exporting cluster, which the link is named after
    name: ClusterName,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    patience: Patience,
}

/// Remove a grant, which ends that cluster's connections, and any read-only account that it has
#[derive(Args)]
#[command(after_help = "Example:\n  farside revoke east --context west")]
pub struct Revoke {
    /// The importing cluster, which the grant is named after
    name: ClusterName,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Args)]
pub struct Consent {
    /// Do not ask first; without a terminal, nothing is asked anyway
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    pub fn ask(&self, question: String) -> anyhow::Result<()> {
        if self.yes { Ok(()) } else { output::confirm(question) }
    }
}

impl Unlink {
    pub async fn run(self, access: &ClusterArgs) -> anyhow::Result<()> {
        let (cluster, name) = (access.connect().await?, &self.name);
        let link = peer_object::<ClusterLink>(name);
        let Some(live) = objects::find(&cluster, &link).await? else {
            return Err(missing::<ClusterLink>(&cluster, name).await);
        };
        manager::ensure_removable(&cluster, &json!(live)).await?;
        let uid = live.uid().unwrap_or_default();
        let count = mirrors_of(&cluster, &uid).await?;
        self.consent.ask(format!(
            "Remove the link to {name} from {cluster}, with its {count} Services and their addresses?"
        ))?;
        objects::delete(&cluster, &link).await?;
        objects::delete(&cluster, &reader::kubeconfig_secret(&cluster.namespace, name, "")).await?;
        let gone = async || {
            Ok(match mirrors_of(&cluster, &uid).await? {
                0 => Progress::Done(()),
                left => Progress::Pending(format!("{left} left")),
            })
        };
        self.patience.wait_for("the link's mirrors to go", gone).await?;
        output::done(format_args!("removed the link to {name} and its mirrors from {cluster}"));
        output::progress(format_args!("  its grant in {name} stays until `farside revoke` there"));
        Ok(())
    }
}

impl Revoke {
    pub async fn run(self, access: &ClusterArgs) -> anyhow::Result<()> {
        let (cluster, name) = (access.connect().await?, &self.name);
        let mut present = Vec::new();
        for object in
            [peer_object::<ClusterGrant>(name)].into_iter().chain(reader::account(&cluster, name))
        {
            if let Some(live) = objects::find(&cluster, &object).await? {
                manager::ensure_removable(&cluster, &json!(live)).await?;
                present.push(object);
            }
        }
        if present.is_empty() {
            return Err(missing::<ClusterGrant>(&cluster, name).await);
        }
        self.consent
            .ask(format!("End the access of {name} to {cluster}, and its open connections?"))?;
        for object in &present {
            objects::delete(&cluster, object).await?;
        }
        output::done(format_args!("{name} has no access to {cluster} any more"));
        Ok(())
    }
}

fn peer_object<K: Resource<DynamicType = ()>>(name: &ClusterName) -> Value {
    objects::new(&K::api_version(&()), &K::kind(&()), name.as_str(), json!({}))
}

async fn mirrors_of(cluster: &Cluster, link_uid: &str) -> anyhow::Result<usize> {
    let params = ListParams::default().labels(&format!("{}={}", keys::MANAGED_BY, keys::MANAGER));
    let mirrors = cluster.all::<Service>().list_metadata(&params).await;
    let mirrors = mirrors.with_context(|| format!("cannot list the mirrors in {cluster}"))?;
    let owned = |mirror: &&PartialObjectMeta<Service>| {
        mirror.owner_references().iter().any(|owner| owner.uid == link_uid)
    };
    Ok(mirrors.iter().filter(owned).count())
}

/// The names of all links or grants; none where their definition is missing.
pub async fn names<K>(cluster: &Cluster) -> anyhow::Result<Vec<String>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    match cluster.all::<K>().list_metadata(&ListParams::default()).await {
        Ok(list) => Ok(list.iter().map(ResourceExt::name_any).collect()),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        Err(error) => {
            Err(error).with_context(|| format!("cannot list {} in {cluster}", K::plural(&())))
        }
    }
}

async fn missing<K>(cluster: &Cluster, name: &ClusterName) -> anyhow::Error
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    match cluster.installation().await.and(names::<K>(cluster).await) {
        Ok(known) => {
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            anyhow!("{cluster} has no {} named {name}; it has {known}", K::kind(&()))
        }
        Err(error) => error,
    }
}
