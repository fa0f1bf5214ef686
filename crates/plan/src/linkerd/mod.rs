//! Linkerd's dialect: v1 Endpoints that point at the remote gateway, and tell a client's proxy what
//! to ask it for. Names and marks are those of Linkerd's own controller, so that either can take
//! over from the other.

mod endpoints;
pub mod federation;
mod marks;
mod problems;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use farside_linkerd::{Target, keys};
use farside_model::ExportedService;
use farside_model::catalog::{self, Protocol};
use farside_model::selector::Selector;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Endpoints, Namespace, Service, ServicePort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub use self::endpoints::probe_endpoints;
use self::marks::Marks;
pub use self::problems::{missing_namespace, reworded};
use crate::dialect::Field;
use crate::mirror::service_spec;
use crate::object::{annotation, label};
use crate::{Dialect, Identity, LinkState, Mirror, MirrorPort, Rendered, Role, World};

/// The dialect of Linkerd's service-mirror controller, for one Link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Linkerd {
    /// What the Link says.
    pub target: Target,
    /// What is known of its gateway.
    pub gateway: GatewayState,
}

/// Whatever is not known yet stays as the Endpoints have it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GatewayState {
    /// As text, which is how Linkerd sorts them.
    pub addresses: BTreeSet<String>,
    /// Whether it passes its probe.
    pub alive: Option<bool>,
}

impl Linkerd {
    /// Whether the export's mirror leads through the gateway. Remote discovery comes first.
    fn uses_gateway(&self, export: &ExportedService) -> bool {
        selects(&self.target.exported, &export.labels) && !self.discovers(export)
    }

    fn discovers(&self, export: &ExportedService) -> bool {
        selects(&self.target.remote_discovery, &export.labels)
    }
}

impl Dialect for Linkerd {
    fn identify(&self, service: &Service, before: Option<&Identity>) -> Option<Identity> {
        before.cloned().or_else(|| marks::identity(&service.metadata, &self.target.cluster))
    }

    fn gone_since(&self, service: &Service) -> Option<Timestamp> {
        annotation(&service.metadata, keys::GONE_SINCE)?.parse().ok()
    }

    /// Rendering carries over the keys that are to stay.
    fn owns_key(&self, _existing: &ObjectMeta, _field: Field, _key: &str) -> bool {
        true
    }

    fn imports(&self, _link: &LinkState, export: &ExportedService) -> bool {
        self.uses_gateway(export) || self.discovers(export)
    }

    fn mirrors_pods(&self, link: &LinkState, export: &ExportedService) -> bool {
        link.spec.mirrors_pods() && self.uses_gateway(export)
    }

    /// Linkerd's controller finds a mirror by its name.
    fn may_rename(&self) -> bool {
        false
    }

    /// The administrator gave this link credentials for the whole peer, and Linkerd has no such rule.
    fn may_write_into(&self, _namespace: &str) -> bool {
        true
    }

    fn render(&self, world: &World, mirror: &Mirror) -> Rendered {
        let discovered = match (mirror.export, mirror.existing) {
            (Some(export), _) => self.discovers(export),
            (None, kept) => {
                kept.is_some_and(|s| label(&s.metadata, keys::REMOTE_SERVICE).is_some())
            }
        };
        let marks = Marks::new(&self.target, world, mirror, discovered);
        let ports = ports(mirror);
        let existing = world.objects.endpoints(&mirror.key);
        let endpoints = (!discovered).then(|| Endpoints {
            metadata: marks.of_endpoints(existing),
            subsets: Some(self.subsets(mirror, &ports, existing)),
        });
        let mut spec = service_spec(mirror.is_root(), &[], false);
        spec.ports = Some(ports);
        let service = Service { metadata: marks.of_service(), spec: Some(spec), status: None };
        Rendered { service, endpoints, ..Rendered::default() }
    }

    fn namespace(&self, _link: &LinkState, name: &str) -> Namespace {
        namespace(self.target.cluster.as_str(), name)
    }
}

/// A namespace that is created for a cluster's mirrors.
pub fn namespace(cluster: &str, name: &str) -> Namespace {
    let labels = Some(marks::ownership(cluster).into());
    let metadata = ObjectMeta { name: Some(name.to_owned()), labels, ..ObjectMeta::default() };
    Namespace { metadata, ..Namespace::default() }
}

/// An absent selector selects nothing.
pub fn selects(selector: &Option<Selector>, labels: &BTreeMap<String, String>) -> bool {
    selector.as_ref().is_some_and(|selector| selector.matches(labels))
}

/// Linkerd's gateway refuses a port that a Service does not declare, but takes any for a named
/// pod, and does not translate it. So only a pod mirror gets the pod's own ports as well.
fn ports(mirror: &Mirror) -> Vec<ServicePort> {
    let Some(export) = mirror.export else {
        return mirror
            .existing
            .and_then(|kept| kept.spec.as_ref()?.ports.clone())
            .unwrap_or_default();
    };
    let mut ports = declared_ports(export);
    if let Role::Pod { .. } = mirror.role {
        let undeclared = |own: &&MirrorPort| export.tcp_ports().all(|port| port.port != own.port);
        for own in mirror.ports.iter().filter(undeclared) {
            ports.push(ServicePort { name: None, app_protocol: None, ..own.to_service_port() });
        }
    }
    if ports.len() > 1 {
        for port in ports.iter_mut().filter(|port| port.name.is_none()) {
            let mut name = format!("port-{}", port.port);
            while export.ports.iter().any(|declared| declared.name == name) {
                name.push('x');
            }
            port.name = Some(name);
        }
    }
    ports
}

fn declared_ports(export: &ExportedService) -> Vec<ServicePort> {
    let copy = |port: &catalog::ServicePort| {
        let protocol = match port.protocol {
            Protocol::Tcp => "TCP",
            Protocol::Udp => "UDP",
            Protocol::Sctp => "SCTP",
            Protocol::Unknown => return None,
        };
        let target = match port.target_port.parse() {
            Ok(number) => IntOrString::Int(number),
            Err(_) if port.target_port.is_empty() => IntOrString::Int(port.port.into()),
            Err(_) => IntOrString::String(port.target_port.clone()),
        };
        Some(ServicePort {
            name: Some(port.name.clone()).filter(|name| !name.is_empty()),
            port: port.port.into(),
            protocol: Some(protocol.to_owned()),
            target_port: Some(target),
            ..ServicePort::default()
        })
    };
    export.ports.iter().filter_map(copy).collect()
}
