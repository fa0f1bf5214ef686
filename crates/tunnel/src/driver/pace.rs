//! The size of a tunnel's writes.
//!
//! A small message cannot overtake what is sealed or what the kernel has queued. So on a slow path
//! both shrink, until each is a few milliseconds' worth.

use std::time::Duration;

use tokio::time::Instant;

use crate::wire::{BATCH, RECORD};

const SLOW_WRITE: Duration = Duration::from_millis(8);

pub struct Pace {
    pub batch: usize,
    /// When the write in progress began, if it is large enough to say something about the path.
    began: Option<Instant>,
}

impl Pace {
    pub fn new() -> Self {
        Self { batch: BATCH, began: None }
    }

    pub fn begin(&mut self, bytes: usize, now: Instant) {
        self.began = (bytes >= self.batch / 2).then_some(now);
    }

    /// The socket has taken all of it. Returns the new size, if that changed.
    pub fn end(&mut self, now: Instant) -> Option<usize> {
        let took = now - self.began.take()?;
        let batch = if took > SLOW_WRITE {
            (self.batch / 2).max(RECORD)
        } else if took < SLOW_WRITE / 4 {
            (self.batch * 2).min(BATCH)
        } else {
            self.batch
        };
        (std::mem::replace(&mut self.batch, batch) != batch).then_some(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_shrink_to_a_slow_path_and_grow_again_on_a_fast_one() {
        let (mut pace, mut now) = (Pace::new(), Instant::now());
        for (bytes_per_ms, settled) in [(1000, 16 << 10), (12_500, 32 << 10), (1 << 20, BATCH)] {
            for _ in 0..10 {
                pace.begin(pace.batch, now);
                now += Duration::from_micros(pace.batch as u64 * 1000 / bytes_per_ms);
                pace.end(now);
            }
            assert_eq!(pace.batch, settled);
        }
    }
}
