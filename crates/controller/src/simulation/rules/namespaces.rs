//! Namespaces that come and go, and what those who work in them are told.

use farside_model::{Problem, Reason};
use farside_plan::{Kind, ObjectRef, Verb};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::events::{self, Notice, Subject};
use crate::simulation::fixtures::{headless, key, local, ordinary};
use crate::simulation::sim::Sim;

fn namespace(name: &str) -> ObjectRef {
    ObjectRef { kind: Kind::Namespace, key: farside_model::ObjectKey::new("", name) }
}

fn start_deleting(sim: &mut Sim, name: &str) {
    let mut object = sim.store.objects[&namespace(name)].clone();
    object.meta_mut().deletion_timestamp = Some(Time(sim.now.wall));
    sim.store.put(object);
}

fn off_the_link(notices: impl IntoIterator<Item = Notice>) -> Vec<Subject> {
    let subjects = notices.into_iter().map(|notice| notice.subject);
    subjects.filter(|subject| !matches!(subject, Subject::Link { .. })).collect()
}

#[test]
fn a_created_namespace_has_the_links_labels_and_is_announced_once() {
    let mut sim = Sim::new();
    let labels = [("team", "db"), ("farside.dev/created-for", "forged")];
    sim.link("west", |spec| {
        spec.create_namespaces = true;
        spec.namespace_labels = labels.map(|(key, value)| (key.into(), value.into())).into();
    });
    ["new/a", "new/b", "db/c"].into_iter().for_each(|name| sim.export("west", ordinary(name)));
    sim.settle();
    let labels_of = |name| serde_json::json!(sim.store.objects[&namespace(name)].meta().labels);
    let expected = serde_json::json!({"team": "db", "farside.dev/created-for": "west"});
    assert_eq!((labels_of("new"), labels_of("db")), (expected, serde_json::Value::Null));
    let created = std::iter::from_fn(|| sim.term.engine.take_created_namespace());
    assert_eq!(Vec::from_iter(created), [("new".to_owned(), "west".parse().unwrap())]);
}

#[test]
fn nothing_is_created_in_a_namespace_that_is_being_deleted() {
    let mut sim = Sim::new();
    sim.link("west", |spec| spec.original_names = vec!["db/*".into()]);
    sim.export("west", headless("db/set", &["set-0"]));
    sim.settle();
    // Without a catalog, mirrors are kept as they are, and their slices are put back.
    sim.set_reachable("west", false);
    sim.restart();
    start_deleting(&mut sim, "db");
    sim.settle();
    let slices = sim.store.objects.keys().filter(|object| object.kind == Kind::Slice);
    let slices: Vec<_> = slices.cloned().collect();
    assert!(!slices.is_empty());
    slices.iter().for_each(|slice| sim.store.delete(slice));
    let written = sim.settle();
    assert!(written.iter().all(|(verb, _)| *verb != Verb::Create), "{written:?}");
}

#[test]
fn a_problem_is_told_in_the_mirrors_namespace_if_a_peer_may_write_there() {
    let mut sim = Sim::new();
    ["kube-system", "leaving"].into_iter().for_each(|name| sim.add_namespace(name));
    start_deleting(&mut sim, "leaving");
    sim.link("west", |spec| spec.namespace_map = [("far".into(), "db".into())].into());
    sim.store.put(local("db/clash-west", false, None));
    for name in ["far/clash", "kube-system/x", "leaving/x", "nowhere/x", "web/a", "web/b"] {
        sim.export("west", ordinary(name));
    }
    sim.settle();
    let west = "west".parse().unwrap();
    let findings = sim.term.engine.summary(&west).findings;
    let notices: Vec<_> = events::of_findings(sim.world(), &findings).collect();
    assert_eq!((findings.len(), notices.len()), (4, 5));
    assert_eq!(off_the_link(notices), [Subject::Service(key("db/clash-west"))]);

    let notices = events::of_blockage(sim.world(), &west, &Problem::of(Reason::NoGateway, "none"));
    assert_eq!(off_the_link(notices), [Subject::Namespace("web".into())]);
}
