//! Which unit goes next.

use std::collections::{HashMap, VecDeque};

use farside_plan::Unit;

/// The most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// One thing changed just now, and someone is waiting for it.
    Change,
    /// The gateway pods changed, and a rollout is waiting.
    Relist,
    /// Newly exported, or half done.
    Next,
    Bulk,
    Retry,
}

const PRIORITIES: [Priority; 5] =
    [Priority::Change, Priority::Relist, Priority::Next, Priority::Bulk, Priority::Retry];

#[derive(Debug, Default)]
pub struct Queue {
    /// A unit that moved up leaves a stale entry behind.
    lanes: [VecDeque<Unit>; 5],
    queued: HashMap<Unit, Priority>,
    newest_next: bool,
}

impl Queue {
    pub fn push(&mut self, unit: Unit, priority: Priority) {
        if self.queued.get(&unit).is_none_or(|old| priority < *old) {
            self.queued.insert(unit.clone(), priority);
            self.lanes[priority as usize].push_back(unit);
        }
    }

    /// The next unit that is at least as pressing as `least`.
    pub fn pop(&mut self, least: Priority) -> Option<(Unit, Priority)> {
        for priority in PRIORITIES.into_iter().take_while(|priority| *priority <= least) {
            // Changes are taken from both ends, so that one is not held up by a burst before it.
            self.newest_next ^= priority == Priority::Change;
            let newest = priority == Priority::Change && self.newest_next;
            let lane = &mut self.lanes[priority as usize];
            while let Some(unit) = if newest { lane.pop_back() } else { lane.pop_front() } {
                if self.queued.get(&unit) == Some(&priority) {
                    self.queued.remove(&unit);
                    return Some((unit, priority));
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use farside_model::ObjectKey;

    use super::*;

    fn unit(number: usize) -> Unit {
        Unit::Name(ObjectKey::new("default", number.to_string()))
    }

    #[test]
    fn a_change_overtakes_the_bulk_and_runs_once() {
        let mut queue = Queue::default();
        (0..3).for_each(|number| queue.push(unit(number), Priority::Bulk));
        queue.push(unit(2), Priority::Change);
        assert_eq!(queue.pop(Priority::Change), Some((unit(2), Priority::Change)));
        assert_eq!(queue.pop(Priority::Change), None);
        let rest: Vec<_> =
            std::iter::from_fn(|| queue.pop(Priority::Retry)).map(|(unit, _)| unit).collect();
        assert_eq!(rest, [unit(0), unit(1)]);
    }

    #[test]
    fn neither_end_of_a_burst_waits_for_the_rest() {
        let mut queue = Queue::default();
        (0..100).for_each(|number| queue.push(unit(number), Priority::Change));
        let first_two = [(); 2].map(|()| queue.pop(Priority::Change).unwrap().0);
        assert!(first_two.contains(&unit(0)) && first_two.contains(&unit(99)));
    }
}
