//! The exports that were lately seen to go. A follower that was away, as while its cluster changed
//! leaders, could not otherwise tell them from those that a rebuilt cluster has yet to get back.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use farside_model::ObjectKey;
use farside_model::catalog::MAX_SERVICES;
use tokio::time::Instant;

use super::state::Id;

/// Far above a change of leader. After it, a follower's own retention time takes over.
pub(super) const MEMORY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Departures {
    all: HashMap<Id, Departure>,
    /// The oldest first.
    order: VecDeque<(Id, Instant)>,
}

struct Departure {
    key: ObjectKey,
    /// Only those that could see it may learn its name.
    peers: Vec<String>,
    at: Instant,
}

impl Departures {
    pub fn note(&mut self, id: Id, key: ObjectKey, peers: Vec<String>) {
        let now = Instant::now();
        while let Some(&(oldest, at)) = self.order.front()
            && (now - at >= MEMORY || self.order.len() >= MAX_SERVICES)
        {
            self.order.pop_front();
            if self.all.get(&oldest).is_some_and(|departure| departure.at == at) {
                self.all.remove(&oldest);
            }
        }
        self.order.push_back((id, now));
        self.all.insert(id, Departure { key, peers, at: now });
    }

    pub fn note_return(&mut self, id: Id) {
        self.all.remove(&id);
    }

    pub fn forget_peer(&mut self, peer: &str) {
        self.all.values_mut().for_each(|departure| departure.peers.retain(|other| other != peer));
    }

    pub fn known_to(&self, peer: &str) -> Vec<ObjectKey> {
        let recent = self.all.values().filter(|departure| departure.at.elapsed() < MEMORY);
        let known = recent.filter(|departure| departure.peers.iter().any(|other| other == peer));
        known.map(|departure| departure.key.clone()).collect()
    }
}
