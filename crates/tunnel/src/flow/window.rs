//! One stream's receive window.
//!
//! It quadruples while the reader takes a whole window within a few round trips, as then the window
//! is what holds it back. It halves when the reader is far slower, and makes room for others.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Account;

/// Each side's credit when a stream opens. Part of the protocol.
pub(crate) const INITIAL_WINDOW: usize = 64 << 10;
/// With the budget spent, a stream still moves.
const SMALLEST: usize = 4 << 10;
/// However short the path: covers the time that both gateways take to be scheduled.
const SHORT_PATH_CAP: usize = 1 << 20;
const LARGEST: usize = 32 << 20;
/// A window need not carry more than 10 Gbit/s.
const BYTES_PER_MICROSECOND: u128 = 1250;
const SCHEDULING_SLACK: Duration = Duration::from_millis(5);

/// At all times, `credit` and the stream's backlog together fit in `size`.
pub(crate) struct Window {
    size: usize,
    /// What the sender may still send, or has on the way.
    credit: usize,
    reserved: usize,
    /// Since when, and how much, the reader has taken of its current windowful.
    lap_start: Instant,
    lap_bytes: usize,
    account: Arc<Account>,
}

#[derive(Debug)]
pub(crate) struct Overrun;

impl Window {
    pub fn new(account: Arc<Account>, now: Instant) -> Self {
        let size = INITIAL_WINDOW;
        Self { size, credit: size, reserved: 0, lap_start: now, lap_bytes: 0, account }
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
        self.lap_bytes += free;
        let wanted = self.wanted_size(backlog, round_trip, now);
        self.resize(wanted, used);
        let granted = self.size - used;
        self.credit += granted;
        (granted > 0).then_some(granted)
    }

    /// The sender has gone idle and gives up credit.
    pub fn take_back(&mut self, bytes: usize, backlog: usize) -> Result<(), Overrun> {
        self.receive(bytes)?;
        self.resize(INITIAL_WINDOW.min(self.size), self.credit + backlog);
        Ok(())
    }

    /// An idle stream with nothing unread reserves nothing: its socket can take an initial window.
    pub fn rest(&mut self) {
        if self.size <= INITIAL_WINDOW && self.reserved > 0 {
            self.account.release(std::mem::take(&mut self.reserved));
        }
    }

    fn wanted_size(&mut self, backlog: usize, round_trip: Duration, now: Instant) -> usize {
        let mut wanted = self.size;
        if self.lap_bytes >= self.size {
            let (lap, quick) = (now - self.lap_start, 3 * round_trip + SCHEDULING_SLACK);
            (self.lap_start, self.lap_bytes) = (now, 0);
            if lap <= quick && backlog < self.size / 4 {
                wanted = self.size * 4;
            } else if lap > quick * 16 {
                wanted = self.size / 2;
            }
        }
        wanted = wanted.min(self.account.fair_share(self.reserved));
        let path = (round_trip.as_micros() * BYTES_PER_MICROSECOND).min(LARGEST as u128) as usize;
        wanted.clamp(INITIAL_WINDOW, path.max(SHORT_PATH_CAP))
    }

    /// Credit cannot be revoked, so the window never shrinks below what is `used`.
    fn resize(&mut self, wanted: usize, used: usize) {
        if self.reserved < INITIAL_WINDOW.min(wanted) {
            self.reserved += self.account.reserve_base(INITIAL_WINDOW.min(wanted) - self.reserved);
        }
        if (INITIAL_WINDOW..wanted).contains(&self.reserved) {
            self.reserved += self.account.reserve_growth(wanted - self.reserved);
        }
        self.size = wanted.min(self.reserved).max(SMALLEST).max(used);
        if self.reserved > self.size {
            self.account.release(self.reserved - self.size);
            self.reserved = self.size;
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.reserved > 0 {
            self.account.release(self.reserved);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Budget;

    const MS: Duration = Duration::from_millis(1);

    /// The window after 40 laps of a sender that uses all its credit and a reader that keeps up.
    fn settled(window: &mut Window, round_trip: Duration, lap: Duration) -> usize {
        let mut now = window.lap_start;
        for _ in 0..40 {
            now += lap;
            window.receive(window.credit).unwrap();
            window.grant(0, round_trip, now).unwrap();
        }
        window.size
    }

    fn window(budget: &Budget) -> Window {
        Window::new(budget.account("west"), Instant::now())
    }

    #[test]
    fn a_window_grows_as_far_as_the_path_and_the_reader_warrant() {
        let budget = Budget::new(1 << 30);
        assert_eq!(settled(&mut window(&budget), MS / 10, MS), SHORT_PATH_CAP);
        assert_eq!(settled(&mut window(&budget), 10 * MS, 10 * MS), 12_500_000);
        assert_eq!(settled(&mut window(&budget), 10 * MS, 100 * MS), INITIAL_WINDOW);
        let mut fast = window(&budget);
        assert_eq!(settled(&mut fast, 50 * MS, 50 * MS), LARGEST);
        assert_eq!(settled(&mut fast, 50 * MS, 5000 * MS), INITIAL_WINDOW);
    }

    #[test]
    fn an_idle_stream_gives_its_share_of_the_budget_back() {
        let budget = Budget::new(128 << 20);
        let mut window = window(&budget);
        assert!(settled(&mut window, 50 * MS, 50 * MS) > 16 << 20);
        window.take_back(window.credit - INITIAL_WINDOW, 0).unwrap();
        window.rest();
        assert_eq!((window.size, window.account.reserved()), (INITIAL_WINDOW, 0));
    }

    #[test]
    fn a_stream_that_comes_late_gets_as_much_as_the_early_ones() {
        let budget = Budget::new(128 << 20);
        let mut windows = Vec::new();
        for _ in 0..5 {
            windows.push(window(&budget));
            for _ in 0..10 {
                windows.iter_mut().for_each(|window| _ = settled(window, 50 * MS, 50 * MS));
            }
        }
        let sizes: Vec<_> = windows.iter().map(|window| window.size >> 20).collect();
        assert!(sizes.iter().all(|mebibytes| (5..=6).contains(mebibytes)), "{sizes:?}");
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
            let mut streams: Vec<_> = (0..6).map(|_| (window(&budget), 0)).collect();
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
                window.grant(*backlog, 50 * MS, now);

                prop_assert!(window.credit + *backlog <= window.size);
                prop_assert!(window.size <= window.reserved.max(INITIAL_WINDOW));
                prop_assert!(*backlog > 0 || window.credit > 0);
                prop_assert!(window.receive(window.credit + 1).is_err());
                prop_assert!(account.reserved() <= limit / 2 * 3 / 4);
            }
            drop(streams);
            prop_assert_eq!(account.reserved(), 0);
        }
    }
}
