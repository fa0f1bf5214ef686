//! Keeps one cluster's membership in federated Services. They are shared with other controllers,
//! so the engine, whose objects are its own, leaves them to this loop.

mod write;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use farside_catalog::Scope;
use farside_linkerd::keys;
use farside_linkerd::status::Outcomes;
use farside_model::link::DEFAULT_RETENTION;
use farside_model::selector::Selector;
use farside_model::{CatalogEvent, ExportedService, ObjectKey, Problem};
use farside_plan::linkerd::federation::{Member, federated_key, members, source_key};
use farside_plan::linkerd::selects;
use farside_runtime::backoff::Backoff;
use farside_runtime::watch::{Change, Config, changes};
use futures::StreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::write::{Job, Writer};
use super::Process;
use crate::lease::Leadership;

const CONCURRENCY: usize = 16;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));

/// Every key here is the member's own, without the federated Service's suffix.
pub struct Federation {
    member: Arc<Member>,
    selector: Option<Selector>,
    writer: Writer,
    changes: BoxStream<'static, Change<Service>>,
    stored: HashMap<ObjectKey, Service>,
    listed: bool,
    /// `None` until the first snapshot.
    sources: Option<HashMap<ObjectKey, ExportedService>>,
    /// Seen not to be members. One that is merely missing leaves only once `Missing` says so.
    outsiders: HashSet<ObjectKey>,
    missing: Missing,
    /// With whether keys that the member lacks are to be removed.
    dirty: BTreeMap<ObjectKey, bool>,
    busy: HashSet<ObjectKey>,
    jobs: JoinSet<(ObjectKey, Result<(), Problem>)>,
    retries: HashMap<ObjectKey, (Backoff, Option<Instant>)>,
    outcomes: Outcomes,
    revision: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Stay,
    StayUntil(Instant),
    Leave,
}

/// What `-local-mirror` does.
pub async fn of_local_cluster(process: &Process, leadership: Leadership) -> Infallible {
    let (flags, selector) = (&process.flags, process.flags.federated.clone());
    let member = Member { exclusions: flags.exclusions.clone(), ..Member::default() };
    let mut federation = Federation::new(process, member, selector.clone(), &leadership);
    let scope =
        Scope::Labels { selects: Arc::new(move |l| selects(&selector, l)), endpoints: false };
    let mut catalog = farside_catalog::follow_api(process.client.clone(), scope);
    loop {
        tokio::select! {
            () = federation.step() => {}
            Some(event) = catalog.next() => {
                process.note_catalog(&event);
                federation.note_catalog(&event);
            }
        }
    }
}

impl Federation {
    pub fn new(
        process: &Process,
        member: Member,
        selector: Option<Selector>,
        leadership: &Leadership,
    ) -> Self {
        let labels = format!("{},!{}", keys::MIRRORED, keys::CLUSTER_NAME);
        Self {
            member: Arc::new(member),
            selector,
            writer: Writer::new(process, leadership),
            changes: changes(Api::all(process.client.clone()), Config::default().labels(&labels)),
            stored: HashMap::new(),
            listed: false,
            sources: None,
            outsiders: HashSet::new(),
            missing: Missing::Stay,
            dirty: BTreeMap::new(),
            busy: HashSet::new(),
            jobs: JoinSet::new(),
            retries: HashMap::new(),
            outcomes: Outcomes::new(),
            revision: 0,
        }
    }

    /// `None` until both sides have been read.
    pub fn outcomes(&self) -> Option<&Outcomes> {
        (self.listed && self.sources.is_some()).then_some(&self.outcomes)
    }

    pub fn is_working(&self) -> bool {
        !self.dirty.is_empty() || !self.busy.is_empty()
    }

    /// Rises whenever the outcomes may have changed.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn note_links(&mut self, created: &BTreeMap<String, Timestamp>) {
        if self.member.linked_at != *created {
            Arc::make_mut(&mut self.member).linked_at.clone_from(created);
            self.touch_all();
        }
    }

    pub fn note_catalog(&mut self, event: &CatalogEvent) {
        match event {
            CatalogEvent::Snapshot { services, .. } => {
                self.sources = Some(HashMap::new());
                self.outcomes.keys().for_each(|key| _ = self.dirty.insert(key.clone(), false));
                self.outsiders.clear();
                services.iter().for_each(|service| self.note_source(service.key(), Some(service)));
                self.missing = Missing::StayUntil(Instant::now() + DEFAULT_RETENTION);
            }
            CatalogEvent::Upsert(service) => self.note_source(service.key(), Some(service)),
            CatalogEvent::Remove(key) => self.note_source(key.clone(), None),
            CatalogEvent::Lost(_) => self.missing = Missing::Stay,
            CatalogEvent::Probe { .. } => {}
        }
    }

    /// Starts what is due, and waits for news. It may be dropped at any time and called again.
    pub async fn step(&mut self) {
        let now = Instant::now();
        if matches!(self.missing, Missing::StayUntil(end) if end <= now) {
            self.missing = Missing::Leave;
            self.touch_all();
        }
        for (key, (_, at)) in &mut self.retries {
            if at.take_if(|at| *at <= now).is_some() {
                self.dirty.insert(key.clone(), true);
            }
        }
        while self.outcomes().is_some() && self.jobs.len() < CONCURRENCY {
            let idle = self.dirty.keys().find(|key| !self.busy.contains(key)).cloned();
            let Some((key, tidy)) = idle.and_then(|key| self.dirty.remove_entry(&key)) else {
                break;
            };
            self.launch(key, tidy);
        }
        let expiry = if let Missing::StayUntil(end) = self.missing { Some(end) } else { None };
        let wake_at = self.retries.values().filter_map(|(_, at)| *at).chain(expiry).min();
        tokio::select! {
            Some(change) = self.changes.next() => self.observe(change),
            Some(Ok((key, result))) = self.jobs.join_next() => self.finish(key, result),
            () = sleep_until(wake_at.unwrap_or(now)), if wake_at.is_some() => {}
        }
    }

    fn note_source(&mut self, key: ObjectKey, service: Option<&ExportedService>) {
        let Some(sources) = &mut self.sources else { return };
        let changed = match service.filter(|service| selects(&self.selector, &service.labels)) {
            Some(service) => {
                self.outsiders.remove(&key);
                let before = sources.insert(key.clone(), service.clone());
                before.is_none_or(|before| before.resource_version != service.resource_version)
            }
            None => {
                sources.remove(&key);
                self.outsiders.insert(key.clone())
            }
        };
        if changed {
            self.dirty.insert(key, true);
        }
    }

    fn observe(&mut self, change: Change<Service>) {
        let (service, exists) = match change {
            Change::Listed(service) | Change::Put(service) => (service, true),
            Change::Deleted(service) => (service, false),
            Change::ListEnd(present) => {
                self.stored.retain(|key, _| present.contains(&federated_key(key)));
                self.listed = true;
                return self.touch_all();
            }
            Change::Failed(_) => return,
        };
        let Some(key) = source_key(&ObjectKey::of(&service.metadata)) else { return };
        // When members come or go, another may lead, whose keys then replace the last one's.
        let before = self.stored.remove(&key);
        let tidy = before.is_none_or(|before| members(&before) != members(&service));
        *self.dirty.entry(key.clone()).or_default() |= tidy;
        self.stored.extend(exists.then_some((key, service)));
    }

    fn touch_all(&mut self) {
        let sources = self.sources.iter().flat_map(HashMap::keys);
        for key in sources.chain(self.stored.keys()) {
            self.dirty.entry(key.clone()).or_default();
        }
    }

    fn launch(&mut self, key: ObjectKey, tidy: bool) {
        let source = self.sources.as_ref().and_then(|sources| sources.get(&key)).cloned();
        let existing = self.stored.get(&key).cloned();
        if source.is_none() {
            self.revision += u64::from(self.outcomes.remove(&key).is_some());
            let leaves = self.missing == Missing::Leave || self.outsiders.contains(&key);
            if !leaves || existing.is_none() {
                self.retries.remove(&key);
                return;
            }
        }
        let (member, writer) = (Arc::clone(&self.member), self.writer.clone());
        let again = self.retries.contains_key(&key);
        self.busy.insert(key.clone());
        self.jobs.spawn(async move {
            let job = Job { member: &member, key: &key, source: source.as_ref(), tidy, again };
            let result = writer.run(job, existing).await;
            (key, result)
        });
    }

    fn finish(&mut self, key: ObjectKey, result: Result<(), Problem>) {
        self.busy.remove(&key);
        self.revision += 1;
        match &result {
            Ok(()) => _ = self.retries.remove(&key),
            Err(problem) if problem.reason == "InvalidService" => _ = self.retries.remove(&key),
            Err(_) => {
                let (backoff, at) = self.retries.entry(key.clone()).or_insert((BACKOFF, None));
                *at = Some(Instant::now() + backoff.pause());
            }
        }
        let outcome = result.map(|()| federated_key(&key));
        if let Some(problem) =
            outcome.as_ref().err().filter(|_| self.outcomes.get(&key) != Some(&outcome))
        {
            tracing::warn!(service = %key, reason = problem.reason, "not federated: {problem}");
        }
        if self.sources.as_ref().is_some_and(|sources| sources.contains_key(&key)) {
            self.outcomes.insert(key, outcome);
        }
    }
}
