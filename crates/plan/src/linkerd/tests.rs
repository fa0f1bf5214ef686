use std::sync::Arc;

use farside_linkerd::link::LinkSpec;
use farside_model::{ClusterLinkSpec, ObjectKey};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::object::set;
use crate::{Object, Seen, Verb};

/// A world, and as much of an API server as its writes need.
struct Cluster {
    world: World,
    dialect: Linkerd,
    version: u32,
    now: Timestamp,
    /// Puts a label on every object that is written.
    has_webhook: bool,
}

impl Cluster {
    fn new() -> Self {
        let spec: LinkSpec = serde_json::from_value(json!({
            "targetClusterName": "west", "targetClusterDomain": "w.local",
            "clusterCredentialsSecret": "s", "gatewayAddress": "gw", "gatewayPort": "4143",
            "selector": {"matchLabels": {"mirror.linkerd.io/exported": "true"}},
        }))
        .unwrap();
        let gateway = GatewayState { addresses: ["192.0.2.1".into()].into(), alive: Some(true) };
        let dialect = Linkerd { target: Target::try_from(&spec).unwrap(), gateway };
        let mut world = World::new(Arc::new(dialect.clone()));
        world.set_link(&dialect.target.cluster, "uid", ClusterLinkSpec::default());
        world.snapshot(&dialect.target.cluster, Vec::new());
        let metadata = ObjectMeta { name: Some("kube-system".into()), ..Default::default() };
        world.observe(Namespace { metadata, ..Default::default() }.into(), Seen::Listed);
        Self { world, dialect, version: 0, now: Timestamp::UNIX_EPOCH, has_webhook: false }
    }

    fn export(&mut self, export: ExportedService) -> usize {
        self.world.upsert(&self.dialect.target.cluster, export);
        self.settle()
    }

    /// Returns how many writes that took.
    fn settle(&mut self) -> usize {
        self.world.set_dialect(Arc::new(self.dialect.clone()));
        let mut count = 0;
        for _ in 0..6 {
            let units = self.world.units(None);
            let plans = units.iter().map(|unit| self.world.prepare(unit, self.now));
            let writes: Vec<_> = plans.flat_map(|plan| plan.writes).collect();
            if writes.is_empty() {
                return count;
            }
            count += writes.len();
            writes.into_iter().for_each(|write| self.apply(write.verb, write.object));
        }
        panic!("it does not settle");
    }

    fn apply(&mut self, verb: Verb, mut object: Object) {
        self.version += 1;
        let meta = object.meta_mut();
        meta.resource_version = Some(self.version.to_string());
        meta.uid.get_or_insert(self.version.to_string());
        if self.has_webhook {
            set(&mut meta.labels, "webhook", "yes");
        }
        if verb == Verb::Delete {
            let endpoints = self.world.objects.endpoints(&ObjectKey::of(meta)).cloned();
            self.world.observe_deletion(&object);
            return endpoints.into_iter().for_each(|left| self.apply(verb, left.into()));
        }
        if let Object::Service(service) = &mut object {
            let address = std::net::Ipv4Addr::from_bits(self.version).to_string();
            service.spec.get_or_insert_default().cluster_ip.get_or_insert(address);
        }
        self.world.observe(object, Seen::Watched);
    }

    fn service(&self, name: &str) -> Value {
        let found = self.world.objects.service(&ObjectKey::new("kube-system", name));
        json!(found.map(|own| &own.object))
    }

    fn subset(&self, name: &str) -> Value {
        json!(self.world.objects.endpoints(&ObjectKey::new("kube-system", name)))["subsets"][0]
            .clone()
    }
}

/// A headless Service whose port 80 leads to 8080, with these pods' readiness.
fn web(version: u8, pods: &[bool]) -> ExportedService {
    let pod = |(i, ready)| json!({"hostname": format!("p{i}"), "ready": ready, "ports": [{"port": 8080}]});
    serde_json::from_value(json!({
        "namespace": "kube-system", "name": "web", "kind": "Headless",
        "resourceVersion": version.to_string(),
        "labels": {"mirror.linkerd.io/exported": "true", format!("v{version}"): "yes"},
        "ports": [{"port": 80, "targetPort": "8080"}],
        "pods": pods.iter().enumerate().map(pod).collect::<Vec<_>>(),
    }))
    .unwrap()
}

#[test]
fn a_pod_mirror_also_has_the_port_that_its_srv_record_names() {
    let mut cluster = Cluster::new();
    cluster.export(web(1, &[true]));
    assert_eq!(cluster.subset("web-west")["ports"], json!([{"port": 8080, "protocol": "TCP"}]));
    let (service, subset) = (cluster.service("p0-west"), cluster.subset("p0-west"));
    for (place, port) in [80, 8080].into_iter().enumerate() {
        assert_eq!(service["spec"]["ports"][place]["port"], port);
        assert_eq!(service["spec"]["ports"][place]["name"], subset["ports"][place]["name"]);
        assert_eq!(subset["ports"][place]["port"], 4143);
    }
}

#[test]
fn an_outage_outlasts_a_restart_and_spares_the_root() {
    let mut cluster = Cluster::new();
    cluster.export(web(1, &[true]));
    cluster.dialect.gateway.alive = Some(false);
    assert_eq!(cluster.settle(), 1);
    assert_eq!(cluster.subset("p0-west")["notReadyAddresses"], json!([{"ip": "192.0.2.1"}]));

    cluster.dialect.gateway.alive = None;
    assert_eq!(cluster.settle(), 0);
    cluster.dialect.gateway.addresses.clear();
    assert_eq!(cluster.settle(), 0);
}

#[test]
fn a_missing_service_keeps_its_addresses_for_ten_minutes() {
    let mut cluster = Cluster::new();
    cluster.export(web(1, &[true]));
    let before = cluster.subset("web-west");
    cluster.world.snapshot(&cluster.dialect.target.cluster, Vec::new());
    cluster.settle();
    cluster.now = Timestamp::from_second(599).unwrap();
    assert_eq!((cluster.settle(), cluster.subset("web-west")), (0, before));
    cluster.now = Timestamp::from_second(600).unwrap();
    cluster.settle();
    assert!(cluster.service("web-west").is_null() && cluster.service("p0-west").is_null());
}

#[test]
fn a_new_exclusion_applies_at_once() {
    let mut cluster = Cluster::new();
    cluster.export(web(1, &[true]));
    cluster.dialect.target.exclusions.labels.push("v1".into());
    cluster.settle();
    for name in ["web-west", "p0-west"] {
        assert!(cluster.service(name)["metadata"]["labels"]["v1"].is_null());
    }
}

#[test]
fn a_copy_of_a_mirror_and_another_clusters_mirror_are_not_ours() {
    let mut cluster = Cluster::new();
    cluster.export(web(1, &[true]));
    for (pointer, value) in
        [("/metadata/name", "copy-west"), ("/metadata/labels/mirror.linkerd.io~1cluster-name", "x")]
    {
        let mut changed = cluster.service("p0-west");
        let identify = |json: &Value| {
            cluster.dialect.identify(&serde_json::from_value(json.clone()).unwrap(), None)
        };
        assert!(identify(&changed).is_some());
        *changed.pointer_mut(pointer).unwrap() = json!(value);
        assert_eq!(identify(&changed), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases: 64,
        ..Default::default()
    })]

    #[test]
    fn any_history_settles_with_every_address_kept(
        has_webhook: bool,
        history in prop::collection::vec(
            (0..3_u8, prop::collection::vec(any::<bool>(), 0..4), any::<Option<bool>>()),
            1..12,
        ),
    ) {
        let mut cluster = Cluster { has_webhook, ..Cluster::new() };
        let mut addresses = BTreeMap::new();
        for (version, pods, alive) in history {
            cluster.dialect.gateway.alive = alive;
            cluster.export(web(version, &pods));
            let mut ready = Vec::new();
            for (i, is_ready) in pods.into_iter().enumerate() {
                let address = cluster.service(&format!("p{i}-west"))["spec"]["clusterIP"].take();
                prop_assert_eq!(&*addresses.entry(i).or_insert(address.clone()), &address);
                ready.extend(is_ready.then(|| json!({"hostname": format!("p{i}"), "ip": address})));
            }
            let listed = cluster.subset("web-west")["addresses"].take();
            prop_assert_eq!(listed.as_array().cloned().unwrap_or_default(), ready);
            let labels = cluster.service("web-west")["metadata"]["labels"].take();
            prop_assert_eq!(labels.as_object().unwrap().len(), 3 + usize::from(has_webhook));
        }
    }
}
