//! A test's namespace, and the objects and pods in it.

use std::fmt;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{Cluster, Cmd, condition, eventually, items};

/// A namespace of one name in several clusters.
#[derive(Clone, Debug)]
pub struct Namespace {
    pub name: String,
    pub east: Space,
    pub west: Space,
    pub north: Space,
}

/// A namespace in one cluster. Objects are named as to kubectl: `service/web`.
#[derive(Clone, Debug)]
pub struct Space {
    pub cluster: Cluster,
    pub name: String,
}

impl Space {
    pub fn kubectl(&self, args: &[&str]) -> Cmd {
        self.cluster.kubectl(&["--namespace", &self.name]).args(args)
    }

    /// Applies YAML or JSON.
    pub fn apply(&self, manifest: impl ToString) -> Result<()> {
        let apply = || {
            let apply = self.kubectl(&["apply", "--validate=false", "-f", "-"]);
            apply.stdin(manifest.to_string()).run().map(drop)
        };
        match apply() {
            // kubectl looks and then creates, and farside may make a shared name in between.
            Err(error) if error.to_string().contains("(AlreadyExists)") => apply(),
            outcome => outcome,
        }
    }

    pub fn get(&self, object: &str) -> Result<Value> {
        self.kubectl(&["get", object, "-o", "json"]).json()
    }

    /// None only if the API server says that there is no such object.
    pub fn find(&self, object: &str) -> Result<Option<Value>> {
        let found = self.kubectl(&["get", object, "--ignore-not-found", "-o", "json"]).run()?;
        Ok(if found.is_empty() { None } else { Some(serde_json::from_str(&found)?) })
    }

    /// The objects of comma-separated `kinds` that match a label selector, which may be empty.
    pub fn list(&self, kinds: &str, selector: &str) -> Result<Vec<Value>> {
        let list = self.kubectl(&["get", kinds, "--selector", selector, "-o", "json"]).json()?;
        Ok(items(&list, "/items").to_vec())
    }

    /// A JSON merge patch.
    pub fn patch(&self, object: &str, patch: Value) -> Result<()> {
        self.kubectl(&["patch", object, "--type=merge", "-p", &patch.to_string()]).run().map(drop)
    }

    /// Does not wait until the object is gone.
    pub fn delete(&self, object: &str) -> Result<()> {
        self.kubectl(&["delete", object, "--wait=false"]).run().map(drop)
    }

    pub fn scale(&self, workload: &str, replicas: u32) -> Result<()> {
        self.patch(workload, json!({"spec": {"replicas": replicas}}))
    }

    pub fn export(&self, service: &str) -> Result<()> {
        let labels = json!({"metadata": {"labels": {"farside.dev/exported": "true"}}});
        self.patch(&format!("service/{service}"), labels)
    }

    pub fn exec(&self, pod: &str, command: &[&str]) -> Cmd {
        self.kubectl(&["exec", "--stdin", pod, "--"]).args(command)
    }

    pub fn logs(&self, pod: &str) -> Result<String> {
        self.kubectl(&["logs", pod]).run()
    }

    /// Waits until a pod is ready, or all pods of a Deployment or StatefulSet are current and ready.
    pub fn wait_ready(&self, object: &str) -> Result<()> {
        eventually(&format!("{object} in {self} is ready"), || {
            let found = self.get(object)?;
            ensure!(is_ready(&found), "its status is {}", found["status"]);
            Ok(())
        })
    }

    /// Applies a headless Service and a StatefulSet, both called `name`, whose pods answer with
    /// their own name on ports 80 (`http`) and 8080. It neither exports nor waits.
    pub fn nginx(&self, name: &str, replicas: u32) -> Result<()> {
        let manifest = include_str!("nginx.yaml").replace("$name", name);
        self.apply(manifest.replace("$replicas", &replicas.to_string()))
    }

    /// Starts a pod with busybox and curl, and waits for it.
    pub fn client(&self, name: &str) -> Result<()> {
        self.apply(json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
            "spec": {
                "terminationGracePeriodSeconds": 1,
                "containers": [{"name": "client", "image": "tools:lab", "args": ["sleep", "1d"]}],
            },
        }))?;
        self.wait_ready(&format!("pod/{name}"))
    }

    /// The trimmed body that curl gets in a client pod.
    pub fn curl(&self, pod: &str, url: &str) -> Result<String> {
        Ok(self.exec(pod, &["curl", "-fsS", "--max-time", "10", url]).run()?.trim().to_owned())
    }
}

pub(crate) fn is_ready(object: &Value) -> bool {
    if object["kind"] == "Pod" {
        let leaving = object["metadata"]["deletionTimestamp"].is_string();
        return !leaving && condition(object, "Ready")["status"] == "True";
    }
    let status = &object["status"];
    let complete = |field: &str| object["spec"]["replicas"] == status[field].as_u64().unwrap_or(0);
    status["observedGeneration"] == object["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "readyReplicas"].into_iter().all(complete)
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.cluster, self.name)
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}
