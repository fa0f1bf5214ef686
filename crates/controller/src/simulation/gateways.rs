//! The gateway pods and the routes that they serve, with the promises that concern them.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use farside_model::report::ServedRoutes;
use farside_model::routes::{Route, Shard};
use farside_model::{ObjectKey, keys};
use farside_plan::object::label;
use farside_plan::{Object, Verb, native};
use farside_runtime::watch::Change;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde_json::json;

use super::fixtures::service_ref;
use super::sim::Sim;
use crate::silence::{Echo, Echoes, Probe};

type Table = BTreeMap<u16, Shard>;

#[derive(Default)]
pub struct Gateways {
    pub pods: BTreeMap<String, Gateway>,
    /// What a gateway that has run all along serves.
    pub served: Table,
    /// What one whose watch is stuck still serves.
    pub lagging: Option<Table>,
    /// What they say of their limit on open files. Older ones say nothing.
    pub max_routes: Option<usize>,
    /// How often a port has gone to another route than the one that it last had.
    pub ports_reused: usize,
    last_routes: BTreeMap<u16, Route>,
    /// What the watch of pods has yet to show.
    events: VecDeque<Change<Pod>>,
}

#[derive(Clone, Default)]
pub struct Gateway {
    pub address: String,
    pub has_routes: bool,
    pub terminating: bool,
    /// The controller's condition on it.
    pub told: Option<bool>,
}

impl Gateways {
    pub fn put(&mut self, name: &str, pod: Gateway) {
        self.events.push_back(Change::Put(pod.to_pod(name)));
        self.pods.insert(name.to_owned(), pod);
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Gateway)) {
        let mut pod = self.pods[name].clone();
        edit(&mut pod);
        self.put(name, pod);
    }

    pub fn delete(&mut self, name: &str) {
        self.events.extend(self.pods.remove(name).map(|pod| Change::Deleted(pod.to_pod(name))));
    }

    pub fn relist(&mut self) {
        let listed = self.pods.iter().map(|(name, pod)| Change::Listed(pod.to_pod(name)));
        let present = self.pods.keys().map(|name| ObjectKey::new(keys::NAMESPACE, name));
        self.events = listed.chain([Change::ListEnd(present.collect())]).collect();
    }

    pub fn serve(&mut self, map: &ConfigMap) {
        let mut shard = Shard::from_config_map(map).unwrap();
        for (port, route) in &shard.routes {
            let last = self.last_routes.insert(*port, route.clone());
            self.ports_reused += usize::from(last.is_some_and(|last| last != *route));
        }
        let old = self.served.get(&shard.first_port);
        if old.is_some_and(|old| old.generation > shard.generation) {
            return;
        }
        for (port, route) in old.iter().flat_map(|old| &old.routes) {
            if shard.keeps(*port, route) {
                shard.routes.insert(*port, route.clone());
            }
        }
        self.served.insert(shard.first_port, shard);
    }

    fn tables(&self) -> impl Iterator<Item = &Table> {
        [&self.served].into_iter().chain(&self.lagging)
    }
}

impl Gateway {
    fn to_pod(&self, name: &str) -> Pod {
        let condition =
            |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }});
        let mut conditions = vec![
            condition("ContainersReady", self.has_routes),
            condition("Ready", self.has_routes),
        ];
        conditions.extend(self.told.map(|told| condition(keys::LISTED_CONDITION, told)));
        let addresses =
            [&self.address, &format!("fd00::{}", self.address)].map(|ip| json!({"ip": ip}));
        let deleted = self.terminating.then_some("2027-01-01T00:00:00Z");
        serde_json::from_value(json!({
            "metadata": {"name": name, "deletionTimestamp": deleted},
            "status": {"podIPs": addresses, "conditions": conditions},
        }))
        .unwrap()
    }
}

impl Sim {
    pub fn set_gateways(&mut self, addresses: &[&str]) {
        self.set_draining_gateways(addresses, &[]);
    }

    /// Replaces all pods at once. Each is named `serving-ADDRESS` or `draining-ADDRESS`.
    pub fn set_draining_gateways(&mut self, serving: &[&str], draining: &[&str]) {
        let old: Vec<_> = self.gateways.pods.keys().cloned().collect();
        old.iter().for_each(|name| self.gateways.delete(name));
        for (state, addresses) in [("serving", serving), ("draining", draining)] {
            for address in addresses {
                let (address, terminating) = (address.to_string(), state == "draining");
                let pod = Gateway { address, has_routes: true, terminating, told: None };
                self.gateways.put(&format!("{state}-{}", pod.address), pod);
            }
        }
    }

    /// Shows the leader one event of its watch of pods. Returns whether there was one.
    pub fn deliver_pod(&mut self) -> bool {
        let change = self.gateways.events.pop_front();
        change.map(|change| self.term.observe_pod(change, self.now.instant)).is_some()
    }

    /// Returns whether any pod was told.
    pub fn tell_gateways(&mut self) -> bool {
        let mut news = self.term.take_news(self.now.instant);
        news.retain(|(name, _)| self.gateways.pods.contains_key(name));
        for (name, listed) in &news {
            self.assert_slices_agree(&self.gateways.pods[name], *listed);
            self.gateways.edit(name, |pod| pod.told = Some(*listed));
        }
        !news.is_empty()
    }

    /// Answers the leader's poll, if one is due.
    pub fn poll_gateways(&mut self) {
        if self.term.take_poll(self.now.instant).is_some() {
            let report = |table: &Table| ServedRoutes {
                generations: table.iter().map(|(port, shard)| (*port, shard.generation)).collect(),
                max_routes: self.gateways.max_routes,
            };
            let reports: Vec<_> = self.gateways.tables().map(report).collect();
            self.term.engine.note_served(&reports, self.now);
        }
    }

    /// Lets the leader probe the pods once a second for that long. All but `mute` answer.
    pub fn probe_gateways(&mut self, seconds: u64, mute: &str) {
        for _ in 0..seconds {
            self.pass_time(1);
            let Probe { pods, with_witness } = self.term.take_probe(self.now.instant).unwrap();
            let echo = |at: IpAddr| if at.to_string() == mute { Echo::None } else { Echo::Direct };
            let pods = pods.into_iter().map(|(name, address)| (name, echo(address))).collect();
            self.term.note_echoes(Echoes { pods, with_witness }, self.now.instant);
            self.settle();
        }
    }

    pub fn served_at(&self, port: u16) -> Option<&Route> {
        route_at(&self.gateways.served, port)
    }

    /// Never the wrong pod: no gateway has another route at a slice's port than the slice means.
    pub fn assert_leads_nowhere_else(&self, object: &Object) {
        let (Object::Slice(slice), false) = (object, self.tampered) else { return };
        for (port, meant) in native::claims(slice) {
            for served in self.gateways.tables().filter_map(|table| route_at(table, port)) {
                let astray = meant.as_ref().is_some_and(|meant| meant != served);
                assert!(!astray, "{port} leads to {served}, not {meant:?}");
            }
        }
    }

    /// A pod hears that it is listed, or no longer is, only once every slice in use says so.
    fn assert_slices_agree(&self, pod: &Gateway, listed: bool) {
        let world = self.world();
        let planned = world.units(None).into_iter().map(|unit| world.plan(&unit, self.now.wall));
        let doomed = planned.flat_map(|plan| plan.writes).filter(|w| w.verb == Verb::Delete);
        let doomed: Vec<_> = doomed.map(|write| write.object.reference()).collect();
        for (reference, object) in &self.store.objects {
            let Object::Slice(slice) = object else { continue };
            let serving = slice.endpoints.iter().filter(|endpoint| {
                endpoint.conditions.as_ref().is_some_and(|state| state.serving == Some(true))
            });
            let offered: Vec<_> = serving.flat_map(|endpoint| &endpoint.addresses).collect();
            let in_use = slice.address_type == "IPv4"
                && !offered.is_empty()
                && !native::claims(slice).is_empty();
            let service = label(&slice.metadata, keys::SLICE_SERVICE).unwrap();
            let service = service_ref(&format!("{}/{service}", reference.key.namespace));
            let stays = self.store.objects.contains_key(&service)
                && !doomed.contains(&service)
                && !doomed.contains(reference);
            if in_use && stays && !self.requests.excused.contains(reference) {
                let address = &pod.address;
                assert_eq!(offered.contains(&address), listed, "{reference} and {address}");
            }
        }
    }
}

fn route_at(table: &Table, port: u16) -> Option<&Route> {
    table.get(&Shard::start_of(port))?.routes.get(&port)
}
