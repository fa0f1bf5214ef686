//! Linkerd's federated Services, which other clusters' controllers write too.

use std::sync::Arc;
use std::time::Duration;

use farside_linkerd::keys;
use farside_model::selector::Selector;
use farside_model::{CatalogEvent, ExportedService};
use farside_plan::linkerd::federation::{Member, members};
use farside_plan::object::{label, set};
use farside_plan::{Kind, Verb, World};

use crate::engine::{Engine, Federation};
use crate::service_mirror::NoMirrors;
use crate::simulation::driver::Fate;
use crate::simulation::fixtures::{key, local, ordinary, service_ref};
use crate::simulation::sim::{Sim, lost, metrics};

const SITE: &str = "web/site-federated";

/// West's controller takes over, and finds these Services in west.
fn start(sim: &mut Sim, creates_namespaces: bool, services: &[&str]) {
    sim.settle();
    let kinds = [Kind::Namespace, Kind::Service];
    let member = Member { cluster: Some("west".into()), ..Member::default() };
    let federation = Federation::new(member, Some(Selector::default()), creates_namespaces);
    sim.term.engine = Engine::new(World::new(Arc::new(NoMirrors)), &kinds, metrics(), sim.now)
        .with_federation(federation);
    sim.term.engine.open();
    kinds.into_iter().for_each(|kind| sim.store.relist(kind));
    let services = services.iter().map(|name| ordinary(name)).collect();
    tell(sim, CatalogEvent::Snapshot { peer: Default::default(), services });
}

fn with_members(services: &[&str]) -> Sim {
    let mut sim = Sim::new();
    start(&mut sim, false, services);
    sim.settle();
    sim
}

fn tell(sim: &mut Sim, event: CatalogEvent) {
    sim.term.engine.note_members(&event, sim.now);
}

fn remote_members(sim: &Sim) -> Option<String> {
    sim.service(SITE).map(|service| members(&service).1.join(","))
}

fn outcome(sim: &Sim, member: &str) -> String {
    match &sim.term.engine.federated_outcomes().unwrap()[&key(member)] {
        Ok(federated) => federated.to_string(),
        Err(problem) => problem.reason.to_string(),
    }
}

#[test]
fn a_member_joins_and_the_last_to_leave_deletes() {
    let mut sim = with_members(&["web/site"]);
    assert_eq!(remote_members(&sim).unwrap(), "site@west");
    assert_eq!(outcome(&sim, "web/site"), SITE);
    tell(&mut sim, CatalogEvent::Remove(key("web/site")));
    assert_eq!(sim.settle(), [(Verb::Delete, service_ref(SITE))]);
    assert!(sim.term.engine.federated_outcomes().unwrap().is_empty());
}

#[test]
fn a_429_stops_federation_for_as_long_as_it_says() {
    let mut sim = with_members(&[]);
    tell(&mut sim, CatalogEvent::Upsert(ordinary("web/site")));
    sim.run_with(|_| Fate::Throttled(45));
    tell(&mut sim, CatalogEvent::Upsert(ordinary("web/other")));
    sim.pass_time(44);
    assert_eq!(sim.settle(), []);
    sim.pass_time(1);
    sim.settle();
    assert_eq!(sim.names(), ["web/other-federated", SITE]);
}

#[test]
fn a_member_that_joined_unseen_is_not_written_over() {
    let mut sim = with_members(&["web/site"]);
    let mut service = sim.service(SITE).unwrap();
    set(&mut service.metadata.annotations, keys::REMOTE_DISCOVERY, "site@west,site@north");
    sim.store.put(service);
    let late = std::mem::take(&mut sim.store.events);
    tell(&mut sim, CatalogEvent::Remove(key("web/site")));
    sim.settle();
    assert_eq!((remote_members(&sim).unwrap(), sim.requests.conflicts), ("site@north".into(), 1));
    sim.store.events = late;
    sim.store.relist(Kind::Service);
    assert_eq!(sim.settle(), []);
}

#[test]
fn a_missing_member_leaves_after_ten_minutes_of_a_working_link() {
    let mut sim = with_members(&["web/site"]);
    start(&mut sim, false, &[]);
    sim.settle();
    sim.pass_time(599);
    assert_eq!(sim.settle(), []);
    tell(&mut sim, lost());
    sim.pass_time(1000);
    assert_eq!(sim.settle(), []);
    tell(&mut sim, CatalogEvent::Snapshot { peer: Default::default(), services: vec![] });
    sim.settle();
    sim.pass_time(600);
    sim.settle();
    assert_eq!(remote_members(&sim), None);
}

#[test]
fn a_member_waits_for_its_name_and_its_namespace() {
    let mut sim = Sim::new();
    sim.store.put(local(SITE, false, None));
    start(&mut sim, false, &["web/site", "new/site"]);
    assert_eq!(sim.settle(), []);
    let outcomes = |sim: &Sim| ["web/site", "new/site"].map(|member| outcome(sim, member));
    assert_eq!(outcomes(&sim), ["NameConflict", "MissingNamespace"]);
    sim.store.delete(&service_ref(SITE));
    sim.add_namespace("new");
    sim.settle();
    assert_eq!(outcomes(&sim), [SITE, "new/site-federated"]);

    start(&mut sim, true, &["made/site"]);
    sim.settle();
    assert_eq!(outcome(&sim, "made/site"), "made/site-federated");
}

#[test]
fn a_refusal_is_the_members_outcome_until_a_retry_works() {
    let mut sim = Sim::new();
    start(&mut sim, false, &["web/site"]);
    sim.run_with(|_| Fate::Refused);
    assert_eq!(outcome(&sim, "web/site"), "AdmissionDenied");
    sim.settle_within(Duration::from_secs(1));
    assert_eq!(outcome(&sim, "web/site"), SITE);
}

#[test]
fn anothers_label_stays_until_the_member_changes() {
    let mut sim = with_members(&["web/site"]);
    let mut service = sim.service(SITE).unwrap();
    set(&mut service.metadata.labels, "added", "later");
    sim.store.put(service);
    assert_eq!(sim.settle(), []);
    let changed = ExportedService { resource_version: "2".into(), ..ordinary("web/site") };
    tell(&mut sim, CatalogEvent::Upsert(changed));
    assert_eq!(sim.settle().len(), 1);
    assert_eq!(label(&sim.service(SITE).unwrap().metadata, "added"), None);
}
