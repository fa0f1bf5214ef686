use std::collections::HashSet;

use farside_model::{ExportedService, ObjectKey};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::fixtures::*;

fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

fn names(catalog: &Arc<Catalog>) -> Vec<String> {
    snapshot(catalog).into_iter().map(|entry| entry.name).collect()
}

fn following(catalog: &Arc<Catalog>) -> Feed {
    let mut feed = Feed::new(Arc::clone(catalog), "east");
    assert!(feed.poll().unwrap().unwrap().snapshot);
    feed
}

#[test]
fn mirrors_and_our_slices_are_never_exported() {
    let catalog = cluster();
    catalog.set_grant("east", Some(&grant(&["*"], &["db/ours"])));
    for (name, labels) in [
        ("ours", json!({"app.kubernetes.io/managed-by": "farside"})),
        ("linkerds", json!({"mirror.linkerd.io/mirrored-service": "true"})),
        ("plain", json!({"farside.dev/exported": "false"})),
        ("merged", json!({"farside.dev/exported": null, "mirror.linkerd.io/exported": "true"})),
    ] {
        catalog.apply_service(Change::Listed(service(name, labelled(labels))));
    }
    catalog.apply_service(Change::ListEnd([ObjectKey::new("db", "merged")].into()));
    let ours = labelled(json!({"endpointslice.kubernetes.io/managed-by": "farside.dev"}));
    let remote = json!({"endpoints": [pod("a", "10.0.0.1", json!({}))]});
    catalog.apply_slice(Change::Put(slice("merged-1", merged(ours, remote))));
    assert_eq!(names(&catalog), ["merged"]);
    assert_eq!(reach(&catalog, "merged/a:8080"), Err(Denial::NoSuchPod));
}

#[test]
fn a_peer_sees_only_what_its_grant_covers() {
    let catalog = cluster();
    let unlabelled = || service("named", labelled(json!({"farside.dev/exported": null})));
    catalog.apply_service(Change::Put(service("web", json!({}))));
    catalog.apply_service(Change::Put(unlabelled()));
    let mut feed = following(&catalog);

    catalog.set_grant("east", Some(&grant(&["other"], &["db/named"])));
    assert!(!catalog.is_whole(), "the named Service was dropped, and has to be listed again");
    assert_eq!(feed.poll().unwrap().unwrap().removed, [ObjectKey::new("db", "web")]);
    catalog.apply_service(Change::Listed(unlabelled()));
    let both = ["web", "named"].map(|name| ObjectKey::new("db", name));
    catalog.apply_service(Change::ListEnd(both.into()));
    assert_eq!(names(&catalog), ["named"]);
    assert_eq!(reach(&catalog, "web:80"), Err(Denial::NotExported));

    catalog.set_grant("north", Some(&grant(&["*"], &[])));
    assert_eq!(catalog.export("north", "db", "named").err(), Some(Denial::NotExported));
    catalog.set_grant("east", None);
    assert_eq!(reach(&catalog, "named:80"), Err(Denial::NoGrant));
    assert_eq!(feed.poll().unwrap_err().reason, "NoGrant");
}

#[test]
fn nothing_is_streamed_from_a_partial_list() {
    let catalog = Arc::new(Catalog::default());
    catalog.set_grant("east", Some(&grant(&["*"], &[])));
    let mut feed = Feed::new(Arc::clone(&catalog), "east");
    catalog.apply_service(Change::Listed(service("web", json!({}))));
    assert!(feed.poll().unwrap().is_none());
    catalog.apply_service(Change::ListEnd([ObjectKey::new("db", "web")].into()));
    assert!(feed.poll().unwrap().is_none());
    catalog.apply_slice(Change::ListEnd(HashSet::new()));
    assert_eq!(feed.poll().unwrap().unwrap().entries.len(), 1);
}

#[test]
fn a_deletion_is_a_removal_and_a_gap_in_a_list_is_only_a_new_snapshot() {
    let catalog = cluster();
    for name in ["deleted", "vanished"] {
        catalog.apply_service(Change::Put(service(name, json!({}))));
    }
    let mut feed = following(&catalog);
    catalog.apply_service(Change::Deleted(service("deleted", json!({}))));
    assert_eq!(feed.poll().unwrap().unwrap().removed, [ObjectKey::new("db", "deleted")]);
    catalog.apply_service(Change::ListEnd(HashSet::new()));
    let batch = feed.poll().unwrap().unwrap();
    assert!(batch.snapshot && batch.entries.is_empty());
    assert_eq!(batch.removed, [ObjectKey::new("db", "deleted")]);
}

#[tokio::test(start_paused = true)]
async fn a_new_follower_hears_of_recent_deletions_that_its_grant_covered() {
    let catalog = cluster();
    catalog.set_grant("north", Some(&grant(&["other"], &[])));
    let delete = |name: &str| {
        catalog.apply_service(Change::Put(service(name, json!({}))));
        catalog.apply_service(Change::Deleted(service(name, json!({}))));
    };
    let removed = |peer| Feed::new(Arc::clone(&catalog), peer).poll().unwrap().unwrap().removed;
    ["gone", "back"].into_iter().for_each(delete);
    catalog.apply_service(Change::Put(service("back", json!({}))));
    assert_eq!(removed("east"), [ObjectKey::new("db", "gone")]);
    assert_eq!(removed("north"), []);
    tokio::time::advance(departures::MEMORY).await;
    assert_eq!(removed("east"), []);

    delete("rebuilt");
    catalog.set_grant("east", None);
    catalog.set_grant("east", Some(&grant(&["*"], &[])));
    assert_eq!(removed("east"), []);
}

#[test]
fn a_slow_follower_gets_each_service_once_and_no_change_that_it_cannot_see() {
    let catalog = cluster();
    let put_pod = |name: &str, address: &str| {
        let endpoints = json!({"endpoints": [pod(name, address, json!({}))]});
        catalog.apply_slice(Change::Put(slice("web-1", endpoints)));
    };
    for name in ["web", "idle"] {
        catalog.apply_service(Change::Put(service(name, json!({}))));
    }
    let mut feed = following(&catalog);
    let withdrawals = catalog.withdrawals();
    (0..100).for_each(|n| put_pod(&format!("p{n}"), "10.0.0.1"));
    let entries = feed.poll().unwrap().unwrap().entries;
    assert!(matches!(&entries[..], [only] if only.contains("p99")), "{entries:?}");
    put_pod("p99", "10.0.0.2");
    assert!(feed.poll().unwrap().is_none());
    assert_eq!(catalog.withdrawals(), withdrawals);
}

#[test]
fn a_catalog_past_its_limit_is_refused_whole() {
    let catalog = cluster();
    let mut feed = following(&catalog);
    let mut next = service("web", json!({}));
    for n in 0..=farside_model::catalog::MAX_SERVICES {
        next.metadata.name = Some(format!("s{n}"));
        catalog.apply_service(Change::Put(next.clone()));
    }
    assert_eq!(feed.poll().unwrap_err().reason, "CatalogTooLarge");
}

#[test]
fn cluster_ips_and_the_gateways_outer_address_are_known() {
    let catalog = cluster();
    let gateway = json!({
        "metadata": {"namespace": "farside", "labels": null},
        "spec": {"clusterIP": "10.96.0.9", "ports": [{"port": 4143}]},
        "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}},
    });
    catalog.apply_service(Change::Put(service("farside-gateway", gateway)));
    let is_known = |address: &str| catalog.is_service_address(address.parse().unwrap());
    assert!(is_known("10.96.0.9:1") && is_known("192.0.2.1:4143") && !is_known("192.0.2.1:80"));
}

#[derive(Clone, Debug)]
enum Step {
    Service { name: u8, exported: Option<bool> },
    Slice { name: u8, of: u8, pods: Option<Vec<(u8, bool)>> },
    Follow,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pods = prop::option::of(prop::collection::vec((0..4u8, any::<bool>()), 0..4));
    let step = prop_oneof![
        (0..3u8, any::<Option<bool>>())
            .prop_map(|(name, exported)| Step::Service { name, exported }),
        (0..4u8, 0..3u8, pods).prop_map(|(name, of, pods)| Step::Slice { name, of, pods }),
        Just(Step::Follow),
    ];
    prop::collection::vec(step, 0..40)
}

fn apply(catalog: &Catalog, step: &Step) {
    match step {
        Step::Service { name, exported } => {
            let label = json!({"farside.dev/exported": exported.unwrap_or(true).to_string()});
            let object = service(&format!("s{name}"), labelled(label));
            catalog.apply_service(exported.map_or(Change::Deleted as fn(_) -> _, |_| Change::Put)(
                object,
            ));
        }
        Step::Slice { name, of, pods } => {
            let endpoint = |(n, ready): &(u8, bool)| {
                pod(
                    &format!("p{n}"),
                    &format!("10.0.0.{n}"),
                    json!({"conditions": {"ready": ready}}),
                )
            };
            let endpoints: Vec<_> = pods.iter().flatten().map(endpoint).collect();
            let of = labelled(json!({"kubernetes.io/service-name": format!("s{of}")}));
            let object = slice(&format!("x-{name}"), merged(of, json!({"endpoints": endpoints})));
            let change = if pods.is_some() { Change::Put(object) } else { Change::Deleted(object) };
            catalog.apply_slice(change);
        }
        Step::Follow => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn a_follower_of_any_history_ends_with_what_a_fresh_list_gives(history in steps()) {
        let catalog = cluster();
        let mut feed = following(&catalog);
        let (mut seen, mut latest) = (BTreeMap::new(), BTreeMap::new());
        for step in history.iter().chain([&Step::Follow]) {
            apply(&catalog, step);
            match step {
                Step::Service { name, .. } => drop(latest.insert((1, name), step.clone())),
                Step::Slice { name, .. } => drop(latest.insert((0, name), step.clone())),
                Step::Follow => {
                    let batch = feed.poll().unwrap().unwrap_or_default();
                    seen.retain(|key, _| !batch.removed.contains(key));
                    for json in batch.entries {
                        let entry: ExportedService = serde_json::from_str(&json).unwrap();
                        seen.insert(entry.key(), entry);
                    }
                }
            }
        }
        let fresh = cluster();
        latest.values().for_each(|step| apply(&fresh, step));
        prop_assert_eq!(seen.into_values().collect::<Vec<_>>(), snapshot(&fresh));
    }
}

#[test]
fn behind_linkerds_gateway_pods_are_not_named_after_themselves() {
    let catalog = std::sync::Arc::new(Catalog::of_peer(Some(std::sync::Arc::new(|_| true))));
    catalog.apply_service(Change::Put(service(
        "web",
        annotated(json!({"farside.dev/pod-names": "true"})),
    )));
    let endpoints = [pod("web-x", "10.0.0.1", json!({"hostname": null}))];
    catalog.apply_slice(Change::Put(slice("web-1", json!({"endpoints": endpoints}))));
    let entry = catalog.review().remove(0).entry.unwrap();
    assert_eq!((entry.pods.len(), entry.unnamed), (0, 1));
    assert_eq!(entry.warnings[0].reason, "PodNamesUnsupported");
}

#[test]
fn a_service_is_dual_stack_if_its_clients_get_both_families() {
    let both = json!(["IPv4", "IPv6"]);
    for (spec, expected) in [
        (json!({"ipFamilies": ["IPv6"]}), false),
        (json!({"ipFamilies": both}), true),
        (json!({"ipFamilies": both, "selector": null}), false),
    ] {
        let catalog = cluster();
        catalog.apply_service(Change::Put(service("web", json!({"spec": spec}))));
        assert_eq!(snapshot(&catalog)[0].dual_stack, expected, "{spec}");
    }
}
