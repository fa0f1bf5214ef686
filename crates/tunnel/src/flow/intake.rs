//! How much the kernel may hold of what a local sender has written and we have not read.
//!
//! Left to itself the kernel grows that buffer to megabytes, and it fills when the far reader
//! pauses. So a stream that sends in bulk has its size set, from the budget.
//!
//! A buffer that shrinks may drop what it had invited, and the sender then waits 200 ms. So it
//! shrinks only if it holds enough to cover that, or if the budget is nearly spent.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::pulse::{LONGEST_STREAK, Pulse};
use super::{Account, Gauge, Reservation, Tally, Tier};
use crate::linux::USUAL_UNREAD as USUAL;

/// When thousands send at once.
const SMALLEST: usize = 32 << 10;
const LARGEST: usize = 2 << 20;
/// More than a hop within a cluster takes, with the time to be scheduled.
const LOCAL_ROUND_TRIP: Duration = Duration::from_millis(5);
/// A stream that takes this long over a bufferful would not notice a dropped packet.
const SLOW_LAP: Duration = Duration::from_millis(500);

pub(crate) struct Intake {
    size: usize,
    wanted: usize,
    pulse: Pulse,
    reservation: Reservation,
    _counted: Tally,
}

impl Intake {
    pub fn new(account: &Arc<Account>, now: Instant) -> Self {
        let mut _counted = Tally::new(account.clone(), Gauge::Intakes);
        _counted.set(1);
        let (pulse, reservation) = (Pulse::new(now), Reservation::new(account.clone()));
        Self { size: USUAL, wanted: USUAL, pulse, reservation, _counted }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// `bytes` were read. Returns the new size, if it changed.
    pub fn note(&mut self, bytes: usize, now: Instant) -> Option<usize> {
        if let Some(wanted) = self.pulse.note(bytes, self.size, LOCAL_ROUND_TRIP, now) {
            let least = if self.pulse.last_lap < SLOW_LAP { self.wanted } else { USUAL };
            self.wanted = wanted.next_power_of_two().clamp(least, LARGEST);
        }
        let (free, mut allowed) = self.allowance(self.pulse.streak);
        if self.size > allowed.max(USUAL) {
            allowed = self.size.min(self.allowance(LONGEST_STREAK).1);
        }
        // Never by more than has just left it, which would drop what it holds already.
        let size = self.wanted.min(allowed).max(self.size.saturating_sub(bytes));
        self.reservation.set(Tier::Growth, size.saturating_sub(free));
        (std::mem::replace(&mut self.size, size) != size).then_some(size)
    }

    /// The sender has gone quiet. Returns the size to go back to, unless it may keep a larger one
    /// for its next burst.
    pub fn rest(&mut self) -> Option<usize> {
        self.pulse.streak = Duration::ZERO;
        (self.size <= USUAL || self.size > self.allowance(Duration::ZERO).1).then_some(USUAL)
    }

    /// What it gets without a reservation, and with one. Steps of two spare system calls.
    fn allowance(&self, streak: Duration) -> (usize, usize) {
        let free = self.reservation.account().limit_per_intake().clamp(SMALLEST, USUAL);
        let allowed = free + self.reservation.share_of_growth(streak);
        (1 << free.ilog2(), 1 << allowed.ilog2())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Budget;

    /// Reads a bufferful in each `lap`, twenty times.
    fn run(intake: &mut Intake, lap: Duration, now: &mut Instant) {
        for _ in 0..20 {
            *now += lap;
            intake.note(intake.size, *now);
        }
    }

    #[test]
    fn it_follows_the_speed_of_its_stream_and_shrinks_no_faster_than_it_is_read() {
        let (account, mut now) = (Budget::new(128 << 20).account("east"), Instant::now());
        let mut intake = Intake::new(&account, now);
        run(&mut intake, Duration::from_millis(1), &mut now);
        assert_eq!(intake.size, LARGEST);
        intake.wanted = USUAL;
        assert_eq!(intake.note(1000, now), Some(LARGEST - 1000));
        run(&mut intake, Duration::from_secs(1), &mut now);
        assert_eq!((intake.size, account.reserved()), (USUAL, 0));
    }

    #[test]
    fn it_holds_still_while_a_long_path_takes_its_bytes_in_bursts() {
        let (account, mut now) = (Budget::new(128 << 20).account("east"), Instant::now());
        let mut intake = Intake::new(&account, now);
        run(&mut intake, Duration::from_millis(1), &mut now);
        let mut log = Reservation::new(account.clone());
        log.set(Tier::Growth, 32 << 20);
        for lap in [50, 1, 1, 50, 100, 1].repeat(10) {
            now += Duration::from_millis(lap);
            assert_eq!(intake.note(LARGEST, now), None);
        }
        log.set(Tier::Growth, 38 << 20);
        assert_eq!(intake.note(LARGEST, now), Some(USUAL), "the budget is spent");
    }

    #[test]
    fn two_thousand_that_ran_flat_out_and_paused_take_about_the_budget() {
        let (account, mut now) = (Budget::new(128 << 20).account("east"), Instant::now());
        let pause = |_| {
            let mut intake = Intake::new(&account, now);
            run(&mut intake, Duration::from_millis(1), &mut now);
            intake
        };
        let paused: Vec<_> = (0..2000).map(pause).collect();
        let total: usize = paused.iter().map(Intake::size).sum();
        assert!(total < 144 << 20, "{} MiB", total >> 20);
    }
}
