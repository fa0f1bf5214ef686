//! Whether a replica may take the Lease that it has read. It does no I/O.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::time::Instant;

use crate::clock::Now;

pub struct Candidate {
    name: String,
    /// How long rivals are to wait for a Lease that this replica does not renew.
    duration: Duration,
    /// A rival's Lease, and since when it has looked like that.
    sighting: Option<(LeaseSpec, Instant)>,
}

impl Candidate {
    pub fn new(name: &str, duration: Duration) -> Self {
        Self { name: name.to_owned(), duration, sighting: None }
    }

    /// What to write to take or renew the Lease. None while a rival holds it.
    pub fn bid(&mut self, stored: Option<&Lease>, now: Now) -> Option<LeaseSpec> {
        let old = stored.and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let holder = old.holder_identity.as_deref().filter(|holder| !holder.is_empty());
        let ours = holder == Some(&self.name);
        // A Lease that was deleted under its holder is still that holder's for a term.
        let rival = if holder.is_some() && !ours {
            self.sighting.take_if(|(seen, _)| *seen != old);
            Some(&*self.sighting.get_or_insert_with(|| (old.clone(), now.instant)))
        } else {
            self.sighting.as_ref().filter(|_| stored.is_none())
        };
        let term_of = |spec: &LeaseSpec| {
            let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
            seconds.map_or(self.duration, Duration::from_secs)
        };
        if rival.is_some_and(|(spec, since)| now.instant - *since < term_of(spec)) {
            return None;
        }

        let time = Some(MicroTime(now.wall));
        Some(LeaseSpec {
            holder_identity: Some(self.name.clone()),
            lease_duration_seconds: self.duration.as_secs().try_into().ok(),
            acquire_time: if ours { old.acquire_time.clone() } else { time.clone() },
            renew_time: time,
            lease_transitions: Some(
                old.lease_transitions.unwrap_or(0).saturating_add((!ours).into()),
            ),
            ..LeaseSpec::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERM: Duration = Duration::from_secs(10);

    fn after(start: Now, seconds: u64) -> Now {
        let time = Duration::from_secs(seconds);
        Now { instant: start.instant + time, wall: start.wall + time }
    }

    fn held_by(name: &str, now: Now) -> Lease {
        Lease { spec: Candidate::new(name, TERM).bid(None, now), ..Lease::default() }
    }

    #[test]
    fn a_rival_waits_a_whole_term_from_the_last_renewal_that_it_saw() {
        let (start, mut rival) = (Now::read(), Candidate::new("b", Duration::from_secs(1)));
        assert_eq!(rival.bid(Some(&held_by("a", start)), start), None);
        // The holder's clock is an hour behind, which must not make its Lease look old.
        let renewed = held_by("a", Now { wall: start.wall - Duration::from_secs(3600), ..start });
        for seconds in [9, 18] {
            assert_eq!(rival.bid(Some(&renewed), after(start, seconds)), None);
        }
        let taken = rival.bid(Some(&renewed), after(start, 19)).unwrap();
        assert_eq!(
            (taken.holder_identity.unwrap(), taken.lease_transitions),
            ("b".into(), Some(2))
        );
    }

    #[test]
    fn a_released_lease_is_free_at_once_and_a_deleted_one_only_after_its_term() {
        let (start, mut rival) = (Now::read(), Candidate::new("b", TERM));
        let mut lease = held_by("a", start);
        assert_eq!(rival.bid(Some(&lease), start), None);
        assert_eq!(rival.bid(None, after(start, 9)), None);
        lease.spec.as_mut().unwrap().holder_identity = None;
        assert!(rival.bid(Some(&lease), after(start, 9)).is_some());
        assert!(rival.bid(None, after(start, 10)).is_some());
    }

    #[test]
    fn a_renewal_is_no_new_term() {
        let start = Now::read();
        let (lease, later) = (held_by("a", start), after(start, 2));
        let renewed = Candidate::new("a", TERM).bid(Some(&lease), later);
        let renew_time = Some(MicroTime(later.wall));
        assert_eq!(renewed, Some(LeaseSpec { renew_time, ..lease.spec.unwrap() }));
    }
}
