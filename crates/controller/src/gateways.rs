//! Which gateway pods the slices should list, and which have yet to hear of it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use farside_model::keys;
use farside_runtime::watch::Change;
use k8s_openapi::api::core::v1::{Pod, PodCondition};
use tokio::time::Instant;

use crate::silence::{Echoes, Probe, Silence};

/// Each change of the list rewrites every slice, so changes that come together are applied together.
const SETTLE: Duration = Duration::from_millis(250);
const WAIT_FOR_STARTING: Duration = Duration::from_secs(2);
/// A pod that has gone does no harm in a slice, so it waits for the others that drain.
const WAIT_FOR_DRAINING: Duration = Duration::from_secs(60);
const RESEND_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Gateways {
    pods: BTreeMap<String, GatewayPod>,
    listed: Option<Vec<IpAddr>>,
    listed_as_draining: Vec<IpAddr>,
    /// None until the pods have been listed, and while the slices' list is right.
    due: Option<Instant>,
    known: bool,
    silence: Silence,
}

#[derive(Debug, Default)]
struct GatewayPod {
    addresses: Vec<IpAddr>,
    /// It has its routes, and its node is alive.
    serving: bool,
    /// It has routes, but its node is out of touch. It may return before its watches notice.
    cut_off: bool,
    /// Kubernetes takes it to serve, but it does not answer, and another pod can take its clients.
    silent: bool,
    terminating: bool,
    /// Its process has ended for good, and its addresses may be another pod's.
    finished: bool,
    /// Our condition on it.
    told: Option<bool>,
    told_at: Option<(bool, Instant)>,
}

impl Gateways {
    pub fn observe(&mut self, change: Change<Pod>, now: Instant) {
        match change {
            Change::Listed(pod) | Change::Put(pod) => {
                let entry =
                    self.pods.entry(pod.metadata.name.clone().unwrap_or_default()).or_default();
                *entry = GatewayPod { told_at: entry.told_at, ..GatewayPod::read(&pod) };
            }
            Change::Deleted(pod) => {
                drop(self.pods.remove(pod.metadata.name.as_deref().unwrap_or("")))
            }
            Change::ListEnd(present) => {
                self.pods.retain(|name, _| present.iter().any(|key| key.name == *name));
                self.known = true;
            }
            Change::Failed(_) => {}
        }
        self.review(now);
    }

    /// The pods to probe, if that is due.
    pub fn take_probe(&mut self, now: Instant) -> Option<Probe> {
        let serving = self.pods.iter().filter(|(_, pod)| pod.serving && !pod.terminating);
        let pods = serving.filter_map(|(name, pod)| Some((name.clone(), *pod.addresses.first()?)));
        self.silence.take_probe(pods.collect(), now)
    }

    pub fn note_echoes(&mut self, echoes: Echoes, now: Instant) {
        self.silence.note(echoes, now);
        self.review(now);
    }

    fn review(&mut self, now: Instant) {
        self.silence.keep_only(|name| self.pods.contains_key(name));
        let silent = self.silence.silent();
        let is_sound = |(name, pod): (&String, &GatewayPod)| {
            pod.serving && !pod.terminating && !silent.contains(name.as_str())
        };
        let has_substitute = self.pods.iter().any(is_sound);
        for (name, pod) in &mut self.pods {
            pod.silent = has_substitute && silent.contains(name.as_str());
        }
        if self.known {
            let delay = self.delay();
            self.due = delay.map(|delay| self.due.into_iter().fold(now + delay, Instant::min));
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// The list that the slices get from now on.
    pub fn commit(&mut self) -> Vec<IpAddr> {
        self.due = None;
        self.listed_as_draining = self.draining();
        self.listed.insert(self.wanted()).clone()
    }

    /// The pods that the slices keep beside the committed list, as terminating and not serving.
    pub fn listed_as_draining(&self) -> &[IpAddr] {
        &self.listed_as_draining
    }

    pub fn has_committed(&self) -> bool {
        self.listed.is_some()
    }

    /// Whether any pod has yet to hear if it is listed.
    pub fn has_news(&self, now: Instant) -> bool {
        self.pods.values().any(|pod| pod.news(self.listed.as_deref(), now).is_some())
    }

    /// The pods to tell. Call it only when every slice has the committed list.
    pub fn take_news(&mut self, now: Instant) -> Vec<(String, bool)> {
        let listed = self.listed.as_deref();
        let news = self.pods.iter_mut().filter_map(|(name, pod)| {
            let is_listed = pod.news(listed, now)?;
            pod.told_at = Some((is_listed, now));
            Some((name.clone(), is_listed))
        });
        news.collect()
    }

    /// One address of each pod that a slice might still lead to.
    pub fn running(&self) -> Vec<IpAddr> {
        let running =
            self.pods.values().filter(|pod| pod.serving || pod.cut_off && !pod.terminating);
        running.filter_map(|pod| pod.addresses.first().copied()).collect()
    }

    /// The pods that the slices send clients to, each with an address. None until that is decided.
    pub fn carrying(&self) -> Option<Vec<(String, IpAddr)>> {
        let listed = self.listed.as_ref()?;
        let pods = self.pods.iter().filter(|(_, pod)| pod.serving).filter_map(|(name, pod)| {
            Some((name.clone(), *pod.addresses.iter().find(|address| listed.contains(address))?))
        });
        Some(pods.collect())
    }

    /// Pods that are told to end stay listed while their replacements are all still starting.
    fn wanted(&self) -> Vec<IpAddr> {
        let staying = || self.pods.values().filter(|pod| !pod.terminating);
        let bridge = staying().next().is_some() && !staying().any(|pod| pod.serving);
        let listed = |pod: &&GatewayPod| {
            pod.answers() && (!pod.terminating || bridge && pod.told == Some(true))
        };
        sorted_addresses(self.pods.values().filter(listed))
    }

    fn draining(&self) -> Vec<IpAddr> {
        // A silent pod may be only slow, and should then keep its connections.
        let leaving = self.pods.values().filter(|p| (p.terminating || p.silent) && !p.finished);
        let (mut addresses, wanted) = (sorted_addresses(leaving), self.wanted());
        addresses.retain(|address| !wanted.contains(address));
        addresses
    }

    fn delay(&self) -> Option<Duration> {
        let Some(listed) = &self.listed else { return Some(Duration::ZERO) };
        let answers = |address| {
            self.pods.values().any(|pod| pod.answers() && pod.addresses.contains(address))
        };
        if *listed == self.wanted() {
            let draining = self.draining();
            let only_fewer = !draining.is_empty()
                && draining.iter().all(|address| self.listed_as_draining.contains(address));
            let delay = if only_fewer { WAIT_FOR_DRAINING } else { SETTLE };
            (draining != self.listed_as_draining).then_some(delay)
        } else if listed.is_empty() || !listed.iter().all(answers) {
            Some(Duration::ZERO)
        } else if self.pods.values().any(|pod| !pod.serving && !pod.terminating) {
            Some(WAIT_FOR_STARTING)
        } else {
            Some(SETTLE)
        }
    }
}

impl GatewayPod {
    fn read(pod: &Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let condition = |kind: &str| {
            status.conditions.iter().flatten().find(|condition| condition.type_ == kind)
        };
        let is_true = |condition: &PodCondition| condition.status == "True";
        // When a node dies only Ready turns false. Our own gate does that too, with its reason.
        let alive = condition("Ready")
            .is_some_and(|c| is_true(c) || c.reason.as_deref() == Some("ReadinessGatesNotReady"));
        let has_routes = condition("ContainersReady").is_some_and(is_true);
        Self {
            addresses: status
                .pod_ips
                .iter()
                .flatten()
                .filter_map(|ip| ip.ip.parse().ok())
                .collect(),
            serving: alive && has_routes,
            cut_off: !alive && has_routes,
            silent: false,
            terminating: pod.metadata.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            told: condition(keys::LISTED_CONDITION).map(is_true),
            told_at: None,
        }
    }

    fn answers(&self) -> bool {
        self.serving && !self.silent
    }

    fn news(&self, listed: Option<&[IpAddr]>, now: Instant) -> Option<bool> {
        let listed = listed?;
        let is_listed =
            self.serving && self.addresses.iter().any(|address| listed.contains(address));
        let matters = is_listed || self.terminating || self.told.is_some();
        let just_told =
            self.told_at.is_some_and(|(told, at)| told == is_listed && now < at + RESEND_AFTER);
        (matters && self.told != Some(is_listed) && !just_told).then_some(is_listed)
    }
}

fn sorted_addresses<'a>(pods: impl Iterator<Item = &'a GatewayPod>) -> Vec<IpAddr> {
    let addresses: BTreeSet<_> = pods.flat_map(|pod| &pod.addresses).copied().collect();
    addresses.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gateways(pods: &[(bool, bool, Option<bool>)]) -> Gateways {
        let pod = |(index, &(serving, terminating, told)): (usize, _)| {
            let addresses = vec![address(index)];
            (
                index.to_string(),
                GatewayPod { addresses, serving, terminating, told, ..Default::default() },
            )
        };
        Gateways { pods: pods.iter().enumerate().map(pod).collect(), ..Gateways::default() }
    }

    fn address(index: usize) -> IpAddr {
        IpAddr::from([127, 0, 0, u8::try_from(index).unwrap()])
    }

    #[test]
    fn a_terminating_pod_is_replaced_by_a_serving_one_and_both_are_told() {
        let mut gateways =
            gateways(&[(true, true, Some(true)), (true, false, None), (false, false, None)]);
        assert_eq!(gateways.carrying(), None);
        assert_eq!(gateways.commit(), [address(1)]);
        assert_eq!(gateways.carrying(), Some(vec![("1".to_owned(), address(1))]));
        assert_eq!(
            gateways.take_news(Instant::now()),
            [("0".to_owned(), false), ("1".to_owned(), true)]
        );
        assert!(!gateways.has_news(Instant::now()));
    }

    #[test]
    fn terminating_pods_bridge_until_a_replacement_serves_but_not_when_none_is_coming() {
        assert_eq!(
            gateways(&[(true, true, Some(true)), (false, false, None)]).commit(),
            [address(0)]
        );
        assert!(gateways(&[(true, true, Some(true))]).commit().is_empty());
    }

    #[test]
    fn draining_pods_stay_in_the_slices_and_leave_them_together() {
        let draining = (false, true, Some(false));
        let mut gateways = gateways(&[draining, draining, (true, false, Some(true))]);
        assert_eq!(gateways.commit(), [address(2)]);
        assert_eq!(gateways.listed_as_draining(), [address(0), address(1)]);
        assert_eq!((gateways.delay(), gateways.has_news(Instant::now())), (None, false));
        gateways.pods.remove("0");
        assert_eq!(gateways.delay(), Some(WAIT_FOR_DRAINING));
        gateways.pods.get_mut("1").unwrap().finished = true;
        assert_eq!(gateways.delay(), Some(SETTLE));
        gateways.commit();
        assert!(gateways.listed_as_draining().is_empty());
    }

    #[test]
    fn a_pod_on_a_dead_node_is_not_serving_but_is_asked_before_a_port_is_reused() {
        let with_reason = |reason: Option<&str>| {
            let conditions = [
                serde_json::json!({"type": "ContainersReady", "status": "True"}),
                serde_json::json!({"type": "Ready", "status": "False", "reason": reason}),
            ];
            GatewayPod::read(
                &serde_json::from_value(serde_json::json!({"status": {"conditions": conditions}}))
                    .unwrap(),
            )
        };
        assert!(with_reason(Some("ReadinessGatesNotReady")).serving);
        let pod = GatewayPod { addresses: vec![address(1)], ..with_reason(None) };
        let mut gateways = Gateways { pods: [("a".into(), pod)].into(), ..Gateways::default() };
        assert_eq!((gateways.commit(), gateways.running()), (vec![], vec![address(1)]));
    }
}
