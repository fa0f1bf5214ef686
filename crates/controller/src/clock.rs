//! The time, as the state machines are told it. Only their drivers read a real clock.

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For pauses and deadlines, which a step of the wall clock must not move.
    pub instant: Instant,
    /// For what is stored, and so outlives this process.
    pub wall: Timestamp,
}

impl Now {
    pub fn read() -> Self {
        Self { instant: Instant::now(), wall: Timestamp::now() }
    }
}
