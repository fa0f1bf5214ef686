//! A test's turn on the lab: what it finds there, what it may do, and what is undone after it.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::gate::Turn;
use crate::{
    CLUSTERS, Cluster, EAST, NORTH, Namespace, TEST_LABEL, WEST, baseline, each, eventually, items,
    kubelab,
};

/// Runs a test on the baseline, beside others. It may change only its own namespaces, and add its
/// own entries to links and grants.
pub fn shared<T>(test: impl FnOnce(&Lab) -> Result<T>) -> Result<T> {
    on_baseline(Turn::shared(), true, test)
}

/// Runs a test on the baseline, alone. It may break anything.
pub fn exclusive<T>(test: impl FnOnce(&Lab) -> Result<T>) -> Result<T> {
    on_baseline(Turn::alone(), true, test)
}

/// [`shared`] for a test that needs only the clusters. farside may or may not be installed.
pub fn shared_clusters<T>(test: impl FnOnce(&Lab) -> Result<T>) -> Result<T> {
    on_baseline(Turn::shared(), false, test)
}

/// [`exclusive`] for a test that needs only the clusters. See [`Lab::remove_farside`].
pub fn exclusive_clusters<T>(test: impl FnOnce(&Lab) -> Result<T>) -> Result<T> {
    on_baseline(Turn::alone(), false, test)
}

/// Runs a test on clusters that are started for it, each with its options to `kubelab up`.
pub fn own_clusters<T>(
    wanted: &[(Cluster, &[&str])],
    test: impl FnOnce(&Lab) -> Result<T>,
) -> Result<T> {
    let turn = Turn::alone();
    ensure!(!kubelab::is_up()?, "a lab is up: run `lab/kubelab down`, or set another KUBELAB_ID");
    baseline::forget_image();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        for alike in wanted.chunk_by(|a, b| a.1 == b.1) {
            let up = kubelab::command(&["up", "--dns-ttl=1"]).args(alike[0].1);
            up.args(alike.iter().map(|(cluster, _)| cluster.name)).run()?;
        }
        run(turn, test)
    }));
    kubelab::command(&["down"]).run()?;
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Of one namespace's objects, when a test fails.
const MOST_LINES: usize = 60;

type Undo = Box<dyn FnOnce() -> Result<()> + Send>;

pub struct Lab {
    turn: Turn,
    namespaces: Mutex<Vec<(Cluster, String)>>,
    undo: Mutex<Vec<Undo>>,
}

/// What this process knows of the lab. A failure to prepare it is kept, and fails the rest at once.
struct Prepared {
    /// Keeps other processes off the lab.
    lock: Option<File>,
    clusters: Option<Result<(), String>>,
    farside: Option<Result<(), String>>,
}

static PREPARED: Mutex<Prepared> =
    Mutex::new(Prepared { lock: None, clusters: None, farside: None });

fn on_baseline<T>(
    turn: Turn,
    with_farside: bool,
    test: impl FnOnce(&Lab) -> Result<T>,
) -> Result<T> {
    prepare(with_farside)?;
    run(turn, test)
}

fn run<T>(turn: Turn, test: impl FnOnce(&Lab) -> Result<T>) -> Result<T> {
    let lab = Lab { turn, namespaces: Mutex::default(), undo: Mutex::default() };
    let started = Instant::now();
    let outcome = catch_unwind(AssertUnwindSafe(|| test(&lab)));
    let thread = std::thread::current();
    eprintln!("{} had the lab for {:.0?}", thread.name().unwrap_or("a test"), started.elapsed());
    if !matches!(outcome, Ok(Ok(_))) {
        lab.print_diagnosis();
    }
    let tidied = lab.tidy();
    let value = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
    tidied.map(|()| value)
}

fn prepare(with_farside: bool) -> Result<()> {
    let once = |known: &mut Option<Result<(), String>>, step: fn() -> Result<()>| {
        let outcome = known.get_or_insert_with(|| step().map_err(|error| format!("{error:#}")));
        outcome.clone().map_err(|error| anyhow!("the lab could not be prepared: {error}"))
    };
    let mut prepared = PREPARED.lock();
    if prepared.lock.is_none() {
        std::fs::create_dir_all(kubelab::home())?;
        let lock = File::create(kubelab::state().with_extension("tests.lock"))?;
        lock.lock()?;
        prepared.lock = Some(lock);
    }
    once(&mut prepared.clusters, baseline::restore_clusters)?;
    if with_farside {
        once(&mut prepared.farside, baseline::restore_farside)?;
    }
    Ok(())
}

impl Lab {
    /// Makes a namespace in east and west, named `prefix` and a random suffix.
    pub fn namespace(&self, prefix: &str) -> Result<Namespace> {
        self.namespace_in(prefix, &[EAST, WEST])
    }

    /// Likewise in the given clusters.
    pub fn namespace_in(&self, prefix: &str, clusters: &[Cluster]) -> Result<Namespace> {
        let suffix: String = (0..4).map(|_| fastrand::lowercase()).collect();
        let name = format!("{prefix}-{suffix}");
        each(clusters, |cluster| self.create_namespace(*cluster, &name))?;
        let [east, west, north] = [EAST, WEST, NORTH].map(|cluster| cluster.namespace(&name));
        Ok(Namespace { name, east, west, north })
    }

    /// Makes a namespace of exactly this name, or adopts it. It is deleted after the test.
    pub fn create_namespace(&self, cluster: Cluster, name: &str) -> Result<()> {
        self.namespaces.lock().push((cluster, name.to_owned()));
        let metadata = json!({"name": name, "labels": {TEST_LABEL: "true"}});
        cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))?;
        // No pod is admitted until then.
        let account = || cluster.namespace(name).get("serviceaccount/default").map(drop);
        eventually("the namespace has its ServiceAccount", account)
    }

    /// Adds entries to the lists and maps in the spec of `clusterlink/NAME` or `clustergrant/NAME`
    /// until the test ends, as in `json!({"originalNames": ["db/mongo"], "names": {"a/b": "c"}})`.
    pub fn add_entries(&self, cluster: Cluster, object: &str, entries: Value) -> Result<()> {
        let (object_later, entries_later) = (object.to_owned(), entries.clone());
        self.afterwards(move || remove_entries(cluster, &object_later, &entries_later));
        cluster.edit(object, |edited| {
            for (field, added) in entries.as_object().into_iter().flatten() {
                match (&mut edited["spec"][field], added) {
                    (Value::Array(list), Value::Array(added)) => list.extend(added.clone()),
                    (Value::Object(map), Value::Object(added)) => map.extend(added.clone()),
                    (unset, _) => *unset = added.clone(),
                }
            }
        })
    }

    /// Takes out, before the test ends, what [`Self::add_entries`] added.
    pub fn remove_entries(&self, cluster: Cluster, object: &str, entries: Value) -> Result<()> {
        remove_entries(cluster, object, &entries)
    }

    /// Runs `undo` when a shared test ends, however it ends. After an exclusive test it runs too,
    /// but may fail: the baseline is restored anyway.
    pub fn afterwards(&self, undo: impl FnOnce() -> Result<()> + Send + 'static) {
        self.undo.lock().push(Box::new(undo));
    }

    /// Drops all packets between two clusters.
    pub fn cut(&self, a: Cluster, b: Cluster) -> Result<()> {
        self.disturb(&["cut", a.name, b.name])
    }

    pub fn heal(&self, a: Cluster, b: Cluster) -> Result<()> {
        self.disturb(&["heal", a.name, b.name])
    }

    /// Has a node drop off the network without a word.
    pub fn unplug(&self, cluster: Cluster, node: &str) -> Result<()> {
        self.disturb(&["unplug", cluster.name, node])
    }

    pub fn plug(&self, cluster: Cluster, node: &str) -> Result<()> {
        self.disturb(&["plug", cluster.name, node])
    }

    /// Kills a component, such as `kube-apiserver`, and keeps it down.
    pub fn stop(&self, cluster: Cluster, component: &str) -> Result<()> {
        self.disturb(&["stop", cluster.name, component])
    }

    /// Starts it again, and waits until the API server answers.
    pub fn start(&self, cluster: Cluster, component: &str) -> Result<()> {
        self.disturb(&["start", cluster.name, component])?;
        baseline::wait_for_api(cluster)
    }

    /// Leaves these clusters as if farside had never been installed, without using its CLI.
    pub fn remove_farside(&self, clusters: &[Cluster]) -> Result<()> {
        ensure!(self.turn.alone, "only an exclusive test may remove farside");
        each(clusters, |cluster| baseline::remove_farside(*cluster)).map(drop)
    }

    fn disturb(&self, args: &[&str]) -> Result<()> {
        ensure!(self.turn.alone, "only an exclusive test may {}", args.join(" "));
        kubelab::command(args).run().map(drop)
    }

    fn tidy(&self) -> Result<()> {
        if self.turn.alone {
            let mut prepared = PREPARED.lock();
            (prepared.clusters, prepared.farside) = (None, None);
            baseline::repair()?;
        }
        let undone: Vec<_> = self.undo.lock().drain(..).rev().map(|undo| undo()).collect();
        each(self.namespaces.lock().iter(), |(cluster, name)| {
            let delete = cluster.kubectl(&["delete", "namespace", name]);
            delete.args(["--wait=false", "--ignore-not-found"]).run()
        })?;
        if self.turn.alone { Ok(()) } else { undone.into_iter().collect() }
    }

    fn print_diagnosis(&self) {
        let namespaces = self.namespaces.lock();
        let involved = |c: &Cluster| namespaces.is_empty() || namespaces.iter().any(|n| n.0 == *c);
        for cluster in CLUSTERS.into_iter().filter(involved) {
            eprintln!("{}", baseline::diagnosis(cluster));
        }
        for (cluster, name) in namespaces.iter() {
            let get = ["get", "pods,services,endpointslices", "--request-timeout=5s"];
            if let Ok(objects) = cluster.namespace(name).kubectl(&get).run() {
                let shown: Vec<_> = objects.lines().take(MOST_LINES).collect();
                eprintln!("=== {cluster}/{name}\n{}", shown.join("\n"));
            }
        }
    }
}

fn remove_entries(cluster: Cluster, object: &str, entries: &Value) -> Result<()> {
    let there = cluster.kubectl(&["get", object, "--ignore-not-found", "-o", "name"]).run()?;
    if there.is_empty() {
        return Ok(());
    }
    cluster.edit(object, |edited| {
        for (field, added) in entries.as_object().into_iter().flatten() {
            let spec = &mut edited["spec"];
            let emptied = match &mut spec[field] {
                Value::Array(list) => {
                    list.retain(|entry| !items(added, "").contains(entry));
                    list.is_empty()
                }
                Value::Object(map) => {
                    map.retain(|key, _| added.get(key).is_none());
                    map.is_empty()
                }
                _ => true,
            };
            if let Some(spec) = spec.as_object_mut().filter(|_| emptied) {
                spec.remove(field);
            }
        }
    })
}
