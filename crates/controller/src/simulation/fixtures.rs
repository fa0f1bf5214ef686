//! Exports and local objects to start from, and what a client would see of the result.

use std::collections::BTreeMap;

use farside_model::catalog::{Pod, PodPort, ServiceKind, ServicePort};
use farside_model::{ExportedService, ObjectKey, keys};
use farside_plan::object::{cluster_ip, label, meta_at};
use farside_plan::{Finding, Kind, Object, ObjectRef, root};
use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{Value, json};

use super::sim::Sim;

pub fn key(text: &str) -> ObjectKey {
    text.parse().unwrap()
}

pub fn port(name: &str, port: u16, target: &str) -> ServicePort {
    ServicePort { name: name.into(), port, target_port: target.into(), ..ServicePort::default() }
}

/// A ready ClusterIP Service with the port `http`, 80.
pub fn ordinary(name: &str) -> ExportedService {
    let ObjectKey { namespace, name } = key(name);
    ExportedService {
        namespace,
        name,
        ports: vec![port("http", 80, "80")],
        ready: true,
        ..ExportedService::default()
    }
}

/// A hostname that ends in `!` is not ready.
pub fn headless(name: &str, hostnames: &[&str]) -> ExportedService {
    let pod = |hostname: &&str| Pod {
        hostname: hostname.trim_end_matches('!').into(),
        ready: !hostname.ends_with('!'),
        ports: vec![PodPort { name: "http".into(), port: 80 }],
    };
    let pods: Vec<_> = hostnames.iter().map(pod).collect();
    ExportedService {
        kind: ServiceKind::Headless,
        ready: pods.iter().any(|pod| pod.ready),
        pods,
        ..ordinary(name)
    }
}

/// A user's Service with the port `web`, 80.
pub fn local(name: &str, headless: bool, merge: Option<&str>) -> Service {
    let spec = json!({"clusterIP": headless.then_some("None"), "selector": {"app": "x"}, "ports": [{"name": "web", "port": 80}]});
    let mut service: Service = serde_json::from_value(json!({"spec": spec})).unwrap();
    service.metadata = meta_at(&key(name));
    service.metadata.annotations = merge.map(|mode| [(keys::MERGE.into(), mode.into())].into());
    service
}

/// The slice that Kubernetes keeps for that Service.
pub fn local_pods(service: &str, hostnames: &[&str]) -> EndpointSlice {
    let ObjectKey { namespace, name } = key(service);
    let endpoint = |h: &&str| json!({"addresses": ["local"], "hostname": h.trim_end_matches('!'), "conditions": {"ready": !h.ends_with('!')}});
    serde_json::from_value(json!({
        "metadata": {"namespace": namespace, "name": format!("{name}-local"), "labels": {keys::SLICE_SERVICE: name}},
        "addressType": "IPv4",
        "endpoints": hostnames.iter().map(endpoint).collect::<Vec<Value>>(),
    }))
    .unwrap()
}

pub fn service_ref(name: &str) -> ObjectRef {
    ObjectRef { kind: Kind::Service, key: key(name) }
}

impl Sim {
    pub fn add_namespace(&mut self, name: &str) {
        self.store.put(Namespace {
            metadata: meta_at(&ObjectKey::new("", name)),
            ..Namespace::default()
        });
    }

    pub fn service(&self, name: &str) -> Option<Service> {
        match self.store.objects.get(&service_ref(name))? {
            Object::Service(service) => Some((**service).clone()),
            _ => None,
        }
    }

    /// Every Service, with its address or `None`.
    pub fn addresses(&self) -> BTreeMap<String, String> {
        let services = self.store.objects.iter().filter_map(|(reference, object)| match object {
            Object::Service(service) => {
                Some((reference.key.to_string(), cluster_ip(service).unwrap_or("None").to_owned()))
            }
            _ => None,
        });
        services.collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.addresses().into_keys().collect()
    }

    /// Those that a client of IPv4 goes by.
    pub fn slices(&self, service: &str) -> Vec<&EndpointSlice> {
        self.slices_of_type(service, "IPv4")
    }

    /// The IPv6 addresses that a Service lists as ready, each with its hostname or else "".
    pub fn ready_in_ipv6(&self, service: &str) -> Vec<(String, String)> {
        let members =
            self.slices_of_type(service, "IPv6").into_iter().flat_map(root::slice_members);
        members.filter(|m| m.ready).map(|m| (m.hostname.unwrap_or_default(), m.address)).collect()
    }

    pub fn second_address(&self, service: &str) -> Option<String> {
        self.service(service)?.spec?.cluster_ips?.get(1).cloned()
    }

    fn slices_of_type(&self, service: &str, address_type: &str) -> Vec<&EndpointSlice> {
        let service = key(service);
        let slices = self.store.objects.iter().filter_map(|(reference, object)| match object {
            Object::Slice(slice) if reference.key.namespace == service.namespace => Some(&**slice),
            _ => None,
        });
        slices
            .filter(|slice| slice.address_type == address_type)
            .filter(|slice| label(&slice.metadata, keys::SLICE_SERVICE) == Some(&service.name))
            .collect()
    }

    /// The addresses that DNS gives for a hostname of a headless Service.
    pub fn resolve(&self, service: &str, hostname: &str) -> Vec<String> {
        let members = self.slices(service).into_iter().flat_map(root::slice_members);
        members
            .filter(|m| m.ready && m.hostname.as_deref() == Some(hostname))
            .map(|m| m.address)
            .collect()
    }

    /// The routes that kube-proxy would spread a ClusterIP Service's port over.
    pub fn dial(&self, service: &str, port: i32) -> Vec<String> {
        let ports =
            self.service(service).and_then(|service| service.spec?.ports).unwrap_or_default();
        let Some(name) =
            ports.into_iter().find(|p| p.port == port).map(|p| p.name.unwrap_or_default())
        else {
            return vec![];
        };
        let routes = self.slices(service).into_iter().filter_map(|slice| {
            root::slice_members(slice).iter().find(|member| member.ready)?;
            let number =
                slice.ports.iter().flatten().find(|p| p.name.as_ref() == Some(&name))?.port?;
            Some(
                self.served_at(number.try_into().unwrap())
                    .map_or("closed".into(), ToString::to_string),
            )
        });
        let mut routes: Vec<_> = routes.collect();
        routes.sort();
        routes
    }

    /// Where a client gets to by a pod's DNS name.
    pub fn reach(&self, service: &str, hostname: &str, port: i32) -> Vec<String> {
        let addresses = self.addresses();
        let through = |address: String| match addresses.iter().find(|(_, other)| **other == address)
        {
            Some((name, _)) => self.dial(name, port),
            None => vec![address],
        };
        self.resolve(service, hostname).into_iter().flat_map(through).collect()
    }

    /// Each finding that the engine reports, as `link/namespace/service reason`.
    pub fn findings(&self) -> Vec<String> {
        described(self.peers.keys().flat_map(|link| self.term.engine.summary(link).findings))
    }
}

pub fn described(findings: impl Iterator<Item = Finding>) -> Vec<String> {
    let mut lines: Vec<_> =
        findings.map(|finding| format!("{} {}", finding.source, finding.problem.reason)).collect();
    lines.sort();
    lines
}
