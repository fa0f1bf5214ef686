//! `farside service-mirror` in the place of Linkerd's controller, under Linkerd's RBAC.

mod adoption;
mod faults;
mod federation;
mod gateway;
mod mirrors;

use farside_e2e::linkerd::{Extension, GATEWAY_IP, GATEWAY_PORT};
use farside_e2e::{Context, Result, Space, Value, ensure, eventually, items, json};

const HEADLESS: &str = "-enable-headless-services";
const MIRRORED: &str = "mirror.linkerd.io/mirrored-service";
const CLUSTER_NAME: &str = "mirror.linkerd.io/cluster-name";
const ROOT: &str = "mirror.linkerd.io/headless-mirror-svc-name";
const REMOTE_NAME: &str = "mirror.linkerd.io/remote-svc-fq-name";
const REMOTE_VERSION: &str = "mirror.linkerd.io/remote-resource-version";
const IDENTITY: &str = "mirror.linkerd.io/remote-gateway-identity";
const REMOTE_DISCOVERY: &str = "multicluster.linkerd.io/remote-discovery";

/// A Service without a selector, on ports 555 and 666, that the Link selects as `mode`.
fn service(mc: &Extension, name: &str, mode: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"name": name, "labels": {mc.label(): mode}},
        "spec": {"ports": ports(555, 666)},
    })
}

fn headless(mc: &Extension, name: &str) -> Value {
    let mut service = service(mc, name, "gateway");
    service["spec"]["clusterIP"] = json!("None");
    service
}

/// A Service's endpoints, by hostname and readiness. An empty hostname is none.
fn slice(service: &str, pods: &[(&str, bool)]) -> Value {
    let endpoint = |(number, (hostname, ready)): (usize, &(&str, bool))| {
        let hostname = Some(hostname).filter(|hostname| !hostname.is_empty());
        let address = format!("198.51.100.{}", number + 1);
        json!({"addresses": [address], "hostname": hostname, "conditions": {"ready": ready}})
    };
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
        "endpoints": pods.iter().enumerate().map(endpoint).collect::<Vec<_>>(),
        "ports": ports(555, 666),
    })
}

fn ports(one: u16, two: u16) -> Value {
    json!([
        {"name": "one", "port": one, "protocol": "TCP"},
        {"name": "two", "port": two, "protocol": "TCP"},
    ])
}

fn gateway_subsets() -> Value {
    json!([{"addresses": [{"ip": GATEWAY_IP}], "ports": ports(GATEWAY_PORT, GATEWAY_PORT)}])
}

fn apply(space: &Space, objects: impl IntoIterator<Item = Value>) -> Result<()> {
    let objects: Vec<_> = objects.into_iter().collect();
    space.apply(json!({"apiVersion": "v1", "kind": "List", "items": objects}))
}

/// A namespace's Services and Endpoints at one moment.
struct Objects {
    suffix: String,
    all: Vec<Value>,
}

impl Objects {
    /// Waits until `holds` is content with them.
    fn when(
        mc: &Extension,
        space: &Space,
        what: &str,
        holds: impl Fn(&Self) -> Result<()>,
    ) -> Result<Self> {
        eventually(what, || {
            let all = space.list("services,endpoints", "")?;
            let objects = Self { suffix: format!("-{}", mc.cluster), all };
            holds(&objects).map(|()| objects)
        })
    }

    /// The mirror of `name`, which is null if there is none.
    fn service(&self, name: &str) -> &Value {
        self.named("Service", &format!("{name}{}", self.suffix))
    }

    fn endpoints(&self, name: &str) -> &Value {
        self.named("Endpoints", &format!("{name}{}", self.suffix))
    }

    fn named(&self, kind: &str, name: &str) -> &Value {
        let wanted = |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == name;
        self.all.iter().find(wanted).unwrap_or(&Value::Null)
    }

    fn address(&self, name: &str) -> &Value {
        &self.service(name)["spec"]["clusterIP"]
    }

    /// Whether the root's ready addresses are exactly these pods, each at its mirror's address.
    fn root_lists(&self, root: &str, pods: &[&str]) -> Result<()> {
        let subsets = items(self.endpoints(root), "/subsets");
        let mut found: Vec<_> = subsets.iter().flat_map(|s| items(s, "/addresses")).collect();
        found.sort_by_key(|address| address["hostname"].as_str());
        let wanted = pods.iter().map(|pod| json!({"hostname": pod, "ip": self.address(pod)}));
        same(&json!(found), wanted.collect())
    }
}

fn same(found: &Value, wanted: Value) -> Result<()> {
    ensure!(*found == wanted, "found {found}, not {wanted}");
    Ok(())
}

/// Waits until the Link's status gives `reason` for a remote Service, and returns that condition.
fn status(mc: &Extension, list: &str, space: &Space, name: &str, reason: &str) -> Result<Value> {
    eventually(&format!("the status of {name} is {reason}"), || {
        let link = mc.stored_link()?;
        let remote =
            json!({"group": "core", "kind": "Service", "name": name, "namespace": space.name});
        let entry = items(&link["status"][list], "").iter().find(|e| e["remoteRef"] == remote);
        let condition = &entry.with_context(|| link["status"].to_string())?["conditions"][0];
        ensure!(condition["reason"] == reason, "it is {condition}");
        Ok(condition.clone())
    })
}
