//! One cluster's membership in Linkerd's federated Services. Each is a [`Unit::Name`] of the engine.
//!
//! Other controllers write the same Services, so the world, which keeps only our own objects whole,
//! takes them for a stranger's. They are kept and planned here.

use std::collections::{BTreeMap, HashMap, HashSet};

use farside_linkerd::status::Outcomes;
use farside_model::link::DEFAULT_RETENTION;
use farside_model::selector::Selector;
use farside_model::{CatalogEvent, ExportedService, ObjectKey, Problem, Reason};
use farside_plan::linkerd::federation::{self, Member, federated_key, members, source_key};
use farside_plan::linkerd::{self, missing_namespace, selects};
use farside_plan::{Freshness, Kind, Object, ObjectRef, Plan, Seen, Unit, Verb, World, Write};
use farside_runtime::watch::Change;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;

use super::Engine;
use super::passes::{Applied, Outcome};
use super::queue::Priority;
use crate::clock::Now;

/// Every key here is the member's own, without the federated Service's suffix.
pub struct Federation {
    member: Member,
    selector: Option<Selector>,
    creates_namespaces: bool,
    /// Whatever has a federated Service's name, be it one or not.
    stored: HashMap<ObjectKey, Service>,
    freshness: Freshness,
    /// `None` until the first snapshot.
    sources: Option<HashMap<ObjectKey, ExportedService>>,
    /// Seen not to be members.
    outsiders: HashSet<ObjectKey>,
    /// When members that are merely missing leave. `None` while the catalog is lost.
    missing_leave_at: Option<Timestamp>,
    /// Where the next write also removes the labels and annotations that the member lacks.
    untidy: HashSet<ObjectKey>,
    outcomes: Outcomes,
}

impl Engine {
    pub fn with_federation(self, federation: Federation) -> Self {
        Self { federation: Some(federation), ..self }
    }

    /// Takes the catalog whose Services may be members.
    pub fn note_members(&mut self, event: &CatalogEvent, now: Now) {
        self.now = now;
        let units = self.federated(|federation| federation.note_catalog(event, now.wall));
        match event {
            CatalogEvent::Snapshot { .. } => self.add_to_survey(units),
            _ => self.enqueue(units, Priority::Change),
        }
    }

    /// Takes when each cluster's Link was made, which decides the leading member.
    pub fn note_link_ages(&mut self, linked_at: BTreeMap<String, Timestamp>) {
        let Some(federation) = &mut self.federation else { return };
        if federation.member.linked_at != linked_at {
            federation.member.linked_at = linked_at;
            let units = federation.units();
            self.add_to_survey(units);
        }
    }

    /// What became of each member. `None` until the catalog has been read.
    pub fn federated_outcomes(&self) -> Option<Outcomes> {
        let federation = self.federation.as_ref()?;
        let outcome = |key: &ObjectKey| {
            let refusal = self.progress.get(&unit_of(key)).and_then(|p| p.setbacks.problem());
            let planned = || federation.outcomes.get(key).cloned();
            Some((key.clone(), refusal.cloned().map(Err).or_else(planned)?))
        };
        Some(federation.sources.as_ref()?.keys().filter_map(outcome).collect())
    }

    /// Tells the federation something, if there is one, and returns the units to plan again.
    pub(super) fn federated(
        &mut self,
        tell: impl FnOnce(&mut Federation) -> Vec<Unit>,
    ) -> Vec<Unit> {
        self.federation.as_mut().map(tell).unwrap_or_default()
    }
}

impl Federation {
    pub fn new(member: Member, selector: Option<Selector>, creates_namespaces: bool) -> Self {
        Self {
            member,
            selector,
            creates_namespaces,
            stored: HashMap::new(),
            freshness: Freshness::default(),
            sources: None,
            outsiders: HashSet::new(),
            missing_leave_at: None,
            untidy: HashSet::new(),
            outcomes: Outcomes::new(),
        }
    }

    pub(super) fn plan(&mut self, world: &World, name: &ObjectKey, now: Timestamp) -> Plan {
        let mut plan = Plan::default();
        let Some((key, sources)) = source_key(name).zip(self.sources.as_ref()) else { return plan };
        let existing = self.stored.get(&key);
        let leave = || self.member.leave(&key.name, existing?).map(to_write);
        let Some(source) = sources.get(&key) else {
            let is_out =
                self.outsiders.contains(&key) || self.missing_leave_at.is_some_and(|at| at <= now);
            match leave() {
                Some(write) if is_out => plan.writes.push(write),
                Some(_) => plan.changes_at = self.missing_leave_at,
                None => {}
            }
            self.outcomes.remove(&key);
            self.untidy.remove(&key);
            return plan;
        };
        let joined = self.member.join(source, existing, self.untidy.contains(&key));
        let outcome = match joined.and_then(|write| self.in_namespace(world, name, write)) {
            Ok(Some(write)) => {
                plan.writes.push(write);
                return plan;
            }
            Ok(None) => Ok(name.clone()),
            Err(problem) => {
                // A member that can no longer be one leaves.
                plan.writes.extend(leave().filter(|_| problem.is(Reason::InvalidService)));
                Err(problem)
            }
        };
        if let Err(problem) = &outcome
            && self.outcomes.get(&key) != Some(&outcome)
        {
            tracing::warn!(service = %key, reason = problem.reason, "not federated: {problem}");
        }
        self.untidy.remove(&key);
        self.outcomes.insert(key, outcome);
        plan
    }

    /// A create has to wait for its namespace.
    fn in_namespace(
        &self,
        world: &World,
        name: &ObjectKey,
        write: Option<federation::Write>,
    ) -> Result<Option<Write>, Problem> {
        let creates = matches!(write, Some(federation::Write::Create(_)));
        if !creates || world.objects.namespace(&name.namespace).is_some() {
            return Ok(write.map(to_write));
        }
        let cluster = self.member.cluster.as_deref().filter(|_| self.creates_namespaces);
        let cluster = cluster.ok_or_else(|| missing_namespace(&name.namespace))?;
        Ok(Some(Write::new(Verb::Create, linkerd::namespace(cluster, &name.namespace))))
    }

    /// One tidying is enough, so that whatever adds a key of its own is not fought for ever.
    pub(super) fn sending(&mut self, write: &Write) {
        member_of(&write.object.reference()).map(|key| self.untidy.remove(&key));
    }

    /// The write's own unit is planned again in any case.
    pub(super) fn absorb(&mut self, applied: &Applied) -> Vec<Unit> {
        let Applied { object, uid, outcome, .. } = applied;
        if !matches!(outcome, Outcome::Stored(_)) {
            self.untidy.extend(member_of(object));
        }
        match outcome {
            Outcome::Stored(stored) | Outcome::Stale(Some(stored)) => {
                return self.put(stored, Seen::Answered);
            }
            Outcome::Deleted | Outcome::Stale(None) => {
                let is_held = |key: &ObjectKey| {
                    self.stored.get(key).is_some_and(|held| held.metadata.uid == *uid)
                };
                if let Some(key) = member_of(object).filter(is_held) {
                    self.freshness.note_deleted(object, uid.clone());
                    self.stored.remove(&key);
                }
            }
            Outcome::Refused(_) | Outcome::Throttled(_) | Outcome::Unavailable(_) => {}
        }
        Vec::new()
    }

    pub(super) fn observe(&mut self, kind: Kind, change: &Change<Object>) -> Vec<Unit> {
        match change {
            Change::Listed(object) => self.put(object, Seen::Listed),
            Change::Put(object) => self.put(object, Seen::Watched),
            Change::Deleted(object) => {
                let reference = object.reference();
                let key = member_of(&reference)
                    .filter(|_| self.freshness.admits_deletion(&reference, object.meta()));
                key.and_then(|key| self.stored.remove(&key).map(|_| unit_of(&key)))
                    .into_iter()
                    .collect()
            }
            Change::ListEnd(present) if kind == Kind::Service => {
                let units = self.units();
                self.freshness.list_ended(kind);
                self.stored.retain(|key, _| present.contains(&federated_key(key)));
                units
            }
            Change::ListEnd(_) | Change::Failed(_) => Vec::new(),
        }
    }

    fn put(&mut self, object: &Object, seen: Seen) -> Vec<Unit> {
        let reference = object.reference();
        if reference.kind == Kind::Namespace {
            let failed = self.outcomes.iter().filter(|(_, outcome)| outcome.is_err());
            let waiting = failed.filter(|(key, _)| key.namespace == reference.key.name);
            return waiting.map(|(key, _)| unit_of(key)).collect();
        }
        let (Object::Service(service), Some(key)) = (object, member_of(&reference)) else {
            return Vec::new();
        };
        if !self.freshness.admits(&reference, object.meta(), seen) {
            return Vec::new();
        }
        // When members come or go, another may lead, whose keys then replace the last one's.
        let before = self.stored.insert(key.clone(), (**service).clone());
        if before.is_none_or(|before| members(&before) != members(service)) {
            self.untidy.insert(key);
        }
        vec![Unit::Name(reference.key)]
    }

    fn note_catalog(&mut self, event: &CatalogEvent, now: Timestamp) -> Vec<Unit> {
        match event {
            CatalogEvent::Snapshot { services, .. } => {
                self.sources = Some(HashMap::new());
                self.outsiders.clear();
                self.missing_leave_at = now.checked_add(DEFAULT_RETENTION).ok();
                for service in services {
                    self.note_source(service.key(), Some(service));
                }
                self.units()
            }
            CatalogEvent::Upsert(service) => {
                self.note_source(service.key(), Some(service)).into_iter().collect()
            }
            CatalogEvent::Remove(key) => self.note_source(key.clone(), None).into_iter().collect(),
            CatalogEvent::Lost(_) => {
                self.missing_leave_at = None;
                Vec::new()
            }
            CatalogEvent::Probe { .. } => Vec::new(),
        }
    }

    /// Returns the Service's unit, if this is news to it.
    fn note_source(&mut self, key: ObjectKey, service: Option<&ExportedService>) -> Option<Unit> {
        let sources = self.sources.as_mut()?;
        let Some(service) = service.filter(|service| selects(&self.selector, &service.labels))
        else {
            let matters = sources.remove(&key).is_some() || self.stored.contains_key(&key);
            let unit = unit_of(&key);
            return (self.outsiders.insert(key) && matters).then_some(unit);
        };
        self.outsiders.remove(&key);
        let before = sources.insert(key.clone(), service.clone());
        before.is_none_or(|before| before.resource_version != service.resource_version).then(|| {
            self.untidy.insert(key.clone());
            unit_of(&key)
        })
    }

    fn units(&self) -> Vec<Unit> {
        let sources = self.sources.iter().flat_map(HashMap::keys);
        sources.chain(self.stored.keys()).chain(self.outcomes.keys()).map(unit_of).collect()
    }
}

fn unit_of(member: &ObjectKey) -> Unit {
    Unit::Name(federated_key(member))
}

fn member_of(object: &ObjectRef) -> Option<ObjectKey> {
    source_key(&object.key).filter(|_| object.kind == Kind::Service)
}

fn to_write(write: federation::Write) -> Write {
    match write {
        federation::Write::Create(service) => Write::new(Verb::Create, service),
        federation::Write::Update(service) => Write::new(Verb::Update, service),
        federation::Write::Delete(service) => Write::new(Verb::Delete, service),
    }
}
