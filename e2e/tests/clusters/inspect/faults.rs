//! Breaks north in every way that `check` and `trace` know, many at a time, and reads their verdict.

use std::process::{Child, Stdio};

use farside_e2e::{
    Cmd, Context, EAST, Lab, NORTH, Namespace, Result, Value, WEST, each, eventually, exclusive,
    farside_binary, items, json, text,
};

use super::{check_finds, check_passes, exported, list, paths, peer_domain, service, trace_ends};

#[test]
fn each_fault_is_named_with_its_remedy() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace_in("faults", &[WEST, NORTH])?;
        ns.west.nginx("web", 1)?;
        ns.west.export("web")?;
        ns.west
            .apply(list(["plain", "dropped"].map(|name| exported(name, "web", 80, json!({})))))?;
        trace_ends(&ns.north, "web-0.web-west", "pod")?;
        check_passes(NORTH)?;

        a_wrong_domain()?;
        ns.north.apply(exported("back", "nothing", 80, json!({})))?;
        paths::are_reported_in_north(lab, &ns)?;
        peer_domain::resolves_in_north(lab, &ns)?;
        links_and_mirrors(lab, &ns)?;
        without_a_controller(&ns)?;
        installation(&ns)
    })
}

fn a_wrong_domain() -> Result<()> {
    let set = |domain: &str| {
        NORTH.system().patch("configmap/farside-config", json!({"data": {"clusterDomain": domain}}))
    };
    set("cluster.local")?;
    check_finds(NORTH, &[("failed WrongClusterDomain", "the cluster's is north.cluster.local")])?;
    let mirrors = NORTH.farside(&["mirrors"]).output()?;
    assert!(mirrors.stderr.contains("these names do not resolve"), "{mirrors}");
    set(&NORTH.domain())
}

fn links_and_mirrors(lab: &Lab, ns: &Namespace) -> Result<()> {
    let west = NORTH.get("clusterlink/west")?["spec"].clone();
    let link = |name: &str, field: &str, value: Value| {
        let mut spec = json!({
            "gatewayAddresses": west["gatewayAddresses"], "trustRoots": west["trustRoots"],
        });
        spec[field] = value;
        json!({
            "apiVersion": "farside.dev/v1", "kind": "ClusterLink",
            "metadata": {"name": name}, "spec": spec,
        })
    };
    NORTH.apply(list([
        link("closed", "gatewayAddresses", json!([format!("{}:4145", WEST.node_ip()?)])),
        link("nameless", "gatewayAddresses", json!(["gateway.invalid:4143"])),
        link("impostor", "headless", json!(true)),
        link("garbled", "trustRoots", json!("-----BEGIN CERTIFICATE-----\nMIIB")),
    ]))?;
    NORTH.patch("clusterlink/east", json!({"spec": {"trustRoots": west["trustRoots"]}}))?;
    let _fast_clock = Process::gateway_with_a_fast_clock()?;
    let address = format!("{}:4144", WEST.node_ip()?);
    let spec = json!({"gatewayAddresses": [address], "clients": "SameNamespace"});
    NORTH.patch("clusterlink/west", json!({"spec": spec}))?;

    let homeless = lab.namespace_in("homeless", &[WEST])?;
    homeless.west.apply(exported("web", "web", 80, json!({})))?;
    ns.north.apply(list([
        service("clash-west", "nothing", 80, json!({})),
        exported("unshared", "nothing", 80, json!({})),
    ]))?;
    ns.west.apply(exported("clash", "web", 80, json!({})))?;
    NORTH.patch("clustergrant/east", json!({"spec": {"namespaces": []}}))?;
    NORTH.patch("clustergrant/west", json!({"spec": {"namespaces": [], "services": ["no/db"]}}))?;
    NORTH.system().patch("configmap/farside-config", json!({"data": {"version": "0.0.1"}}))?;
    check_finds(
        NORTH,
        &[
            ("failed Unreachable", "link closed"),
            ("failed Unresolved", "link nameless"),
            ("failed WrongPeerName", "impostor names another cluster, west"),
            ("failed InvalidTrustRoots", "link garbled"),
            ("failed UntrustedPeer", "link east"),
            ("failed ClockSkew", "s ahead of ours"),
            ("failed MissingNamespace", &homeless.name),
            ("failed NameConflict", "clash"),
            ("warning EmptyGrant", "the grant to east"),
            ("warning NoSuchService", "no/db"),
            ("warning NotGranted", "unshared"),
            ("warning VersionDiffers", "the cluster has 0.0.1"),
            ("warning VersionDiffers", "link west"),
        ],
    )?;
    let outsider = format!("plain-west --from farside/{}", NORTH.leader()?);
    let traces = [("clash-west", "record NameConflict"), (&outsider, "caller OtherNamespace")];
    each(traces, |(args, end)| trace_ends(&ns.north, args, end))?;

    // A gateway's fault is named before the Secret's, so this needs a link that has none.
    let spec = json!({"gatewayAddresses": west["gatewayAddresses"], "kubeconfigSecret": "absent"});
    NORTH.patch("clusterlink/west", json!({"spec": spec}))?;
    check_finds(NORTH, &[("failed MissingSecret", "link west")])?;

    WEST.kubectl(&["delete", "clustergrant/north"]).run()?;
    NORTH
        .patch("clusterlink/west", json!({"spec": {"kubeconfigSecret": null, "clients": null}}))?;
    check_finds(NORTH, &[("failed NoGrant", "link west")])?;
    trace_ends(&ns.north, "plain-west", "grant NoGrant")?;
    let table = NORTH.farside(&["gateways"]).run()?;
    assert!(
        table.lines().any(|row| row.split_whitespace().take(2).eq(["west", "False"])),
        "{table}"
    );
    Ok(())
}

/// Nothing repairs or withdraws north's objects now, so each can be made to fail by itself.
fn without_a_controller(ns: &Namespace) -> Result<()> {
    NORTH.system().scale("deployment/farside-controller", 0)?;
    check_finds(
        NORTH,
        &[
            ("failed ScaledToZero", "farside-controller"),
            ("failed NoLeader", "installation"),
            ("failed NoGrant", "link west"),
            ("ok", "the gateway's certificate is valid"),
        ],
    )?;
    let links = NORTH.farside(&["gateways", "-o", "json"]).json()?;
    assert!(items(&links, "").iter().all(|link| link["alive"].is_null()), "{links}");
    let mirrors = NORTH.farside(&["mirrors"]).output()?;
    assert!(!mirrors.success() && mirrors.stderr.contains("no running controller"), "{mirrors}");
    let wait = ["wait", "--for=delete", "pods", "-l", "app.kubernetes.io/component=controller"];
    NORTH.system().kubectl(&wait).arg("--timeout=120s").run()?;

    let roots = NORTH.system().get("configmap/farside-trust-roots")?["data"].clone();
    NORTH.system().patch("configmap/farside-trust-roots", json!({"data": null}))?;
    let link = NORTH.farside(&["link", "--timeout=0s"]).output()?;
    assert!(link.stderr.contains("cannot start: the Deployment farside-controller is"), "{link}");
    NORTH.system().patch("configmap/farside-trust-roots", json!({"data": roots}))?;

    let mut grant = EAST.get("clustergrant/north")?;
    grant["metadata"] = json!({"name": "north"});
    WEST.apply(grant)?;
    ns.west.delete("service/dropped")?;
    ns.north.delete("service/web-0-west")?;
    let slices = ns.north.list("endpointslices", "kubernetes.io/service-name=short")?;
    let slice = format!("endpointslice/{}", text(&slices[0], "/metadata/name")?);
    ns.north.patch(&slice, json!({"ports": [{"name": "http", "port": 29999}]}))?;
    let traces = [
        ("plain-west", "pod"),
        ("web-0.web-west", "pod mirror MirrorMissing"),
        ("short", "route NoRoute"),
        ("dropped-west", "export NotExported"),
    ];
    each(traces, |(args, end)| trace_ends(&ns.north, args, end)).map(drop)
}

fn installation(ns: &Namespace) -> Result<()> {
    let roots = NORTH.get("clustergrant/east")?["spec"]["trustRoots"].clone();
    NORTH.patch("clusterlink/west", json!({"spec": {"trustRoots": roots}}))?;
    trace_ends(&ns.north, "plain-west", "tunnel UntrustedPeer")?;

    let system = NORTH.system();
    NORTH.kubectl(&["delete", "clusterrolebinding/farside-gateway"]).run()?;
    system.delete("rolebinding/farside-controller")?;
    let mut gateway = system.get("service/farside-gateway")?;
    gateway["metadata"] = json!({"name": "farside-gateway"});
    gateway["spec"]["loadBalancerClass"] = json!("example.com/absent");
    system.kubectl(&["delete", "service/farside-gateway"]).run()?;
    system.apply(gateway)?;
    let placement = json!({"spec": {"nodeSelector": {"absent": "true"}}});
    system.patch(
        "deployment/farside-controller",
        json!({"spec": {"replicas": 1, "template": placement}}),
    )?;
    let unpullable = json!([
        {"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "absent:1"},
        {"op": "add", "path": "/spec/template/spec/containers/0/imagePullPolicy", "value": "Never"},
    ]);
    let patch = system.kubectl(&["patch", "deployment/farside-gateway", "--type=json", "-p"]);
    patch.arg(unpullable.to_string()).run()?;
    check_finds(
        NORTH,
        &[
            ("failed RbacMissing", "farside-gateway may not list/watch services"),
            ("failed RbacMissing", "patch pods/status"),
            ("failed NoGatewayAddress", "load balancer"),
            ("failed Unschedulable", "farside-controller"),
            ("failed ImageUnavailable", "absent:1"),
        ],
    )?;

    NORTH.kubectl(&["delete", "crd/clustergrants.farside.dev"]).run()?;
    system.kubectl(&["delete", "deployment,service", "farside-gateway"]).run()?;
    check_finds(
        NORTH,
        &[
            ("failed CrdMissing", "clustergrants"),
            ("failed DeploymentMissing", "farside-gateway"),
            ("failed GatewayServiceMissing", "farside-gateway"),
        ],
    )?;
    system.delete("configmap/farside-config")?;
    check_finds(NORTH, &[("failed NotInstalled", "north")]).map(drop)
}

/// Ended when dropped.
struct Process(Child, #[expect(dead_code, reason = "kept until the end")] tempfile::NamedTempFile);

impl Process {
    /// West's real gateway, on its node's port 4144 and ten minutes ahead: the lab has one clock.
    fn gateway_with_a_fast_clock() -> Result<Self> {
        let kubeconfig = tempfile::NamedTempFile::new()?;
        let view = WEST.kubectl(&["config", "view", "--minify", "--flatten"]).run()?;
        std::fs::write(&kubeconfig, view)?;
        let files = Cmd::new("dpkg-query").args(["--listfiles", "libfaketime"]).run()?;
        let library = files.lines().find(|file| file.ends_with("libfaketimeMT.so.1"));
        let preload = format!("LD_PRELOAD={}", library.context("libfaketime is not installed")?);
        let gateway = WEST
            .program("env")
            .env("KUBECONFIG", kubeconfig.path())
            .args([&preload, "FAKETIME=+10m", "FAKETIME_DONT_FAKE_MONOTONIC=1"])
            .arg(farside_binary())
            .args(["gateway", "--cluster-name=west", "--cluster-domain", &WEST.domain()])
            .args(["--port=4144", "--admin-port=9991", "--pod-name=none", "--log-level=error"]);
        let process = Self(gateway.into_command().stdin(Stdio::null()).spawn()?, kubeconfig);
        eventually("the extra gateway is ready", || WEST.http("127.0.0.1", 9991, "/ready"))?;
        Ok(process)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
