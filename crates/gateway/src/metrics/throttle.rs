//! Bounds how often one kind of line is logged.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Default)]
pub(crate) struct Throttle {
    period_ends: Option<Instant>,
    passed: u32,
    held_back: u64,
}

impl Throttle {
    /// Lets `lines` pass in each `period`, each with the number held back since the last.
    pub fn pass(&mut self, lines: u32, period: Duration) -> Option<u64> {
        let now = Instant::now();
        if self.period_ends.is_none_or(|end| now >= end) {
            (self.period_ends, self.passed) = (Some(now + period), 0);
        }
        if self.passed >= lines {
            self.held_back += 1;
            return None;
        }
        self.passed += 1;
        Some(std::mem::take(&mut self.held_back))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn what_was_held_back_is_told_with_the_next_line() {
        let (mut throttle, period) = (Throttle::default(), Duration::from_secs(10));
        assert_eq!((0..100).filter_map(|_| throttle.pass(2, period)).collect::<Vec<_>>(), [0, 0]);
        tokio::time::advance(period).await;
        assert_eq!(throttle.pass(2, period), Some(98));
    }
}
