//! What Linkerd's multicluster extension sets up around its controller, for one Link from east to
//! west. The cluster's name and the selectors are its own, so several can run side by side.

use std::fs;
use std::process::Child;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{EAST, Lab, Namespace, Space, TEST_LABEL, WEST, each, eventually, farside, text};

pub const GATEWAY_IP: &str = "192.0.2.127";
pub const GATEWAY_PORT: u16 = 888;
pub const GATEWAY_IDENTITY: &str = "gateway.mc.serviceaccount.identity.linkerd.cluster.local";
pub const REMOTE_ACCESS: &str = "linkerd-service-mirror-remote-access-default";

pub struct Extension {
    /// Holds the Link, its Secret and the accounts.
    pub home: Namespace,
    /// What east calls west. Also the Link's name.
    pub cluster: String,
}

/// `farside service-mirror`, running on the host. It is killed when dropped.
pub struct Controller {
    process: Child,
    files: TempDir,
}

impl Extension {
    /// Makes the CRD and the accounts, but neither the Link nor its Secret.
    pub fn install(lab: &Lab, may_create_namespaces: bool) -> Result<Self> {
        let home = lab.namespace("mc")?;
        let cluster = home.name.replace("mc-", "w");
        let importer = include_str!("importer.yaml")
            .replace("$cluster", &cluster)
            .replace("$create", if may_create_namespaces { ", create" } else { "" });
        each([true, false], |importing| match importing {
            true => install_crd().and_then(|()| apply(lab, &home.east, &importer)),
            false => allow_remote_access(lab, &home.west),
        })?;
        Ok(Self { home, cluster })
    }

    /// The label by which the Link selects. Its values are `gateway`, `discovery` and `member`.
    pub fn label(&self) -> String {
        format!("mirror.linkerd.io/{}", self.cluster)
    }

    /// Applies the Secret and the Link. `fields` are added to the spec, or replace its own.
    pub fn link(&self, fields: Value) -> Result<()> {
        self.apply_secret(&kubeconfig(&self.home.west, REMOTE_ACCESS)?)?;
        self.apply_link(fields)
    }

    pub fn apply_secret(&self, kubeconfig: &str) -> Result<()> {
        self.home.east.apply(json!({
            "apiVersion": "v1", "kind": "Secret", "type": "mirror.linkerd.io/remote-kubeconfig",
            "metadata": {"name": format!("cluster-credentials-{}", self.cluster)},
            "stringData": {"kubeconfig": kubeconfig},
        }))
    }

    pub fn apply_link(&self, fields: Value) -> Result<()> {
        let selecting = |value: &str| json!({"matchLabels": {self.label(): value}});
        let mut spec = json!({
            "targetClusterName": self.cluster,
            "targetClusterDomain": WEST.domain(),
            "clusterCredentialsSecret": format!("cluster-credentials-{}", self.cluster),
            "gatewayAddress": GATEWAY_IP,
            "gatewayPort": GATEWAY_PORT.to_string(),
            "gatewayIdentity": GATEWAY_IDENTITY,
            "selector": selecting("gateway"),
            "remoteDiscoverySelector": selecting("discovery"),
            "federatedServiceSelector": selecting("member"),
        });
        for (field, value) in fields.as_object().into_iter().flatten() {
            spec[field] = value.clone();
        }
        self.home.east.apply(json!({
            "apiVersion": "multicluster.linkerd.io/v1alpha3", "kind": "Link",
            "metadata": {"name": self.cluster}, "spec": spec,
        }))
    }

    pub fn stored_link(&self) -> Result<Value> {
        self.home.east.get(&format!("links.multicluster.linkerd.io/{}", self.cluster))
    }

    /// The chart's arguments for the Link's controller, with `flags` where the chart puts its own.
    pub fn arguments(&self, flags: &[&str]) -> Vec<String> {
        let last = [format!("-probe-service=probe-{}", self.cluster), self.cluster.clone()];
        self.common_arguments().chain(flags.iter().map(|f| f.to_string())).chain(last).collect()
    }

    pub fn start(&self, flags: &[&str]) -> Result<Controller> {
        self.spawn("controller", self.arguments(flags))
    }

    /// Starts the controller that adds east's own Services to federated ones.
    pub fn start_local(&self) -> Result<Controller> {
        let selector = format!("-federated-service-selector={}=member", self.label());
        let flags = ["-local-mirror", &selector, "-excluded-labels=", "-excluded-annotations="];
        self.spawn("local", self.common_arguments().chain(flags.map(str::to_owned)).collect())
    }

    fn common_arguments(&self) -> impl Iterator<Item = String> {
        let flags = "-log-level=info -log-format=plain -event-requeue-limit=3 -enable-pprof=false";
        flags.split(' ').map(str::to_owned).chain([format!("-namespace={}", self.home)])
    }

    fn spawn(&self, account: &str, arguments: Vec<String>) -> Result<Controller> {
        let files = tempfile::tempdir()?;
        let config = files.path().join("kubeconfig");
        fs::write(&config, kubeconfig(&self.home.east, account)?)?;
        let log = fs::File::create(files.path().join("log"))?;
        let process = farside(&["service-mirror", "-metrics-addr=127.0.0.1:0", "-kubeconfig"])
            .arg(config)
            .args(arguments)
            .env("HOSTNAME", format!("{account}-{}", fastrand::u32(..)))
            .into_command()
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        Ok(Controller { process, files })
    }
}

impl Controller {
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.files.path().join("log")).unwrap_or_default()
    }

    pub fn wait_for_log(&self, words: &str) -> Result<()> {
        let logged = || self.log().contains(words).then_some(()).context("it has not");
        eventually(&format!("the controller logs {words:?}"), logged)
    }

    /// Ends it as Kubernetes would. Fails if it ever asked for more than Linkerd's RBAC grants.
    pub fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.process), Signal::TERM)?;
        let ended = || self.process.try_wait()?.context("it still runs");
        let status = eventually("the controller ends", ended)?;
        ensure!(status.success(), "the controller ended with {status}");
        ensure!(
            !self.log().contains("is forbidden: User"),
            "the controller was refused: {}",
            self.log()
        );
        Ok(())
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            self.process.kill().ok();
            self.process.wait().ok();
        }
        eprintln!("=== service-mirror\n{}", self.log());
    }
}

/// Makes the account [`REMOTE_ACCESS`] with its token and its rights.
pub fn allow_remote_access(lab: &Lab, space: &Space) -> Result<()> {
    apply(lab, space, include_str!("exporter.yaml"))
}

/// A kubeconfig with a token of `account`, and nothing of the administrator's.
pub fn kubeconfig(space: &Space, account: &str) -> Result<String> {
    let token = space.kubectl(&["create", "token", account]).run()?;
    let view = ["config", "view", "--minify", "--flatten", "-o", "json"];
    let mut config = space.cluster.kubectl(&view).json()?;
    config["users"][0]["user"] = json!({"token": token.trim()});
    Ok(serde_saphyr::to_string(&config)?)
}

fn install_crd() -> Result<()> {
    eventually("the Link CRD is served", || {
        let apply = EAST.kubectl(&["apply", "--validate=false", "-o", "json", "-f", "-"]);
        let applied = apply.stdin(include_str!("link-crd.yaml")).json()?;
        ensure!(text(crate::condition(&applied, "Established"), "/status")? == "True");
        Ok(())
    })
}

fn apply(lab: &Lab, space: &Space, template: &str) -> Result<()> {
    let manifest = template.replace("$namespace", &space.name).replace("$test", TEST_LABEL);
    space.apply(&manifest)?;
    let delete = space.kubectl(&["delete", "--ignore-not-found", "--wait=false", "-f", "-"]);
    lab.afterwards(move || delete.stdin(manifest).run().map(drop));
    Ok(())
}
