//! Brings the lab to the baseline from whatever state it is in, changing as little as it can.
//!
//! Each good installation is recorded beside the lab. Deployments that differ from that record are
//! made anew, which is quicker than a rollout; an installation with another CA is removed first.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::image::{self, Image};
use crate::namespace::is_ready;
use crate::{
    CLUSTERS, Cluster, Cmd, TEST_LABEL, each, eventually, items, kubelab, parse_yaml, text,
    workspace,
};

/// `$FARSIDE_BINARY`, or the `farside` that was built with the running program.
pub fn farside_binary() -> PathBuf {
    std::env::var_os("FARSIDE_BINARY").map(PathBuf::from).unwrap_or_else(|| {
        let mut folder = std::env::current_exe().unwrap_or_default();
        folder.pop();
        if folder.ends_with("deps") {
            folder.pop();
        }
        folder.join("farside")
    })
}

/// The CLI, with the lab's kubeconfig.
pub fn farside(args: &[&str]) -> Cmd {
    Cmd::new(farside_binary()).args(args)
}

static LOADED: Mutex<Option<String>> = Mutex::new(None);

/// For a lab that is new, and so has no image.
pub fn forget_image() {
    LOADED.lock().take();
}

/// The name of an image of [`farside_binary`], which every cluster then has.
pub fn farside_image() -> Result<String> {
    let mut loaded = LOADED.lock();
    if let Some(reference) = &*loaded {
        return Ok(reference.clone());
    }
    let binary = farside_binary();
    ensure!(binary.exists(), "{} is missing; run `cargo build` first", binary.display());
    let reference = image::load_once("farside", &[&binary], || Image::farside(&binary))?;
    Ok(loaded.insert(reference).clone())
}

pub fn restore_clusters() -> Result<()> {
    kubelab::ensure_up(&CLUSTERS)?;
    repair()?;
    let kinds = "namespaces,clusterroles,clusterrolebindings,validatingadmissionpolicies,\
                 validatingadmissionpolicybindings,validatingwebhookconfigurations,\
                 mutatingwebhookconfigurations";
    let remove_strays = |cluster: Cluster| {
        // The walkthrough works in the default namespace.
        let delete = cluster.kubectl(&["delete", "--ignore-not-found", "--wait=false", "-f"]);
        delete.arg(workspace().join("examples/walkthrough")).run()?;
        cluster.kubectl(&["delete", kinds, "--selector", TEST_LABEL, "--wait=false"]).run()
    };
    each(CLUSTERS, remove_strays).map(drop)
}

pub fn repair() -> Result<()> {
    kubelab::command(&["repair"]).run().map(drop)
}

pub fn wait_for_api(cluster: Cluster) -> Result<()> {
    let ready = || cluster.kubectl(&["get", "--raw", "/readyz"]).run().map(drop);
    eventually(&format!("the API server of {cluster} is ready"), ready)
}

pub fn restore_farside() -> Result<()> {
    let started = Instant::now();
    let image = farside_image()?;
    let restored = each(CLUSTERS, |cluster| install(cluster, &image)).and_then(|_| link_all());
    if restored.is_err() {
        for cluster in CLUSTERS {
            eprintln!("{}", diagnosis(cluster));
            // The next attempt starts from nothing.
            fs::remove_file(record_path(cluster)).ok();
        }
    }
    eprintln!("restoring the baseline took {:.0?}", started.elapsed());
    restored
}

fn install(cluster: Cluster, image: &str) -> Result<()> {
    let recorded = fs::read(record_path(cluster)).unwrap_or_default();
    let recorded: Value = serde_json::from_slice(&recorded).unwrap_or_default();
    let mut found = fingerprint(cluster)?;
    // Before the CLI looks: it refuses an installation of Helm's, or one under another name.
    let foreign = found["identity"] != recorded["identity"];
    if foreign {
        remove_farside(cluster)?;
    }
    let install = cluster.farside(&["install", "--cluster-name", cluster.name, "--image", image]);
    let manifest = install.args(["--cluster-domain", &cluster.domain(), "--reset-values"]).run()?;
    let checksum = crc32fast::hash(manifest.as_bytes());
    found["manifest"] = checksum.into();
    if !foreign && found != recorded {
        let service = (found["service"] != recorded["service"]).then_some(",services");
        let kinds = format!("deployments{}", service.unwrap_or_default());
        cluster.system().kubectl(&["delete", &kinds, "--all"]).run()?;
    }
    let apply = ["apply", "--server-side", "--force-conflicts", "--field-manager=farside"];
    cluster.kubectl(&apply).args(["--validate=false", "-f", "-"]).stdin(&*manifest).run()?;
    eventually(&format!("farside runs in {cluster}"), || settled(cluster))?;
    let mut record = fingerprint(cluster)?;
    record["manifest"] = checksum.into();
    Ok(fs::write(record_path(cluster), record.to_string())?)
}

fn record_path(cluster: Cluster) -> PathBuf {
    kubelab::state().join(format!("clusters/{cluster}/farside-baseline.json"))
}

fn fingerprint(cluster: Cluster) -> Result<Value> {
    let (mut identity, mut deployments, mut service) = (vec![], vec![], vec![]);
    for object in cluster.system().list("deployments,services,secrets,configmaps", "")? {
        let metadata = &object["metadata"];
        match (text(&object, "/kind")?.as_str(), text(metadata, "/name")?.as_str()) {
            ("Deployment", _) => deployments.push(lasting(object["spec"].clone())),
            ("Service", _) => service.push(object["spec"].clone()),
            (_, "farside-ca" | "farside-trust-roots") => identity.push(object["data"].clone()),
            (_, name) if metadata["labels"]["owner"] == "helm" => identity.push(name.into()),
            _ => {}
        }
    }
    Ok(json!({"identity": identity, "deployments": deployments, "service": service}))
}

/// A Deployment's spec without what scaling and `rollout restart` change.
fn lasting(mut spec: Value) -> Value {
    spec["replicas"] = Value::Null;
    spec["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] = Value::Null;
    spec
}

/// Both Deployments are complete, no other pod is left, and a present controller leads.
fn settled(cluster: Cluster) -> Result<()> {
    let objects = cluster.system().list("deployments,pods,leases", "")?;
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    for object in of_kind("Deployment").chain(of_kind("Pod")) {
        let name = text(object, "/metadata/name")?;
        // A gateway may drain for an hour, but it keeps to a grace period that is shortened.
        if object["metadata"]["deletionGracePeriodSeconds"].as_u64() > Some(1) {
            let hurry = ["delete", "pod", &name, "--grace-period=1", "--wait=false"];
            cluster.system().kubectl(&hurry).output()?;
        }
    }
    for object in of_kind("Deployment").chain(of_kind("Pod")) {
        ensure!(is_ready(object), "{} has {}", object["metadata"]["name"], object["status"]);
    }
    let wanted: u64 = of_kind("Deployment").filter_map(|d| d["spec"]["replicas"].as_u64()).sum();
    ensure!(of_kind("Pod").count() as u64 == wanted, "old pods are still there");
    let leads = |pod: &Value| {
        of_kind("Lease").any(|lease| lease["spec"]["holderIdentity"] == pod["metadata"]["name"])
    };
    ensure!(of_kind("Pod").any(leads), "no controller holds the Lease");
    Ok(())
}

fn link_all() -> Result<()> {
    let offers = each(CLUSTERS, |cluster| {
        let printed = |command: &str| {
            let output = eventually(&format!("`farside {command}` in {cluster}"), || {
                cluster.farside(&[command]).run()
            })?;
            parse_yaml(&output)?
                .pop()
                .with_context(|| format!("`farside {command}` printed nothing"))
        };
        let mut grant = printed("allow")?;
        grant["spec"]["namespaces"] = json!(["*"]);
        Ok([printed("link")?, grant])
    })?;
    each(CLUSTERS, |cluster| {
        let of_peers = offers.iter().flatten().filter(|o| o["metadata"]["name"] != cluster.name);
        keep_exactly(cluster, &of_peers.collect::<Vec<_>>())
    })?;
    each(CLUSTERS, |c| c.peers().try_for_each(|peer| c.wait_connected(peer))).map(drop)
}

/// Makes `wanted` the cluster's only links and grants.
fn keep_exactly(cluster: Cluster, wanted: &[&Value]) -> Result<()> {
    let id = |o: &Value| [o["kind"].clone(), o["metadata"]["name"].clone()];
    let existing = cluster.get("clusterlinks,clustergrants")?;
    let mut missing = wanted.to_vec();
    for object in items(&existing, "/items") {
        let name = format!("{}/{}", text(object, "/kind")?, text(object, "/metadata/name")?);
        match missing.iter().position(|other| id(other) == id(object)) {
            None => drop(cluster.kubectl(&["delete", &name]).run()?),
            Some(position) => {
                let printed = missing.remove(position);
                let (spec, notes) = (&printed["spec"], &printed["metadata"]["annotations"]);
                if *spec != object["spec"] || *notes != object["metadata"]["annotations"] {
                    cluster.edit(&name, |edited| {
                        edited["spec"] = spec.clone();
                        edited["metadata"]["annotations"] = notes.clone();
                    })?;
                }
            }
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": missing});
    cluster.kubectl(&["create", "-f", "-"]).stdin(list.to_string()).run().map(drop)
}

/// Leaves a cluster as if farside had never been installed, without using its CLI.
pub fn remove_farside(cluster: Cluster) -> Result<()> {
    let delete =
        |what: &[&str]| cluster.kubectl(&["delete", "--ignore-not-found"]).args(what).run();
    fs::remove_file(record_path(cluster)).ok();
    // A kubelet does not shorten a grace period that has begun, so no owner may delete the pods.
    let owners = ["--namespace=farside", "deployments,replicasets", "--all", "--cascade=orphan"];
    delete(&owners)?;
    delete(&["--namespace=farside", "pods", "--all", "--grace-period=1", "--wait=false"])?;
    delete(&["--namespace=farside", "pods", "--all", "--force"])?;
    delete(&["namespace/farside", "--wait=false"])?;
    delete(&["crd/clusterlinks.farside.dev", "crd/clustergrants.farside.dev"])?;
    delete(&["clusterroles,clusterrolebindings", "--selector=app.kubernetes.io/name=farside"])?;
    delete(&["namespace/farside", "--timeout=120s"]).map(drop)
}

/// The links' status, farside's pods and the end of their logs.
pub fn diagnosis(cluster: Cluster) -> String {
    let links = r#"-o=jsonpath={range .items[*]}{.metadata.name}: {.status}{"\n"}{end}"#;
    let logs = ["logs", "--selector=app.kubernetes.io/name=farside", "--tail=15", "--prefix"];
    let mut report = format!("=== farside in {cluster}\n");
    for args in [&["get", "clusterlinks", links][..], &["get", "pods", "-o=wide"], &logs] {
        if let Ok(output) = cluster.system().kubectl(args).arg("--request-timeout=5s").output() {
            write!(report, "{}{}", output.stdout, output.stderr).ok();
        }
    }
    report
}
