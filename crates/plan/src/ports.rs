//! Which ports a mirror exposes.

use std::collections::{BTreeSet, HashSet};

use farside_model::ExportedService;
use farside_model::catalog::{Pod, ServiceKind, ServicePort};

use crate::MirrorPort;

/// The Service's own TCP ports, as a root has them.
pub fn declared(export: &ExportedService) -> Vec<MirrorPort> {
    export.tcp_ports().map(|port| like(port, port.port)).collect()
}

/// A ClusterIP mirror's ports. Clients of a headless Service dial its pods' ports, so those are
/// exposed too where they are free.
pub fn of_service(export: &ExportedService) -> Vec<MirrorPort> {
    let mut ports = declared(export);
    if export.kind == ServiceKind::Headless {
        let targets = export.tcp_ports().filter_map(|port| port.target_port.parse().ok());
        let named = export.pods.iter().flat_map(|pod| &pod.ports).map(|port| port.port);
        let others = export.extra_ports.iter().chain(&export.unnamed_ports).copied();
        // Each pod may have numbers of its own, so there can be tens of thousands.
        let mut numbers: BTreeSet<u16> = targets.chain(named).chain(others).collect();
        ports.iter().map(|port| port.port).chain([0]).for_each(|n| _ = numbers.remove(&n));
        ports.extend(numbers.into_iter().map(|number| unnamed(number, number)));
    }
    with_unique_names(ports)
}

/// A pod mirror's ports: the pod's own first, then the Service's where they differ and are free.
pub fn of_pod(export: &ExportedService, pod: &Pod) -> Vec<MirrorPort> {
    let mut ports = Vec::new();
    resolved(export, pod).for_each(|(port, number)| add(&mut ports, like(port, number)));
    export.extra_ports.iter().for_each(|number| add(&mut ports, unnamed(*number, *number)));
    resolved(export, pod).for_each(|(port, number)| add(&mut ports, unnamed(port.port, number)));
    with_unique_names(ports)
}

/// The ports that SRV answers give for a pod.
pub fn of_record(export: &ExportedService, pod: &Pod) -> Vec<MirrorPort> {
    let mut ports: Vec<_> =
        resolved(export, pod).map(|(port, number)| like(port, number)).collect();
    ports.sort();
    ports
}

/// Adds a port unless its number is taken.
pub fn add(ports: &mut Vec<MirrorPort>, port: MirrorPort) {
    if ports.iter().all(|other| other.port != port.port) {
        ports.push(port);
    }
}

/// Kubernetes wants a name of its own on each of several ports.
pub fn with_unique_names(mut ports: Vec<MirrorPort>) -> Vec<MirrorPort> {
    if ports.len() < 2 {
        return ports;
    }
    let mut taken: HashSet<String> = ports.iter().map(|port| port.name.clone()).collect();
    let mut seen = HashSet::new();
    for port in &mut ports {
        if port.name.is_empty() || !seen.insert(port.name.clone()) {
            port.name = format!("port-{}", port.port);
            while !taken.insert(port.name.clone()) {
                port.name.push('x');
            }
        }
    }
    ports
}

/// Each declared TCP port that the pod serves, with its number there.
fn resolved<'a>(
    export: &'a ExportedService,
    pod: &'a Pod,
) -> impl Iterator<Item = (&'a ServicePort, u16)> {
    export.tcp_ports().filter_map(|port| {
        pod.ports.iter().find(|own| own.name == port.name).map(|own| (port, own.port))
    })
}

fn like(port: &ServicePort, number: u16) -> MirrorPort {
    MirrorPort {
        name: port.name.clone(),
        app_protocol: port.app_protocol.clone(),
        ..unnamed(number, number)
    }
}

fn unnamed(port: u16, remote: u16) -> MirrorPort {
    MirrorPort { name: String::new(), port, remote, app_protocol: None }
}
