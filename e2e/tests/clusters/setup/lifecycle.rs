//! One cluster from before its first install to after its uninstall. The steps build on each other,
//! because each install costs the lab some seconds.

use base64::prelude::{BASE64_STANDARD, Engine};
use farside_e2e::*;

use super::{on_terminal, progress, refused, remains, wait_disconnected, wait_reachable};

#[test]
fn a_cluster_is_installed_linked_upgraded_and_removed() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace_in("life", &[WEST, NORTH])?;
        ns.west.nginx("web", 1)?;
        ns.west.export("web")?;
        wait_reachable(&ns.north, WEST)?;

        a_forced_uninstall_removes_just_what_is_its_own(&ns)?;
        a_bare_cluster_is_refused_and_left_bare()?;
        two_administrators_link_their_clusters(&ns)?;
        a_second_link_keeps_what_the_operator_set(&ns)?;
        an_upgrade_keeps_everything(&ns)?;
        the_gateway_address_follows_its_service()?;
        the_catalog_can_come_from_the_api_server(&ns)?;
        super::linkerd_link::a_second_link_keeps_its_protocol_and_credentials(lab)?;
        unlink_and_revoke_remove_all_of_theirs(&ns)
    })
}

fn link(flags: &[&str]) -> Cmd {
    WEST.farside(&["link", "--into", "north"]).args(flags)
}

fn a_forced_uninstall_removes_just_what_is_its_own(ns: &Namespace) -> Result<()> {
    let mirror = ns.north.get("service/web-0-west")?;
    let (labels, annotations) = (&mirror["metadata"]["labels"], &mirror["metadata"]["annotations"]);
    ns.north.apply(json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"name": "users-copy", "labels": labels, "annotations": annotations},
        "spec": {"ports": [{"port": 80}]},
    }))?;
    // These mirrors then have no owner that would take them along.
    NORTH.kubectl(&["delete", "clusterlink/west", "--cascade=orphan"]).run()?;
    let said = progress(NORTH.farside(&["uninstall", "--force"]))?;
    assert!(said.contains("east, west will lose access"), "{said}");
    eventually_eq("only the copy is left", ["service/users-copy"], || remains(NORTH))?;
    ns.north.delete("service/users-copy")?;
    progress(WEST.farside(&["revoke", "north"])).map(drop)
}

fn a_bare_cluster_is_refused_and_left_bare() -> Result<()> {
    let missing = &["farside is not installed in context \"north\""];
    refused(link(&[]), missing)?;
    for command in ["link", "allow", "unlink west", "revoke west", "uninstall"] {
        refused(NORTH.farside(&[]).args(command.split(' ')), missing)?;
    }
    let install = || NORTH.farside(&["install", "--apply", "--cluster-name=north", "--image=a"]);
    refused(
        install().arg("--set=gateway.resources.limits.cpu=1m"),
        &["would refuse the Deployment"],
    )?;
    refused(install().arg("--set=clusterDomain=cluster.local"), &["has \"north.cluster.local\""])?;
    assert_eq!(remains(NORTH)?, [""; 0]);
    refused(install().arg("--set=gateway.service.nodePort=1"), &["not in the valid range"])?;
    eventually_eq("its namespace goes again", [""; 0], || remains(NORTH))?;
    assert_eq!(WEST.system().find("clustergrant/north")?, None);
    Ok(())
}

fn two_administrators_link_their_clusters(ns: &Namespace) -> Result<()> {
    let install = NORTH.farside(&["install", "--cluster-name=north", "--image", &farside_image()?]);
    let settings = ["gateway.drainSeconds=1", "controller.replicas=1", "gateway.podLabels.era=old"];
    let install = install.args(settings.map(|setting| format!("--set={setting}")));
    let manifests =
        install.args(["--gateway-service-type=NodePort", "--gateway-replicas=1"]).run()?;
    NORTH.apply(manifests)?;
    let config = NORTH.system().get("configmap/farside-config")?;
    assert_eq!(config["data"]["clusterDomain"], NORTH.domain());

    let grant = NORTH.farside(&["allow", "--namespaces", &ns.name]).run()?;
    let link = WEST.farside(&["link"]).run()?;
    for handed_over in [&grant, &link] {
        assert!(
            !handed_over.contains("PRIVATE") && !handed_over.contains("token"),
            "{handed_over}"
        );
    }
    NORTH.apply(link)?;
    let refusal = wait_disconnected(NORTH, WEST, "NoGrant")?;
    assert!(text(&refusal, "/message")?.contains("farside allow"), "{refusal}");
    assert_eq!(ns.north.find("service/web-west")?, None);
    WEST.apply(grant)?;
    wait_reachable(&ns.north, WEST)
}

fn a_second_link_keeps_what_the_operator_set(ns: &Namespace) -> Result<()> {
    let spec = || Ok::<_, anyhow::Error>(NORTH.get("clusterlink/west")?["spec"].clone());
    let mut expected = spec()?;
    let flags = "--selector=!hidden --namespace-map=a=b --create-namespaces --names=a/b=c \
                 --headless=true --retain-pod-addresses-for=1h --copy-labels=team,tier \
                 --copy-annotations=note --mirror-labels=x=1,y=2 --original-names=a/* \
                 --namespace-labels=z=1 --clients=Any --max-services=900 --services=a/b";
    let said = progress(link(&[]).args(flags.split(' ')))?;
    assert!(said.contains(&format!("west will share with north: {ns}/web\n")), "{said}");
    assert!(said.contains("names a/b, which west does not have"), "{said}");
    NORTH.patch("clusterlink/west", json!({"spec": {"maxServicesPerNamespace": 80}}))?;
    progress(link(&["--mirror-labels=y=3", "--copy-annotations="]))?;
    progress(NORTH.farside(&["allow", "--into", "west"]))?;

    let set = json!({
        "selector": {"matchExpressions": [{"key": "hidden", "operator": "DoesNotExist"}]},
        "namespaceMap": {"a": "b"}, "createNamespaces": true, "names": {"a/b": "c"},
        "headless": true, "retainPodAddressesFor": "1h", "copyLabels": ["team", "tier"],
        "mirrorLabels": {"y": "3"}, "originalNames": ["a/*"], "clients": "Any",
        "namespaceLabels": {"z": "1"}, "maxServices": 900, "maxServicesPerNamespace": 80,
    });
    for (field, value) in set.as_object().into_iter().flatten() {
        expected[field] = value.clone();
    }
    assert_eq!(spec()?, expected);
    let grant = &WEST.get("clustergrant/north")?["spec"];
    assert_eq!(json!([grant["namespaces"], grant["services"]]), json!([[ns.name], ["a/b"]]));
    Ok(())
}

fn an_upgrade_keeps_everything(ns: &Namespace) -> Result<()> {
    let kept = || -> Result<Value> {
        let slices = ns.north.list("endpointslices", "kubernetes.io/service-name=web-0-west")?;
        let mirror = ns.north.get("service/web-0-west")?;
        Ok(json!({
            "ca": NORTH.system().get("secret/farside-ca")?["data"],
            "link": NORTH.get("clusterlink/west")?["metadata"]["uid"],
            "mirror": [mirror["metadata"]["uid"], mirror["spec"]],
            "route": slices[0]["ports"],
            "service": NORTH.system().get("service/farside-gateway")?["spec"],
        }))
    };
    let before = kept()?;
    NORTH.system().apply(json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"name": "farside-gateway"}, "spec": {"podSelector": {}, "ingress": [{}]},
    }))?;
    let values = workspace().join("chart/values.yaml");
    let stock = NORTH.farside(&["install", "--apply"]).arg("-f").arg(values);
    refused(stock, &["clusterDomain", "has \"north.cluster.local\""])?;
    let upgrade = ["install", "--apply", "--set=logFormat=json", "--set=gateway.podLabels=null"];
    let said = progress(
        NORTH.farside(&upgrade).arg("--set=controller.podDisruptionBudget.enabled=false"),
    )?;
    let again =
        NORTH.kubectl(&["apply", "-f", "-"]).stdin(NORTH.farside(&["install"]).run()?).output()?;
    assert!(again.success() && again.stderr.is_empty(), "kubectl can take over again: {again}");
    assert!(said.contains("farside runs in context \"north\" as north"), "{said}");
    assert_eq!(kept()?, before);
    wait_reachable(&ns.north, WEST)?;

    let gateway = &NORTH.system().get("deployment/farside-gateway")?["spec"];
    assert_eq!(gateway["replicas"], 1, "earlier settings stay");
    assert_eq!(gateway["template"]["metadata"]["labels"]["era"], Value::Null);
    assert_eq!(NORTH.system().find("poddisruptionbudget/farside-controller")?, None);
    NORTH.system().get("networkpolicy/farside-gateway").context("the operator's own stays")?;
    let logs = eventually("the new controller leads", || {
        let logs = NORTH.system().logs(&NORTH.leader()?)?;
        ensure!(logs.starts_with('{'), "{logs}");
        Ok(logs)
    })?;
    for line in logs.lines() {
        assert!(serde_json::from_str::<Value>(line)?["level"].is_string(), "{line}");
    }
    Ok(())
}

fn the_gateway_address_follows_its_service() -> Result<()> {
    let back = |flags: &[&str]| NORTH.farside(&["link", "--into", "west"]).args(flags);
    let addresses = || WEST.get("clusterlink/north").map(|l| l["spec"]["gatewayAddresses"].clone());
    let service = || NORTH.system().get("service/farside-gateway");
    let node_port = format!("{}:{}", NORTH.node_ip()?, service()?["spec"]["ports"][0]["nodePort"]);

    // West still pins the CA of the earlier installation, and that one's load balancer.
    let said = progress(back(&["--gateway-addresses="]))?;
    assert!(
        said.contains("will replace them") && said.contains("west is connected to north"),
        "{said}"
    );
    assert_eq!(addresses()?, json!([node_port]));

    let closed = format!("{}:9", NORTH.node_ip()?);
    progress(back(&["--gateway-addresses", &closed, "--no-wait"]))?;
    wait_disconnected(WEST, NORTH, "Unreachable")?;
    let failed = &["not connected", "waiting for west to connect to north", &closed];
    let said = refused(back(&["--timeout=1s"]), failed)?;
    assert!(said.contains("\n  waiting for west to connect to north"), "{said}");
    assert_eq!(addresses()?, json!([closed]), "the operator's choice stays");

    // No balancer of the lab's has this class, so the test plays one that gives hostnames.
    let install =
        ["install", "--apply", "--gateway-service-type=LoadBalancer", "--gateway-port=443"];
    progress(
        NORTH.farside(&install).arg("--set=gateway.service.loadBalancerClass=example.com/none"),
    )?;
    let look_again = ["--gateway-addresses=", "--timeout=1s", "--no-wait"];
    refused(back(&look_again), &["waiting for the gateway address of north", "NodePort"])?;
    for (hostname, flags) in [("old.invalid", &look_again[..]), ("new.invalid", &["--no-wait"])] {
        let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": hostname}]}}});
        let patch =
            ["patch", "service/farside-gateway", "--subresource=status", "--type=merge", "-p"];
        NORTH.system().kubectl(&patch).arg(status.to_string()).run()?;
        progress(back(flags))?;
        assert_eq!(addresses()?, json!([format!("{hostname}:443")]));
    }
    Ok(())
}

fn the_catalog_can_come_from_the_api_server(ns: &Namespace) -> Result<()> {
    let server = format!("https://{}:6443", WEST.node_ip()?);
    progress(link(&["--discovery=api", "--api-server-address", &server]))?;
    let secret = "secret/farside-kubeconfig-west";
    let stored = text(&NORTH.system().get(secret)?, "/data/kubeconfig")?;
    let mut config = parse_yaml(&String::from_utf8(BASE64_STANDARD.decode(&stored)?)?)?.remove(0);
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, config.to_string())?;
    for (action, expected) in [
        ("watch endpointslices -A", "yes"),
        ("get clustergrants/north", "yes"),
        ("get clustergrants/east", "no"),
        ("list secrets -n farside", "no"),
        ("list pods -A", "no"),
        ("update services -A", "no"),
    ] {
        let ask = Cmd::new("kubectl").env("KUBECONFIG", file.path()).args(["auth", "can-i"]);
        assert_eq!(ask.args(action.split(' ')).output()?.stdout.trim(), expected, "{action}");
    }

    let closed = format!("--gateway-addresses={}:9", WEST.node_ip()?);
    progress(link(&[&closed, "--no-wait"]))?;
    wait_disconnected(NORTH, WEST, "Unreachable")?;
    progress(link(&["--gateway-addresses="]))?;

    let version = "client.authentication.k8s.io/v1";
    let exec = json!({"apiVersion": version, "command": "/farside", "args": ["--version"]});
    config["users"][0]["user"] = json!({"exec": exec});
    NORTH.system().patch(secret, json!({"stringData": {"kubeconfig": config.to_string()}}))?;
    wait_disconnected(NORTH, WEST, "UnsafeKubeconfig")?;

    // The link stays as it is, so only the Secret's change can bring it back.
    WEST.system().kubectl(&["delete", "secret/farside-reader-north"]).run()?;
    progress(link(&[]))?;
    assert_ne!(text(&NORTH.system().get(secret)?, "/data/kubeconfig")?, stored, "a new token");
    ns.west.kubectl(&["create", "service", "clusterip", "late", "--tcp=80"]).run()?;
    ns.west.export("late")?;
    eventually("a new export is mirrored", || ns.north.get("service/late-west"))?;
    wait_reachable(&ns.north, WEST)
}

fn unlink_and_revoke_remove_all_of_theirs(ns: &Namespace) -> Result<()> {
    let shown = on_terminal("revoke north --context west", "y")?;
    assert!(shown.success() && shown.stdout.contains("[y/N]"), "{shown}");
    let kinds = "clustergrants,clusterroles,clusterrolebindings,serviceaccounts,secrets";
    let left = WEST.system().kubectl(&["get", kinds, "-o=name"]).run()?;
    assert!(left.contains("east") && !left.contains("north"), "{left}");
    eventually("north notices", || {
        let link = NORTH.get("clusterlink/west")?;
        // The grant, the role and the token go at once, and north may miss any of them first.
        let reason = text(condition(&link, "Connected"), "/reason")?;
        ensure!(["NoGrant", "ApiForbidden", "ApiUnauthorized"].contains(&&*reason), "{link}");
        Ok(())
    })?;

    let shown = on_terminal("unlink west --context north --yes", "")?;
    assert!(shown.success() && !shown.stdout.contains("[y/N]"), "{shown}");
    assert_eq!(ns.north.list("services", "")?, [Value::Null; 0]);
    assert_eq!(NORTH.system().find("secret/farside-kubeconfig-west")?, None);
    progress(NORTH.farside(&["uninstall"]))?;
    assert_eq!(remains(NORTH)?, [""; 0]);
    Ok(())
}
