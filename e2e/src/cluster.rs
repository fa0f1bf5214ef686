//! One of the lab's clusters, as its administrator sees it through kubectl.

use std::fmt;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{Cmd, Space, condition, eventually, farside, text};

pub const EAST: Cluster = Cluster { name: "east" };
pub const WEST: Cluster = Cluster { name: "west" };
pub const NORTH: Cluster = Cluster { name: "north" };
pub const CLUSTERS: [Cluster; 3] = [EAST, WEST, NORTH];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cluster {
    /// Also its context, its first node's name, and the name that farside knows it by.
    pub name: &'static str,
}

impl Cluster {
    pub fn domain(self) -> String {
        format!("{self}.cluster.local")
    }

    pub fn node_ip(self) -> Result<String> {
        text(&self.get(&format!("node/{self}"))?, "/status/addresses/0/address")
    }

    pub fn peers(self) -> impl Iterator<Item = Cluster> {
        CLUSTERS.into_iter().filter(move |peer| *peer != self)
    }

    pub fn kubectl(self, args: &[&str]) -> Cmd {
        Cmd::new("kubectl").args(["--context", self.name]).args(args)
    }

    /// The CLI, with this cluster as its `--context`.
    pub fn farside(self, args: &[&str]) -> Cmd {
        farside(args).args(["--context", self.name])
    }

    /// A namespace that exists already.
    pub fn namespace(self, name: &str) -> Space {
        Space { cluster: self, name: name.to_owned() }
    }

    /// The namespace that farside is installed in.
    pub fn system(self) -> Space {
        self.namespace("farside")
    }

    /// A cluster-scoped object, such as `clusterlink/west`.
    pub fn get(self, object: &str) -> Result<Value> {
        self.kubectl(&["get", object, "-o", "json"]).json()
    }

    /// Applies YAML or JSON whose objects are cluster-scoped or name their namespace.
    pub fn apply(self, manifest: impl ToString) -> Result<()> {
        let apply = self.kubectl(&["apply", "--validate=false", "-f", "-"]);
        apply.stdin(manifest.to_string()).run().map(drop)
    }

    /// A JSON merge patch of a cluster-scoped object. It can't race with a patch of other map keys.
    pub fn patch(self, object: &str, patch: Value) -> Result<()> {
        self.kubectl(&["patch", object, "--type=merge", "-p", &patch.to_string()]).run().map(drop)
    }

    /// Changes a cluster-scoped object, starting over if someone else changed it meanwhile.
    pub fn edit(self, object: &str, change: impl Fn(&mut Value)) -> Result<()> {
        eventually(&format!("an edit of {object} in {self}"), || {
            let mut edited = self.get(object)?;
            change(&mut edited);
            let replace = self.kubectl(&["replace", "--validate=false", "-f", "-"]);
            match replace.stdin(edited.to_string()).run() {
                Err(error) if error.to_string().contains("(Conflict)") => Err(error),
                outcome => Ok(outcome.map(drop)),
            }
        })?
    }

    /// Waits until this cluster's link to `peer`, as it is now specified, says that it is connected.
    pub fn wait_connected(self, peer: Cluster) -> Result<()> {
        eventually(&format!("{self} is connected to {peer}"), || {
            let link = self.get(&format!("clusterlink/{peer}"))?;
            let connected = condition(&link, "Connected");
            let current = connected["observedGeneration"] == link["metadata"]["generation"];
            ensure!(current && connected["status"] == "True", "its status is {}", link["status"]);
            Ok(())
        })
    }

    /// Has CoreDNS load a changed Corefile. The lab's own is back after the next exclusive test.
    pub fn edit_corefile(self, change: impl Fn(&str) -> String) -> Result<()> {
        let dns = self.namespace("kube-system");
        eventually("an edit of the Corefile", || {
            let mut config = dns.get("configmap/coredns")?;
            config["data"]["Corefile"] = change(&text(&config, "/data/Corefile")?).into();
            dns.kubectl(&["replace", "-f", "-"]).stdin(config.to_string()).run()
        })?;
        // Any change of a pod makes the kubelet refresh its volumes now, not within a minute.
        let annotate = dns.kubectl(&["annotate", "pods", "--selector=k8s-app=kube-dns"]);
        annotate.args(["--overwrite", &format!("config={}", fastrand::u32(..))]).run().map(drop)
    }

    /// The name of the controller pod that holds the Lease.
    pub fn leader(self) -> Result<String> {
        text(&self.system().get("lease/farside-controller")?, "/spec/holderIdentity")
    }

    /// Ends the process of one of farside's pods as a crash would. The kubelet starts it again.
    pub fn kill_container(self, pod: &str) -> Result<()> {
        self.signal_container(pod, "SIGKILL")
    }

    /// Sends a signal, such as `SIGSTOP`, to the process of one of farside's pods.
    pub fn signal_container(self, pod: &str, signal: &str) -> Result<()> {
        let found = self.system().get(&format!("pod/{pod}"))?;
        let container = text(&found, "/status/containerStatuses/0/containerID")?;
        let socket =
            self.path_on(&text(&found, "/spec/nodeName")?, "/run/containerd/containerd.sock")?;
        let ctr = Cmd::new(crate::kubelab::home().join("debs/usr/bin/ctr"))
            .arg("--address")
            .arg(socket)
            .args(["--namespace", "k8s.io"]);
        let id = container.trim_start_matches("containerd://");
        ctr.args(["task", "kill", "--signal", signal, id]).run().map(drop)
    }

    /// The pods of `controller` or `gateway`, terminating ones included.
    pub fn farside_pods(self, component: &str) -> Result<Vec<Value>> {
        self.system().list("pods", &format!("app.kubernetes.io/component={component}"))
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}
