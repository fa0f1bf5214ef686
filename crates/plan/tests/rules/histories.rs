//! Random histories of exports, edits, scaling, lagging watches, failed writes and crashes.

use std::collections::BTreeMap;

use farside_model::ExportedService;
use farside_model::catalog::ServiceKind;
use farside_model::routes::Route;
use farside_plan::object::annotation;
use farside_plan::{Kind, Object, ObjectRef};
use fastrand::Rng;

use crate::fixtures::{headless, local, local_pods, ordinary, port};
use crate::sim::{Fate, KINDS, Sim};

const LINKS: [&str; 2] = ["west", "north"];
/// `db/a` wants the name of pod `a`'s mirror, and every Service has the same hostnames.
const SERVICES: [&str; 4] = ["db/a", "db/set", "db/shared", "web/set"];
const HOSTNAMES: [&str; 4] = ["0x", "a", "b", "taken"];

struct History {
    sim: Sim,
    rng: Rng,
    foreign: BTreeMap<ObjectRef, Object>,
    /// The address and route port of each pod that has been in its catalog ever since it got them.
    settled: BTreeMap<Route, (String, u16)>,
}

#[test]
fn every_history_settles_with_strangers_untouched_and_live_pods_unmoved() {
    let seeds = std::env::var("HISTORIES").map_or(25, |count| count.parse().unwrap());
    let mut pods_followed = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut history = History::new(seed);
        for _ in 0..6 {
            for _ in 0..12 {
                history.disturb();
                history.work_a_little();
            }
            pods_followed += history.settled.len();
            history.settle_and_check();
        }
    }
    assert!(pods_followed > 0, "no pod lived through a round, so nothing was shown");
}

impl History {
    fn new(seed: u64) -> Self {
        let mut sim = Sim::new();
        LINKS.into_iter().for_each(|link| {
            sim.link(link, |spec| spec.original_names = vec!["db/shared".into(), "web/*".into()])
        });
        sim.store.put(local("db/taken-west", false, None));
        sim.store.put(local("db/shared", true, Some("true")));
        sim.store.put(local_pods("db/shared", &["b"]));
        let foreign = sim.store.objects.clone();
        Self { sim, rng: Rng::with_seed(seed), foreign, settled: BTreeMap::new() }
    }

    fn disturb(&mut self) {
        let Self { sim, rng, .. } = self;
        let (link, service) = (rng.choice(LINKS).unwrap(), rng.choice(SERVICES).unwrap());
        let (roll, seconds, coin) = (rng.u8(..22), rng.u64(1..400), rng.bool());
        sim.pass_time(1);
        match roll {
            0..=9 => sim.export(link, random_export(rng, service)),
            10 => sim.unexport(link, service),
            11 => sim.restart(),
            12 => sim.relist(rng.choice(KINDS).unwrap()),
            13 | 14 => sim.set_reachable(link, roll == 13 || coin),
            15 => sim.pass_time(seconds),
            16 => {
                sim.set_gateways(if coin { &["10.244.0.7"] } else { &["10.244.0.7", "10.244.0.8"] })
            }
            17 => sim.link(link, |spec| {
                drop(spec.mirror_labels.insert("edit".into(), seconds.to_string()))
            }),
            18 => sim.unlink(link, true),
            19 => sim.link(link, |spec| {
                spec.names =
                    coin.then(|| ("db/set".into(), format!("short-{link}"))).into_iter().collect()
            }),
            _ => self.tamper(coin),
        }
        let sim = &self.sim;
        self.settled.retain(|route, _| {
            let export = sim.peers[&route.link].exports.get(&route.service);
            export.is_some_and(|export| export.pod(route.hostname.as_deref().unwrap()).is_some())
        });
    }

    /// Deletes one of our slices or Endpoints, or strips a label from any object of ours.
    fn tamper(&mut self, delete: bool) {
        let ours = self
            .sim
            .store
            .objects
            .iter()
            .filter(|(r, _)| !self.foreign.contains_key(r) && r.kind != Kind::Shard);
        let Some(mut object) =
            self.rng.choice(ours.map(|(_, object)| object.clone()).collect::<Vec<_>>())
        else {
            return;
        };
        if delete && object.kind() != Kind::Service {
            self.sim.store.delete(&object.reference());
        } else {
            object.meta_mut().labels.as_mut().unwrap().remove("velero.io/exclude-from-backup");
            self.sim.store.put(object);
        }
    }

    fn work_a_little(&mut self) {
        let Self { sim, rng, .. } = self;
        let mut fates = rng.fork();
        let mut fate = || {
            [Fate::Dropped, Fate::AnswerLost]
                .get(fates.usize(..8))
                .copied()
                .unwrap_or(Fate::Answered)
        };
        for _ in 0..rng.u8(..14) {
            match (rng.u8(..7), rng.choice(&sim.dirty).cloned()) {
                (0..=2, Some(unit)) => sim.pass(unit, &mut fate),
                (3, _) => _ = sim.store_routes(&mut fate),
                _ => {
                    let kind = rng.choice(KINDS).unwrap();
                    (0..rng.u8(..6)).for_each(|_| _ = sim.deliver(kind));
                }
            }
        }
    }

    fn settle_and_check(&mut self) {
        let sim = &mut self.sim;
        for link in LINKS {
            sim.link(link, |_| {});
            sim.set_reachable(link, true);
        }
        sim.settle();
        sim.restart();
        assert_eq!(sim.settle(), [], "a restart at rest writes nothing");
        for (reference, object) in &self.foreign {
            assert_eq!(sim.store.objects.get(reference), Some(object));
        }

        let sources = sim.store.objects.values().filter(|object| object.kind() == Kind::Service);
        let mut sources: Vec<_> =
            sources.filter_map(|object| annotation(object.meta(), "farside.dev/source")).collect();
        sources.sort_unstable();
        assert!(sources.is_sorted_by(|a, b| a < b), "a mirror exists twice: {sources:?}");

        for link in sim.world.links() {
            for export in link.exports().filter(|export| export.kind == ServiceKind::Headless) {
                let source =
                    farside_plan::Source { link: link.name.clone(), service: export.key() };
                let report = sim.world.report(&source);
                for pod in &export.pods {
                    let route = source.route(Some(&pod.hostname), 80);
                    let mirror = report.pods.iter().find(|mirror| mirror.hostname == pod.hostname);
                    // A root can lose its name to an older pod mirror, which is then reported.
                    let (Some(mirror), Some(root)) = (mirror, &report.mirror) else {
                        assert!(
                            sim.findings().contains(&format!("{source} NameConflict")),
                            "{route} has no mirror"
                        );
                        continue;
                    };
                    assert_eq!(
                        sim.dial(&format!("{}/{}", root.namespace, mirror.mirror), 80),
                        [route.to_string()]
                    );
                    let listed = sim.resolve(&root.to_string(), &pod.hostname);
                    assert_eq!(listed, Vec::from_iter(pod.ready.then(|| mirror.address.clone())));
                    let now = (mirror.address.clone(), sim.world.routes.port(&route).unwrap());
                    assert_eq!(
                        *self.settled.entry(route.clone()).or_insert(now.clone()),
                        now,
                        "{route} moved"
                    );
                }
            }
        }
        for (name, hostname) in
            ["db/shared", "web/set"].into_iter().flat_map(|name| HOSTNAMES.map(|h| (name, h)))
        {
            assert!(sim.resolve(name, hostname).len() <= 1, "{hostname} of {name} has two holders");
        }
    }
}

fn random_export(rng: &mut Rng, name: &str) -> ExportedService {
    if rng.u8(..8) == 0 {
        return ExportedService { ready: rng.bool(), ..ordinary(name) };
    }
    let states = HOSTNAMES.map(|hostname| (hostname, rng.u8(..6)));
    let present = states.iter().filter(|(_, state)| *state > 0);
    let hostnames: Vec<_> =
        present.map(|(h, state)| format!("{h}{}", if *state == 1 { "!" } else { "" })).collect();
    let mut export = headless(name, &hostnames.iter().map(String::as_str).collect::<Vec<_>>());
    export.unnamed = (rng.u8(..6) == 0).into();
    export.ports.extend((rng.u8(..4) == 0).then(|| port("more", 81, "81")));
    export.extra_ports.extend((rng.u8(..4) == 0).then_some(7000));
    export
}
