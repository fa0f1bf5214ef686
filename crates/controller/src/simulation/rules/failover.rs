//! Failing over in order, and local Services with a traffic policy.

use farside_model::ExportedService;
use serde_json::json;

use super::sharing::with_original_names;
use crate::simulation::fixtures::{headless, local, local_pods, ordinary};
use crate::simulation::sim::Sim;

/// The links that kube-proxy turns to when no endpoint is ready.
fn last_resorts(sim: &Sim) -> Vec<String> {
    let slices = sim.slices("web/site").into_iter().map(|slice| json!(slice));
    let state = json!({"ready": false, "serving": true, "terminating": true});
    let standing_by = slices.filter(|slice| slice["endpoints"][0]["conditions"] == state);
    let link = |slice: serde_json::Value| slice["metadata"]["labels"]["farside.dev/link"].clone();
    let mut links: Vec<_> = standing_by.map(|s| link(s).as_str().unwrap().to_owned()).collect();
    links.sort();
    links
}

fn failing_over() -> Sim {
    let mut sim = with_original_names();
    sim.store.put(local("web/site", false, Some("failover")));
    sim.store.put(local_pods("web/site", &["a"]));
    ["west", "north"].into_iter().for_each(|link| sim.export(link, ordinary("web/site")));
    sim.settle();
    sim
}

#[test]
fn remote_endpoints_stand_by_and_turn_ready_once_no_local_pod_is() {
    let mut sim = failing_over();
    assert_eq!(last_resorts(&sim), ["north", "west"]);
    assert!(sim.dial("web/site", 80).is_empty());
    sim.store.put(local_pods("web/site", &["a!"]));
    sim.settle();
    assert_eq!(sim.dial("web/site", 80), ["north/web/site:80", "west/web/site:80"]);
    sim.store.put(local_pods("web/site", &["a"]));
    sim.settle();
    assert_eq!(last_resorts(&sim), ["north", "west"]);
}

#[test]
fn only_the_best_priority_that_can_serve_is_used() {
    let mut sim = failing_over();
    sim.link("north", |spec| spec.priority = 1);
    sim.settle();
    assert_eq!(last_resorts(&sim), ["west"]);
    sim.store.put(local_pods("web/site", &[]));
    let serves = |sim: &mut Sim, link: &str| {
        sim.settle();
        assert_eq!(sim.dial("web/site", 80), [format!("{link}/web/site:80")]);
        sim.restart();
        assert_eq!(sim.settle(), []);
    };
    serves(&mut sim, "west");
    sim.set_reachable("west", false);
    serves(&mut sim, "north");
    sim.set_reachable("west", true);
    serves(&mut sim, "west");
    sim.export("west", ExportedService { ready: false, ..ordinary("web/site") });
    serves(&mut sim, "north");
}

#[test]
fn a_headless_name_fails_over_in_order_and_keeps_its_pods_when_all_links_are_down() {
    let mut sim = with_original_names();
    sim.link("north", |spec| spec.priority = 1);
    sim.store.put(local("db/set", true, Some("failover")));
    sim.store.put(local_pods("db/set", &["set-0"]));
    sim.export("west", headless("db/set", &["set-1"]));
    sim.export("north", headless("db/set", &["set-2"]));
    let in_dns = |sim: &mut Sim| {
        sim.settle();
        ["set-1", "set-2"].map(|hostname| sim.resolve("db/set", hostname).len())
    };
    assert_eq!(in_dns(&mut sim), [0, 0]);
    sim.store.put(local_pods("db/set", &["set-0!"]));
    assert_eq!(in_dns(&mut sim), [1, 0]);
    sim.set_reachable("west", false);
    assert_eq!(in_dns(&mut sim), [0, 1]);
    sim.set_reachable("north", false);
    assert_eq!(in_dns(&mut sim), [1, 0]);
}

#[test]
fn a_service_that_keeps_connections_on_their_node_is_reported_and_not_joined() {
    let mut sim = failing_over();
    for (policy, is_joined) in [("internalTrafficPolicy", false), ("externalTrafficPolicy", true)] {
        let mut service = json!(local("web/site", false, Some("failover")));
        service["spec"][policy] = "Local".into();
        service["spec"]["clusterIP"] = sim.addresses()["web/site"].clone().into();
        sim.store
            .put(serde_json::from_value::<k8s_openapi::api::core::v1::Service>(service).unwrap());
        sim.settle();
        let expected = ["north", "west"].map(|link| format!("{link}/web/site LocalTrafficPolicy"));
        assert_eq!(sim.findings(), expected);
        assert_eq!(!last_resorts(&sim).is_empty(), is_joined);
    }
}

#[test]
fn merged_endpoints_have_the_local_pods_zone_hints() {
    let mut sim = with_original_names();
    sim.store.put(local("web/site", false, Some("true")));
    sim.export("west", ordinary("web/site"));
    let mut pods = local_pods("web/site", &["a", "b"]);
    for zones in [json!([{"name": "a"}, {"name": "b"}]), json!(null)] {
        for (place, pod) in pods.endpoints.iter_mut().enumerate() {
            let hints = zones.get(place).map(|zone| json!({"forZones": [zone]}));
            pod.hints = serde_json::from_value(json!(hints)).unwrap();
        }
        sim.store.put(pods.clone());
        sim.settle();
        let ours = sim.slices("web/site").into_iter().find(|slice| slice.ports.is_some()).unwrap();
        assert_eq!(json!(ours)["endpoints"][1]["hints"]["forZones"], zones);
    }
}
