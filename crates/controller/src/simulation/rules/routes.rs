//! A route port never leads to the wrong pod. The simulation checks that after every write.

use farside_model::routes::{PORTS, PORTS_PER_SHARD, Shard};
use farside_plan::object::set;
use farside_plan::{Kind, Object};

use crate::simulation::fixtures::{headless, ordinary};
use crate::simulation::sim::Sim;

fn shards(sim: &Sim) -> Vec<Object> {
    sim.store.objects.values().filter(|object| object.kind() == Kind::Shard).cloned().collect()
}

fn await_next_poll(sim: &mut Sim) {
    sim.pass_time(30);
    sim.poll_gateways();
    sim.settle();
}

/// A table whose unused ports are all but the last.
fn nearly_used_up() -> Sim {
    let mut sim = Sim::new();
    let shard = Shard { first_port: 29_800, generation: 1, last_used: 29_998, ..Shard::default() };
    sim.store.put(shard.to_config_map("farside"));
    sim.restart();
    sim.export("west", ordinary("web/first"));
    sim.settle();
    sim
}

#[test]
fn a_full_table_refuses_and_reuses_a_port_only_after_the_gateways_let_go() {
    let mut sim = Sim::new();
    for first_port in PORTS.step_by(PORTS_PER_SHARD.into()) {
        let routes = [(first_port, format!("west/web/gone:{first_port}").parse().unwrap())].into();
        let last_used = first_port + 199;
        let shard = Shard { first_port, generation: 5, last_used, routes, ..Shard::default() };
        sim.store.put(shard.to_config_map("farside"));
        sim.gateways.served.insert(first_port, shard);
    }
    sim.gateways.lagging = Some(sim.gateways.served.clone());
    sim.export("west", ordinary("web/new"));
    sim.settle();
    for _ in 0..3 {
        await_next_poll(&mut sim);
        assert_eq!(sim.findings(), ["west/web/new NoRoutePort"]);
    }
    sim.gateways.lagging = None;
    await_next_poll(&mut sim);
    assert_eq!(sim.findings(), ["west/web/new NoRoutePort"]);
    await_next_poll(&mut sim);
    assert!(sim.findings().is_empty());
    assert_eq!(sim.served_at(10_000).unwrap().to_string(), "west/web/new:80");
}

#[test]
fn a_lost_table_is_rebuilt_with_the_same_ports() {
    let mut sim = Sim::new();
    sim.export("west", ordinary("web/site"));
    sim.settle();
    sim.export("west", headless("db/set", &["set-0", "set-1"]));
    sim.settle();
    let before = sim.gateways.served[&10_000].routes.clone();
    for restart in [false, true] {
        shards(&sim).iter().for_each(|shard| sim.store.delete(&shard.reference()));
        if restart {
            sim.restart();
        }
        sim.pass_time(1);
        assert!(sim.settle().iter().all(|(_, object)| object.kind == Kind::Shard));
        assert_eq!((shards(&sim).len(), &sim.gateways.served[&10_000].routes), (1, &before));
    }
}

#[test]
fn a_lost_table_closes_no_route_of_a_link_whose_catalog_is_late() {
    let mut sim = Sim::new();
    sim.link("north", |_| {});
    ["west", "north"].into_iter().for_each(|link| sim.export(link, ordinary("web/site")));
    sim.settle();
    let before = sim.gateways.served[&10_000].routes.clone();
    shards(&sim).iter().for_each(|shard| sim.store.delete(&shard.reference()));
    sim.set_reachable("north", false);
    for _ in 0..2 {
        sim.pass_time(1);
        sim.restart();
        sim.settle();
        assert_eq!(sim.dial("web/site-north", 80), ["north/web/site:80"]);
    }
    sim.set_reachable("north", true);
    sim.settle();
    let shard = &sim.gateways.served[&10_000];
    assert_eq!((&shard.routes, shard.unconfirmed.len()), (&before, 0));
}

#[test]
fn an_old_backup_does_not_turn_a_reused_port_back() {
    let mut sim = nearly_used_up();
    let backup = shards(&sim);
    sim.unexport("west", "web/first");
    sim.settle();
    // The port of `first` goes to `second`, as it would after a full turn of the table.
    shards(&sim).iter().for_each(|shard| sim.store.delete(&shard.reference()));
    sim.store.put(
        Shard { first_port: 29_800, generation: 1, last_used: 29_998, ..Shard::default() }
            .to_config_map("farside"),
    );
    sim.pass_time(1);
    sim.restart();
    sim.export("west", ordinary("web/second"));
    sim.settle();
    assert_eq!(sim.served_at(29_999).unwrap().to_string(), "west/web/second:80");

    backup.into_iter().for_each(|shard| sim.store.put(shard));
    sim.export("west", ordinary("web/first"));
    sim.pass_time(1);
    sim.restart();
    sim.settle();
    await_next_poll(&mut sim);
    await_next_poll(&mut sim);
    assert_eq!(sim.dial("web/second-west", 80), ["west/web/second:80"]);
    assert_eq!(sim.dial("web/first-west", 80), ["west/web/first:80"]);
}

#[test]
fn a_forged_mirror_changes_no_route() {
    let mut sim = Sim::new();
    sim.export("west", ordinary("db/secret"));
    sim.settle();
    let before = sim.gateways.served.clone();
    let forged = [
        Object::from(sim.service("db/secret-west").unwrap()),
        sim.slices("db/secret-west")[0].clone().into(),
    ];
    for mut object in forged {
        let meta = object.meta_mut();
        meta.namespace = Some("web".into());
        let place = format!("v1:web/{}", meta.name.as_ref().unwrap());
        set(&mut meta.annotations, "farside.dev/object", place);
        set(&mut meta.annotations, "farside.dev/source", "west/web/other");
        sim.store.put(object);
    }
    sim.tampered = true;
    sim.restart();
    sim.settle();
    assert_eq!(sim.gateways.served, before);
    assert!(sim.dial("web/secret-west", 80).is_empty());
}

#[test]
fn a_route_leaves_a_port_that_openshift_refuses_and_none_gets_one() {
    let mut sim = Sim::new();
    let shard = Shard { first_port: 22_600, generation: 1, last_used: 22_621, ..Shard::default() };
    sim.store.put(shard.to_config_map("farside"));
    sim.export("west", ordinary("web/old"));
    sim.settle();
    // As an older release would have stored it, one port further on.
    for object in sim.store.objects.values().cloned().collect::<Vec<_>>() {
        let json = serde_json::to_string(&object).unwrap().replace("22622", "22623");
        let moved = Object::from_json(object.kind(), json.as_bytes()).unwrap();
        if let Object::Shard(map) = &moved {
            sim.gateways.serve(map);
        }
        sim.store.put(moved);
    }
    sim.pass_time(1);
    sim.restart();
    sim.export("west", ordinary("web/new"));
    sim.settle();
    let served = |sim: &Sim| Vec::from_iter(sim.gateways.served[&22_600].routes.keys().copied());
    assert_eq!(served(&sim), [22_623, 22_625, 22_626], "kube-proxy may still use the old one");
    await_next_poll(&mut sim);
    assert_eq!(served(&sim), [22_625, 22_626]);
    assert_eq!(sim.dial("web/old-west", 80), ["west/web/old:80"]);
}
