//! What this cluster's network plugin or cloud cannot do for farside as it is set up.

use std::collections::BTreeSet;

use farside_model::routes::{PORTS, SHARD_LABEL, Shard};
use farside_model::{ObjectKey, Problem, Reason, keys};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Service};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPort};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::findings::Findings;
use crate::cluster::Cluster;
use crate::inspect::explain::list;
use crate::inspect::platform::{Cilium, Platform};
use crate::inspect::policy::Policies;
use crate::inspect::survey::Survey;

const AWS: &str = "service.beta.kubernetes.io/aws-load-balancer";
const AWS_READINESS_GATE: &str = "elbv2.k8s.aws/pod-readiness-gate-inject";

pub async fn check(
    cluster: &Cluster,
    platform: &Platform,
    survey: &Survey,
    policies: &kube::Result<Policies>,
) -> Findings {
    let mut findings = Findings::about("platform");
    let names = platform.names();
    if !names.is_empty() {
        findings.ok(format!("found {}; see the manual's page on platforms", list(names)));
    }
    let policies = policies.as_ref().map_or(&[][..], |policies| &policies.all);
    let mut problems = Vec::new();
    if platform.has_ovn {
        let message = "OVN-Kubernetes may send the connections of these names astray";
        let names = cluster_ip_names(cluster, survey, true).await;
        problems.extend(about(Reason::MergeUnsupported, message, names));
    }
    if let Some(cilium) = &platform.cilium {
        problems.extend(on_cilium(cluster, cilium, survey, policies).await);
    }
    if platform.has_vpc_policies {
        let message =
            "these policies open the route ports, and the VPC CNI sees ClusterIPs instead";
        let names = policies.iter().filter(|policy| lacks_service_range(policy));
        problems.extend(about(Reason::ServiceRangeNotAllowed, message, keys_of(names)));
    }
    problems.extend(on_aws(cluster).await.unwrap_or_default());
    problems.into_iter().for_each(|problem| findings.raise(problem));
    findings
}

fn about(reason: Reason, message: &str, names: Vec<ObjectKey>) -> Option<Problem> {
    (!names.is_empty()).then(|| Problem::of(reason, format!("{message}: {}", list(names))))
}

fn keys_of<'a>(policies: impl Iterator<Item = &'a NetworkPolicy>) -> Vec<ObjectKey> {
    policies.map(|policy| ObjectKey::of(&policy.metadata)).collect()
}

/// The shared names with a ClusterIP that lead to several links or, if `with_local`, to local pods.
async fn cluster_ip_names(cluster: &Cluster, survey: &Survey, with_local: bool) -> Vec<ObjectKey> {
    let shared = survey.services().filter(|(_, service)| !service.headless);
    let shared = shared.filter_map(|(_, service)| service.original_name.as_ref());
    let spread = shared.filter(|name| name.links.len() > 1 || with_local && name.merge.is_some());
    let mut found = Vec::new();
    for name in spread.map(|name| &name.service).collect::<BTreeSet<_>>() {
        let services = Api::<Service>::namespaced(cluster.client.clone(), &name.namespace);
        if services.get(&name.name).await.is_ok_and(|s| !farside_plan::object::is_headless(&s)) {
            found.push(name.clone());
        }
    }
    found
}

async fn on_cilium(
    cluster: &Cluster,
    cilium: &Cilium,
    survey: &Survey,
    policies: &[NetworkPolicy],
) -> Vec<Problem> {
    let mut problems = Vec::new();
    if cilium.is_before((1, 18)) {
        let message = "this Cilium uses only one of the links behind each of these names";
        let names = cluster_ip_names(cluster, survey, false).await;
        problems.extend(about(Reason::LinksCollapse, message, names));
        if !cilium.balances_sockets && !survey.links.is_empty() {
            let message = "this Cilium resets the connections of a gateway pod that drains";
            problems.push(Problem::of(Reason::DrainCutShort, message));
        }
    }
    if cilium.is_before((1, 16)) {
        let message = "this Cilium ignores the range of route ports in these policies";
        let ranged = policies.iter().filter(|policy| {
            let Some(spec) = &policy.spec else { return false };
            let ingress = spec.ingress.iter().flatten().map(|rule| &rule.ports);
            ingress.chain(spec.egress.iter().flatten().map(|rule| &rule.ports)).any(are_route_ports)
        });
        problems.extend(about(Reason::PortRangeIgnored, message, keys_of(ranged)));
    }
    let shards = cluster.own::<ConfigMap>().list(&ListParams::default().labels(SHARD_LABEL)).await;
    let shards = shards.iter().flatten().filter_map(|map| Shard::from_config_map(map).ok());
    let routes = shards.map(|shard| shard.routes.len()).sum();
    let gateway = cluster.own::<Deployment>().get(keys::GATEWAY).await.ok();
    let replicas = gateway.and_then(|gateway| gateway.spec?.replicas?.try_into().ok());
    problems.extend(map_filling(routes, replicas.unwrap_or(2), cilium.map_size));
    problems
}

/// In a rollout, a route port has an entry of its own and one for each old and new pod. The rest
/// of the cluster needs room too.
fn map_filling(routes: usize, replicas: usize, map_size: usize) -> Option<Problem> {
    let entries = routes * (1 + 2 * replicas);
    (entries > map_size / 4 * 3).then(|| {
        let message = format!("a gateway rollout takes {entries} of Cilium's {map_size} entries");
        Problem::of(Reason::ServiceMapFilling, message)
    })
}

fn are_route_ports(ports: &Option<Vec<NetworkPolicyPort>>) -> bool {
    ports.iter().flatten().any(|port| port.end_port == Some((*PORTS.end()).into()))
}

fn lacks_service_range(policy: &NetworkPolicy) -> bool {
    let rules = || policy.spec.iter().flat_map(|spec| spec.egress.iter().flatten());
    rules().any(|rule| are_route_ports(&rule.ports))
        && !rules().flat_map(|rule| rule.to.iter().flatten()).any(|peer| peer.ip_block.is_some())
}

async fn on_aws(cluster: &Cluster) -> kube::Result<Vec<Problem>> {
    let service = cluster.own::<Service>().get(keys::GATEWAY).await?;
    if !is_aws_controllers(&service) {
        return Ok(Vec::new());
    }
    let gateway = cluster.own::<Deployment>().get(keys::GATEWAY).await?;
    let namespace = cluster.all::<Namespace>().get(&cluster.namespace).await?;
    let waits = gateway.spec.and_then(|spec| spec.min_ready_seconds).is_some_and(|s| s > 0)
        || namespace.labels().get(AWS_READINESS_GATE).is_some_and(|gate| gate == "enabled");
    Ok(of_aws_balancer(&service, waits))
}

/// Kubernetes' older provider for AWS makes public balancers whose targets are nodes.
fn is_aws_controllers(service: &Service) -> bool {
    let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() == Some("LoadBalancer"));
    spec.is_some_and(|spec| {
        matches!(aws_setting(service, "type"), Some("external" | "nlb-ip"))
            || matches!(
                spec.load_balancer_class.as_deref(),
                Some("service.k8s.aws/nlb" | "eks.amazonaws.com/nlb")
            )
    })
}

fn of_aws_balancer(service: &Service, rollouts_wait: bool) -> Vec<Problem> {
    let setting = |name| aws_setting(service, name);
    let mut problems = Vec::new();
    if setting("scheme").or(setting("internal")).is_none() {
        let message = "the gateway's load balancer can be reached only from within its VPC";
        problems.push(Problem::of(Reason::InternalBalancer, message));
    }
    let targets_pods =
        setting("nlb-target-type") == Some("ip") || setting("type") == Some("nlb-ip");
    if targets_pods && !rollouts_wait {
        let message = "a gateway rollout will leave the load balancer without a healthy target";
        problems.push(Problem::of(Reason::SlowTargetRegistration, message));
    }
    problems
}

fn aws_setting<'a>(service: &'a Service, name: &str) -> Option<&'a str> {
    service.annotations().get(&format!("{AWS}-{name}")).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ciliums_maps_are_reported_before_they_are_full() {
        assert_eq!(map_filling(9_000, 2, 65_536), None);
        assert!(
            map_filling(10_000, 2, 65_536).is_some() && map_filling(6_000, 4, 65_536).is_some()
        );
        assert_eq!(map_filling(20_000, 2, 262_144), None);
    }
}
