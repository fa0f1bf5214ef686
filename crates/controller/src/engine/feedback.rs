//! What the API server tells the engine: its watches' events, and its answers to writes.

use farside_plan::{Kind, Object, Seen, Unit, World};
use farside_runtime::watch::Change;
use tokio::time::Instant;

use super::passes::{Applied, Outcome, PassId, Purpose};
use super::queue::Priority;
use super::setbacks::{Setbacks, is_for_a_terminating_namespace};
use super::{Engine, sorted};
use crate::clock::Now;

impl Engine {
    pub fn observe(&mut self, kind: Kind, change: Change<Object>, now: Now) {
        self.now = now;
        let mut units = self.federated(|federation| federation.observe(kind, &change));
        match change {
            Change::Put(object) => {
                units.extend(self.world.observe(object, Seen::Watched));
                self.drop_busy(&mut units);
                // A stored shard frees many units at once, which then keep their place in the queue.
                if kind == Kind::Shard {
                    self.resume(units)
                } else {
                    self.put_back(units, Priority::Change)
                }
            }
            Change::Deleted(object) => {
                units.extend(self.world.observe_deletion(&object));
                self.drop_busy(&mut units);
                self.put_back(units, Priority::Next);
            }
            Change::Listed(object) => {
                units.extend(self.world.observe(object, Seen::Listed));
                self.add_to_survey(units);
            }
            Change::ListEnd(present) => {
                self.unlisted.retain(|other| *other != kind);
                units.extend(self.world.end_list(kind, &present));
                self.add_to_survey(sorted(units));
            }
            Change::Failed(_) => {}
        }
    }

    fn put_back(&mut self, units: Vec<Unit>, priority: Priority) {
        for unit in &units {
            self.progress.entry(unit.clone()).or_default().setbacks.note_disturbance();
        }
        self.enqueue(units, priority);
    }

    /// A busy unit is planned again anyway, and the echo of its own writes makes it no more urgent.
    fn drop_busy(&self, units: &mut Vec<Unit>) {
        units.retain(|unit| !self.progress.get(unit).is_some_and(|progress| progress.busy));
    }

    fn resume(&mut self, units: Vec<Unit>) {
        for unit in units {
            let started = self.world.objects.has_any(&unit);
            self.enqueue(vec![unit], if started { Priority::Change } else { Priority::Bulk });
        }
    }

    /// Takes what came of a pass. Writes that are missing from `results` were not sent.
    pub fn finish(&mut self, pass: PassId, results: Vec<Applied>, now: Now) {
        self.now = now;
        let Some(Purpose { unit, priority }) = self.passes.end(pass, &results, now.instant) else {
            return;
        };
        self.revision += 1;
        let progress = match &unit {
            Some(unit) => self.progress.entry(unit.clone()).or_default(),
            None => &mut self.table,
        };
        let mut touched = Vec::new();
        for applied in results {
            if let (Outcome::Stored(Object::Namespace(_)), Some(source)) =
                (&applied.outcome, unit.as_ref().and_then(Unit::source))
            {
                let name = applied.object.key.name.clone();
                self.created_namespaces.insert(name, source.link.clone());
            }
            if let Some(federation) = &mut self.federation {
                touched.extend(federation.absorb(&applied));
            }
            touched.extend(absorb(&mut self.world, &mut progress.setbacks, applied, now.instant));
        }
        if let Some(unit) = &unit {
            self.world.objects.release_all(unit);
        }
        progress.busy = false;
        let own = if progress.relisting { Priority::Relist } else { Priority::Next };
        let priority = progress.again.take().into_iter().fold(priority.min(own), Priority::min);
        match unit {
            None => {
                self.drop_busy(&mut touched);
                self.resume(touched);
            }
            Some(unit) => {
                touched.push(unit);
                self.enqueue(touched, priority);
            }
        }
    }
}

/// Tells the world and the setbacks what came of a write. Returns the units that it concerns.
fn absorb(world: &mut World, setbacks: &mut Setbacks, applied: Applied, now: Instant) -> Vec<Unit> {
    let Applied { object, uid, verb, outcome } = applied;
    let stored = match outcome {
        Outcome::Stored(stored) | Outcome::Stale(Some(stored)) => Some(stored),
        Outcome::Deleted | Outcome::Stale(None) => None,
        Outcome::Throttled(_) => return Vec::new(),
        Outcome::Refused(cause) => {
            // Whatever was on its way there is refused, and the next plan reports the namespace.
            if !is_for_a_terminating_namespace(&cause) {
                tracing::warn!(%object, ?verb, cause, "the API server refused a write");
            }
            setbacks.refused(&object, verb, &cause, now);
            return Vec::new();
        }
        Outcome::Unavailable(cause) => {
            tracing::warn!(%object, ?verb, cause, "a write failed; retrying");
            setbacks.unanswered(&object, now);
            return Vec::new();
        }
    };
    setbacks.answered(&object, now);
    match stored {
        Some(stored) => world.observe(stored, Seen::Answered),
        None => world.observe_absence(&object, uid.as_deref()),
    }
}
