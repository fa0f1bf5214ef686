//! The handshakes in progress.
//!
//! When there are too many, a newcomer is not turned away, or a flood would lock everyone out. It
//! displaces one from the address that has the most: one that has sent nothing, or else the oldest.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub struct Handshakes {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Whether each has spoken, and its number: the first of a set is the first to go.
    by_source: HashMap<IpAddr, BTreeSet<(bool, u64)>>,
    signals: HashMap<u64, Arc<Notify>>,
    last: u64,
}

/// One handshake's place, until it is dropped.
pub struct Place {
    all: Arc<Handshakes>,
    source: IpAddr,
    number: u64,
    signal: Arc<Notify>,
}

impl Handshakes {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default() }
    }

    pub fn enter(self: &Arc<Self>, from: IpAddr) -> Place {
        let source = match from.to_canonical() {
            // One host commonly has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut state = self.state.lock();
        if state.signals.len() >= self.limit {
            state.displace();
        }
        state.last += 1;
        let (number, signal) = (state.last, Arc::<Notify>::default());
        state.signals.insert(number, signal.clone());
        state.by_source.entry(source).or_default().insert((false, number));
        Place { all: self.clone(), source, number, signal }
    }

    /// Frees a descriptor, unless there are so few handshakes that they may all be honest.
    pub fn displace_surplus(&self) {
        let mut state = self.state.lock();
        if state.signals.len() > 8 {
            state.displace();
        }
    }
}

impl State {
    fn displace(&mut self) {
        let firsts = self.by_source.iter().filter_map(|(source, places)| {
            Some((Reverse(places.len()), *places.first()?, *source))
        });
        if let Some((_, (_, number), source)) = firsts.min()
            && let Some(signal) = self.remove(source, number)
        {
            signal.notify_one();
        }
    }

    fn remove(&mut self, source: IpAddr, number: u64) -> Option<Arc<Notify>> {
        let places = self.by_source.get_mut(&source)?;
        places.remove(&(false, number));
        places.remove(&(true, number));
        if places.is_empty() {
            self.by_source.remove(&source);
        }
        self.signals.remove(&number)
    }
}

impl Place {
    pub fn has_spoken(&self) {
        if let Some(places) = self.all.state.lock().by_source.get_mut(&self.source)
            && places.remove(&(false, self.number))
        {
            places.insert((true, self.number));
        }
    }

    pub async fn displaced(&self) {
        self.signal.notified().await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.all.state.lock().remove(self.source, self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn the_busiest_address_loses_a_mute_handshake_first_and_then_its_oldest() {
        let all = Arc::new(Handshakes::new(4));
        let enter = |from: &str| all.enter(from.parse().unwrap());
        let honest = enter("192.0.2.1");
        let flood = ["2001:db8::1", "2001:db8::2", "2001:db8::3"].map(enter);
        flood[0].has_spoken();
        flood[2].has_spoken();
        let is_displaced = |place: &Place| place.displaced().now_or_never().is_some();

        let _second = enter("192.0.2.2");
        assert_eq!(flood.each_ref().map(is_displaced), [false, true, false]);
        let _third = enter("192.0.2.3");
        assert!(is_displaced(&flood[0]) && !is_displaced(&honest));
    }
}
