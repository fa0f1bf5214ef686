//! A controller's loop without its I/O. It plans only the units that the world says have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use farside_model::routes::{Route, Shard};
use farside_model::{ClusterLinkSpec, ClusterName, ExportedService, ObjectKey};
use farside_plan::native::{self, Native, WithDraining};
use farside_plan::{Kind, Object, ObjectRef, Seen, Unit, Verb, World, Write};
use jiff::Timestamp;

use crate::store::Store;

pub const KINDS: [Kind; 5] =
    [Kind::Namespace, Kind::Service, Kind::Slice, Kind::Endpoints, Kind::Shard];

pub struct Sim {
    pub store: Store,
    pub world: World,
    pub peers: BTreeMap<ClusterName, Peer>,
    pub now: Timestamp,
    pub written: Vec<(Verb, ObjectRef)>,
    pub dirty: BTreeSet<Unit>,
    /// What a gateway that has run all along serves.
    pub served: BTreeMap<u16, Shard>,
    /// Whether someone has made a slice say what farside did not.
    pub tampered: bool,
    alarms: BTreeMap<Unit, Timestamp>,
    blocked: BTreeSet<Unit>,
    native: WithDraining,
    links_made: u32,
}

#[derive(Default)]
pub struct Peer {
    /// None while there is no link.
    pub uid: Option<String>,
    pub spec: ClusterLinkSpec,
    pub exports: BTreeMap<ObjectKey, ExportedService>,
    pub reachable: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Answered,
    Dropped,
    AnswerLost,
}

impl Sim {
    /// The namespaces `db` and `web`, two gateways, and a link to west.
    pub fn new() -> Self {
        let mut sim = Self {
            store: Store::default(),
            world: World::new(Arc::new(Native::default())),
            peers: BTreeMap::new(),
            now: Timestamp::from_second(1_800_000_000).unwrap(),
            written: Vec::new(),
            dirty: BTreeSet::new(),
            served: BTreeMap::new(),
            tampered: false,
            alarms: BTreeMap::new(),
            blocked: BTreeSet::new(),
            native: WithDraining::default(),
            links_made: 0,
        };
        sim.add_namespace("db");
        sim.add_namespace("web");
        sim.set_gateways(&["10.244.0.2", "10.244.0.3"]);
        sim.restart();
        sim.link("west", |_| {});
        sim
    }

    /// Loses all memory, and learns everything again.
    pub fn restart(&mut self) {
        self.world = World::new(Arc::new(self.native.clone()));
        KINDS.into_iter().for_each(|kind| self.relist(kind));
        for (name, peer) in &self.peers {
            peer.uid.as_ref().map(|uid| self.world.set_link(name, uid, peer.spec.clone()));
        }
        self.world.start();
        self.dirty = self.world.units(None).into_iter().collect();
        let reachable = self.peers.iter().map(|(name, peer)| (name.to_string(), peer.reachable));
        reachable
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|(name, up)| self.set_reachable(&name, up));
    }

    pub fn relist(&mut self, kind: Kind) {
        self.store.events.remove(&kind);
        let listed = || self.store.objects.iter().filter(|(reference, _)| reference.kind == kind);
        for (_, object) in listed() {
            self.dirty.extend(self.world.observe(object.clone(), Seen::Listed));
        }
        let present = listed().map(|(reference, _)| reference.key.clone()).collect();
        self.dirty.extend(self.world.end_list(kind, &present));
    }

    pub fn set_gateways(&mut self, addresses: &[&str]) {
        self.set_draining_gateways(addresses, &[]);
    }

    pub fn set_draining_gateways(&mut self, serving: &[&str], draining: &[&str]) {
        let parsed = |addresses: &[&str]| addresses.iter().map(|a| a.parse().unwrap()).collect();
        self.native = Native { gateways: parsed(serving) }.with_draining(parsed(draining));
        self.world.set_dialect(Arc::new(self.native.clone()));
        self.dirty.extend(self.world.units(None));
    }

    /// Makes the link, or edits it.
    pub fn link(&mut self, name: &str, edit: impl FnOnce(&mut ClusterLinkSpec)) {
        self.links_made += 1;
        let peer = self.peers.entry(name.parse().unwrap()).or_default();
        let is_new = peer.uid.is_none();
        edit(&mut peer.spec);
        let uid = peer.uid.get_or_insert(format!("link-{}", self.links_made));
        self.dirty.extend(self.world.set_link(&name.parse().unwrap(), uid, peer.spec.clone()));
        if is_new {
            self.set_reachable(name, true);
        }
    }

    pub fn unlink(&mut self, name: &str, orphan: bool) {
        let Some(uid) = self.peer(name).uid.take() else { return };
        self.dirty.extend(self.world.remove_link(&name.parse().unwrap()));
        for mut object in
            self.store.objects.values().filter(|_| orphan).cloned().collect::<Vec<_>>()
        {
            let owners = object.meta_mut().owner_references.get_or_insert_default();
            if let Some(place) = owners.iter().position(|owner| owner.uid == uid) {
                owners.remove(place);
                self.store.put(object);
            }
        }
    }

    pub fn set_reachable(&mut self, name: &str, reachable: bool) {
        let peer = self.peer(name);
        peer.reachable = reachable;
        let (exports, name) = (peer.exports.values().cloned().collect(), name.parse().unwrap());
        self.dirty.extend(if reachable {
            self.world.snapshot(&name, exports)
        } else {
            self.world.lose(&name)
        });
    }

    pub fn export(&mut self, name: &str, service: ExportedService) {
        let (peer, service) = (self.peer(name), service.checked().unwrap());
        peer.exports.insert(service.key(), service.clone());
        if peer.reachable {
            self.dirty.extend(self.world.upsert(&name.parse().unwrap(), service));
        }
    }

    pub fn unexport(&mut self, name: &str, service: &str) {
        let (peer, key) = (self.peer(name), service.parse().unwrap());
        if peer.exports.remove(&key).is_some() && peer.reachable {
            self.dirty.extend(self.world.withdraw(&name.parse().unwrap(), key));
        }
    }

    pub fn peer(&mut self, name: &str) -> &mut Peer {
        self.peers.get_mut(&name.parse().unwrap()).unwrap()
    }

    pub fn pass_time(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.dirty.extend(
            self.alarms.iter().filter(|(_, at)| **at <= self.now).map(|(unit, _)| unit.clone()),
        );
    }

    /// Shows the world one event of a watch. Returns whether there was one.
    pub fn deliver(&mut self, kind: Kind) -> bool {
        let Some((object, deleted)) = self.store.events.entry(kind).or_default().pop_front() else {
            return false;
        };
        self.dirty.extend(if deleted {
            self.world.observe_deletion(&object)
        } else {
            self.world.observe(object, Seen::Watched)
        });
        true
    }

    /// Plans one unit and sends its writes.
    pub fn pass(&mut self, unit: Unit, fate: &mut impl FnMut() -> Fate) {
        self.dirty.remove(&unit);
        let plan = self.world.prepare(&unit, self.now);
        self.alarms.remove(&unit);
        self.alarms.extend(plan.changes_at.map(|at| (unit.clone(), at)));
        if plan.findings.iter().any(|finding| finding.is_failure) {
            self.blocked.insert(unit.clone());
        }
        for write in plan.writes {
            self.dirty.insert(unit.clone());
            self.send(&write, fate());
        }
    }

    pub fn store_routes(&mut self, fate: &mut impl FnMut() -> Fate) -> bool {
        let writes = self.world.routes.writes(self.now);
        writes.iter().for_each(|write| self.send(write, fate()));
        !writes.is_empty()
    }

    fn send(&mut self, write: &Write, fate: Fate) {
        if fate == Fate::Dropped {
            return;
        }
        let reference = write.object.reference();
        self.written.push((write.verb, reference.clone()));
        let after = self.store.apply(write);
        if let Some(Object::Shard(map)) = &after {
            let mut shard = Shard::from_config_map(map).unwrap();
            for port in Shard::ports(shard.first_port) {
                let kept = self.served_at(port).filter(|route| shard.keeps(port, route));
                shard.routes.extend(kept.map(|route| (port, route.clone())));
            }
            if self
                .served
                .get(&shard.first_port)
                .is_none_or(|old| old.generation <= shard.generation)
            {
                self.served.insert(shard.first_port, shard);
            }
        }
        self.assert_no_port_leads_astray();
        if fate == Fate::Answered {
            self.dirty.extend(match after {
                Some(object) => self.world.observe(object, Seen::Answered),
                None => self.world.observe_absence(&reference, write.object.meta().uid.as_deref()),
            });
        }
    }

    pub fn served_at(&self, port: u16) -> Option<&Route> {
        self.served.get(&Shard::start_of(port))?.routes.get(&port)
    }

    fn assert_no_port_leads_astray(&self) {
        for object in self.store.objects.values().filter(|_| !self.tampered) {
            let Object::Slice(slice) = object else { continue };
            for (port, meant) in native::claims(slice) {
                let astray = meant.is_some()
                    && self.served_at(port).is_some_and(|served| Some(served) != meant.as_ref());
                assert!(!astray, "{port} leads to {:?}, not {meant:?}", self.served_at(port));
            }
        }
    }

    /// Runs until nothing is left to do, and returns what that took.
    pub fn settle(&mut self) -> Vec<(Verb, ObjectRef)> {
        self.written.clear();
        for _ in 0..100 {
            for kind in KINDS {
                while self.deliver(kind) {}
            }
            if self.world.take_unblocked() {
                self.dirty.append(&mut self.blocked);
            }
            let units = self.dirty.clone();
            units.iter().for_each(|unit| self.pass(unit.clone(), &mut || Fate::Answered));
            let stored = self.store_routes(&mut || Fate::Answered);
            if units.is_empty() && !stored && !self.collect_garbage() {
                for unit in self.world.units(None) {
                    assert_eq!(
                        self.world.plan(&unit, self.now).writes,
                        [],
                        "{unit:?} was not planned again"
                    );
                }
                return std::mem::take(&mut self.written);
            }
        }
        panic!(
            "it never settles; the last writes: {:?}",
            self.written.iter().rev().take(6).collect::<Vec<_>>()
        );
    }

    pub fn collect_garbage(&mut self) -> bool {
        self.store.collect_garbage(
            &self.peers.values().filter_map(|peer| peer.uid.clone()).collect::<Vec<_>>(),
        )
    }
}
