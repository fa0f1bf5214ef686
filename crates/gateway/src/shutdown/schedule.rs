//! How long each step of stopping may last. The cause can change at any point, and the limits
//! follow it.

use std::time::Duration;

use tokio::time::Instant;

use super::RESET_TIME;
use super::cause::Cause;

/// Time for the controller to rewrite 10,000 slices. Past it there is probably no controller.
const HURRIED_UNLISTING: Duration = Duration::from_secs(90);
const MAX_CATCH_UP: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Unlisting,
    CatchingUp,
    Draining,
}

pub(super) struct Schedule {
    drain: Duration,
    eviction_drain: Duration,
    signalled: Instant,
    cause: Cause,
    /// Since when the cause has been another than [`Cause::Replaced`].
    hurried: Option<Instant>,
    grace: Option<Duration>,
}

impl Schedule {
    pub fn new(drain: Duration, eviction_drain: Duration, now: Instant) -> Self {
        let (cause, hurried) = (Cause::Signal, Some(now));
        Self { drain, eviction_drain, signalled: now, cause, hurried, grace: None }
    }

    pub fn observe(&mut self, cause: Cause, grace: Option<Duration>, now: Instant) {
        self.grace = grace;
        // Whoever asked for the pod to go is still waiting when the evidence has gone.
        if cause == self.cause || matches!(self.cause, Cause::Evicted | Cause::DeletedByHand) {
            return;
        }
        tracing::info!(?cause, "learned why this pod stops");
        self.cause = cause;
        self.hurried = (cause != Cause::Replaced).then(|| self.hurried.unwrap_or(now));
    }

    /// Whether a step that began at `began` has had its time.
    pub fn is_over(&self, step: Step, began: Instant, now: Instant) -> bool {
        let has_passed = |time: Duration, since: Instant| now.duration_since(since) >= time;
        let in_a_hurry = |time| self.hurried.is_some_and(|at| has_passed(time, at.max(began)));
        // A kubelet does not shorten a grace period that has begun, so we keep to it ourselves.
        let grace = self.grace.map(|grace| grace.saturating_sub(RESET_TIME));
        grace.is_some_and(|grace| has_passed(grace, self.signalled))
            || match step {
                Step::Unlisting => in_a_hurry(HURRIED_UNLISTING),
                Step::CatchingUp => has_passed(MAX_CATCH_UP, began),
                Step::Draining => has_passed(self.drain, began) || in_a_hurry(self.eviction_drain),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::Cause::*;
    use super::*;

    /// The second at which a step ends that begins 10 s after the signal, given what is seen when.
    fn end(step: Step, drain: u64, seen: &[(u64, Cause, u64)]) -> u64 {
        let (signalled, seconds) = (Instant::now(), Duration::from_secs);
        let mut schedule = Schedule::new(seconds(drain), seconds(30), signalled);
        let is_over = |second: &u64| {
            let now = signalled + seconds(*second);
            for (_, cause, grace) in seen.iter().filter(|(at, ..)| at == second) {
                schedule.observe(*cause, Some(seconds(*grace)), now);
            }
            *second >= 10 && schedule.is_over(step, signalled + seconds(10), now)
        };
        (0..10_000).find(is_over).unwrap()
    }

    #[test]
    fn only_a_replaced_pod_gets_the_long_drain() {
        assert_eq!(end(Step::Draining, 3600, &[(1, Replaced, 3690)]), 3610);
        assert_eq!(end(Step::Draining, 3600, &[]), 40);
        for cause in [Evicted, DeletedByHand, NoneStays] {
            assert_eq!(end(Step::Draining, 3600, &[(0, cause, 3690)]), 40);
            assert_eq!(end(Step::Draining, 5, &[(0, cause, 95)]), 15, "never above the drain");
        }
    }

    #[test]
    fn a_cause_that_comes_late_counts_from_then() {
        let then = |first, second| {
            end(
                Step::Draining,
                3600,
                &[(0, Replaced, 3690), (500, first, 3690), (505, second, 3690)],
            )
        };
        assert_eq!(then(Evicted, Replaced), 530);
        assert_eq!(then(DeletedByHand, Replaced), 530);
        assert_eq!(then(NoneStays, Evicted), 530);
        assert_eq!(then(NoneStays, Replaced), 3610);
    }

    #[test]
    fn the_controller_is_waited_for_only_while_nobody_waits_for_us() {
        assert_eq!(end(Step::Unlisting, 3600, &[(0, NoneStays, 3690)]), 100);
        assert_eq!(end(Step::Unlisting, 3600, &[(0, Replaced, 3690)]), 3688);
    }

    #[test]
    fn a_shortened_grace_period_ends_any_step() {
        for step in [Step::Unlisting, Step::CatchingUp, Step::Draining] {
            assert_eq!(end(step, 3600, &[(0, Replaced, 3690), (20, Replaced, 1)]), 20);
        }
    }
}
