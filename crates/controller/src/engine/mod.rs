//! Drives the plan: keeps the world current, plans what changed, and applies the writes.
//!
//! A single change goes straight to the queue. A mass of them, such as a snapshot, is surveyed
//! first: each unit is planned once, which settles most, allocates all routes in a few writes,
//! and leaves the queue with only the units that need something.

mod apply;
mod feedback;
mod passes;
mod progress;
mod queue;
mod setbacks;
mod summary;
mod watches;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use farside_model::report::ServedRoutes;
use farside_model::{CatalogEvent, ClusterLinkSpec, ClusterName, Problem};
use farside_plan::{Dialect, Kind, Unit, Verb, World, Write};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use self::apply::Applier;
use self::passes::{Pass, Passes};
use self::progress::Progress;
use self::queue::{Priority, Queue};
pub use self::summary::Summary;
pub use self::watches::Scope;
use self::watches::Watches;
use crate::lease::Leadership;
use crate::metrics::Metrics;

/// A unit with more writes is planned again in between, so that it acts on fresh facts.
const WRITES_PER_PASS: usize = 128;
/// Planning gives way to the rest of the loop this often.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// Units that lack a name, a namespace or room are looked at no more often than this.
const UNBLOCK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Engine {
    world: World,
    watches: Watches,
    passes: Passes,
    metrics: Metrics,
    stage: Stage,
    /// Only units that have work, or something to report.
    progress: HashMap<Unit, Progress>,
    survey: VecDeque<Unit>,
    queue: Queue,
    alarms: BTreeSet<(Instant, Unit)>,
    unblock_at: Option<Instant>,
    table: Progress,
    revision: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Nothing is planned from half of the facts.
    Listing {
        opened: bool,
    },
    /// No slice lists a new gateway while the stored table might still mislead it.
    RepairingRoutes,
    Running,
}

impl Engine {
    pub fn new(
        client: &kube::Client,
        scope: &Scope,
        dialect: Arc<dyn Dialect>,
        leadership: Leadership,
        metrics: Metrics,
    ) -> Self {
        Self {
            world: World::new(dialect),
            watches: Watches::start(client, scope),
            passes: Passes::new(Applier {
                client: client.clone(),
                leadership,
                metrics: metrics.clone(),
            }),
            metrics,
            stage: Stage::Listing { opened: false },
            progress: HashMap::new(),
            survey: VecDeque::new(),
            queue: Queue::default(),
            alarms: BTreeSet::new(),
            unblock_at: None,
            table: Progress::default(),
            revision: 0,
        }
    }

    /// Lets planning begin. Call it once the links and the dialect are known.
    pub fn open(&mut self) {
        if let Stage::Listing { opened } = &mut self.stage {
            *opened = true;
        }
    }

    pub fn world(&self) -> &World {
        &self.world
    }

    /// Whether the local objects have been listed, and every unit planned at least once.
    pub fn has_surveyed(&self) -> bool {
        !matches!(self.stage, Stage::Listing { .. }) && self.survey.is_empty()
    }

    /// Rises whenever a summary may have changed.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Whether every mirror that can be written lists the current dialect's gateways. One tenant's
    /// policy must not stop a rollout, but a fault that stops most writes must.
    pub fn has_relisted(&self) -> bool {
        let stale = || self.progress.values().filter(|progress| progress.lists_old_gateways);
        self.stage == Stage::Running
            && !self.progress.values().any(|progress| progress.relisting)
            && stale().count() <= self.world.objects.units().count() / 2
    }

    /// Why the route table cannot be written.
    pub fn table_problem(&self) -> Option<Problem> {
        let unreadable = self.world.routes.fault().map(|fault| {
            Problem::new(
                "RouteTableUnreadable",
                fault.to_string(),
                "install the newer version again",
            )
        });
        unreadable.or_else(|| self.table.setbacks.problem().cloned())
    }

    pub fn set_dialect(&mut self, dialect: Arc<dyn Dialect>) {
        self.world.set_dialect(dialect);
        self.survey_all();
    }

    pub fn set_link(&mut self, name: &ClusterName, uid: &str, spec: ClusterLinkSpec) {
        let units = self.world.set_link(name, uid, spec);
        self.add_to_survey(units);
    }

    pub fn remove_link(&mut self, name: &ClusterName) {
        let units = self.world.remove_link(name);
        self.add_to_survey(units);
    }

    pub fn note_catalog(&mut self, link: &ClusterName, event: CatalogEvent) {
        let (units, priority) = match event {
            CatalogEvent::Snapshot { services, .. } => {
                let units = self.world.snapshot(link, services);
                return self.add_to_survey(units);
            }
            CatalogEvent::Upsert(service) => {
                let known =
                    self.world.link(link).is_some_and(|link| link.export(&service.key()).is_some());
                (
                    self.world.upsert(link, service),
                    if known { Priority::Change } else { Priority::Next },
                )
            }
            CatalogEvent::Remove(service) => (self.world.withdraw(link, service), Priority::Next),
            CatalogEvent::Lost(_) => (self.world.lose(link), Priority::Change),
            CatalogEvent::Probe { .. } => return,
        };
        self.revision += 1;
        self.enqueue(units, priority);
    }

    /// Takes what every gateway serves.
    pub fn note_served(&mut self, gateways: &[ServedRoutes]) {
        if self.world.routes.note_served(gateways) {
            self.unblock_at.get_or_insert_with(Instant::now);
        }
    }

    /// Does some work, or waits until there is some. It may be dropped at any time and called again.
    pub async fn step(&mut self) {
        let more = self.work();
        let next_alarm = self.alarms.first().map(|(at, _)| *at);
        let times = [
            next_alarm,
            self.unblock_at,
            self.table.setbacks.next_retry(),
            self.passes.more_room_at(),
        ];
        let wake_at = times.into_iter().flatten().min();
        tokio::select! {
            biased;
            Some((pass, applied)) = self.passes.next_ended() => self.finish(pass, applied),
            Some((kind, change)) = self.watches.changes.recv() => {
                self.observe(kind, change);
                for _ in 0..self.watches.changes.len() {
                    let Ok((kind, change)) = self.watches.changes.try_recv() else { break };
                    self.observe(kind, change);
                }
            }
            () = tokio::task::yield_now(), if more => {}
            () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
        }
    }

    /// Returns whether there is more to do at once.
    fn work(&mut self) -> bool {
        match self.stage {
            Stage::Listing { opened: true } if self.watches.unlisted.is_empty() => {
                self.world.start();
                self.stage = Stage::RepairingRoutes;
                self.survey_all();
            }
            Stage::Listing { .. } => return false,
            Stage::RepairingRoutes | Stage::Running => {}
        }
        self.ring_alarms();
        let (until, revision) = (Instant::now() + TIME_SLICE, self.revision);
        if self.stage == Stage::RepairingRoutes && self.world.routes.is_stored() {
            self.stage = Stage::Running;
            self.revision += 1;
        }
        let mut urgent_routes = false;
        while Instant::now() < until {
            let room = self.passes.room_for().filter(|_| self.stage == Stage::Running);
            let room =
                room.map(|least| if self.survey.is_empty() { least } else { Priority::Change });
            if let Some((unit, priority)) = room.and_then(|least| self.queue.pop(least)) {
                urgent_routes = true;
                self.launch(unit, priority);
            } else if let Some(unit) = self.survey.pop_front() {
                self.survey_one(unit);
            } else {
                break;
            }
        }
        if self.survey.is_empty() || urgent_routes {
            self.store_routes();
        }
        // The caller gets a turn to act on whatever has just settled.
        self.revision != revision || Instant::now() >= until
    }

    fn ring_alarms(&mut self) {
        let now = Instant::now();
        while let Some((at, unit)) = self.alarms.first().filter(|(at, _)| *at <= now).cloned() {
            self.alarms.remove(&(at, unit.clone()));
            let progress = self.progress.entry(unit.clone()).or_default();
            progress.alarm = None;
            let priority = if progress.relisting { Priority::Relist } else { Priority::Retry };
            self.queue.push(unit, priority);
        }
        if self.world.take_unblocked() {
            self.unblock_at.get_or_insert(now + UNBLOCK_INTERVAL);
        }
        if self.unblock_at.take_if(|at| *at <= now).is_some() {
            let blocked = self
                .progress
                .iter()
                .filter(|(_, p)| p.findings.iter().any(|finding| finding.is_failure));
            self.add_to_survey(blocked.map(|(unit, _)| unit.clone()).collect());
        }
    }

    fn survey_all(&mut self) {
        let units = self.world.units(None);
        for unit in units.iter().filter(|unit| self.world.objects.has_any(unit)) {
            self.progress.entry(unit.clone()).or_default().relisting = true;
        }
        self.add_to_survey(units);
    }

    fn add_to_survey(&mut self, units: Vec<Unit>) {
        self.revision += 1;
        for unit in units {
            let progress = self.progress.entry(unit.clone()).or_default();
            if !std::mem::replace(&mut progress.in_survey, true) {
                self.survey.push_back(unit);
            }
        }
    }

    fn survey_one(&mut self, unit: Unit) {
        let progress = self.progress.entry(unit.clone()).or_default();
        progress.in_survey = false;
        if progress.busy {
            progress.again.get_or_insert(Priority::Bulk);
            return;
        }
        let writes = self.plan(&unit);
        // A small change to a mirror in use is as pressing as if it had been seen to happen.
        let priority = match writes.len() {
            0 => return,
            _ if writes.iter().any(|write| write.relists) => Priority::Relist,
            _ if self.world.is_mirrored(&unit) => Priority::Next,
            _ => Priority::Bulk,
        };
        self.enqueue(vec![unit], priority);
    }

    fn enqueue(&mut self, units: Vec<Unit>, priority: Priority) {
        for unit in units {
            let progress = self.progress.entry(unit.clone()).or_default();
            progress.pending = true;
            progress.changed_at.get_or_insert_with(Instant::now);
            if progress.busy {
                progress.again = Some(progress.again.map_or(priority, |old| old.min(priority)));
            } else {
                self.queue.push(unit, priority);
            }
        }
    }

    /// Plans a unit, notes how it stands, and returns the writes that are due.
    fn plan(&mut self, unit: &Unit) -> Vec<Write> {
        let now = Timestamp::now();
        let mut plan = self.world.prepare(unit, now);
        let routes = &self.world.routes;
        let awaits_routes =
            plan.routes.iter().any(|route| routes.has(route) && routes.port(route).is_none());
        self.revision += 1;

        let progress = self.progress.entry(unit.clone()).or_default();
        let setbacks = &mut progress.setbacks;
        setbacks.limit_to(&plan.writes);
        let mut hopeful = plan.writes.iter().filter(|write| !setbacks.was_refused(write));
        progress.pending = awaits_routes || hopeful.clone().next().is_some();
        progress.relisting &= hopeful.any(|write| write.relists);
        progress.lists_old_gateways = plan.writes.iter().any(|write| write.relists);
        (progress.findings, progress.sharing) = (plan.findings, plan.sharing);
        if let Some(changed_at) = progress.changed_at.take_if(|_| !progress.pending) {
            self.metrics.sync_lag.observe(changed_at.elapsed().as_secs_f64());
        }

        let retry_at = setbacks.next_retry();
        plan.writes.retain(|write| setbacks.is_due(write));
        let changes_at =
            plan.changes_at.map(|at| Instant::now() + at.duration_since(now).unsigned_abs());
        if let Some(old) =
            std::mem::replace(&mut progress.alarm, retry_at.into_iter().chain(changes_at).min())
        {
            self.alarms.remove(&(old, unit.clone()));
        }
        self.alarms.extend(progress.alarm.map(|at| (at, unit.clone())));
        if progress.is_blank() {
            self.progress.remove(unit);
        }
        plan.writes
    }

    fn launch(&mut self, unit: Unit, priority: Priority) {
        if self.progress.get(&unit).is_some_and(|progress| progress.busy) {
            return self.enqueue(vec![unit], priority);
        }
        let mut writes = self.plan(&unit);
        if writes.is_empty() {
            return;
        }
        writes.sort_by_key(|write| (!write.relists, write.object.kind() == Kind::Service));
        writes.truncate(WRITES_PER_PASS);
        let progress = self.progress.entry(unit.clone()).or_default();
        progress.busy = true;
        for write in &writes {
            progress.setbacks.sending(write);
            if let (Verb::Create, Kind::Service) = (write.verb, write.object.kind()) {
                self.world.objects.reserve(&write.object.reference().key, &unit);
            }
        }
        // A big unit is bulk work, whatever set it off.
        let is_big = writes.len() == WRITES_PER_PASS;
        self.passes.start(
            Pass {
                unit: Some(unit),
                priority: if is_big { priority.max(Priority::Next) } else { priority },
            },
            writes,
        );
    }

    fn store_routes(&mut self) {
        self.metrics.routes.set(self.world.routes.count().try_into().unwrap_or(i64::MAX));
        if self.table.busy || self.passes.is_paused() {
            return;
        }
        let mut writes = self.world.routes.writes(Timestamp::now());
        self.table.setbacks.limit_to(&writes);
        writes.retain(|write| self.table.setbacks.is_due(write));
        if !writes.is_empty() {
            self.table.busy = true;
            writes.iter().for_each(|write| self.table.setbacks.sending(write));
            self.passes.start(Pass { unit: None, priority: Priority::Change }, writes);
        }
    }
}
