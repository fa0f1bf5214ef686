//! Pings, the round trip that they measure, and what silence means.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Reason, Refusal};

const PING_EVERY: Duration = Duration::from_secs(1);
/// After this, a tunnel is given no new streams.
pub const SILENCE: Duration = Duration::from_secs(3);
/// After this, its streams are reset.
pub const GIVE_UP: Duration = Duration::from_secs(60);

pub struct Liveness {
    started: Instant,
    heard: Instant,
    next_ping: Instant,
    give_up_after: Duration,
    shortest: Option<Duration>,
}

impl Liveness {
    pub fn new(now: Instant, give_up_after: Duration) -> Self {
        Self { started: now, heard: now, next_ping: now, give_up_after, shortest: None }
    }

    pub fn heard(&mut self, now: Instant) {
        self.heard = now;
    }

    /// Time in which this process did not run is not the peer's silence.
    pub fn excuse(&mut self, stall: Duration, now: Instant) {
        self.heard = now.min(self.heard + stall);
    }

    /// Whether the peer is silent; an error if it has been for too long.
    pub fn check(&self, now: Instant) -> Result<Option<Refusal>, Refusal> {
        let silent = now - self.heard;
        let refusal = || {
            let message = format!("the peer's gateway has been silent for {} s", silent.as_secs());
            Refusal::new(Reason::Silent, message)
        };
        if silent >= self.give_up_after {
            return Err(refusal());
        }
        Ok((silent >= SILENCE).then(refusal))
    }

    pub fn next_check(&self, now: Instant) -> Instant {
        self.heard + if now < self.heard + SILENCE { SILENCE } else { self.give_up_after }
    }

    /// The payload of a PING, if one is due.
    pub fn ping(&mut self, now: Instant) -> Option<[u8; 8]> {
        (now >= self.next_ping).then(|| {
            self.next_ping = now + PING_EVERY;
            ((now - self.started).as_micros() as u64).to_be_bytes()
        })
    }

    /// The round trip that a PONG shows.
    pub fn pong(&mut self, payload: &[u8], now: Instant) -> Option<Duration> {
        let sent = Duration::from_micros(u64::from_be_bytes(*payload.first_chunk()?));
        let sample = (now - self.started).checked_sub(sent)?;
        // Creeps up, in case the path has really become longer.
        self.shortest = Some(self.shortest.map_or(sample, |least| sample.min(least + least / 8)));
        Some(sample)
    }

    /// The round trip without time spent in queues.
    pub fn path_round_trip(&self) -> Duration {
        self.shortest.unwrap_or_default()
    }
}
