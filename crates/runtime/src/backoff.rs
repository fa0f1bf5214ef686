//! Pauses that double up to a cap.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, cap: Duration) -> Self {
        Self { first, cap, next: first }
    }

    /// The next pause. Jitter only shortens it, so the cap is a promise.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = self.cap.min(pause * 2);
        pause.mul_f64(0.75 + fastrand::f64() / 4.0)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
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
}
