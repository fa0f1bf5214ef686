//! Why this gateway is stopping, as far as the gateway pods show it.
//!
//! Kubernetes does not record who deleted a pod. But a ReplicaSet that has lost a pod against its
//! will makes another at once, and one that is scaled down, as in a rollout, does not.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use farside_model::ObjectKey;
use farside_runtime::watch::Change;

use crate::pods::PodObject;

/// Seconds from a pod's deletion to the making of its substitute. API servers' clocks may differ.
const SUBSTITUTED_WITHIN: RangeInclusive<i64> = -1..=5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// Rolled or scaled down while other pods stay. Only then is nobody waiting for this one.
    Replaced,
    Evicted,
    DeletedByHand,
    /// No gateway pod stays, as in an uninstall.
    NoneStays,
    /// Our pod is not known to be terminating.
    Signal,
}

/// Our own pod and the other gateway pods.
#[derive(Default)]
pub(crate) struct Fleet {
    us: Option<PodObject>,
    /// Our pod's object went while we run, as after a deletion by force.
    is_gone: bool,
    others: HashMap<ObjectKey, PodObject>,
}

impl Fleet {
    pub fn apply(&mut self, our_name: &str, change: Change<PodObject>) {
        let us = ObjectKey::new(farside_runtime::namespace(), our_name);
        let (pod, is_gone) = match change {
            Change::Listed(pod) | Change::Put(pod) => (pod, false),
            Change::Deleted(pod) => (pod, true),
            Change::ListEnd(present) => {
                self.others.retain(|key, _| present.contains(key));
                self.is_gone = self.us.is_some() && !present.contains(&us);
                return;
            }
            Change::Failed(_) => return,
        };
        let key = ObjectKey::of(&pod.metadata);
        if key == us {
            (self.us, self.is_gone) = (Some(pod), is_gone);
        } else if pod.is_gateway() && !is_gone {
            self.others.insert(key, pod);
        } else {
            self.others.remove(&key);
        }
    }

    pub fn is_terminating(&self) -> bool {
        self.us.as_ref().is_some_and(PodObject::is_terminating)
    }

    /// No slice sends us clients, or no object is left for the controller to say so on.
    pub(super) fn is_unlisted(&self) -> bool {
        self.is_gone || self.us.as_ref().is_some_and(PodObject::is_unlisted)
    }

    /// The grace period of our deletion. A second deletion can shorten it.
    pub(super) fn grace(&self) -> Option<Duration> {
        let seconds = self.us.as_ref()?.metadata.deletion_grace_period_seconds?;
        Some(Duration::from_secs(u32::try_from(seconds).ok()?.into()))
    }

    pub(super) fn cause(&self) -> Cause {
        let Some(us) = &self.us else { return Cause::Signal };
        if us.is_disruption_target() {
            return Cause::Evicted;
        }
        if self.is_gone {
            return Cause::DeletedByHand;
        }
        let Some(deleted) = us.deleted_at() else { return Cause::Signal };
        let substitutes_us = |pod: &PodObject| {
            let delay = pod.created_at().map(|created| created.saturating_sub(deleted));
            pod.controller() == us.controller()
                && delay.is_some_and(|delay| SUBSTITUTED_WITHIN.contains(&delay))
        };
        if us.controller().is_none() || self.others.values().any(substitutes_us) {
            Cause::DeletedByHand
        } else if self.others.values().all(PodObject::is_terminating) {
            Cause::NoneStays
        } else {
            Cause::Replaced
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use farside_model::keys;

    use super::*;

    /// A gateway pod of the ReplicaSet `owner`, made at this time of day.
    fn pod(name: &str, owner: &str, created: &str) -> Value {
        let owner =
            json!({"apiVersion": "", "kind": "", "name": "", "uid": owner, "controller": true});
        json!({"metadata": {
            "namespace": "farside", "name": name, "labels": {keys::APP_COMPONENT: "gateway"},
            "creationTimestamp": format!("2026-01-01T{created}Z"), "ownerReferences": [owner],
        }})
    }

    /// Deleted at noon.
    fn deleted(mut pod: Value) -> Value {
        pod["metadata"]["deletionTimestamp"] = "2026-01-01T13:01:30Z".into();
        pod["metadata"]["deletionGracePeriodSeconds"] = 3690.into();
        pod
    }

    fn us() -> Value {
        deleted(pod("us", "old", "09:00:00"))
    }

    fn successor() -> Value {
        pod("successor", "new", "11:59:59")
    }

    fn parsed(pod: Value) -> PodObject {
        serde_json::from_value(pod).unwrap()
    }

    fn fleet(pods: impl IntoIterator<Item = Value>) -> Fleet {
        let mut fleet = Fleet::default();
        pods.into_iter().for_each(|pod| fleet.apply("us", Change::Put(parsed(pod))));
        fleet
    }

    #[test]
    fn a_pod_is_replaced_when_it_is_rolled_or_scaled_down() {
        assert_eq!(fleet([us(), successor()]).cause(), Cause::Replaced);
        assert_eq!(fleet([us(), pod("twin", "old", "09:00:00")]).cause(), Cause::Replaced);
        let rolled_back = pod("later", "old", "12:01:00");
        assert_eq!(fleet([us(), rolled_back]).cause(), Cause::Replaced);
    }

    #[test]
    fn a_substitute_or_no_owner_shows_a_deletion_by_hand() {
        let substitute = pod("substitute", "old", "12:00:01");
        assert_eq!(fleet([us(), successor(), substitute]).cause(), Cause::DeletedByHand);
        let mut orphan = us();
        orphan["metadata"]["ownerReferences"] = json!([]);
        assert_eq!(fleet([orphan, successor()]).cause(), Cause::DeletedByHand);
    }

    #[test]
    fn an_eviction_counts_only_while_its_condition_holds() {
        for (status, cause) in [("True", Cause::Evicted), ("False", Cause::Replaced)] {
            let mut us = us();
            us["status"] = json!({"conditions": [{"type": "DisruptionTarget", "status": status}]});
            assert_eq!(fleet([us, successor()]).cause(), cause);
        }
    }

    #[test]
    fn only_a_gateway_pod_that_stays_replaces_us() {
        let mut tenants = successor();
        tenants["metadata"]["namespace"] = "shop".into();
        assert_eq!(fleet([us(), tenants]).cause(), Cause::NoneStays);
        assert_eq!(fleet([us(), deleted(successor())]).cause(), Cause::NoneStays);
        let only_us = [ObjectKey::new("farside", "us")].into();
        for change in [Change::Deleted(parsed(successor())), Change::ListEnd(only_us)] {
            let mut fleet = fleet([us(), successor()]);
            fleet.apply("us", change);
            assert_eq!(fleet.cause(), Cause::NoneStays);
        }
    }

    #[test]
    fn a_signal_alone_replaces_nothing() {
        assert_eq!(fleet([successor()]).cause(), Cause::Signal);
        assert_eq!(fleet([pod("us", "old", "09:00:00"), successor()]).cause(), Cause::Signal);
    }

    #[test]
    fn a_pod_that_is_deleted_by_force_waits_for_no_controller() {
        let without_us = [ObjectKey::new("farside", "successor")].into();
        for change in [Change::Deleted(parsed(us())), Change::ListEnd(without_us)] {
            let mut fleet = fleet([us(), successor()]);
            assert!(!fleet.is_unlisted());
            fleet.apply("us", change);
            assert_eq!((fleet.cause(), fleet.is_unlisted()), (Cause::DeletedByHand, true));
        }
    }
}
