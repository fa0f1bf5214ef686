//! When a new gateway pod hears that it is listed, which lets its rollout go on.

use std::time::Duration;

use farside_model::ExportedService;
use farside_plan::{Kind, Write};

use super::sharing::with_original_names;
use crate::simulation::driver::Fate;
use crate::simulation::fixtures::{headless, ordinary, service_ref};
use crate::simulation::sim::Sim;

const NEW: &str = "10.244.0.9";

fn new_pod_is_told(sim: &Sim) -> bool {
    sim.gateways.pods[&format!("serving-{NEW}")].told == Some(true)
}

/// Replaces the gateways while the API server refuses every write in the namespace `db`.
fn rolled_against_a_policy(exports: impl IntoIterator<Item = ExportedService>) -> Sim {
    let mut sim = with_original_names();
    exports.into_iter().for_each(|export| sim.export("west", export));
    sim.settle();
    sim.set_gateways(&[NEW]);
    let is_in_db = |write: &Write| write.object.reference().key.namespace == "db";
    sim.run_with(|write| if is_in_db(write) { Fate::Refused } else { Fate::Answered });
    sim
}

#[test]
fn one_tenants_policy_does_not_stop_a_rollout() {
    let sim = rolled_against_a_policy([headless("db/set", &["a"]), ordinary("web/other")]);
    assert!(new_pod_is_told(&sim));
}

#[test]
fn a_rollout_waits_while_most_mirrors_in_use_list_the_old_gateways() {
    let idle = |name| ExportedService { ready: false, ..ordinary(name) };
    // Neither a headless Service's original name nor an idle mirror lists a gateway.
    let others = [vec![], vec![idle("web/a"), idle("web/b"), headless("web/empty", &[])]];
    for others in others {
        let mut sim =
            rolled_against_a_policy(others.into_iter().chain([headless("db/set", &["a"])]));
        assert!(!new_pod_is_told(&sim));
        sim.settle_within(Duration::from_secs(1));
        assert!(new_pod_is_told(&sim));
    }
}

#[test]
fn a_rollout_waits_for_a_slice_whose_creation_got_no_answer() {
    let mut sim = Sim::new();
    sim.settle();
    sim.export("west", ordinary("web/site"));
    // No watch is shown anything meanwhile.
    let work = |sim: &mut Sim, fate_of_slices: Fate| {
        while sim.turn(Duration::ZERO) || !sim.requests.in_flight.is_empty() {
            while !sim.requests.in_flight.is_empty() {
                let is_slice = |write: &Write| write.object.kind() == Kind::Slice;
                sim.carry(0, |write| if is_slice(write) { fate_of_slices } else { Fate::Answered });
            }
        }
    };
    work(&mut sim, Fate::AnswerLost);
    sim.set_gateways(&[NEW]);
    while sim.deliver_pod() {}
    work(&mut sim, Fate::Dropped);
    assert!(!new_pod_is_told(&sim));
    sim.settle();
    assert!(new_pod_is_told(&sim));
}

#[test]
fn a_rollout_waits_for_an_original_name_that_is_being_put_back() {
    let mut sim = with_original_names();
    sim.export("west", ordinary("web/site"));
    sim.settle();
    sim.store.delete(&service_ref("web/site"));
    sim.set_gateways(&[NEW]);
    let is_service = |write: &Write| write.object.kind() == Kind::Service;
    sim.run_with(|write| if is_service(write) { Fate::Dropped } else { Fate::Answered });
    assert!(!new_pod_is_told(&sim));
    sim.settle_within(Duration::from_secs(4));
    assert!(new_pod_is_told(&sim));
}
