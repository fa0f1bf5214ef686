//! The limit on buffered bytes, for the process and for each peer.
//!
//! Windows may grow on the first half of a limit, and have their initial size on the next quarter.
//! The last quarter is for what is not reserved: new streams, and the smallest windows.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Besides the budget, for each peer: a full write in each of over a hundred tunnels. Only a peer
/// that keeps asking without reading the answers gets there.
const MAX_UNSENT: usize = 48 << 20;

/// Bounds the bytes that wait for slow readers. One peer can use half of it.
#[derive(Clone)]
pub struct Budget {
    total: Arc<Meter>,
    accounts: Arc<Mutex<HashMap<String, Weak<Account>>>>,
}

/// One peer's share, for both directions of its link.
pub(crate) struct Account {
    own: Meter,
    total: Arc<Meter>,
    unsent: AtomicUsize,
}

/// What one tunnel holds because the peer has not read it yet.
pub(crate) struct Unsent {
    account: Arc<Account>,
    bytes: usize,
}

#[derive(Default)]
struct Meter {
    limit: usize,
    reserved: AtomicUsize,
    buffered: AtomicUsize,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let total = Arc::new(Meter { limit: bytes, ..Meter::default() });
        Self { total, accounts: Arc::default() }
    }

    /// The bytes that are waiting now.
    pub fn buffered(&self) -> usize {
        self.total.buffered.load(Relaxed)
    }

    pub(crate) fn account(&self, peer: &str) -> Arc<Account> {
        let mut accounts = self.accounts.lock();
        accounts.retain(|_, account| account.strong_count() > 0);
        accounts.get(peer).and_then(Weak::upgrade).unwrap_or_else(|| {
            let own = Meter { limit: self.total.limit / 2, ..Meter::default() };
            let account = Arc::new(Account { own, total: self.total.clone(), unsent: 0.into() });
            accounts.insert(peer.to_owned(), Arc::downgrade(&account));
            account
        })
    }
}

impl Account {
    /// Reserves up to `wanted` for a window of the initial size, and says how much.
    pub fn reserve_base(&self, wanted: usize) -> usize {
        self.reserve(wanted.min(self.room_below(6)))
    }

    /// Likewise for a larger window. It gets half of what is left, so that later ones get some.
    pub fn reserve_growth(&self, wanted: usize) -> usize {
        self.reserve(wanted.min(self.room_below(4) / 2))
    }

    /// The most that a window with `reserved` may have: three times what it leaves free. Windows
    /// that all keep to this end up equal, whichever came first.
    pub fn fair_share(&self, reserved: usize) -> usize {
        (reserved + self.room_below(4)) / 4 * 3
    }

    pub fn release(&self, bytes: usize) {
        for meter in self.meters() {
            meter.reserved.fetch_sub(bytes, Relaxed);
        }
    }

    /// Counts bytes as held, unless that would pass a limit.
    pub fn hold(&self, bytes: usize) -> bool {
        let fits = self.meters().map(|m| m.buffered.fetch_add(bytes, Relaxed) + bytes <= m.limit);
        if fits.contains(&false) {
            self.let_go(bytes);
            return false;
        }
        true
    }

    pub fn let_go(&self, bytes: usize) {
        for meter in self.meters() {
            meter.buffered.fetch_sub(bytes, Relaxed);
        }
    }

    /// Whether there is room for bytes that could as well stay in their socket.
    pub fn has_room_to_spare(&self) -> bool {
        self.meters().iter().all(|meter| meter.buffered.load(Relaxed) < meter.limit / 2)
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub fn reserved(&self) -> usize {
        self.own.reserved.load(Relaxed)
    }

    fn reserve(&self, bytes: usize) -> usize {
        for meter in self.meters() {
            meter.reserved.fetch_add(bytes, Relaxed);
        }
        bytes
    }

    fn room_below(&self, eighths: usize) -> usize {
        let room = |m: &Meter| (m.limit / 8 * eighths).saturating_sub(m.reserved.load(Relaxed));
        room(&self.own).min(room(&self.total))
    }

    fn meters(&self) -> [&Meter; 2] {
        [&self.own, &self.total]
    }
}

impl Unsent {
    pub fn new(account: Arc<Account>) -> Self {
        Self { account, bytes: 0 }
    }

    /// `false` if this grew, and the peer's tunnels together now hold too much.
    pub fn set(&mut self, bytes: usize) -> bool {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes < before {
            self.account.unsent.fetch_sub(before - bytes, Relaxed);
        }
        let added = bytes.saturating_sub(before);
        added == 0 || self.account.unsent.fetch_add(added, Relaxed) + added <= MAX_UNSENT
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_holds_at_most_half_and_all_together_at_most_the_whole() {
        let budget = Budget::new(1000);
        let [east, west, north] = ["east", "west", "north"].map(|peer| budget.account(peer));
        assert!(east.hold(500) && !budget.account("east").hold(1));
        assert!(west.hold(400) && !north.hold(101) && north.hold(100));
        east.let_go(500);
        assert_eq!(budget.buffered(), 500);
    }
}
