//! What each kind of exported Service becomes.

use farside_model::catalog::{PodPort, Protocol, ServiceKind, ServicePort};
use farside_model::{ExportedService, Problem, Reason};
use farside_plan::Verb;
use farside_plan::object::{annotation, label};

use crate::simulation::fixtures::{headless, local, ordinary, port, service_ref};
use crate::simulation::sim::Sim;

fn mirrored(exports: impl IntoIterator<Item = ExportedService>) -> Sim {
    let mut sim = Sim::new();
    exports.into_iter().for_each(|export| sim.export("west", export));
    sim.settle();
    sim
}

#[test]
fn an_ordinary_service_has_endpoints_while_the_peer_has_a_ready_one() {
    let mut sim = mirrored([ordinary("web/site")]);
    assert_eq!(sim.dial("web/site-west", 80), ["west/web/site:80"]);
    sim.export("west", ExportedService { ready: false, ..ordinary("web/site") });
    assert_eq!(sim.settle().len(), 1);
    assert!(sim.dial("web/site-west", 80).is_empty());
}

#[test]
fn terminating_pods_that_still_serve_are_a_last_resort_under_both_names() {
    let mut sim = Sim::new();
    sim.link("west", |spec| spec.original_names = vec!["web/site".into()]);
    sim.export("west", ExportedService { ready: false, terminating: true, ..ordinary("web/site") });
    sim.settle();
    for name in ["web/site", "web/site-west"] {
        let state = sim.slices(name)[0].endpoints[0].conditions.clone().unwrap();
        assert_eq!([state.ready, state.serving, state.terminating], [false, true, true].map(Some));
    }
    sim.set_reachable("west", false);
    sim.restart();
    assert_eq!(sim.settle(), []);
}

#[test]
fn a_refused_endpoint_is_a_failure_and_one_address_for_many_pods_a_warning() {
    let warnings = vec![Problem::of(Reason::ForbiddenEndpoint, "it is a gateway pod")];
    let sim = mirrored([
        ExportedService { unnamed: 2, ..headless("db/many", &[]) },
        ExportedService { unnamed: 1, warnings, ..headless("db/primary", &[]) },
    ]);
    assert_eq!(sim.findings(), ["west/db/many UnnamedPods", "west/db/primary ForbiddenEndpoint"]);
    assert_eq!(sim.term.engine.summary(&"west".parse().unwrap()).failed, 1);
}

#[test]
fn a_first_sync_writes_each_object_once() {
    let mut sim = Sim::new();
    sim.export("west", headless("db/set", &["set-0", "set-1"]));
    let writes = sim.settle();
    assert!(writes.iter().all(|(verb, _)| *verb == Verb::Create));
    assert_eq!(writes.len(), 3 + 3 + 1 + 1, "Services, slices, Endpoints and a shard");
    assert_eq!(sim.names(), ["db/set-0-west", "db/set-1-west", "db/set-west"]);
    assert_eq!(sim.reach("db/set-west", "set-1", 80), ["west/db/set/set-1:80"]);
}

#[test]
fn a_pod_mirror_has_the_pods_ports_and_the_services_where_free() {
    let mut export = headless("db/set", &["set-0"]);
    export.ports = vec![port("a", 80, "web"), port("b", 81, "80"), port("c", 82, "web")];
    export.extra_ports = vec![7000];
    export.pods[0].ports = [("a", 8080), ("b", 80), ("c", 8080)]
        .map(|(name, port)| PodPort { name: name.into(), port })
        .into();
    let sim = mirrored([export]);
    for (dialled, reached) in [(8080, 8080), (80, 80), (81, 80), (82, 8080), (7000, 7000)] {
        assert_eq!(
            sim.reach("db/set-west", "set-0", dialled),
            [format!("west/db/set/set-0:{reached}")]
        );
    }
    assert_eq!(sim.world().routes.count(), 3);
}

#[test]
fn a_headless_service_keeps_its_kind_until_its_endpoints_say_otherwise() {
    let unnamed = ExportedService { unnamed: 1, ready: true, ..headless("db/set", &[]) };
    let mut sim = Sim::new();
    for (export, is_root) in [
        (headless("db/set", &[]), true),
        (unnamed, false),
        (headless("db/set", &[]), false),
        (headless("db/set", &["a"]), true),
        (ordinary("db/set"), false),
    ] {
        sim.export("west", export);
        sim.settle();
        assert_eq!(sim.addresses()["db/set-west"] == "None", is_root);
    }
    assert_eq!(sim.names(), ["db/set-west"]);
}

#[test]
fn what_cannot_be_mirrored_is_named() {
    let udp = ServicePort { protocol: Protocol::Udp, ..port("dns", 53, "53") };
    let sim = mirrored([
        ExportedService { kind: ServiceKind::ExternalName, ..ordinary("db/alias") },
        ExportedService { ports: vec![port("http", 80, "80"), udp.clone()], ..ordinary("db/both") },
        ExportedService { ports: vec![udp], ..ordinary("db/udp") },
        ordinary("farside/x"),
        ordinary("kube-system/x"),
        ordinary("nowhere/x"),
    ]);
    assert_eq!(sim.names(), ["db/both-west"]);
    let reasons = [
        "db/alias ExternalName",
        "db/both UnsupportedProtocol",
        "db/udp NoTcpPort",
        "farside/x ProtectedNamespace",
        "kube-system/x ProtectedNamespace",
        "nowhere/x MissingNamespace",
    ];
    assert_eq!(sim.findings(), reasons.map(|reason| format!("west/{reason}")));
}

#[test]
fn a_pod_mirror_gives_way_and_then_never_moves() {
    let mut sim = Sim::new();
    sim.store.put(local("db/a-west", false, None));
    for export in
        [headless("db/one", &["a", "b", "c"]), headless("db/two", &["b"]), ordinary("db/c")]
    {
        sim.export("west", export);
    }
    sim.settle();
    for (service, hostname) in [("one", "a"), ("one", "b"), ("one", "c"), ("two", "b")] {
        assert_eq!(
            sim.reach(&format!("db/{service}-west"), hostname, 80),
            [format!("west/db/{service}/{hostname}:80")]
        );
    }
    assert_eq!(sim.dial("db/c-west", 80), ["west/db/c:80"]);
    sim.store.delete(&service_ref("db/a-west"));
    sim.restart();
    assert_eq!(sim.settle(), []);
}

#[test]
fn a_service_named_like_a_pod_works_whichever_comes_first() {
    let (set, single) = (headless("db/rs", &["rs-1"]), ordinary("db/rs-1"));
    for (first, second) in [(&set, &single), (&single, &set)] {
        let mut sim = Sim::new();
        sim.link("west", |spec| spec.original_names = vec!["db/*".into()]);
        sim.export("west", first.clone());
        sim.settle();
        let before = sim.addresses();
        sim.export("west", second.clone());
        sim.settle();
        assert_eq!(sim.reach("db/rs", "rs-1", 80), ["west/db/rs/rs-1:80"]);
        assert_eq!(sim.dial("db/rs-1", 80), ["west/db/rs-1:80"]);
        assert!(sim.findings().is_empty());
        assert!(before.iter().all(|(name, address)| sim.addresses()[name] == *address));
    }
}

#[test]
fn a_mirror_that_a_pod_mirror_displaced_says_so_and_never_moves() {
    let mut sim = mirrored([headless("db/rs", &["rs-1"])]);
    sim.export("west", ordinary("db/rs-1"));
    sim.settle();
    assert_eq!(sim.findings(), ["west/db/rs-1 MirrorRenamed"]);
    sim.unexport("west", "db/rs");
    sim.settle();
    let before = sim.addresses();
    let [name] = &sim.names()[..] else { panic!("{before:?}") };
    sim.restart();
    assert_eq!(sim.settle(), []);
    sim.store.delete(&service_ref(name));
    sim.settle();
    assert_eq!((sim.addresses(), sim.dial(name, 80)), (before, vec!["west/db/rs-1:80".into()]));
}

#[test]
fn a_root_waits_for_its_name() {
    let mut sim = Sim::new();
    sim.store.put(local("db/set-west", false, None));
    sim.export("west", headless("db/set", &["set-0"]));
    assert_eq!(sim.settle(), []);
    assert_eq!(sim.findings(), ["west/db/set NameConflict"]);
    sim.store.delete(&service_ref("db/set-west"));
    sim.settle();
    assert_eq!(sim.reach("db/set-west", "set-0", 80), ["west/db/set/set-0:80"]);
}

#[test]
fn only_listed_keys_are_copied_and_they_go_again() {
    let pairs = [
        ("app", "a"),
        ("team", "t"),
        ("argocd.argoproj.io/instance", "x"),
        ("farside.dev/link", "north"),
    ];
    let keys = pairs.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let mut sim = mirrored([ExportedService {
        labels: keys.clone().into(),
        annotations: keys.into(),
        ..ordinary("web/site")
    }]);
    let seen = |sim: &Sim| {
        let meta = sim.service("web/site-west").unwrap().metadata;
        let labels = pairs.iter().filter_map(|(key, _)| label(&meta, key));
        labels.chain(annotation(&meta, "team")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(seen(&sim), "a west");
    sim.link("west", |spec| {
        (spec.copy_labels, spec.copy_annotations) =
            (vec!["team".into(), "farside.dev/link".into()], vec!["team".into()])
    });
    sim.settle();
    assert_eq!(seen(&sim), "a t west t");
    sim.link("west", |spec| (spec.copy_labels, spec.copy_annotations) = (vec![], vec![]));
    sim.settle();
    assert_eq!(seen(&sim), "a west");
}

#[test]
fn a_limit_refuses_what_is_new_and_keeps_what_exists() {
    let mut sim = mirrored([headless("db/set", &["set-0", "set-1"])]);
    let before = sim.addresses();
    sim.link("west", |spec| {
        (spec.max_services_per_namespace, spec.max_services) = (Some(2), Some(4))
    });
    [headless("db/set", &["set-0", "set-1", "set-2"]), ordinary("web/a"), ordinary("web/b")]
        .into_iter()
        .for_each(|export| sim.export("west", export));
    sim.settle();
    assert_eq!(sim.findings(), ["west/db/set LimitReached", "west/web/b LimitReached"]);
    assert_eq!(sim.names().len(), 4);
    assert!(before.iter().all(|(name, address)| sim.addresses()[name] == *address));
}

#[test]
fn among_many_pods_one_change_rewrites_one_slice() {
    let mut hostnames: Vec<String> = (100..350).map(|i| format!("p{i}")).collect();
    let export = |hostnames: &[String]| {
        headless("db/big", &hostnames.iter().map(String::as_str).collect::<Vec<_>>())
    };
    let mut sim = mirrored([export(&hostnames)]);
    assert_eq!(sim.slices("db/big-west").len(), 3);
    hostnames[120].push('!');
    sim.export("west", export(&hostnames));
    assert_eq!(sim.settle().len(), 2, "a slice and the Endpoints");
    hostnames.insert(0, "p0".into());
    sim.export("west", export(&hostnames));
    assert_eq!(
        sim.settle().iter().filter(|(_, object)| object.key.name.starts_with("big-west")).count(),
        2
    );
}

#[test]
fn an_ipv6_cluster_gets_ipv6_slices() {
    let mut sim = mirrored([ordinary("web/site")]);
    let mut service = sim.service("web/site-west").unwrap();
    service.spec.as_mut().unwrap().ip_families = Some(vec!["IPv6".into()]);
    sim.store.put(service);
    sim.settle();
    assert!(sim.slices("web/site-west").is_empty());
    let listed = sim.ready_in_ipv6("web/site-west").into_iter().map(|(_, address)| address);
    assert_eq!(Vec::from_iter(listed), ["fd00::af4:2", "fd00::af4:3"]);
}
