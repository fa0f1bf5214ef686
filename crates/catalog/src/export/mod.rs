//! One exported Service: its catalog entry, and the addresses behind it that peers never see.

mod access;
mod affinity;
mod annotations;
mod backends;
mod service;
mod slice;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use farside_model::catalog::{Pod, PodPort, ServiceKind};
use farside_model::{ExportedService, ObjectKey, Problem, Reason};

pub use self::access::Denial;
use self::backends::Backend;
pub(crate) use self::service::Declaration;
use self::service::TcpPort;
pub(crate) use self::slice::Slice;

/// One exported Service, as the gateway checks and directs connections by it.
#[derive(Debug)]
pub struct Export {
    service: Arc<Declaration>,
    backends: Vec<Backend>,
    /// Less those that a hidden port leads to.
    extra_ports: Vec<u16>,
    has_fqdn_endpoints: bool,
}

impl Export {
    pub(crate) fn new(service: Arc<Declaration>, slices: &[&Slice]) -> Self {
        let slices = if service.kind == ServiceKind::ExternalName { &[] } else { slices };
        let backends = backends::merge(&service, slices);
        let access = &service.access;
        let is_hidden = |number: u16| {
            let hidden = |port: &TcpPort| port.port == number || port.target == Some(number);
            let hidden_on = |backend: &Backend| {
                let mut ports = access.ports.iter().zip(&backend.ports);
                ports.any(|(port, on_pod)| port.hidden && *on_pod == Some(number))
            };
            access.hides_number(number)
                || access.ports.iter().any(|port| port.hidden && hidden(port))
                || backends.iter().any(hidden_on)
        };
        let extra_ports = access.extra_ports.iter().copied().filter(|n| !is_hidden(*n)).collect();
        let has_fqdn_endpoints = slices.iter().any(|slice| slice.fqdn);
        Self { service, backends, extra_ports, has_fqdn_endpoints }
    }

    /// The Service's namespace and name.
    pub fn key(&self) -> &ObjectKey {
        &self.service.key
    }

    pub(crate) fn declaration(&self) -> &Arc<Declaration> {
        &self.service
    }

    /// Adds what the endpoints say to the entry that [`Declaration::new`] gave.
    pub(crate) fn complete(&self, mut entry: ExportedService) -> ExportedService {
        entry.extra_ports.clone_from(&self.extra_ports);
        entry.ready = self.backends.iter().any(|backend| backend.ready);
        if self.has_fqdn_endpoints {
            let message = "an EndpointSlice of type FQDN is ignored, as it is by kube-proxy";
            entry.warnings.push(Problem::of(Reason::FqdnEndpoints, message));
        }
        if !self.service.is_headless() {
            return entry;
        }
        let mut unnamed_ports = BTreeSet::new();
        for backend in &self.backends {
            if backend.hostname.is_empty() {
                entry.unnamed += 1;
                unnamed_ports.extend(self.visible_ports(backend).map(|(_, number)| number));
            } else if entry.pods.last().is_none_or(|pod| pod.hostname != *backend.hostname) {
                let ports = self.visible_ports(backend);
                let ports = ports.map(|(of, port)| PodPort { name: of.name.clone(), port });
                let mut ports: Vec<_> = ports.collect();
                ports.sort_unstable();
                let hostname = backend.hostname.to_string();
                entry.pods.push(Pod { hostname, ready: backend.ready, ports });
            }
        }
        entry.unnamed_ports = unnamed_ports.into_iter().collect();
        entry
    }

    /// Whether a connection that `earlier` allowed may have lost its permission.
    pub(crate) fn may_withdraw(&self, earlier: &Self) -> bool {
        let (now, then) = (&self.service, &earlier.service);
        (&now.access, now.kind, now.labelled) != (&then.access, then.kind, then.labelled)
            || self.extra_ports != earlier.extra_ports
    }

    /// The Service's ports that peers may use, each with its number on this pod.
    fn visible_ports<'a>(
        &'a self,
        backend: &'a Backend,
    ) -> impl Iterator<Item = (&'a TcpPort, u16)> {
        let access = &self.service.access;
        access.ports.iter().zip(&backend.ports).filter_map(|(port, on_pod)| {
            on_pod.filter(|n| !port.hidden && !access.hides_number(*n)).map(|n| (port, n))
        })
    }
}

impl Declaration {
    fn is_headless(&self) -> bool {
        self.kind == ServiceKind::Headless
    }
}
