//! Servers to call, and what the gateways say of the calls.

use std::net::SocketAddr;
use std::path::Path;

use farside_e2e::*;
use parking_lot::Mutex;

pub const PORT: u16 = 7000;
pub const SECOND_PORT: u16 = 7001;

/// Applies a StatefulSet of traffic servers and its exported headless Service, both called `name`.
pub fn servers(space: &Space, name: &str, replicas: u32) -> Result<()> {
    static IMAGE: Mutex<Option<String>> = Mutex::new(None);
    let mut loaded = IMAGE.lock();
    if loaded.is_none() {
        *loaded =
            Some(image::load_binaries("traffic", &[Path::new(env!("CARGO_BIN_EXE_traffic"))])?);
    }
    let container = json!({
        "name": "server", "image": *loaded, "args": [PORT.to_string(), SECOND_PORT.to_string()],
        // With no request, a pod gets a fortieth of what the gateways get on a busy node.
        "resources": {"requests": {"cpu": "20m"}},
    });
    drop(loaded);
    export(space, name, json!({"clusterIP": "None", "selector": {"app": name}}))?;
    space.apply(json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name},
        "spec": {
            "serviceName": name, "replicas": replicas, "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {
                    "terminationGracePeriodSeconds": 1,
                    "automountServiceAccountToken": false,
                    "containers": [container],
                },
            },
        },
    }))
}

/// Applies an exported Service. Its ports are the servers' two, unless `spec` has others.
pub fn export(space: &Space, name: &str, mut spec: Value) -> Result<()> {
    if spec["ports"].is_null() {
        spec["ports"] =
            json!([{"name": "first", "port": PORT}, {"name": "second", "port": SECOND_PORT}]);
    }
    space.apply(json!({
        "apiVersion": "v1", "kind": "Service", "spec": spec,
        "metadata": {"name": name, "labels": {"farside.dev/exported": "true"}},
    }))
}

/// Applies a hand-written slice for a Service's port `first`.
pub fn endpoints(space: &Space, service: &str, port: u16, endpoints: Value) -> Result<()> {
    space.apply(json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
        "ports": [{"name": "first", "port": port}], "endpoints": endpoints,
    }))
}

pub fn annotate(space: &Space, service: &str, key: &str, value: &str) -> Result<()> {
    space.patch(&format!("service/{service}"), json!({"metadata": {"annotations": {key: value}}}))
}

/// Waits until DNS has `host`, and gives its address at [`PORT`].
pub fn address(space: &Space, host: &str) -> Result<SocketAddr> {
    eventually(&format!("{host} resolves in {space}"), || {
        let answers = space.dig("A", host)?;
        Ok(SocketAddr::new(answers.first().context("no answer")?.parse()?, PORT))
    })
}

/// Where a mirror's slice leads for its port [`PORT`].
pub fn route_ports(space: &Space, mirror: &str) -> Result<Vec<SocketAddr>> {
    let mut found = Vec::new();
    for slice in space.list("endpointslices", &format!("kubernetes.io/service-name={mirror}"))? {
        let port = items(&slice, "/ports").iter().find(|port| port["name"] == "first");
        let port = port.and_then(|port| port["port"].as_u64()).context("no such port")?;
        for endpoint in items(&slice, "/endpoints") {
            found.push(SocketAddr::new(text(endpoint, "/addresses/0")?.parse()?, port.try_into()?));
        }
    }
    Ok(found)
}

#[derive(Clone, Debug)]
pub struct GatewayPod {
    pub cluster: Cluster,
    pub name: String,
    pub ip: String,
}

/// Those that are ready and not leaving.
pub fn gateways(cluster: Cluster) -> Result<Vec<GatewayPod>> {
    let serves = |pod: &&Value| {
        pod["metadata"]["deletionTimestamp"].is_null()
            && condition(pod, "Ready")["status"] == "True"
    };
    let named = |pod: &Value| {
        Ok(GatewayPod {
            cluster,
            name: text(pod, "/metadata/name")?,
            ip: text(pod, "/status/podIP")?,
        })
    };
    cluster.farside_pods("gateway")?.iter().filter(serves).map(named).collect()
}

/// Waits until the gateway's rollout is complete and no other pod of it is left.
pub fn settled_gateways(cluster: Cluster) -> Result<Vec<GatewayPod>> {
    cluster.system().wait_ready("deployment/farside-gateway")?;
    eventually(&format!("{cluster} has only gateway pods that serve"), || {
        let (serving, all) = (gateways(cluster)?, cluster.farside_pods("gateway")?.len());
        ensure!(serving.len() == all, "{} of {all} do", serving.len());
        Ok(serving)
    })
}

impl GatewayPod {
    /// The sum of the series of `farside_gateway_NAME` that have all these labels.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<u64> {
        let page = self.cluster.http(&self.ip, 9990, "/metrics")?;
        let wanted = |series: &str| {
            series.split('{').next() == Some(&format!("farside_gateway_{name}"))
                && labels.iter().all(|(key, value)| series.contains(&format!("{key}=\"{value}\"")))
        };
        let samples = page.lines().filter_map(|line| line.rsplit_once(' '));
        samples.filter(|(series, _)| wanted(series)).map(|(_, n)| Ok(n.parse::<u64>()?)).sum()
    }

    pub fn log(&self) -> Result<String> {
        self.cluster.system().logs(&self.name)
    }
}

/// [`GatewayPod::metric`] over all of a cluster's gateways.
pub fn metric(cluster: Cluster, name: &str, labels: &[(&str, &str)]) -> Result<u64> {
    gateways(cluster)?.iter().map(|pod| pod.metric(name, labels)).sum()
}

pub fn log(cluster: Cluster) -> Result<String> {
    gateways(cluster)?.iter().map(GatewayPod::log).collect()
}

/// Ends one of farside's pods as a crash would: SIGKILL, with no chance to say goodbye.
pub fn kill(cluster: Cluster, pod: &str) -> Result<()> {
    cluster.kill_container(pod)?;
    let delete = ["delete", "pod", pod, "--force", "--grace-period=0", "--wait=false"];
    cluster.system().kubectl(&delete).run().map(drop)
}
