//! Mirrors in both IP families.

use farside_model::ExportedService;

use super::sharing::with_original_names;
use crate::simulation::fixtures::{headless, ordinary, service_ref};
use crate::simulation::sim::Sim;

fn export_both(sim: &mut Sim, dual_stack: bool) {
    for export in [ordinary("web/site"), headless("db/set", &["set-0"])] {
        sim.export("west", ExportedService { dual_stack, ..export });
    }
    sim.settle();
}

#[test]
fn mirrors_gain_a_family_and_keep_every_address_that_they_had() {
    let mut sim = with_original_names();
    sim.store.dual_stack = true;
    export_both(&mut sim, false);
    let before = sim.addresses();
    assert_eq!(sim.second_address("web/site-west"), None);

    export_both(&mut sim, true);
    let second = sim.second_address("db/set-0-west").unwrap();
    let is_whole = |sim: &Sim| {
        assert_eq!(sim.addresses(), before);
        for root in ["db/set-west", "db/set"] {
            assert_eq!(sim.ready_in_ipv6(root), [("set-0".to_owned(), second.clone())]);
        }
        for mirror in ["web/site-west", "web/site", "db/set-0-west"] {
            assert_eq!(sim.ready_in_ipv6(mirror).len(), 2, "{mirror} lists both gateways");
        }
    };
    is_whole(&sim);
    export_both(&mut sim, false);
    is_whole(&sim);
    for is_seen in [true, false] {
        sim.store.delete(&service_ref("db/set-0-west"));
        if !is_seen {
            sim.restart();
        }
        sim.settle();
        is_whole(&sim);
    }
}

#[test]
fn a_cluster_with_one_family_has_slices_of_that_one() {
    let mut sim = with_original_names();
    export_both(&mut sim, true);
    assert_eq!(sim.reach("db/set", "set-0", 80), ["west/db/set/set-0:80"]);
    for mirror in sim.names() {
        assert_eq!(sim.ready_in_ipv6(&mirror), []);
    }
}
