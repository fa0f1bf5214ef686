//! A route port never leads to the wrong pod. The simulation checks that after every write.

use farside_model::report::ServedRoutes;
use farside_model::routes::{PORTS, PORTS_PER_SHARD, Shard};
use farside_plan::object::set;
use farside_plan::{Kind, Object, Source, Unit};

use crate::fixtures::{headless, key, ordinary};
use crate::sim::{Fate, Sim};

fn shards(sim: &Sim) -> Vec<Object> {
    sim.store.objects.values().filter(|object| object.kind() == Kind::Shard).cloned().collect()
}

fn served(sim: &Sim) -> ServedRoutes {
    ServedRoutes {
        generations: sim.served.iter().map(|(port, shard)| (*port, shard.generation)).collect(),
    }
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
    let route =
        |port: u16| (port, format!("west/web/s{}:{}", port / 100, port % 100 + 1).parse().unwrap());
    for first_port in PORTS.step_by(PORTS_PER_SHARD.into()) {
        let routes = Shard::ports(first_port).map(route).collect();
        let shard = Shard {
            first_port,
            generation: 5,
            last_used: first_port + 199,
            routes,
            ..Shard::default()
        };
        sim.store.put(shard.to_config_map("farside"));
        sim.served.insert(first_port, shard);
    }
    sim.restart();
    // Only the units named here are planned, so the table stays full.
    let plan = |sim: &mut Sim, name: &str| {
        let unit = Unit::Family(Source { link: "west".parse().unwrap(), service: key(name) });
        sim.pass(unit.clone(), &mut || Fate::Answered);
        sim.store_routes(&mut || Fate::Answered);
        sim.world
            .plan(&unit, sim.now)
            .findings
            .iter()
            .map(|f| f.problem.reason.clone())
            .collect::<Vec<_>>()
    };
    sim.export("west", ordinary("web/new"));
    assert_eq!(plan(&mut sim, "web/new"), ["NoRoutePort"]);
    let lagging = served(&sim);
    plan(&mut sim, "web/s123");
    let current = served(&sim);
    for _ in 0..3 {
        assert!(!sim.world.routes.note_served(&[current.clone(), lagging.clone()]));
        assert_eq!(plan(&mut sim, "web/new"), ["NoRoutePort"]);
    }
    let gateways = [current.clone(), current];
    assert!(!sim.world.routes.note_served(&gateways) && sim.world.routes.note_served(&gateways));
    assert!(plan(&mut sim, "web/new").is_empty());
    assert_eq!(sim.served_at(12_300).unwrap().to_string(), "west/web/new:80");
}

#[test]
fn a_lost_table_is_rebuilt_with_the_same_ports() {
    let mut sim = Sim::new();
    sim.export("west", ordinary("web/site"));
    sim.settle();
    sim.export("west", headless("db/set", &["set-0", "set-1"]));
    sim.settle();
    let before = sim.served[&10_000].routes.clone();
    for restart in [false, true] {
        shards(&sim).iter().for_each(|shard| sim.store.delete(&shard.reference()));
        if restart {
            sim.restart();
        }
        sim.pass_time(1);
        assert!(sim.settle().iter().all(|(_, object)| object.kind == Kind::Shard));
        assert_eq!((shards(&sim).len(), &sim.served[&10_000].routes), (1, &before));
    }
}

#[test]
fn a_lost_table_closes_no_route_of_a_link_whose_catalog_is_late() {
    let mut sim = Sim::new();
    sim.link("north", |_| {});
    ["west", "north"].into_iter().for_each(|link| sim.export(link, ordinary("web/site")));
    sim.settle();
    let before = sim.served[&10_000].routes.clone();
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
    let shard = &sim.served[&10_000];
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
    let gateways = [served(&sim)];
    assert!(!sim.world.routes.note_served(&gateways) && sim.world.routes.note_served(&gateways));
    sim.dirty.extend(sim.world.units(None));
    sim.settle();
    assert_eq!(sim.dial("web/second-west", 80), ["west/web/second:80"]);
    assert_eq!(sim.dial("web/first-west", 80), ["west/web/first:80"]);
}

#[test]
fn a_forged_mirror_changes_no_route() {
    let mut sim = Sim::new();
    sim.export("west", ordinary("db/secret"));
    sim.settle();
    let before = sim.served.clone();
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
    assert_eq!(sim.served, before);
    assert!(sim.dial("web/secret-west", 80).is_empty());
}
