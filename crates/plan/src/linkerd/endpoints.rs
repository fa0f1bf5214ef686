//! What a mirror's Endpoints list.

use k8s_openapi::api::core::v1::{
    EndpointAddress, EndpointPort, EndpointSubset, Endpoints, ServicePort,
};

use super::Linkerd;
use crate::mirror::Member;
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
        let address = |ip: &String| EndpointAddress { ip: ip.clone(), ..Default::default() };
        let addresses = Some(self.gateway.addresses.iter().map(address).collect());
        let was_alive = || existing.iter().all(|subset| subset.not_ready_addresses.is_none());
        let ports = Some(ports.iter().map(port).collect());
        Some(match self.gateway.alive.unwrap_or_else(was_alive) {
            true => EndpointSubset { addresses, not_ready_addresses: None, ports },
            false => EndpointSubset { addresses: None, not_ready_addresses: addresses, ports },
        })
    }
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
