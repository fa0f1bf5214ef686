//! One stream's receive window.
//!
//! It is what the reader takes in two round trips: enough never to hold the stream back, and no
//! more, because all of it is left with us if the reader pauses.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::pulse::Pulse;
use super::{Account, Reservation, Tier};

/// Each side's credit when a stream opens. Part of the protocol.
pub(crate) const INITIAL_WINDOW: usize = 64 << 10;
/// With the budget spent, a stream still moves.
const SMALLEST: usize = 4 << 10;
/// However short the path: covers the time that both gateways take to be scheduled.
const SHORT_PATH_CAP: usize = 1 << 20;
const LARGEST: usize = 32 << 20;
/// A window need not carry more than 10 Gbit/s.
const BYTES_PER_MICROSECOND: u128 = 1250;
const SCHEDULING_SLACK: Duration = Duration::from_millis(3);

/// At all times, `credit` and the stream's backlog together fit in `size`.
pub(crate) struct Window {
    size: usize,
    /// What the size would be if the budget allowed.
    wanted: usize,
    /// What the sender may still send, or has on the way.
    credit: usize,
    pulse: Pulse,
    reservation: Reservation,
}

#[derive(Debug)]
pub(crate) struct Overrun;

impl Window {
    pub fn new(account: Arc<Account>, now: Instant) -> Self {
        let (size, reservation) = (INITIAL_WINDOW, Reservation::new(account));
        Self { size, wanted: size, credit: size, pulse: Pulse::new(now), reservation }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn receive(&mut self, bytes: usize) -> Result<(), Overrun> {
        self.credit = self.credit.checked_sub(bytes).ok_or(Overrun)?;
        Ok(())
    }

    /// The credit to send now that only `backlog` bytes are unread, if it is worth a frame.
    pub fn grant(&mut self, backlog: usize, round_trip: Duration, now: Instant) -> Option<usize> {
        let used = self.credit + backlog;
        let free = self.size - used;
        if free < self.size.div_ceil(4) {
            return None;
        }
        if let Some(wanted) = self.pulse.note(free, self.size, round_trip + SCHEDULING_SLACK, now) {
            let path = (round_trip.as_micros() * BYTES_PER_MICROSECOND).min(LARGEST as u128);
            let is_keeping_up = backlog < self.size / 4;
            let most = if is_keeping_up { SHORT_PATH_CAP.max(path as usize) } else { self.size };
            self.wanted = wanted.min(most).max(INITIAL_WINDOW);
        }
        self.resize(used);
        let granted = self.size - used;
        self.credit += granted;
        (granted > 0).then_some(granted)
    }

    /// The sender has gone quiet and gives up credit.
    pub fn take_back(&mut self, bytes: usize, backlog: usize) -> Result<(), Overrun> {
        self.receive(bytes)?;
        (self.wanted, self.pulse.streak) = (INITIAL_WINDOW, Duration::ZERO);
        self.resize(self.credit + backlog);
        Ok(())
    }

    /// A quiet stream with nothing unread reserves nothing: its socket can take an initial window.
    pub fn rest(&mut self) {
        if self.credit <= INITIAL_WINDOW {
            (self.size, self.wanted) = (self.size.min(INITIAL_WINDOW), INITIAL_WINDOW);
            self.reservation.release();
        }
    }

    /// Credit cannot be revoked, so the window never shrinks below what is `used`.
    fn resize(&mut self, used: usize) {
        let base = self.reservation.share_of_base().min(INITIAL_WINDOW);
        let growth = self.reservation.share_of_growth(self.pulse.streak).min(self.wanted - base);
        self.size = (base + growth).max(SMALLEST).max(used);
        let growth = growth.max(self.size.saturating_sub(INITIAL_WINDOW));
        self.reservation.set(Tier::Growth, growth);
        self.reservation.set(Tier::Base, self.size - growth);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Budget;

    const MS: Duration = Duration::from_millis(1);

    struct Transfer {
        window: Window,
        now: Instant,
    }

    impl Transfer {
        fn new(budget: &Budget) -> Self {
            let now = Instant::now();
            Self { window: Window::new(budget.account("west"), now), now }
        }

        /// The window after 40 laps on a path that carries so many bytes in a round trip.
        fn settled(&mut self, round_trip: Duration, capacity: usize) -> usize {
            for _ in 0..40 {
                let sent = self.window.credit;
                self.now += round_trip.mul_f64((sent as f64 / capacity as f64).max(1.0));
                self.window.receive(sent).unwrap();
                self.window.grant(0, round_trip, self.now).unwrap();
            }
            self.window.size
        }
    }

    #[test]
    fn a_window_grows_as_far_as_the_path_and_the_reader_warrant() {
        let budget = Budget::new(1 << 30);
        assert_eq!(Transfer::new(&budget).settled(MS / 10, 1 << 30), SHORT_PATH_CAP);
        assert_eq!(Transfer::new(&budget).settled(10 * MS, 1 << 30), 12_500_000);
        assert_eq!(Transfer::new(&budget).settled(10 * MS, 6000), INITIAL_WINDOW);
        let mut transfer = Transfer::new(&budget);
        assert_eq!(transfer.settled(50 * MS, 1 << 30), LARGEST);
        assert_eq!(transfer.settled(50 * MS, 3_000_000) / 100_000, 63);
        assert_eq!(transfer.settled(50 * MS, 600), INITIAL_WINDOW);
    }

    #[test]
    fn a_quiet_stream_gives_its_share_of_the_budget_back() {
        let budget = Budget::new(128 << 20);
        let mut transfer = Transfer::new(&budget);
        assert!(transfer.settled(50 * MS, 1 << 30) > 16 << 20);
        let window = &mut transfer.window;
        window.take_back(window.credit - INITIAL_WINDOW, 0).unwrap();
        window.rest();
        assert_eq!((window.size, budget.account("west").reserved()), (INITIAL_WINDOW, 0));
    }

    #[test]
    fn a_stream_that_comes_late_gets_as_much_as_the_early_ones() {
        let (budget, mut transfers) = (Budget::new(128 << 20), Vec::new());
        for _ in 0..5 {
            transfers.push(Transfer::new(&budget));
            for _ in 0..10 {
                transfers.iter_mut().for_each(|transfer| _ = transfer.settled(50 * MS, 1 << 30));
            }
        }
        let sizes: Vec<_> = transfers.iter().map(|transfer| transfer.window.size >> 20).collect();
        assert!(sizes.iter().all(|mebibytes| (6..=7).contains(mebibytes)), "{sizes:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn windows_stay_in_budget_and_never_starve_a_reader_that_has_caught_up(
            limit in 0..16usize << 20,
            steps in prop::collection::vec((0..6usize, 0..=4usize, 0..=4usize, 0..20u32, 0..12), 0..400),
        ) {
            let budget = Budget::new(limit);
            let (account, mut now) = (budget.account("west"), Instant::now());
            let mut streams: Vec<_> = (0..6).map(|_| (Window::new(account.clone(), now), 0)).collect();
            for (index, sent_quarters, read_quarters, pause, idle) in steps {
                let (window, backlog) = &mut streams[index];
                let sent = window.credit * sent_quarters / 4;
                window.receive(sent).unwrap();
                *backlog += sent;
                *backlog -= *backlog * read_quarters / 4;
                now += pause * MS;
                if idle == 0 {
                    window.take_back(window.credit.saturating_sub(INITIAL_WINDOW), *backlog).unwrap();
                }
                if idle <= 1 && *backlog == 0 {
                    window.rest();
                }
                window.grant(*backlog, 50 * MS, now);

                prop_assert!(window.credit + *backlog <= window.size);
                prop_assert!(*backlog > 0 || window.credit > 0);
                prop_assert!(window.receive(window.credit + 1).is_err());
                let promised: usize = streams.iter().map(|(window, _)| window.size).sum();
                prop_assert!(promised <= limit / 2 * 7 / 8 + 6 * INITIAL_WINDOW);
            }
            drop(streams);
            prop_assert_eq!(account.reserved(), 0);
        }
    }
}
