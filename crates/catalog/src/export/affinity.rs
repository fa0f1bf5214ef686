//! `sessionAffinity: ClientIP` with nothing to remember, so that all gateway replicas agree.
//!
//! A client ranks the pods by a hash of both addresses. A pod that comes or goes moves only the
//! clients that rank it first.

use std::net::IpAddr;

use super::Export;
use super::backends::Backend;

impl Export {
    /// The `turn` that keeps this client on one pod, if the Service asks for that.
    pub fn turn_of(&self, client: IpAddr) -> Option<usize> {
        self.service.has_affinity.then(|| scatter(client, 0) as usize)
    }
}

/// The client whose turn this is tries the pods from the lowest rank.
pub(super) fn rank(pod: &Backend, turn: usize) -> Option<u64> {
    pod.addresses.first().map(|address| scatter(*address, turn as u64))
}

fn scatter(address: IpAddr, salt: u64) -> u64 {
    let bits = match address.to_canonical() {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    let mix = |seed: u64| fastrand::Rng::with_seed(seed).u64(..);
    mix(mix(mix((bits >> 64) as u64) ^ bits as u64) ^ salt)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use farside_runtime::watch::Change;
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    /// The last byte of the first pod's address, for each of 600 clients.
    fn choices(affinity: &str, pods: &[u8]) -> Option<Vec<u8>> {
        let catalog = cluster();
        let spec = json!({"spec": {"clusterIP": "10.96.0.9", "sessionAffinity": affinity}});
        catalog.apply_service(Change::Put(service("web", spec)));
        let endpoint = |n| pod(&format!("p{n}"), &format!("10.0.0.{n}"), json!({}));
        let endpoints: Vec<_> = pods.iter().map(endpoint).collect();
        catalog.apply_slice(Change::Put(slice("web-0", json!({"endpoints": endpoints}))));
        let export = catalog.export("east", "db", "web").unwrap();
        let choice = |n: u32| {
            let turn = export.turn_of(IpAddr::V4((0x0af4_0000 + n).into()))?;
            let addresses = export.addresses(None, 80, turn).unwrap();
            assert_eq!(addresses.len(), pods.len(), "the other pods are still tried");
            addresses[0].ip().to_string().rsplit('.').next()?.parse().ok()
        };
        (0..600).map(choice).collect()
    }

    #[test]
    fn clients_are_spread_evenly_and_only_where_the_service_asks() {
        let mut counts = BTreeMap::<u8, usize>::new();
        for pod in choices("ClientIP", &[1, 2, 3]).unwrap() {
            *counts.entry(pod).or_default() += 1;
        }
        assert!(counts.len() == 3 && counts.values().all(|n| *n > 160), "{counts:?}");
        assert_eq!(choices("None", &[1, 2, 3]), None);
    }

    #[test]
    fn a_pod_that_comes_or_goes_moves_only_its_own_clients() {
        let all = choices("ClientIP", &[1, 2, 3, 4]).unwrap();
        for gone in 1..=4 {
            let rest: Vec<u8> = (1..=4).rev().filter(|pod| *pod != gone).collect();
            let after = choices("ClientIP", &rest).unwrap();
            assert!(all.iter().zip(after).all(|(pod, now)| *pod == now || *pod == gone));
        }
    }

    /// Old and new gateway pods serve side by side in an upgrade.
    #[test]
    fn every_release_chooses_the_same_pods() {
        assert_eq!(
            choices("ClientIP", &[1, 2, 3]).unwrap()[..12],
            [2, 1, 3, 2, 1, 3, 1, 1, 1, 2, 3, 3]
        );
    }
}
