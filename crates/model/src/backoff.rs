//! Pauses that double up to a cap.

use std::time::Duration;

/// The pauses between the attempts at one thing.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
    failures: u32,
}

impl Backoff {
    /// Starts at `first`, and never exceeds `cap`.
    pub const fn new(first: Duration, cap: Duration) -> Self {
        Self { first, cap, failures: 0 }
    }

    /// Counts a failure and gives the pause. Jitter only shortens it, so the cap is a promise.
    pub fn pause(&mut self) -> Duration {
        let pause = self.current();
        self.lengthen();
        pause.mul_f64(0.75 + fastrand::f64() / 4.0)
    }

    /// The next pause, without jitter.
    pub fn current(&self) -> Duration {
        self.after(self.failures)
    }

    /// The pause after so many failures, without jitter.
    pub fn after(&self, failures: u32) -> Duration {
        self.cap.min(self.first.saturating_mul(2_u32.saturating_pow(failures)))
    }

    /// Counts a failure.
    pub fn lengthen(&mut self) {
        self.failures = self.failures.saturating_add(1);
    }

    /// Forgets all failures.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_the_cap_and_start_over() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(4));
        for most in [1.0, 2.0, 4.0, 4.0] {
            assert!((0.75 * most..=most).contains(&backoff.pause().as_secs_f64()));
        }
        backoff.reset();
        assert!(backoff.pause() <= Duration::from_secs(1));
    }

    #[test]
    fn no_number_of_failures_passes_the_cap() {
        let backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
        let pauses = [0, 1, 7, 8, u32::MAX].map(|failures| backoff.after(failures).as_millis());
        assert_eq!(pauses, [5, 10, 640, 1000, 1000]);
    }
}
