//! The custom resources, the two Deployments, the leader and the installed version.

use farside_model::{ClusterGrant, ClusterLink, Problem, keys};
use farside_runtime::VERSION;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;

use super::findings::{Findings, Status};
use crate::cluster::{Cluster, Installation};
use crate::inspect::survey::{Link, Survey};

const AREA: &str = "installation";
pub const REINSTALL: &str = "run `farside install` or `helm upgrade` again";

/// No fault in a cluster whose links all belong to another system.
pub fn absent(cluster: &Cluster, survey: &Survey) -> Findings {
    let mut findings = Findings::about(AREA);
    if survey.links.is_empty() || survey.links.iter().any(|link| link.kind == Link::KIND) {
        let message =
            format!("farside is not installed in {cluster}: it has no {}", keys::CONFIG_MAP);
        findings.fail("NotInstalled", message, "run `farside install`, or check the context");
    }
    findings
}

pub async fn check(
    cluster: &Cluster,
    installed: &Installation,
    leader: &Result<String, Problem>,
) -> Findings {
    let mut findings = Findings::about(AREA);
    let Installation { name, domain, version } = installed;
    findings.ok(format!("farside {version} is installed as {name}, with the domain {domain}"));
    if version != VERSION {
        let message = format!("this command is version {VERSION}, and the cluster has {version}");
        findings.warn("VersionDiffers", message, format!("use the same version, or {REINSTALL}"));
    }
    let one = ListParams::default().limit(1);
    let links = cluster.all::<ClusterLink>().list_metadata(&one).await.map(drop);
    let grants = cluster.all::<ClusterGrant>().list_metadata(&one).await.map(drop);
    for (kind, listed) in [("clusterlinks", links), ("clustergrants", grants)] {
        if matches!(&listed, Err(kube::Error::Api(status)) if status.code == 404) {
            findings.fail("CrdMissing", format!("the CRD {kind}.farside.dev is gone"), REINSTALL);
        }
    }
    deployment(cluster, keys::CONTROLLER, keys::CONTROLLER_PODS, &mut findings).await;
    deployment(cluster, keys::GATEWAY, keys::GATEWAY_PODS, &mut findings).await;
    match leader {
        Ok(pod) => findings.ok(format!("{pod} leads, and answers")),
        Err(problem) => findings.add(Status::Failed, problem.clone()),
    }
    findings
}

async fn deployment(cluster: &Cluster, name: &str, selector: &str, findings: &mut Findings) {
    let Some(found) = findings.read(name, cluster.own::<Deployment>().get_opt(name).await) else {
        return;
    };
    let Some(deployment) = found else {
        let message = format!("the Deployment {name} does not exist");
        return findings.fail("DeploymentMissing", message, REINSTALL);
    };
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    if wanted == 0 {
        let remedy = format!("run `kubectl -n farside scale deploy/{name} --replicas=2`");
        return findings.fail("ScaledToZero", format!("{name} is scaled to zero"), remedy);
    }
    let pods = cluster.own::<Pod>().list(&ListParams::default().labels(selector)).await;
    let Some(pods) = findings.read("farside's pods", pods) else { return };
    let staying = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let (ready, unready): (Vec<_>, Vec<_>) = staying.partition(|pod| holds(pod, "Ready"));
    let summary = format!("{name} has {} of {wanted} pods ready", ready.len());
    let fault = match unready.first() {
        Some(pod) => why_unready(pod),
        None if ready.len() < wanted as usize => why_absent(&deployment),
        None => return findings.ok(summary),
    };
    // Pods that are merely starting are routine while others serve.
    let routine = !ready.is_empty() && fault.reason == "PodsNotReady";
    findings.add(
        if routine { Status::Warning } else { Status::Failed },
        Problem::new(&fault.reason, format!("{summary}: {}", fault.message), fault.remedy),
    );
}

pub fn holds(pod: &Pod, kind: &str) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == kind && condition.status == "True")
}

fn why_unready(pod: &Pod) -> Problem {
    let (name, status) = (pod.name_any(), pod.status.clone().unwrap_or_default());
    let mut conditions = status.conditions.into_iter().flatten();
    if let Some(unplaced) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False") {
        let message = format!("{name} has no node ({})", unplaced.message.unwrap_or_default());
        return Problem::new("Unschedulable", message, "free a node, or relax the pods' placement");
    }
    let containers = status.container_statuses.into_iter().flatten();
    let mut waiting = containers.filter_map(|c| Some((c.image, c.state?.waiting?.reason?)));
    let log = format!("read `kubectl -n farside logs {name}`");
    match waiting.next() {
        Some((image, reason)) if reason.contains("Image") => Problem::new(
            "ImageUnavailable",
            format!("{name} cannot pull {image} ({reason})"),
            "push the image where the nodes reach it, or install with another or a pull secret",
        ),
        Some((_, reason)) if reason != "ContainerCreating" => {
            Problem::new("PodFailing", format!("{name} does not run ({reason})"), log)
        }
        _ if holds(pod, "ContainersReady") => Problem::new(
            "PodsNotReady",
            format!("{name} waits for the controller to list it in the mirrors"),
            "see that a controller leads, and that it may write EndpointSlices and pods/status",
        ),
        _ => Problem::new("PodsNotReady", format!("{name} is not ready"), log),
    }
}

fn why_absent(deployment: &Deployment) -> Problem {
    let mut conditions = deployment.status.iter().flat_map(|s| s.conditions.iter().flatten());
    match conditions.find(|c| c.type_ == "ReplicaFailure").and_then(|c| c.message.as_ref()) {
        Some(refusal) => Problem::new("PodsRefused", refusal, "lift that quota or policy"),
        None => Problem::new(
            "PodsNotReady",
            "the others do not exist yet",
            "wait a moment, then read `kubectl -n farside get events`",
        ),
    }
}
