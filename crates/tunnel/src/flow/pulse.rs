//! How fast a stream moves, and so how large a buffer it can use.

use std::time::Duration;

use tokio::time::Instant;

/// Below this, a buffer that is what holds the stream back grows fourfold.
const QUICK_START: usize = 1 << 20;
/// A longer streak earns next to nothing more, and would take too long to wear off.
pub const LONGEST_STREAK: Duration = Duration::from_secs(10);

/// Measures in laps: the time that the stream takes to move one bufferful.
pub struct Pulse {
    lap_start: Instant,
    lap_bytes: usize,
    pub last_lap: Duration,
    /// For how long it has kept up with its buffer, less the time in which it has not.
    pub streak: Duration,
}

impl Pulse {
    pub fn new(now: Instant) -> Self {
        Self { lap_start: now, lap_bytes: 0, last_lap: Duration::ZERO, streak: Duration::ZERO }
    }

    /// Once a lap, the size that would hold what the stream moves in two of `round_trip`.
    pub fn note(
        &mut self,
        bytes: usize,
        size: usize,
        round_trip: Duration,
        now: Instant,
    ) -> Option<usize> {
        self.lap_bytes += bytes;
        if self.lap_bytes < size {
            return None;
        }
        let lap = now - std::mem::replace(&mut self.lap_start, now);
        let moved = std::mem::take(&mut self.lap_bytes);
        self.last_lap = lap;
        self.streak = if lap <= 3 * round_trip {
            LONGEST_STREAK.min(self.streak + lap)
        } else {
            self.streak.saturating_sub(lap)
        };
        if size < QUICK_START && lap <= round_trip * 3 / 2 {
            return Some(size * 4);
        }
        let wanted = moved as u128 * 2 * round_trip.as_micros() / lap.as_micros().max(1);
        Some(wanted.clamp(size as u128 / 2, size as u128 * 4) as usize)
    }
}
