//! How slices list gateway pods that drain.

use farside_model::ExportedService;

use crate::simulation::fixtures::*;
use crate::simulation::sim::Sim;

const OLD: &str = "10.244.0.1";
const NEW: &str = "10.244.0.2";

fn serving_from_old() -> Sim {
    let mut sim = super::sharing::with_original_names();
    sim.set_gateways(&[OLD]);
    sim
}

fn listed<'a>(sim: &'a Sim, service: &str) -> Vec<(&'a str, &'static str)> {
    let ours = sim.slices(service).into_iter().filter(|slice| slice.ports.is_some());
    let endpoints = ours.flat_map(|slice| &slice.endpoints);
    let listed = endpoints.map(|endpoint| {
        let c = endpoint.conditions.as_ref().unwrap();
        let state = match [c.ready, c.serving, c.terminating].map(Option::unwrap) {
            [true, true, false] => "ready",
            [false, true, true] => "last resort",
            [false, false, true] => "draining",
            other => panic!("{other:?}"),
        };
        (endpoint.addresses[0].as_str(), state)
    });
    listed.collect()
}

#[test]
fn every_way_to_the_gateways_lists_a_draining_pod_until_it_is_gone() {
    let mut sim = serving_from_old();
    sim.store.put(local("db/spare", false, Some("failover")));
    sim.store.put(local_pods("db/spare", &["a"]));
    for export in [ordinary("web/site"), ordinary("db/spare"), headless("db/set", &["set-0"])] {
        sim.export("west", export);
    }
    sim.settle();
    let records = sim.slices("db/set-west")[0].clone();

    sim.set_draining_gateways(&[NEW], &[OLD]);
    assert_eq!(sim.settle().len(), 5, "one write for each slice that leads to the gateways");
    for mirror in ["web/site-west", "web/site", "db/set-0-west"] {
        assert_eq!(listed(&sim, mirror), [(NEW, "ready"), (OLD, "draining")], "{mirror}");
    }
    assert_eq!(listed(&sim, "db/spare"), [(NEW, "last resort"), (OLD, "draining")]);
    assert_eq!(*sim.slices("db/set-west")[0], records);
    sim.restart();
    assert!(sim.settle().is_empty());

    sim.set_gateways(&[NEW]);
    sim.settle();
    assert_eq!(listed(&sim, "db/set-0-west"), [(NEW, "ready")]);
}

#[test]
fn an_idle_mirror_keeps_a_draining_pod_and_gains_none() {
    let mut sim = serving_from_old();
    let unready = |name| ExportedService { ready: false, ..ordinary(name) };
    sim.export("west", ordinary("web/site"));
    sim.export("west", unready("web/idle"));
    sim.settle();
    sim.set_draining_gateways(&[NEW], &[OLD]);
    sim.settle();
    sim.export("west", unready("web/site"));
    sim.settle();
    assert_eq!(listed(&sim, "web/site-west"), [(OLD, "draining")]);
    assert_eq!(listed(&sim, "web/idle-west"), []);

    sim.set_gateways(&[NEW]);
    sim.settle();
    assert_eq!(listed(&sim, "web/site-west"), []);
}

#[test]
fn an_address_that_a_new_pod_has_taken_over_is_ready() {
    let mut sim = serving_from_old();
    sim.export("west", ordinary("web/site"));
    sim.set_draining_gateways(&[OLD], &[OLD]);
    sim.settle();
    assert_eq!(listed(&sim, "web/site-west"), [(OLD, "ready")]);
}

#[test]
fn a_pod_that_stops_answering_gets_no_clients_unless_no_other_is_left() {
    let mut sim = Sim::new();
    sim.set_gateways(&[OLD, NEW]);
    sim.export("west", ordinary("web/site"));
    sim.settle();
    sim.probe_gateways(2, OLD);
    assert_eq!(listed(&sim, "web/site-west"), [(NEW, "ready"), (OLD, "draining")]);
    sim.probe_gateways(6, "");
    assert_eq!(listed(&sim, "web/site-west"), [(OLD, "ready"), (NEW, "ready")]);

    sim.probe_gateways(2, OLD);
    sim.gateways.delete(&format!("serving-{NEW}"));
    sim.settle();
    assert_eq!(listed(&sim, "web/site-west"), [(OLD, "ready")]);
}
