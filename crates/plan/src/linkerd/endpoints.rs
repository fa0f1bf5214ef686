//! What a mirror's Endpoints list.

use farside_linkerd::{Target, keys};
use farside_model::ObjectKey;
use k8s_openapi::api::core::v1::{
    EndpointAddress, EndpointPort, EndpointSubset, Endpoints, ServicePort,
};

use super::{GatewayState, Linkerd};
use crate::mirror::Member;
use crate::object::{meta_at, set};
use crate::{Mirror, Role, root};

impl Linkerd {
    pub(super) fn subsets(
        &self,
        mirror: &Mirror,
        ports: &[ServicePort],
        existing: Option<&Endpoints>,
    ) -> Vec<EndpointSubset> {
        let existing = existing.and_then(|found| found.subsets.as_deref()).unwrap_or_default();
        match (&mirror.role, mirror.export) {
            (Role::Root { members }, Some(_)) => root::subsets(members),
            (Role::Root { members }, None) => only(members, existing),
            (Role::Service, Some(export)) if !export.ready => Vec::new(),
            (Role::Service, None) if existing.is_empty() => Vec::new(),
            _ => self.to_gateway(ports, existing).map_or_else(|| existing.to_vec(), |s| vec![s]),
        }
    }

    /// `None` while the gateway has no known address.
    fn to_gateway(
        &self,
        ports: &[ServicePort],
        existing: &[EndpointSubset],
    ) -> Option<EndpointSubset> {
        let gateway =
            self.target.gateway.as_ref().filter(|_| !self.gateway.addresses.is_empty())?;
        let port = |port: &ServicePort| EndpointPort {
            name: port.name.clone(),
            port: gateway.port.into(),
            protocol: port.protocol.clone(),
            app_protocol: None,
        };
        let addresses = Some(addresses(&self.gateway));
        let was_alive = || existing.iter().all(|subset| subset.not_ready_addresses.is_none());
        let ports = Some(ports.iter().map(port).collect());
        Some(match self.gateway.alive.unwrap_or_else(was_alive) {
            true => EndpointSubset { addresses, not_ready_addresses: None, ports },
            false => EndpointSubset { addresses: None, not_ready_addresses: addresses, ports },
        })
    }
}

/// What to write as the probe Service's Endpoints, if anything. They are always ready, or a gateway
/// that was down could never be seen to recover.
pub fn probe_endpoints(
    target: &Target,
    gateway: &GatewayState,
    key: &ObjectKey,
    port: u16,
    existing: Option<&Endpoints>,
) -> Option<Endpoints> {
    let mut metadata = existing.map_or_else(|| meta_at(key), |found| found.metadata.clone());
    set(&mut metadata.labels, keys::CLUSTER_NAME, target.cluster.as_str());
    let identity = target.gateway.as_ref()?.identity.clone().unwrap_or_default();
    set(&mut metadata.annotations, keys::REMOTE_IDENTITY, identity);
    let port = EndpointPort {
        name: Some(keys::PROBE_PORT_NAME.to_owned()),
        port: port.into(),
        protocol: Some("TCP".to_owned()),
        app_protocol: None,
    };
    let (addresses, ports) = (Some(addresses(gateway)), Some(vec![port]));
    let subsets = Some(vec![EndpointSubset { addresses, ports, not_ready_addresses: None }]);
    let wanted = Endpoints { metadata, subsets };
    (!gateway.addresses.is_empty() && existing != Some(&wanted)).then_some(wanted)
}

fn addresses(gateway: &GatewayState) -> Vec<EndpointAddress> {
    let address = |ip: &String| EndpointAddress { ip: ip.clone(), ..Default::default() };
    gateway.addresses.iter().map(address).collect()
}

/// A kept root's subsets as they are, less the pods whose mirrors have gone.
fn only(members: &[Member], existing: &[EndpointSubset]) -> Vec<EndpointSubset> {
    let stays = |address: &&EndpointAddress| {
        let place = members.binary_search_by(|member| member.hostname.cmp(&address.hostname));
        place.is_ok_and(|place| members.get(place).is_some_and(|m| m.address == address.ip))
    };
    let staying = |addresses: &Option<Vec<EndpointAddress>>| {
        let staying: Vec<_> = addresses.iter().flatten().filter(stays).cloned().collect();
        Some(staying).filter(|staying| !staying.is_empty())
    };
    let subsets = existing.iter().map(|subset| EndpointSubset {
        addresses: staying(&subset.addresses),
        not_ready_addresses: staying(&subset.not_ready_addresses),
        ports: subset.ports.clone(),
    });
    subsets.filter(|s| s.addresses.is_some() || s.not_ready_addresses.is_some()).collect()
}
