//! Addresses hold still, and silence is not deletion.

use farside_model::CatalogEvent;
use farside_plan::Kind;

use crate::simulation::fixtures::{headless, key, ordinary, service_ref};
use crate::simulation::sim::Sim;

fn three_pods() -> Sim {
    let mut sim = Sim::new();
    sim.export("west", headless("db/set", &["set-0", "set-1", "set-2"]));
    sim.export("west", ordinary("web/site"));
    sim.settle();
    sim
}

#[test]
fn readiness_decides_dns_only() {
    let mut sim = three_pods();
    sim.export("west", headless("db/set", &["set-0!", "set-1", "set-2"]));
    assert_eq!(sim.settle().len(), 2);
    assert!(sim.resolve("db/set-west", "set-0").is_empty());
    assert_eq!(sim.dial("db/set-0-west", 80), ["west/db/set/set-0:80"]);
}

#[test]
fn a_gone_pod_keeps_its_address_for_the_retention_time_across_restarts() {
    let mut sim = three_pods();
    let before = sim.addresses();
    sim.export("west", headless("db/set", &["set-0"]));
    sim.settle();
    sim.pass_time(599);
    sim.restart();
    assert_eq!(sim.settle(), []);
    sim.export("west", headless("db/set", &["set-0", "set-1"]));
    sim.settle();
    assert_eq!(sim.addresses(), before);
    sim.pass_time(1);
    sim.settle();
    assert_eq!(sim.names(), ["db/set-0-west", "db/set-1-west", "db/set-west", "web/site-west"]);
    assert_eq!(sim.world().routes.count(), 3);
}

#[test]
fn an_unexport_acts_at_once_but_an_empty_snapshot_waits() {
    let mut sim = three_pods();
    sim.unexport("west", "web/site");
    sim.settle();
    let before = sim.addresses();
    assert_eq!(before.len(), 4);
    sim.peer("west").exports.clear();
    sim.set_reachable("west", true);
    sim.settle();
    assert_eq!(
        (sim.addresses(), sim.findings()),
        (before, vec!["west/db/set OriginMissing".to_owned()])
    );
    sim.pass_time(600);
    sim.settle();
    assert!(sim.names().is_empty() && sim.slices("db/set-west").is_empty());
}

#[test]
fn a_service_that_loses_its_ports_keeps_its_addresses_for_the_retention_time() {
    let mut sim = three_pods();
    let (before, mut portless) = (sim.addresses(), headless("db/set", &["set-0"]));
    portless.ports.clear();
    portless.pods[0].ports.clear();
    sim.export("west", portless);
    sim.settle();
    assert_eq!((sim.addresses(), sim.findings()), (before, vec!["west/db/set NoTcpPort".into()]));
    sim.pass_time(600);
    sim.settle();
    assert_eq!(sim.names(), ["web/site-west"]);
}

#[test]
fn a_lost_link_frees_nothing_and_still_follows_the_gateways() {
    let mut sim = three_pods();
    sim.export("west", headless("db/set", &["set-0"]));
    sim.settle();
    sim.set_reachable("west", false);
    sim.pass_time(100_000);
    assert_eq!(sim.settle(), []);
    sim.restart();
    assert_eq!(sim.settle(), []);
    sim.set_gateways(&["10.244.0.9"]);
    assert_eq!(sim.settle().len(), 4);
    assert_eq!(sim.slices("db/set-0-west")[0].endpoints[0].addresses, ["10.244.0.9"]);
    assert_eq!(sim.reach("db/set-west", "set-0", 80), ["west/db/set/set-0:80"]);
}

#[test]
fn orphans_are_adopted_and_the_rest_go_with_their_link() {
    let mut sim = three_pods();
    let before = sim.addresses();
    sim.unlink("west", true);
    sim.restart();
    assert_eq!(sim.settle(), []);
    sim.link("west", |_| {});
    sim.settle();
    assert_eq!(sim.addresses(), before);
    sim.unlink("west", false);
    sim.settle();
    assert!(
        sim.store.objects.keys().all(|object| matches!(object.kind, Kind::Namespace | Kind::Shard))
    );
    assert_eq!(sim.world().routes.count(), 0);
}

#[test]
fn a_deleted_pod_mirror_comes_back_at_its_address_even_after_a_restart() {
    let mut sim = three_pods();
    let before = sim.addresses();
    sim.store.delete(&service_ref("web/site-west"));
    sim.settle();
    sim.store.delete(&service_ref("db/set-1-west"));
    sim.restart();
    sim.settle();
    assert_eq!(sim.addresses(), before);
}

#[test]
fn a_copy_of_a_mirror_is_a_strangers() {
    let mut sim = three_pods();
    let mut copy = sim.service("db/set-0-west").unwrap();
    copy.metadata.name = Some("copy".into());
    sim.store.put(copy);
    assert_eq!(sim.settle(), []);
}

#[test]
fn a_removal_after_a_new_leaders_snapshot_acts_at_once() {
    let mut sim = three_pods();
    sim.peer("west").exports.remove(&key("db/set"));
    sim.restart();
    sim.announce("west", CatalogEvent::Remove(key("db/set")));
    sim.settle();
    assert_eq!(sim.names(), ["web/site-west"]);
}
