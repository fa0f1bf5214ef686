//! This cluster as an exporter: its gateway's address, its grants and what they cover.

use farside_model::grant::has_export_label;
use farside_model::{ClusterGrant, ObjectKey, Problem, Reason, keys, stray_keys};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::{ListParams, PartialObjectMeta};

use super::certificates;
use super::findings::{Findings, Status};
use crate::cluster::Cluster;
use crate::inspect::explain::{count, list};

/// A chart can put the same mistake on thousands of Services.
const MAX_LISTED: usize = 50;

type ServiceMeta = PartialObjectMeta<Service>;

pub async fn check(cluster: &Cluster, now: Timestamp) -> Findings {
    let mut findings = Findings::about("exports");
    let grants = match cluster.all::<ClusterGrant>().list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        listed => findings.read("the grants", listed).map(|list| list.items).unwrap_or_default(),
    };
    let services = cluster.all::<Service>().list_metadata(&ListParams::default()).await;
    let Some(services) = findings.read("the Services", services) else { return findings };
    let labelled = services.items.iter().filter(|s| has_export_label(s.labels()) && !is_mirror(s));
    let gateway = cluster.own::<Service>().get_opt(keys::GATEWAY).await;
    if let Some(gateway) = findings.read("the gateway's Service", gateway) {
        address(gateway, !grants.is_empty() || labelled.clone().next().is_some(), &mut findings);
    }
    for grant in &grants {
        let (peer, owner) = (grant.name_any(), format!("the grant to {}", grant.name_any()));
        let remedy = format!("run `farside allow` in {peer} again, and apply it here");
        certificates::pinned(&grant.spec.trust_roots, &owner, &remedy, now, &mut findings);
        coverage(grant, &services.items, &mut findings);
    }
    let ungranted: Vec<_> = labelled
        .filter(|service| !grants.iter().any(|grant| covers(grant, service)))
        .map(|service| ObjectKey::of(&service.metadata))
        .collect();
    if !ungranted.is_empty() {
        let message = format!("labelled for export, but in no grant: {}", list(ungranted));
        findings.raise(Problem::of(Reason::NotGranted, message));
    }
    misspelt(&services.items, &mut findings);
    findings
}

/// Of every Service, since a mistake in the export label leaves one that is not exported.
fn misspelt(services: &[ServiceMeta], findings: &mut Findings) {
    // Mirrors carry farside's own marks, and copies of their source's keys.
    let is_linkerds = |s: &ServiceMeta| s.labels().contains_key(farside_linkerd::keys::MIRRORED);
    let own = services.iter().filter(|service| !is_mirror(service) && !is_linkerds(service));
    let mut strays = Vec::new();
    for service in own {
        let found = stray_keys::find(service.labels(), service.annotations());
        strays.extend(found.into_iter().map(|stray| (ObjectKey::of(&service.metadata), stray)));
    }
    strays.sort_by_key(|(_, stray)| stray.nearly.is_none());
    let unlisted = strays.split_off(strays.len().min(MAX_LISTED));
    for (service, stray) in strays {
        let message = format!("{service}: {}", stray.problem.message);
        findings.raise(stray.problem.with_message(message));
    }
    if !unlisted.is_empty() {
        let message = format!("{} more mistakes in labels and annotations", unlisted.len());
        let remedy = "correct those above, and check again";
        findings.raise(Problem::of(Reason::MoreProblems, message).with_remedy(remedy));
    }
}

/// A cluster that only imports needs no address.
fn address(gateway: Option<Service>, needed: bool, findings: &mut Findings) {
    let Some(gateway) = gateway else {
        let message = format!("the Service {} does not exist", keys::GATEWAY);
        return findings.raise(Problem::of(Reason::GatewayServiceMissing, message));
    };
    let spec = gateway.spec.unwrap_or_default();
    let ingress = gateway.status.and_then(|status| status.load_balancer?.ingress);
    let hosts = ingress.into_iter().flatten().filter_map(|entry| entry.hostname.or(entry.ip));
    let hosts: Vec<_> = hosts.chain(spec.external_ips.into_iter().flatten()).collect();
    let port = spec.ports.into_iter().flatten().next().unwrap_or_default();
    let (status, cause) = match (spec.type_.as_deref(), port.node_port) {
        _ if !hosts.is_empty() => {
            return findings.ok(format!("the gateway is at {}, port {}", list(hosts), port.port));
        }
        (Some("NodePort"), Some(port)) => {
            return findings.ok(format!("the gateway is at port {port} of each node"));
        }
        (Some("LoadBalancer"), _) if needed => (Status::Failed, "its load balancer has none yet"),
        (Some("LoadBalancer"), _) => (Status::Warning, "its load balancer has none yet"),
        _ if !needed => return findings.ok("the gateway has no address, and no export needs one"),
        _ => (Status::Warning, "its Service is reachable only inside this cluster"),
    };
    let message = format!("peers have no address for the gateway: {cause}");
    let problem = Problem::of(Reason::NoGatewayAddress, message);
    findings.add(status, problem);
}

fn coverage(grant: &ClusterGrant, services: &[ServiceMeta], findings: &mut Findings) {
    let (peer, spec) = (grant.name_any(), &grant.spec);
    if spec.namespaces.is_empty() && spec.services.is_empty() {
        let message = format!("the grant to {peer} covers nothing");
        return findings.raise(Problem::of(Reason::EmptyGrant, message));
    }
    let covered: Vec<_> = services.iter().filter(|s| covers(grant, s) && !is_mirror(s)).collect();
    findings.ok(format!("{peer} is granted {}", count(covered.len(), "Service")));
    let exists = |name: &str| covered.iter().any(|s| ObjectKey::of(&s.metadata).matches(name));
    let absent: Vec<_> = spec.services.iter().filter(|name| !exists(name)).collect();
    if !absent.is_empty() {
        let message = format!("the grant to {peer} names absent Services: {}", list(absent));
        findings.raise(
            Problem::of(Reason::NoSuchService, message)
                .with_remedy("create them, or correct the grant"),
        );
    }
}

fn covers(grant: &ClusterGrant, service: &ServiceMeta) -> bool {
    grant.spec.covers(&ObjectKey::of(&service.metadata), service.labels())
}

fn is_mirror(service: &ServiceMeta) -> bool {
    service.labels().get(keys::MANAGED_BY).is_some_and(|manager| manager == keys::MANAGER)
}
