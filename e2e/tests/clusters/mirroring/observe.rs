//! What a client and an operator see of mirrors, and small manifests to provoke it.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use farside_e2e::{
    Cluster, Context, EAST, Result, Space, Value, ensure, eventually, eventually_eq, items, json,
    text,
};

pub const OURS: &str = "app.kubernetes.io/managed-by=farside";

/// The address of each of our Services, or `None`.
pub fn addresses(space: &Space) -> Result<BTreeMap<String, String>> {
    let services = space.list("services", OURS)?;
    services.iter().map(|s| Ok((text(s, "/metadata/name")?, text(s, "/spec/clusterIP")?))).collect()
}

pub fn wait_for_mirrors(space: &Space, names: &[&str]) -> Result<()> {
    eventually_eq(&format!("the mirrors in {space}"), names, || {
        Ok(addresses(space)?.into_keys().collect::<Vec<_>>())
    })
}

/// The pod and the port of it that answer, as `web-0:80`.
pub fn answer(space: &Space, host: &str, port: u16) -> Result<String> {
    answer_on(space.connect(host, port)?)
}

pub fn answer_on(mut stream: TcpStream) -> Result<String> {
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let port = response.lines().find_map(|line| line.strip_prefix("X-Port: "));
    Ok(format!("{}:{}", response.lines().last().unwrap_or(""), port.context("no answer")?))
}

/// Waits until a name answers. No other pod may ever do so.
pub fn reaches(space: &Space, host: &str, port: u16, expected: &str) -> Result<()> {
    let found =
        eventually(&format!("{host}:{port} answers in {space}"), || answer(space, host, port))?;
    ensure!(found == expected, "{host}:{port} in {space} reached {found}, not {expected}");
    Ok(())
}

pub fn has_no_record(space: &Space, host: &str) -> Result<()> {
    eventually_eq(&format!("{host} leaves DNS in {space}"), 0, || Ok(space.dig("A", host)?.len()))
}

/// Waits until east's problems and warnings for one remote namespace are these `service reason` pairs.
pub fn wait_for_findings(link: &str, namespace: &str, expected: &[&str]) -> Result<()> {
    eventually_eq(&format!("the findings for {link}/{namespace}"), expected, || {
        let rows = EAST.farside(&["mirrors", "--link", link, "-o", "json"]).json()?;
        let mut found = Vec::new();
        for row in items(&rows, "").iter().filter(|row| row["source"]["namespace"] == namespace) {
            for finding in items(row, "/problems").iter().chain(items(row, "/warnings")) {
                found.push(format!("{} {}", text(row, "/source/name")?, text(finding, "/reason")?));
            }
        }
        Ok(found)
    })
}

/// How often the leading controller has written anything but its Lease.
pub fn writes(cluster: Cluster) -> Result<u64> {
    let address =
        text(&cluster.system().get(&format!("pod/{}", cluster.leader()?))?, "/status/podIP")?;
    let metrics = cluster.http(&address, 9990, "/metrics")?;
    let counters = metrics.lines().filter(|line| line.starts_with("farside_api_writes_total"));
    counters.map(|line| Ok(line.rsplit(' ').next().unwrap_or("").parse::<u64>()?)).sum()
}

/// Keeps what earlier tests left in the peers out of east's links. For exclusive tests.
pub fn import_only(namespaces: &[&str]) -> Result<()> {
    let grant = json!({"spec": {"namespaces": namespaces}});
    EAST.peers().try_for_each(|peer| peer.patch("clustergrant/east", grant.clone()))
}

pub fn list(items: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

/// An exported Service with this spec.
pub fn service(name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"farside.dev/exported": "true"}});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
}

pub fn plain(name: &str) -> Value {
    service(name, json!({"ports": [{"name": "http", "port": 80}]}))
}

pub fn headless(name: &str) -> Value {
    service(name, json!({"clusterIP": "None", "ports": [{"name": "http", "port": 80}]}))
}

pub fn unexported(mut service: Value) -> Value {
    service["metadata"]["labels"] = Value::Null;
    service
}

pub fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

/// A hand-written slice of `(hostname, address)` pairs. An empty hostname is none.
pub fn slice(name: &str, service: &str, endpoints: &[(&str, &str)]) -> Value {
    let endpoint = |(hostname, address): &(&str, &str)| json!({"hostname": Some(hostname).filter(|h| !h.is_empty()), "addresses": [address]});
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
        "addressType": if endpoints.iter().any(|(_, address)| address.contains(':')) { "IPv6" } else { "IPv4" },
        "ports": [{"name": "http", "port": 80}],
        "endpoints": endpoints.iter().map(endpoint).collect::<Vec<_>>(),
    })
}

/// An nginx pod with the label `app` and a DNS name under the Service `app`. Its port `web` is `web`.
pub fn pod(name: &str, app: &str, web: u16) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": app}},
        "spec": {
            "hostname": name, "subdomain": app, "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false,
            "containers": [{"name": "nginx", "image": "tools:lab", "ports": [{"name": "web", "containerPort": web}]}],
        },
    })
}

pub fn pod_ip(space: &Space, name: &str) -> Result<String> {
    space.wait_ready(&format!("pod/{name}"))?;
    text(&space.get(&format!("pod/{name}"))?, "/status/podIP")
}
