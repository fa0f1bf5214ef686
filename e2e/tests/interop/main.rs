//! East, which has no mesh, reaches west's pods through the real linkerd2-proxy.

mod control_plane;
mod mesh;

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::time::Duration;

use farside_e2e::{
    Cmd, EAST, Lab, NORTH, Namespace, Result, Value, WEST, condition, each, ensure, eventually,
    eventually_eq, exclusive_clusters, fails_with, json, text,
};

use self::mesh::{IDENTITY, Mesh};

#[test]
fn a_client_with_no_mesh_reaches_its_pod_through_linkerds_gateway() -> Result<()> {
    exclusive_clusters(|lab| {
        let (mesh, ns) = (Mesh::start(lab)?, namespace(lab)?);
        start_nginx(&ns)?;
        install(lab)?.run()?;
        an_issuer_outside_the_mesh_is_named(&mesh)?;
        install_under_the_anchor(lab, &mesh)?;
        link(&mesh).run()?;

        ns.east.client("curl")?;
        for pod in ["nginx-set-0", "nginx-set-1"] {
            let host = format!("{pod}.nginx-svc-west");
            eventually_eq(&format!("{host} answers"), pod, || ns.east.curl("curl", &host))?;
        }
        let name = format!("{}:80", ns.east.dns_name("nginx-set-0.nginx-svc-west"));
        let trace = EAST.farside(&["trace", &name]).run()?;
        assert!(trace.contains("Linkerd's gateway"), "{trace}");

        streams_are_opaque(&ns)?;
        the_proxy_read_the_test_vectors(&mesh)?;
        a_wrong_identity_is_named(&ns)
    })
}

/// Its name is fixed, because it is part of the test vectors.
fn namespace(lab: &Lab) -> Result<Namespace> {
    let name = "interop".to_owned();
    each([EAST, WEST], |cluster| {
        cluster.kubectl(&["delete", "namespace", &name, "--ignore-not-found"]).run()?;
        lab.create_namespace(cluster, &name)
    })?;
    let [east, west, north] = [EAST, WEST, NORTH].map(|cluster| cluster.namespace(&name));
    Ok(Namespace { name, east, west, north })
}

fn start_nginx(ns: &Namespace) -> Result<()> {
    let manifest = include_str!("../../src/nginx.yaml").replace("$replicas", "2");
    let (service, pods) = manifest.split_once("---").unwrap_or_default();
    let service = service.replace("{name: $name}", "{name: nginx-svc}");
    let pods = pods.replace("serviceName: $name", "serviceName: nginx-svc");
    ns.west.apply(format!("{service}---{pods}").replace("$name", "nginx-set"))?;
    let labels = json!({"mirror.linkerd.io/exported": "true"});
    ns.west.patch("service/nginx-svc", json!({"metadata": {"labels": labels}}))
}

fn link(mesh: &Mesh) -> Cmd {
    WEST.farside(&["link", "--into", "east", "--gateway-protocol", "linkerd"]).args([
        "--linkerd-namespace",
        &mesh.home.name,
        "--gateway-namespace",
        &mesh.home.name,
    ])
}

/// Both by the command and, in a link that was applied all the same, by the proxy's own verdict.
fn an_issuer_outside_the_mesh_is_named(mesh: &Mesh) -> Result<()> {
    let refused = link(mesh).output()?;
    assert!(!refused.success() && refused.stderr.contains("do not chain to"), "{refused}");

    let printed = WEST.farside(&["link", "--gateway-protocol", "linkerd"]);
    let home = &mesh.home.name;
    let printed = printed.args(["--linkerd-namespace", home, "--gateway-namespace", home]).run()?;
    assert!(printed.contains(IDENTITY) && printed.contains(&mesh.gateway_address()?));
    EAST.apply(printed)?;
    let down = wait_until_down("RefusedByPeer")?;
    assert!(text(&down, "/message")?.contains("trust anchors"));
    Ok(())
}

/// The command that installs farside in east, which is left bare for it.
fn install(lab: &Lab) -> Result<Cmd> {
    lab.remove_farside(&[EAST])?;
    Ok(EAST
        .farside(&["install", "--apply", "--cluster-name", "east", "--gateway-replicas", "1"])
        .args(["--cluster-domain", &EAST.domain(), "--image", &farside_e2e::farside_image()?]))
}

fn install_under_the_anchor(lab: &Lab, mesh: &Mesh) -> Result<()> {
    let (mut install, issuer) = (install(lab)?, mesh::ca("east", Some(&mesh.anchor))?);
    for (flag, pem) in [
        ("--issuer-cert", issuer.pem()),
        ("--issuer-key", issuer.key().serialize_pem()),
        ("--trust-roots", mesh.anchor.pem()),
    ] {
        let file = mesh.files.path().join(flag.trim_start_matches('-'));
        fs::write(&file, pem)?;
        install = install.arg(flag).arg(file);
    }
    install.run().map(drop)
}

/// A server that speaks first, a half-close after megabytes, and a reset that stays one.
fn streams_are_opaque(ns: &Namespace) -> Result<()> {
    let node = WEST.node_ip()?;
    let server = WEST.in_network(|| Ok(TcpListener::bind((node.as_str(), 0))?))?;
    let metadata = json!({"name": "raw", "labels": {"mirror.linkerd.io/exported": "true"}});
    let subset =
        json!({"addresses": [{"ip": node}], "ports": [{"port": server.local_addr()?.port()}]});
    ns.west.apply(json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 7}]}},
        {"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": [subset]},
    ]}))?;
    std::thread::spawn(move || {
        for mut socket in server.incoming().flatten() {
            let mut heard = Vec::new();
            match socket.write_all(b"hello").and_then(|()| socket.read_to_end(&mut heard)) {
                Ok(0) => socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO)).ok(),
                Ok(_) => socket.write_all(&heard).ok(),
                Err(_) => None,
            };
        }
    });
    let greeted = || {
        eventually("the server greets", || {
            let mut socket = ns.east.connect("raw-west", 7)?;
            socket.set_read_timeout(Some(Duration::from_secs(30)))?;
            let mut greeting = [0; 5];
            socket.read_exact(&mut greeting)?;
            ensure!(&greeting == b"hello");
            Ok(socket)
        })
    };

    let (mut socket, mut echoed) = (greeted()?, Vec::new());
    let sent: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(8 << 20).collect();
    socket.write_all(&sent)?;
    socket.shutdown(Shutdown::Write)?;
    socket.read_to_end(&mut echoed)?;
    assert!(echoed == sent, "{} of {} bytes came back", echoed.len(), sent.len());

    let mut socket = greeted()?;
    socket.shutdown(Shutdown::Write)?;
    assert_eq!(
        socket.read(&mut [0]).map_err(|error| error.kind()),
        Err(ErrorKind::ConnectionReset)
    );
    Ok(())
}

fn the_proxy_read_the_test_vectors(mesh: &Mesh) -> Result<()> {
    let metrics = mesh.admin("/metrics")?;
    let headers: Vec<_> =
        metrics.lines().filter(|line| line.contains("transport_header")).collect();
    for vector in include_str!("../../../crates/linkerd/src/accepted-headers.txt").lines().skip(1) {
        let mut fields = vector.split([':', ' ']);
        let labels = [
            format!("target_name={:?}", fields.next().unwrap_or_default()),
            format!("target_port={:?}", fields.next().unwrap_or_default()),
            r#"client_id="east.farside.internal""#.to_owned(),
        ];
        let counted = |line: &&str| labels.iter().all(|label| line.contains(label));
        assert!(headers.iter().any(counted), "{labels:?} are not in {headers:#?}");
    }
    Ok(())
}

fn a_wrong_identity_is_named(ns: &Namespace) -> Result<()> {
    let (host, before) = ("nginx-set-0.nginx-svc-west", ns.east.list("services", "")?);
    EAST.patch("clusterlink/west", json!({"spec": {"gatewayIdentity": "wrong.example"}}))?;
    let down = wait_until_down("WrongGatewayIdentity")?;
    assert!(text(&down, "/message")?.contains("wrong.example"));
    eventually("connections are refused", || {
        fails_with(ns.east.who_answers(host, 80), "reset by peer")
    })?;
    assert_eq!(ns.east.list("services", "")?, before);

    EAST.patch("clusterlink/west", json!({"spec": {"gatewayIdentity": IDENTITY}}))?;
    EAST.wait_connected(WEST)?;
    eventually_eq("the pod answers again", "nginx-set-0", || ns.east.who_answers(host, 80))
}

fn wait_until_down(reason: &str) -> Result<Value> {
    eventually(&format!("the link says {reason}"), || {
        let connected = condition(&EAST.get("clusterlink/west")?, "Connected").clone();
        ensure!(connected["reason"] == reason, "it says {connected}");
        Ok(connected)
    })
}
