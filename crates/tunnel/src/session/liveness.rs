//! What silence means, and the round trip that pings measure.

use std::time::Duration;

use tokio::time::Instant;

/// Three pings and their answers have gone missing.
const DOUBT: Duration = Duration::from_millis(1500);
/// After this, a session is given no new streams.
pub const SILENCE: Duration = Duration::from_secs(3);
/// The same while the peer's kernel confirms our pings: its process is then only slow to run.
const STARVED_SILENCE: Duration = Duration::from_secs(10);
/// After this, a session that cannot be resumed resets its streams.
pub const GIVE_UP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    Live,
    /// New streams go elsewhere or wait, and those that are unanswered wait here.
    #[default]
    Doubtful,
    Silent,
}

pub struct Liveness {
    heard: Instant,
    /// The other end's kernel has confirmed all that left ours.
    pub is_delivering: bool,
}

/// The last few samples. Few, so that a path that has become longer is soon believed.
pub struct RoundTrip {
    epoch: Instant,
    samples: Option<[Duration; 3]>,
}

impl Liveness {
    pub fn new(now: Instant) -> Self {
        Self { heard: now, is_delivering: false }
    }

    pub fn heard(&mut self, now: Instant) {
        self.heard = now;
    }

    /// Time in which this process did not run is not the peer's silence.
    pub fn excuse(&mut self, stall: Duration, now: Instant) {
        self.heard = now.min(self.heard + stall);
    }

    pub fn silence(&self, now: Instant) -> Duration {
        now - self.heard
    }

    pub fn health(&self, now: Instant) -> Health {
        match self.silence(now) {
            silence if silence < DOUBT => Health::Live,
            silence if silence < self.either(SILENCE, STARVED_SILENCE) => Health::Doubtful,
            _ => Health::Silent,
        }
    }

    /// A proxy on the way may be what confirms our pings, so that delays a new dial only a little.
    pub fn is_worth_a_new_tunnel(&self, now: Instant) -> bool {
        self.silence(now) >= self.either(DOUBT, SILENCE)
    }

    fn either(&self, usually: Duration, while_delivering: Duration) -> Duration {
        if self.is_delivering { while_delivering } else { usually }
    }
}

impl RoundTrip {
    pub fn new(now: Instant) -> Self {
        Self { epoch: now, samples: None }
    }

    pub fn ping(&self, now: Instant) -> [u8; 8] {
        ((now - self.epoch).as_micros() as u64).to_be_bytes()
    }

    /// The sample that a PONG gives.
    pub fn pong(&mut self, payload: &[u8], now: Instant) -> Option<Duration> {
        let sent = Duration::from_micros(u64::from_be_bytes(*payload.first_chunk()?));
        let sample = (now - self.epoch).checked_sub(sent)?;
        let [_, second, third] = self.samples.unwrap_or([sample; 3]);
        self.samples = Some([second, third, sample]);
        Some(sample)
    }

    /// Without time spent in queues, as far as that can be told.
    pub fn path(&self) -> Option<Duration> {
        self.samples?.into_iter().min()
    }
}
