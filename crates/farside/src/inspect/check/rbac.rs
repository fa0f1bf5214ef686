//! Asks the API server whether each component may do what it has to.

use farside_model::keys;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;

use super::findings::Findings;
use super::installation::REINSTALL;
use crate::cluster::Cluster;
use crate::inspect::explain;

const AT_ONCE: usize = 8;
const OWN: &str = keys::NAMESPACE;
const ALL: &str = "";

/// A namespace, a resource as `plural[.group][/subresource]`, an object's name, and verbs.
type Need = (&'static str, &'static str, &'static str, &'static str);

const CONTROLLER: &[Need] = &[
    (ALL, "services", ALL, "get list watch create update delete"),
    (ALL, "endpoints", ALL, "get list watch create update delete"),
    (ALL, "endpointslices.discovery.k8s.io", ALL, "get list watch create update delete"),
    (ALL, "namespaces", ALL, "list watch"),
    (ALL, "clusterlinks.farside.dev", ALL, "list watch"),
    (ALL, "clusterlinks.farside.dev/status", ALL, "update"),
    (OWN, "configmaps", ALL, "get list watch create update"),
    (OWN, "secrets", ALL, "get list watch create update"),
    (OWN, "leases.coordination.k8s.io", ALL, "create"),
    (OWN, "leases.coordination.k8s.io", keys::LEASE, "get update"),
    (OWN, "pods", ALL, "list watch"),
    (OWN, "pods/status", ALL, "patch"),
];

const GATEWAY: &[Need] = &[
    (ALL, "services", ALL, "list watch"),
    (ALL, "endpointslices.discovery.k8s.io", ALL, "list watch"),
    (ALL, "pods", ALL, "list watch"),
    (ALL, "clusterlinks.farside.dev", ALL, "list watch"),
    (ALL, "clustergrants.farside.dev", ALL, "list watch"),
    (OWN, "configmaps", ALL, "list watch"),
    (OWN, "secrets", keys::LEAF_SECRET, "list watch"),
];

pub async fn check(cluster: &Cluster) -> Findings {
    let mut findings = Findings::about("rbac");
    for (account, needs) in [(keys::CONTROLLER, CONTROLLER), (keys::GATEWAY, GATEWAY)] {
        match denied(cluster, account, needs).await {
            Ok(denied) if denied.is_empty() => findings.ok(format!("{account} has its rights")),
            Ok(denied) => {
                let message = format!("{account} may not {}", explain::list(denied));
                findings.fail("RbacMissing", message, format!("{REINSTALL}, to restore its roles"));
            }
            Err(error) => findings.warn(
                "NotChecked",
                format!("cannot review {account}'s rights: {}", crate::cluster::reason(&error)),
                "run the check as a user who may create subjectaccessreviews",
            ),
        }
    }
    findings
}

async fn denied(cluster: &Cluster, account: &str, needs: &[Need]) -> kube::Result<Vec<String>> {
    let reviews = needs.iter().map(|need| async move {
        let mut verbs = Vec::new();
        for verb in need.3.split(' ') {
            let answer =
                cluster.all().create(&PostParams::default(), &review(account, need, verb)).await?;
            if !answer.status.is_some_and(|status| status.allowed) {
                verbs.push(verb);
            }
        }
        Ok::<_, kube::Error>((!verbs.is_empty()).then(|| format!("{} {}", verbs.join("/"), need.1)))
    });
    let denied: Vec<_> = stream::iter(reviews).buffered(AT_ONCE).try_collect().await?;
    Ok(denied.into_iter().flatten().collect())
}

fn review(account: &str, (namespace, resource, name, _): &Need, verb: &str) -> SubjectAccessReview {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let accounts = "system:serviceaccounts";
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{OWN}:{account}")),
        groups: Some(vec![
            accounts.to_owned(),
            format!("{accounts}:{OWN}"),
            "system:authenticated".to_owned(),
        ]),
        resource_attributes: Some(ResourceAttributes {
            namespace: Some((*namespace).to_owned()),
            group: Some(group.to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            name: Some((*name).to_owned()),
            verb: Some(verb.to_owned()),
            ..ResourceAttributes::default()
        }),
        ..SubjectAccessReviewSpec::default()
    };
    SubjectAccessReview { spec, ..SubjectAccessReview::default() }
}
