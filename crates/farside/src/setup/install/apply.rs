//! `install --apply`: rehearse everything, then write, then wait.

use anyhow::ensure;
use farside_model::keys;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::manifests;
use super::values::Values;
use crate::cluster::Cluster;
use crate::output;
use crate::setup::objects;
use crate::setup::wait::{Patience, Progress};

pub async fn all(
    cluster: &Cluster,
    wanted: &[Value],
    unwanted: &[Value],
    patience: Patience,
) -> anyhow::Result<()> {
    let (peers, parts): (Vec<_>, Vec<_>) =
        wanted.iter().partition(|object| object["apiVersion"] == "farside.dev/v1");
    rehearse(cluster, &parts).await?;
    for object in parts {
        objects::apply(cluster, object).await?;
    }
    for object in unwanted {
        objects::delete(cluster, object).await?;
    }
    for crd in manifests::crds() {
        let established = async || {
            let live =
                objects::find(cluster, &crd).await?.map(|live| live.data).unwrap_or_default();
            let mut conditions = live["status"]["conditions"].as_array().into_iter().flatten();
            Ok(match conditions.any(|c| c["type"] == "Established" && c["status"] == "True") {
                true => Progress::Done(()),
                false => Progress::Pending("the API server does not serve it yet".into()),
            })
        };
        patience.wait_for(&objects::title(&crd), established).await?;
    }
    for object in peers {
        objects::apply(cluster, object).await?;
    }
    output::done(format_args!("applied {} objects in {cluster}", wanted.len()));
    Ok(())
}

async fn rehearse(cluster: &Cluster, wanted: &[&Value]) -> anyhow::Result<()> {
    let namespace = objects::find(cluster, &manifests::namespace()).await?;
    ensure!(
        namespace.as_ref().is_none_or(|found| found.metadata.deletion_timestamp.is_none()),
        "the namespace farside in {cluster} is being deleted; install again once it is gone"
    );
    for &object in wanted {
        let mut object = object.clone();
        // Nothing can be tried in a namespace that does not exist yet.
        if namespace.is_none() && object["metadata"]["namespace"].is_string() {
            object["metadata"]["namespace"] = "default".into();
            match objects::rehearse(cluster, &object).await {
                // A policy of that other namespace says nothing about ours.
                Err(error) if is_forbidden(&error) => {}
                outcome => outcome?,
            }
        } else {
            objects::rehearse(cluster, &object).await?;
        }
    }
    Ok(())
}

fn is_forbidden(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_forbidden())
}

pub async fn wait_until_running(
    cluster: &Cluster,
    values: &Values,
    patience: Patience,
) -> anyhow::Result<()> {
    let issuer = &values.identity.issuer_secret;
    if !issuer.is_empty() && cluster.own::<Secret>().get_metadata_opt(issuer).await?.is_none() {
        output::warning(format_args!(
            "the gateway starts once the Secret {issuer} exists in the namespace farside"
        ));
        return Ok(());
    }
    for (name, pods) in
        [(keys::CONTROLLER, keys::CONTROLLER_PODS), (keys::GATEWAY, keys::GATEWAY_PODS)]
    {
        let what = format!("the Deployment {name}");
        patience.wait_for(&what, async || rollout(cluster, name, pods).await).await?;
    }
    output::done(format_args!("farside runs in {cluster} as {}", values.cluster_name));
    Ok(())
}

async fn rollout(cluster: &Cluster, name: &str, pods: &str) -> anyhow::Result<Progress<()>> {
    let deployment = cluster.own::<Deployment>().get(name).await?;
    let wanted = deployment.spec.and_then(|spec| spec.replicas).unwrap_or(1);
    let status = deployment.status.unwrap_or_default();
    let counts = [status.replicas, status.updated_replicas, status.available_replicas];
    if status.observed_generation >= deployment.metadata.generation && counts == [Some(wanted); 3] {
        return Ok(Progress::Done(()));
    }
    let refused = status.conditions.into_iter().flatten().find(|c| c.type_ == "ReplicaFailure");
    let pods = cluster.own::<Pod>().list(&ListParams::default().labels(pods)).await?;
    let trouble = refused.and_then(|c| c.message).or_else(|| pods.iter().find_map(trouble));
    Ok(Progress::Pending(trouble.unwrap_or_else(|| "its new pods are not ready yet".into())))
}

/// Why a pod is not running, unless it is only starting.
fn trouble(pod: &Pod) -> Option<String> {
    let status = json!(pod.status);
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let unscheduled = conditions.find(|c| c["type"] == "PodScheduled" && c["status"] == "False");
    let container = &status["containerStatuses"][0];
    let state = unscheduled.unwrap_or(&container["state"]["waiting"]);
    let reason = state["reason"].as_str().filter(|reason| *reason != "ContainerCreating")?;
    let last_words = container["lastState"]["terminated"]["message"].as_str();
    let detail = last_words.and_then(|log| log.lines().last()).or(state["message"].as_str());
    Some(format!("the pod {} is in {reason} ({})", pod.name_any(), detail.unwrap_or("no detail")))
}
