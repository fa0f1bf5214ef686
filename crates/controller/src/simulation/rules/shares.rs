//! No one takes all route ports, and none is handed out that the gateways cannot listen on.

use farside_model::ExportedService;
use farside_plan::Kind;

use crate::simulation::fixtures::{headless, ordinary};
use crate::simulation::sim::Sim;

/// Each pod has ten ports.
fn big(name: &str, pods: usize) -> ExportedService {
    let hostnames: Vec<_> = (0..pods).map(|n| format!("p{n:02}")).collect();
    let hostnames: Vec<_> = hostnames.iter().map(String::as_str).collect();
    ExportedService { extra_ports: (7000..7009).collect(), ..headless(name, &hostnames) }
}

fn say_limit(sim: &mut Sim, limit: Option<usize>) {
    sim.gateways.max_routes = limit;
    sim.settle();
    sim.pass_time(30);
    sim.poll_gateways();
    sim.settle();
}

fn limited_to(limit: usize) -> Sim {
    let mut sim = Sim::new();
    say_limit(&mut sim, Some(limit));
    sim
}

/// Exports one Service, and returns what is said of it.
fn export(sim: &mut Sim, link: &str, service: ExportedService) -> String {
    let key = service.key();
    sim.export(link, service);
    sim.settle();
    let findings = sim.term.engine.summary(&link.parse().unwrap()).findings.into_iter();
    findings.filter(|found| found.source.service == key).map(|f| f.problem.message).collect()
}

#[test]
fn a_service_a_namespace_and_a_link_each_leave_ports_for_the_next() {
    let mut sim = limited_to(200);
    sim.link("north", |_| {});
    for (service, holder, used) in
        [("db/a", "it", 100), ("db/b", "it", 150), ("db/c", "the namespace db", 150)]
            .into_iter()
            .chain([("web/a", "it", 175), ("web/b", "the link", 180)])
    {
        let said = export(&mut sim, "west", big(service, 25));
        assert!(said.starts_with(&format!("{holder} has its share of the 200")), "{said}");
        assert_eq!(sim.world().routes.count(), used, "{service}");
    }
    assert_eq!(export(&mut sim, "north", ordinary("db/late")), "");
    assert_eq!(sim.dial("db/late-north", 80), ["north/db/late:80"]);

    assert_eq!(sim.reach("db/a-west", "p09", 7008), ["west/db/a/p09:7008"]);
    assert!(sim.resolve("db/a-west", "p10").is_empty(), "DNS offers a pod that has no route");

    ["db/a", "db/b", "web/a"].into_iter().for_each(|name| sim.unexport("west", name));
    say_limit(&mut sim, Some(200));
    assert_eq!(sim.reach("db/c-west", "p00", 80), ["west/db/c/p00:80"]);
}

#[test]
fn a_new_leader_keeps_to_the_limit_before_it_has_asked() {
    let mut sim = Sim::new();
    export(&mut sim, "west", ordinary("web/site"));
    say_limit(&mut sim, Some(41));
    export(&mut sim, "west", big("db/a", 3));
    sim.restart();
    assert_eq!((sim.settle(), sim.world().routes.count()), (vec![], 21));

    say_limit(&mut sim, None);
    assert_eq!((sim.findings(), sim.world().routes.count()), (vec![], 31));
}

#[test]
fn a_lower_limit_is_reported_and_takes_no_route_away_even_if_the_table_is_lost() {
    let mut sim = Sim::new();
    assert_eq!(export(&mut sim, "west", big("db/a", 3)), "");
    let before = sim.gateways.served[&10_000].routes.clone();
    say_limit(&mut sim, Some(20));
    assert_eq!(sim.term.engine.table_problem().unwrap().reason, "NotListening");
    assert!(export(&mut sim, "west", ordinary("web/site")).starts_with("all 20 route ports"));

    sim.unexport("west", "web/site");
    sim.settle();
    let shard = sim.store.objects.keys().find(|object| object.kind == Kind::Shard).cloned();
    sim.store.delete(&shard.unwrap());
    sim.set_reachable("west", false);
    sim.restart();
    say_limit(&mut sim, Some(20));
    sim.set_reachable("west", true);
    sim.settle();
    assert_eq!((sim.findings(), &sim.gateways.served[&10_000].routes), (vec![], &before));
}

#[test]
fn a_new_gateway_pod_is_soon_asked_for_its_limit() {
    let mut sim = limited_to(100);
    sim.pass_time(5);
    assert_eq!(sim.term.take_poll(sim.now.instant), None);
    sim.set_gateways(&["10.244.0.9"]);
    sim.settle();
    assert!(sim.term.take_poll(sim.now.instant).is_some());
}
