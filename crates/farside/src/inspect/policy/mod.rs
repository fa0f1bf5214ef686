//! What a cluster's NetworkPolicies say of one connection, by Kubernetes' rules. Whether the network
//! plugin enforces them, or has other policies of its own, is not known here.

pub mod paths;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use farside_model::ObjectKey;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::{
    IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};

use super::explain::list;
use crate::cluster::Cluster;

type Labels = BTreeMap<String, String>;
/// Its peers and its ports. An empty list of either stands for all.
type Rule<'a> = (&'a [NetworkPolicyPeer], &'a [NetworkPolicyPort]);

pub struct Policies {
    pub all: Vec<NetworkPolicy>,
    namespaces: HashMap<String, Labels>,
}

#[derive(Clone, Copy)]
pub enum Party<'a> {
    Pod(&'a Pod),
    /// Outside the cluster. An address that is not known may be in any `ipBlock`.
    Outside(Option<IpAddr>),
}

#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub from: Party<'a>,
    pub to: Party<'a>,
    pub protocol: &'a str,
    pub port: u16,
}

#[derive(Clone, Copy)]
enum Direction {
    Ingress,
    Egress,
}

impl Policies {
    pub async fn read(cluster: &Cluster) -> kube::Result<Self> {
        let all = cluster.all::<NetworkPolicy>().list(&ListParams::default()).await?.items;
        let mut namespaces = HashMap::new();
        if !all.is_empty() {
            let found = cluster.all::<Namespace>().list_metadata(&ListParams::default()).await?;
            namespaces.extend(found.iter().map(|n| (n.name_any(), n.labels().clone())));
        }
        Ok(Self { all, namespaces })
    }

    /// The policies that isolate one of its ends while no policy allows it, as a list to show.
    pub fn blocking(&self, connection: Connection) -> Option<String> {
        let Connection { from, to, .. } = connection;
        self.isolating(Direction::Egress, from, to, connection)
            .or_else(|| self.isolating(Direction::Ingress, to, from, connection))
    }

    fn isolating(
        &self,
        direction: Direction,
        subject: Party,
        other: Party,
        connection: Connection,
    ) -> Option<String> {
        let Party::Pod(pod) = subject else { return None };
        let mut names = Vec::new();
        for policy in self.all.iter().filter(|p| p.metadata.namespace == pod.metadata.namespace) {
            let spec =
                policy.spec.as_ref().filter(|s| selects(s.pod_selector.as_ref(), pod.labels()));
            let Some(rules) = spec.and_then(|spec| direction.rules(spec)) else { continue };
            let allows = |(peers, ports): &Rule| {
                (peers.is_empty() || peers.iter().any(|peer| self.is_peer(peer, pod, other)))
                    && (ports.is_empty() || ports.iter().any(|port| connection.is_to(port)))
            };
            if rules.iter().any(allows) {
                return None;
            }
            names.push(ObjectKey::of(&policy.metadata));
        }
        (!names.is_empty()).then(|| list(names))
    }

    fn is_peer(&self, peer: &NetworkPolicyPeer, subject: &Pod, other: Party) -> bool {
        match (&peer.ip_block, other) {
            (Some(block), Party::Outside(address)) => address.is_none_or(|ip| contains(block, ip)),
            (Some(block), Party::Pod(pod)) => {
                let addresses =
                    pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
                addresses.filter_map(|own| own.ip.parse().ok()).any(|ip| contains(block, ip))
            }
            (None, Party::Outside(_)) => false,
            (None, Party::Pod(pod)) => {
                let in_namespace = match &peer.namespace_selector {
                    None => pod.metadata.namespace == subject.metadata.namespace,
                    selector => {
                        let labels = self.namespaces.get(&pod.namespace().unwrap_or_default());
                        labels.is_some_and(|labels| selects(selector.as_ref(), labels))
                    }
                };
                in_namespace && selects(peer.pod_selector.as_ref(), pod.labels())
            }
        }
    }
}

impl Direction {
    /// None if the policy says nothing about this direction.
    fn rules(self, spec: &NetworkPolicySpec) -> Option<Vec<Rule<'_>>> {
        let (name, rules): (_, Vec<_>) = match self {
            Self::Ingress => {
                ("Ingress", spec.ingress.iter().flatten().map(|r| (&r.from, &r.ports)).collect())
            }
            Self::Egress => {
                ("Egress", spec.egress.iter().flatten().map(|r| (&r.to, &r.ports)).collect())
            }
        };
        let rules = rules.into_iter().map(|(peers, ports)| {
            (peers.as_deref().unwrap_or_default(), ports.as_deref().unwrap_or_default())
        });
        spec.policy_types.iter().flatten().any(|kind| kind == name).then(|| rules.collect())
    }
}

impl Connection<'_> {
    fn is_to(&self, port: &NetworkPolicyPort) -> bool {
        let has_number = match (&port.port, self.to) {
            (None, _) => true,
            (Some(IntOrString::Int(first)), _) => {
                (*first..=port.end_port.unwrap_or(*first)).contains(&self.port.into())
            }
            (Some(IntOrString::String(name)), Party::Pod(pod)) => {
                named_port(pod, name) == Some(self.port)
            }
            (Some(IntOrString::String(_)), Party::Outside(_)) => false,
        };
        has_number && port.protocol.as_deref().unwrap_or("TCP") == self.protocol
    }
}

pub fn named_port(pod: &Pod, name: &str) -> Option<u16> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    ports.find(|port| port.name.as_deref() == Some(name))?.container_port.try_into().ok()
}

fn selects(selector: Option<&LabelSelector>, labels: &Labels) -> bool {
    selector.is_none_or(|own| Selector::try_from(own.clone()).is_ok_and(|own| own.matches(labels)))
}

fn contains(block: &IPBlock, address: IpAddr) -> bool {
    let has = |range: &String| range.parse::<IpNet>().is_ok_and(|range| range.contains(&address));
    has(&block.cidr) && !block.except.iter().flatten().any(has)
}
