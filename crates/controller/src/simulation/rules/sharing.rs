//! Original names, merging and failover.

use farside_model::ExportedService;
use farside_plan::object::{label, set};
use farside_plan::{Kind, Object, ObjectRef};

use crate::simulation::fixtures::{headless, key, local, local_pods, ordinary, service_ref};
use crate::simulation::sim::Sim;

pub fn with_original_names() -> Sim {
    let mut sim = Sim::new();
    for link in ["west", "north"] {
        sim.link(link, |spec| spec.original_names = vec!["db/*".into(), "web/site".into()]);
    }
    sim
}

#[test]
fn the_original_name_has_every_links_pods_at_their_stable_addresses() {
    let mut sim = with_original_names();
    sim.export("west", headless("db/set", &["set-0"]));
    sim.export("north", headless("db/set", &["set-1"]));
    sim.export("west", ordinary("web/other"));
    sim.settle();
    assert_eq!(sim.resolve("db/set", "set-0"), sim.resolve("db/set-west", "set-0"));
    assert_eq!(sim.reach("db/set", "set-1", 80), ["north/db/set/set-1:80"]);
    assert!(sim.service("web/other").is_none());
    sim.unlink("north", false);
    sim.settle();
    assert!(sim.resolve("db/set", "set-1").is_empty());
    sim.link("west", |spec| spec.original_names.clear());
    sim.settle();
    assert!(sim.service("db/set").is_none() && sim.slices("db/set").is_empty());
}

#[test]
fn a_local_service_is_joined_only_with_its_consent() {
    let mut sim = with_original_names();
    sim.export("west", headless("db/set", &["set-1"]));
    for (mode, joined) in [(None, false), (Some("true"), true), (Some("yes"), false)] {
        sim.store.put(local("db/set", true, mode));
        let users = sim.service("db/set");
        sim.settle();
        assert_eq!(sim.resolve("db/set", "set-1").len(), usize::from(joined));
        assert_eq!(sim.findings() == ["west/db/set OriginalNameConflict"], !joined);
        assert_eq!(sim.service("db/set"), users);
    }
}

#[test]
fn a_service_applied_over_ours_becomes_the_users() {
    let mut sim = with_original_names();
    sim.export("west", headless("db/set", &["set-1"]));
    sim.settle();
    let (mut applied, users) =
        (sim.service("db/set").unwrap(), local("db/set", true, Some("true")));
    applied.metadata.annotations.as_mut().unwrap().extend(users.metadata.annotations.unwrap());
    applied.spec = users.spec;
    sim.store.put(applied.clone());
    sim.settle();
    let after = sim.service("db/set").unwrap();
    assert_eq!(
        (&after.metadata.uid, label(&after.metadata, "app.kubernetes.io/managed-by")),
        (&applied.metadata.uid, None)
    );
    assert_eq!(sim.reach("db/set", "set-1", 80), ["west/db/set/set-1:80"]);
    assert_eq!(sim.slices("db/set")[0].ports.as_ref().unwrap()[0].name.as_deref(), Some("web"));
    sim.unlink("west", false);
    sim.settle();
    assert_eq!(sim.service("db/set"), Some(after));
}

#[test]
fn a_hostname_stays_with_the_link_that_held_it_through_restarts() {
    let mut sim = Sim::new();
    sim.link("north", |_| {});
    sim.export("north", headless("db/set", &["set-0"]));
    sim.settle();
    sim.link("west", |spec| spec.original_names = vec!["db/set".into()]);
    sim.export("west", headless("db/set", &["set-0"]));
    sim.settle();
    sim.link("north", |spec| spec.original_names = vec!["db/set".into()]);
    sim.settle();
    assert_eq!(sim.reach("db/set", "set-0", 80), ["west/db/set/set-0:80"]);
    assert_eq!(sim.findings(), ["north/db/set HostnameConflict"]);

    sim.export("west", headless("db/set", &[]));
    sim.settle();
    sim.restart();
    sim.settle();
    assert!(sim.resolve("db/set", "set-0").is_empty());
    sim.pass_time(600);
    sim.settle();
    assert_eq!(sim.reach("db/set", "set-0", 80), ["north/db/set/set-0:80"]);
}

#[test]
fn a_hostname_stays_with_its_holder_while_a_deleted_pod_mirror_is_put_back() {
    let mut sim = with_original_names();
    for link in ["west", "north"] {
        sim.export(link, headless("db/set", &["set-0"]));
        sim.settle();
    }
    sim.store.delete(&service_ref("db/set-0-west"));
    sim.settle();
    assert_eq!(sim.reach("db/set", "set-0", 80), ["west/db/set/set-0:80"]);
}

#[test]
fn a_name_that_a_link_gives_up_is_no_conflict_any_more() {
    let mut sim = with_original_names();
    sim.store.put(local("db/set", true, None));
    sim.export("west", headless("db/set", &["set-1"]));
    sim.settle();
    assert_eq!(sim.findings(), ["west/db/set OriginalNameConflict"]);
    sim.link("west", |spec| spec.original_names.clear());
    sim.settle();
    assert!(sim.findings().is_empty());
}

#[test]
fn endpoints_that_a_user_applied_over_ours_become_theirs() {
    let mut sim = with_original_names();
    sim.export("west", headless("db/set", &["set-1"]));
    sim.settle();
    let mut service = sim.service("db/set").unwrap();
    set(&mut service.metadata.annotations, "farside.dev/merge", "true");
    sim.store.put(service);
    let reference = ObjectRef { kind: Kind::Endpoints, key: key("db/set") };
    let Object::Endpoints(mut users) = sim.store.objects[&reference].clone() else { panic!() };
    users.subsets = serde_json::from_str(r#"[{"addresses": [{"ip": "192.0.2.1"}]}]"#).unwrap();
    sim.store.put(*users.clone());
    sim.settle();
    let Object::Endpoints(after) = &sim.store.objects[&reference] else { panic!() };
    assert_eq!(after.subsets, users.subsets);
    assert_eq!(label(&after.metadata, "endpointslice.kubernetes.io/skip-mirror"), None);
    let service = sim.service("db/set").unwrap();
    assert_eq!(label(&service.metadata, "app.kubernetes.io/managed-by"), None);
}

#[test]
fn a_local_pod_takes_a_hostname_and_keeps_it_while_it_restarts() {
    let mut sim = with_original_names();
    sim.store.put(local("db/set", true, Some("true")));
    sim.export("west", headless("db/set", &["set-0"]));
    sim.settle();
    sim.store.put(local_pods("db/set", &["set-0"]));
    sim.settle();
    assert_eq!(sim.resolve("db/set", "set-0"), ["local"]);
    sim.store.put(local_pods("db/set", &[]));
    sim.restart();
    sim.settle();
    sim.pass_time(599);
    sim.settle();
    assert!(sim.resolve("db/set", "set-0").is_empty());
    assert_eq!(sim.findings(), ["west/db/set HostnameConflict"]);
    sim.pass_time(1);
    sim.settle();
    assert_eq!(sim.reach("db/set", "set-0", 80), ["west/db/set/set-0:80"]);
}

#[test]
fn a_merged_cluster_ip_drops_clusters_that_are_down_or_have_no_ready_pod() {
    let mut sim = with_original_names();
    ["west", "north"].into_iter().for_each(|link| sim.export(link, ordinary("web/site")));
    sim.settle();
    assert_eq!(sim.dial("web/site", 80), ["north/web/site:80", "west/web/site:80"]);
    sim.set_reachable("north", false);
    assert_eq!(sim.settle().len(), 1);
    assert_eq!(sim.dial("web/site", 80), ["west/web/site:80"]);
    sim.set_reachable("north", true);
    sim.export("west", ExportedService { ready: false, ..ordinary("web/site") });
    sim.settle();
    assert_eq!(sim.dial("web/site", 80), ["north/web/site:80"]);
}

#[test]
fn an_original_name_counts_against_its_namespaces_limit() {
    let mut sim = with_original_names();
    sim.link("west", |spec| spec.max_services_per_namespace = Some(1));
    sim.export("west", ordinary("web/site"));
    sim.settle();
    assert_eq!(sim.names(), ["web/site-west"]);
    assert_eq!(sim.findings(), ["west/web/site LimitReached"]);
}

#[test]
fn an_original_name_that_is_deleted_with_its_mirror_comes_back_as_it_was() {
    let mut sim = with_original_names();
    sim.export("west", headless("db/set", &["set-0"]));
    sim.export("west", ordinary("web/site"));
    sim.settle();
    let before = sim.addresses();
    for name in ["db/set", "db/set-west", "web/site", "web/site-west"] {
        sim.store.delete(&service_ref(name));
    }
    sim.settle();
    assert_eq!(sim.addresses(), before);
    assert_eq!(sim.reach("db/set", "set-0", 80), ["west/db/set/set-0:80"]);
}
