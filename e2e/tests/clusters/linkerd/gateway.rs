//! The controller in a pod, as the chart runs it: its probe goes through the probe Service, and the
//! commands find it by its Lease.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use farside_e2e::linkerd::GATEWAY_IDENTITY;
use farside_e2e::{EAST, Lab, WEST, exclusive_clusters, fails_with, farside_image, text};

use super::*;

/// Alone, because farside itself is not to be installed, and other tests' commands would show the Link.
#[test]
fn mirrors_and_commands_follow_the_gateways_probe() -> Result<()> {
    exclusive_clusters(|lab| {
        lab.remove_farside(&[EAST])?;
        let (mc, ns) = (Extension::install(lab, false)?, lab.namespace("l5d-probe")?);
        let (node, is_up) = (WEST.node_ip()?, Arc::new(AtomicBool::new(true)));
        let port = answer_probes(&node, Arc::clone(&is_up))?;
        let probe = json!({"path": "/ready", "port": port.to_string(), "period": "200ms"});
        // Kubernetes refuses a loopback address in Endpoints, so the name is one of CoreDNS's.
        mc.link(json!({"gatewayAddress": "gateway", "probeSpec": probe}))?;
        let resolve_to = |addresses: &[&str]| {
            let addresses: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
            mc.home.east.apply(json!({
                "apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "gateway"},
                "subsets": [{"addresses": addresses, "ports": [{"port": 1}]}],
            }))
        };
        resolve_to(&[&node])?;
        start_pod(lab, &mc, port)?;
        let web = [service(&mc, "web", "gateway"), slice("web", &[("", true)])];
        apply(
            &ns.west,
            [headless(&mc, "db"), slice("db", &[("db-0", true)])].into_iter().chain(web),
        )?;
        let listed_under = |field: &str, names: &[&str], addresses: Value| {
            Objects::when(&mc, &ns.east, &format!("{names:?} have {field}"), |now| {
                let subset =
                    json!([{field: addresses, "ports": ports(GATEWAY_PORT, GATEWAY_PORT)}]);
                names
                    .iter()
                    .try_for_each(|name| same(&now.endpoints(name)["subsets"], subset.clone()))?;
                now.root_lists("db", &["db-0"])
            })
        };
        listed_under("addresses", &["web", "db-0"], json!([{"ip": node}]))?;

        let probed = mc.home.east.get(&format!("endpoints/probe-{}", mc.cluster))?;
        assert_eq!(probed["metadata"]["labels"], json!({CLUSTER_NAME: mc.cluster}));
        assert_eq!(probed["metadata"]["annotations"], json!({IDENTITY: GATEWAY_IDENTITY}));
        mc.home.east.wait_ready("pod/controller")?;
        let pod = text(&mc.home.east.get("pod/controller")?, "/status/podIP")?;
        let admin = |path| EAST.http(&pod, 9999, path);
        assert_eq!([admin("/ping")?, admin("/ready")?], ["pong", "ok"]);
        fails_with(admin("/debug/pprof/"), "404 Not Found")?;

        let row = |alive: bool| {
            eventually(&format!("gateways says alive: {alive}"), || {
                let rows = EAST.farside(&["gateways", "-o", "json"]).json()?;
                let row = items(&rows, "").iter().find(|row| row["link"] == mc.cluster);
                let row = row.with_context(|| rows.to_string())?;
                ensure!(row["alive"] == alive, "{row}");
                Ok(row.clone())
            })
        };
        assert_eq!(row(true)?["services"], 2);
        let alive = format!("gateway_alive{{target_cluster_name=\"{}\"}} 1\n", mc.cluster);
        assert!(admin("/metrics")?.contains(&alive));
        let mirrors = EAST.farside(&["mirrors", "--link", &mc.cluster, "-o", "json"]).json()?;
        assert_eq!(mirrors[0]["pods"][0]["mirror"], format!("db-0-{}", mc.cluster));
        assert_eq!(mirrors[0]["pods"][0]["ready"], true);
        assert_eq!(faults()?, [""; 0]);

        is_up.store(false, Relaxed);
        listed_under("notReadyAddresses", &["web", "db-0"], json!([{"ip": node}]))?;
        assert_eq!(row(false)?["problem"]["reason"], "GatewayDown");
        assert!(faults()?.contains(&"GatewayDown".to_owned()));
        apply(&ns.west, [service(&mc, "late", "gateway"), slice("late", &[("", true)])])?;
        listed_under("notReadyAddresses", &["web", "late"], json!([{"ip": node}]))?;
        is_up.store(true, Relaxed);
        listed_under("addresses", &["web", "db-0", "late"], json!([{"ip": node}]))?;

        mc.apply_link(json!({"gatewayAddress": "gateway,nowhere"}))?;
        resolve_to(&[GATEWAY_IP])?;
        listed_under("addresses", &["web", "db-0"], json!([{"ip": GATEWAY_IP}]))?;
        mc.home.east.delete(&format!("secret/cluster-credentials-{}", mc.cluster))?;
        assert_eq!(row(false)?["problem"]["reason"], "MissingSecret");
        Ok(())
    })
}

fn start_pod(lab: &Lab, mc: &Extension, probe_port: u16) -> Result<()> {
    let label = || EAST.kubectl(&["label", "namespace", &mc.home.name]);
    label().arg("linkerd.io/extension=multicluster").run()?;
    let unlabel = label().arg("linkerd.io/extension-");
    lab.afterwards(|| unlabel.run().map(drop));
    let mut arguments = mc.arguments(&[HEADLESS, "-endpoint-refresh-period=1s"]);
    arguments.insert(0, "service-mirror".to_owned());
    let service = |name: String, spec: Value| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "controller"},
        "spec": {
            "serviceAccountName": "controller",
            "containers": [{
                "name": "controller",
                "image": farside_image()?,
                "args": arguments,
                "ports": [{"name": "ctrl-admin", "containerPort": 9999}],
                "securityContext": {
                    "runAsUser": 2103, "runAsGroup": 2103, "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        },
    });
    let ports = json!({"ports": [{"name": "mc-probe", "port": probe_port}]});
    let probe = service(format!("probe-{}", mc.cluster), ports);
    apply(&mc.home.east, [service("gateway".into(), json!({"clusterIP": "None"})), probe, pod])
}

/// Stands in for the gateway's admin port, on west's node.
fn answer_probes(node: &str, is_up: Arc<AtomicBool>) -> Result<u16> {
    let listener = WEST.in_network(|| Ok(TcpListener::bind((node, 0))?))?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let mut request = [0; 1024];
            let asked = socket.read(&mut request).is_ok() && request.starts_with(b"GET /ready ");
            let status = if asked && is_up.load(Relaxed) { "200 OK" } else { "503 Down" };
            write!(socket, "HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").ok();
        }
    });
    Ok(port)
}

/// The reasons of what `farside check` finds wrong.
fn faults() -> Result<Vec<String>> {
    let report: Value =
        serde_json::from_str(&EAST.farside(&["check", "-o", "json"]).output()?.stdout)?;
    let checks = items(&report, "/checks");
    ensure!(!checks.is_empty(), "check does not know the Link: {report}");
    checks
        .iter()
        .filter(|check| check["status"] != "ok")
        .map(|check| text(check, "/reason"))
        .collect()
}
