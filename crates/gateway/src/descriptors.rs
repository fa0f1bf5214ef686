//! Shares out the process's file descriptors, so that running short of them refuses one peer's
//! connections and not everything.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For handshakes, tunnels, watches and the admin port.
const RESERVE: usize = 2048;
/// Linux's default ceiling, for a hard limit that is given as infinite.
const MOST: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Descriptors {
    pub limit: usize,
    /// What route ports and connections may use between them.
    shared: usize,
    used: AtomicUsize,
}

impl Descriptors {
    pub fn raise_limit() -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let raised = Rlimit { current: Some(maximum.unwrap_or(MOST).min(MOST)), maximum };
        if let Err(error) = setrlimit(Resource::Nofile, raised) {
            tracing::warn!(%error, "cannot raise the limit on open files");
        }
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(MOST);
        Self::new(usize::try_from(limit).unwrap_or(usize::MAX))
    }

    pub fn new(limit: usize) -> Self {
        Self { limit, shared: limit - RESERVE.min(limit / 4), used: AtomicUsize::new(0) }
    }

    /// Leaves an eighth for connections: a gateway that only listens is of no use.
    pub fn max_listeners(&self) -> usize {
        self.shared - self.shared / 8
    }

    /// A peer may hold no more than twice what is still free, so whoever comes next finds some.
    pub fn has_room_beside(&self, held_by_peer: usize) -> bool {
        held_by_peer < 2 * self.shared.saturating_sub(self.used.load(Relaxed))
    }

    pub fn take(&self) {
        self.used.fetch_add(1, Relaxed);
    }

    pub fn give_back(&self) {
        self.used.fetch_sub(1, Relaxed);
    }
}
