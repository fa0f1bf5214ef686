//! When the engine writes, and when it holds back.

use std::time::Duration;

use farside_plan::{Kind, Verb};

use crate::simulation::driver::Fate;
use crate::simulation::fixtures::{local, ordinary, service_ref};
use crate::simulation::sim::Sim;

#[test]
fn a_429_stops_all_writes_for_as_long_as_it_says() {
    let mut sim = Sim::new();
    sim.export("west", ordinary("web/first"));
    sim.run_with(|_| Fate::Throttled(45));
    sim.export("west", ordinary("web/second"));
    sim.pass_time(44);
    assert_eq!(sim.run_with(|_| Fate::Answered), []);
    sim.pass_time(1);
    sim.settle();
    assert_eq!(sim.names(), ["web/first-west", "web/second-west"]);
}

#[test]
fn a_409_is_believed_before_the_watch_shows_its_cause() {
    let mut sim = Sim::new();
    sim.settle();
    sim.store.put(local("web/site-west", false, None));
    sim.store.events.clear();
    sim.export("west", ordinary("web/site"));
    let writes = sim.settle().into_iter().filter(|(_, object)| object.kind != Kind::Shard);
    assert_eq!(Vec::from_iter(writes), [(Verb::Create, service_ref("web/site-west"))]);
    assert_eq!(sim.findings(), ["west/web/site NameConflict"]);
}

#[test]
fn a_refused_service_is_reported_and_retried_and_holds_up_no_other() {
    let mut sim = Sim::new();
    ["db/site", "web/site"].into_iter().for_each(|name| sim.export("west", ordinary(name)));
    sim.run_with(|write| match write.object.reference().key.namespace.as_str() {
        "db" => Fate::Refused,
        _ => Fate::Answered,
    });
    assert_eq!(sim.dial("web/site-west", 80), ["west/web/site:80"]);
    assert_eq!(sim.findings(), ["west/db/site AdmissionDenied"]);
    sim.settle_within(Duration::from_secs(1));
    assert_eq!(sim.dial("db/site-west", 80), ["west/db/site:80"]);
    assert!(sim.findings().is_empty());
}

#[test]
fn nothing_is_written_before_every_kind_is_listed() {
    let mut sim = Sim::new();
    sim.export("west", ordinary("web/site"));
    let list = sim.store.events.remove(&Kind::Slice).unwrap();
    assert_eq!(sim.run_with(|_| Fate::Answered), []);
    sim.store.events.insert(Kind::Slice, list);
    sim.settle();
    assert_eq!(sim.names(), ["web/site-west"]);
}

#[test]
fn a_leader_whose_lease_ran_out_tells_no_gateway() {
    let mut sim = Sim::new();
    sim.lead_for(Duration::from_secs(3600));
    sim.settle();
    assert_eq!(sim.gateways.pods["serving-10.244.0.2"].told, Some(true));
    sim.pass_time(7200);
    sim.set_gateways(&["10.244.0.9"]);
    sim.settle();
    assert_eq!(sim.gateways.pods["serving-10.244.0.9"].told, None);
}
