//! Whether NetworkPolicies stand in the way of farside's own pods.

use std::collections::BTreeSet;

use farside_catalog::Review;
use farside_model::{Problem, Reason};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::findings::{Findings, Status};
use crate::cluster::Cluster;
use crate::inspect::policy::paths::Paths;
use crate::inspect::policy::{Policies, named_port};
use crate::inspect::survey::Survey;

/// One default-deny policy can shut out thousands of Services.
const MAX_LISTED: usize = 10;

pub async fn check(
    cluster: &Cluster,
    survey: &Survey,
    policies: &kube::Result<Policies>,
    reviews: &[Review],
) -> Findings {
    let mut findings = Findings::about("network policies");
    let found = match policies {
        Ok(policies) if policies.all.is_empty() => return findings,
        Ok(policies) => {
            blocks(cluster, survey, policies, reviews).await.map_err(|e| crate::cluster::reason(&e))
        }
        Err(error) => Err(crate::cluster::reason(error)),
    };
    let unread = |cause| Problem::of(Reason::NotChecked, format!("cannot judge them: {cause}"));
    let problems = found.unwrap_or_else(|cause| vec![unread(cause)]);
    if problems.is_empty() {
        findings.ok("they admit farside's own connections; `trace --from` judges a client's");
    }
    for problem in problems.into_iter().take(MAX_LISTED) {
        findings.add(Status::Warning, problem);
    }
    findings
}

async fn blocks(
    cluster: &Cluster,
    survey: &Survey,
    policies: &Policies,
    reviews: &[Review],
) -> kube::Result<Vec<Problem>> {
    let paths = Paths::new(cluster, policies).await;
    let mut problems = paths.of_farside(&survey.links).await;
    let granted = || reviews.iter().filter(|review| !review.peers.is_empty());
    problems.extend(granted().next().and_then(|_| paths.of_peers()));
    let guarded: BTreeSet<_> = policies.all.iter().filter_map(ResourceExt::namespace).collect();
    for namespace in guarded {
        let here: Vec<_> =
            granted().filter(|review| review.service.namespace == namespace).collect();
        if here.is_empty() {
            continue;
        }
        let (client, all) = (&cluster.client, ListParams::default());
        let services = Api::<Service>::namespaced(client.clone(), &namespace).list(&all).await?;
        let pods = Api::<Pod>::namespaced(client.clone(), &namespace).list(&all).await?;
        let of = |review: &Review| to_export(&paths, review, &services.items, &pods.items);
        problems.extend(here.into_iter().filter_map(of));
    }
    Ok(problems)
}

/// One of its pods stands for all.
fn to_export(
    paths: &Paths,
    review: &Review,
    services: &[Service],
    pods: &[Pod],
) -> Option<Problem> {
    let service = services.iter().find(|service| service.name_any() == review.service.name)?;
    let selector = service.spec.as_ref()?.selector.as_ref().filter(|all| !all.is_empty())?;
    let pod =
        pods.iter().find(|pod| selector.iter().all(|(k, v)| pod.labels().get(k) == Some(v)))?;
    let entry = review.entry.as_ref()?;
    let declared = entry.tcp_ports().filter_map(|port| match port.target_port.as_str() {
        "" => Some(port.port),
        target => target.parse().ok().or_else(|| named_port(pod, target)),
    });
    declared
        .chain(entry.extra_ports.iter().copied())
        .find_map(|port| paths.to_exported(&review.service, pod, port))
}
