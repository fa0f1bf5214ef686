//! The objects that Linkerd's destination controller expects, through every kind of change.

use farside_e2e::linkerd::GATEWAY_IDENTITY;
use farside_e2e::{EAST, WEST, eventually_eq, shared_clusters, text};

use super::*;

#[test]
fn an_ordinary_mirror_follows_its_service() -> Result<()> {
    shared_clusters(|lab| {
        let (mc, ns) = (Extension::install(lab, false)?, lab.namespace("l5d-plain")?);
        let evil = json!(["evil.linkerd/*", "evil", "config.linkerd.io/*"]);
        mc.link(json!({"excludedLabels": evil, "excludedAnnotations": evil}))?;
        let mut web = service(&mc, "web", "gateway");
        for key in ["good", "evil", "evil.linkerd/a"] {
            web["metadata"]["labels"][key] = json!("yes");
            web["metadata"]["annotations"][key] = json!("yes");
        }
        web["metadata"]["annotations"]["config.linkerd.io/opaque-ports"] = json!("555");
        web["metadata"]["annotations"]["service.kubernetes.io/topology-mode"] = json!("Auto");
        web["spec"]["ports"][1]["targetPort"] = json!("admin");
        let others = [service(&mc, "private", "no"), service(&mc, "taken", "gateway")];
        apply(&ns.west, [web, slice("web", &[("", true)])].into_iter().chain(others))?;
        ns.east.apply(service(&mc, &format!("taken-{}", mc.cluster), "no"))?;
        let controller = mc.start(&[])?;
        let when = |what, holds: &dyn Fn(&Objects) -> _| Objects::when(&mc, &ns.east, what, holds);

        let first = when("web is mirrored", &|now| {
            ensure!(now.address("web").is_string());
            same(&now.endpoints("web")["subsets"], gateway_subsets())
        })?;
        let remote = ns.west.get("service/web")?;
        let (mirror, endpoints) = (first.service("web"), first.endpoints("web"));
        let labels = json!({MIRRORED: "true", CLUSTER_NAME: mc.cluster, "good": "yes"});
        assert_eq!(mirror["metadata"]["labels"], labels);
        assert_eq!(endpoints["metadata"]["labels"], labels);
        assert_eq!(
            mirror["metadata"]["annotations"],
            json!({
                REMOTE_NAME: ns.west.dns_name("web"),
                REMOTE_VERSION: remote["metadata"]["resourceVersion"],
                "config.linkerd.io/opaque-ports": "555",
                "good": "yes",
                "farside.dev/excluded": "c4ec079b",
            })
        );
        assert_eq!(
            endpoints["metadata"]["annotations"],
            json!({REMOTE_NAME: ns.west.dns_name("web"), IDENTITY: GATEWAY_IDENTITY})
        );
        assert_eq!(mirror["spec"]["ports"], remote["spec"]["ports"]);
        assert!(mirror["metadata"]["ownerReferences"].is_null());
        assert!(first.service("private").is_null());
        let mirrored = status(&mc, "mirrorServices", &ns.west, "web", "Mirrored")?;
        assert_eq!(mirrored["localRef"]["name"], mirror["metadata"]["name"]);
        let refused = status(&mc, "mirrorServices", &ns.west, "taken", "Error")?;
        assert!(text(&refused, "/message")?.contains(&format!("taken-{}", mc.cluster)));

        let edit = json!({
            "metadata": {"labels": {"good": null, "new": "yes"}},
            "spec": {"ports": [{"name": "one", "port": 555}]},
        });
        ns.west.patch("service/web", edit)?;
        when("a port and a label are dropped", &|now| {
            let labels = json!({MIRRORED: "true", CLUSTER_NAME: mc.cluster, "new": "yes"});
            same(&now.service("web")["metadata"]["labels"], labels.clone())?;
            same(&now.endpoints("web")["metadata"]["labels"], labels)?;
            ensure!(items(now.service("web"), "/spec/ports").len() == 1);
            ensure!(items(now.endpoints("web"), "/subsets/0/ports").len() == 1);
            Ok(())
        })?;

        ns.east.delete(&format!("endpoints/web-{}", mc.cluster))?;
        when("deleted Endpoints are put back", &|now| {
            same(&now.endpoints("web")["subsets"][0]["addresses"], json!([{"ip": GATEWAY_IP}]))
        })?;
        ns.west.apply(slice("web", &[("", false)]))?;
        when("nothing is ready", &|now| {
            ensure!(now.endpoints("web").is_object());
            same(&now.endpoints("web")["subsets"], Value::Null)
        })?;

        let select = |mode: Value| json!({"metadata": {"labels": {mc.label(): mode}}});
        ns.west.patch("service/web", select(json!("discovery")))?;
        let last = when("it turns to remote discovery", &|now| {
            let labels = &now.service("web")["metadata"]["labels"];
            same(&labels[REMOTE_DISCOVERY], json!(mc.cluster))?;
            same(&labels["multicluster.linkerd.io/remote-service"], json!("web"))?;
            same(now.endpoints("web"), Value::Null)
        })?;
        assert_eq!(last.address("web"), first.address("web"));

        ns.west.patch("service/web", select(Value::Null))?;
        ns.west.delete("service/taken")?;
        let end = when("it is unexported", &|now| same(now.service("web"), Value::Null))?;
        assert_eq!(end.service("taken"), first.service("taken"));
        eventually_eq("the status is empty", 0, || {
            Ok(items(&mc.stored_link()?, "/status/mirrorServices").len())
        })?;
        controller.stop()
    })
}

#[test]
fn each_pod_keeps_its_mirror_and_its_address() -> Result<()> {
    shared_clusters(|lab| {
        let mc = Extension::install(lab, false)?;
        let (ns, late) = (lab.namespace("l5d-pods")?, lab.namespace_in("l5d-late", &[WEST])?);
        mc.link(json!({}))?;
        let web = [headless(&mc, "web"), slice("web", &[("pod-0", true)])];
        let mut portless = headless(&mc, "portless");
        portless["spec"]["ports"] = json!([]);
        let unnamed = [headless(&mc, "unnamed"), slice("unnamed", &[("", true)])];
        apply(&ns.west, web.iter().cloned().chain(unnamed).chain([portless]))?;
        apply(&late.west, web)?;
        let controller = mc.start(&[HEADLESS])?;
        let when = |what, holds: &dyn Fn(&Objects) -> _| Objects::when(&mc, &ns.east, what, holds);

        let first = when("pod-0 is mirrored", &|now| {
            same(&now.endpoints("unnamed")["subsets"], gateway_subsets())?;
            same(&now.endpoints("pod-0")["subsets"], gateway_subsets())?;
            now.root_lists("web", &["pod-0"])
        })?;
        let root = format!("web-{}", mc.cluster);
        assert_eq!(first.address("web"), "None");
        assert_ne!(first.address("unnamed"), "None");
        assert_eq!(first.endpoints("web")["subsets"][0]["ports"], ports(555, 666));
        for pod in [first.service("pod-0"), first.endpoints("pod-0")] {
            let labels = json!({MIRRORED: "true", CLUSTER_NAME: mc.cluster, ROOT: root});
            assert_eq!(pod["metadata"]["labels"], labels);
            assert_eq!(pod["metadata"]["annotations"][REMOTE_NAME], ns.west.dns_name("pod-0.web"));
        }
        assert_eq!(first.endpoints("pod-0")["metadata"]["annotations"][IDENTITY], GATEWAY_IDENTITY);
        eventually_eq("DNS has pod-0", [text(first.address("pod-0"), "")?], || {
            ns.east.dig("A", &format!("pod-0.{root}"))
        })?;
        status(&mc, "mirrorServices", &ns.west, "web", "Mirrored")?;
        status(&mc, "mirrorServices", &ns.west, "portless", "InvalidService")?;
        eventually("west is told of the Service without ports", || {
            let events = ns.west.list("events", "")?;
            let skipped = events.iter().find(|event| event["reason"] == "ServiceMirroringSkipped");
            same(&skipped.context("no Event")?["involvedObject"]["name"], json!("portless"))
        })?;

        status(&mc, "mirrorServices", &late.west, "web", "MissingNamespace")?;
        lab.create_namespace(EAST, &late.name)?;
        let arrived = |now: &Objects| now.root_lists("web", &["pod-0"]);
        let twin = Objects::when(&mc, &late.east, "the new namespace is filled", arrived)?;

        ns.west.apply(slice("web", &[("pod-0", true), ("pod-1", true)]))?;
        let both = when("pod-1 joins", &|now| now.root_lists("web", &["pod-0", "pod-1"]))?;
        assert_eq!(both.service("pod-0"), first.service("pod-0"));
        ns.west.apply(slice("web", &[("pod-0", false)]))?;
        when("one is unready and one is gone", &|now| now.root_lists("web", &[]))?;
        ns.west.apply(slice("web", &[("pod-0", true), ("pod-1", true)]))?;
        ns.west.patch("service/web", json!({"metadata": {"labels": {"edited": "yes"}}}))?;
        let back = when("both are back, and the edit has arrived", &|now| {
            same(&now.endpoints("pod-1")["metadata"]["labels"]["edited"], json!("yes"))?;
            now.root_lists("web", &["pod-0", "pod-1"])
        })?;
        for pod in ["pod-0", "pod-1"] {
            assert_eq!(back.address(pod), both.address(pod));
        }

        ns.west.delete("service/web")?;
        when("only this namespace loses web", &|now| {
            let gone = |name| now.service(name).is_null() && now.endpoints(name).is_null();
            ensure!(["web", "pod-0", "pod-1"].into_iter().all(gone));
            Ok(())
        })?;
        assert_eq!(late.east.list("services,endpoints", "")?, twin.all);
        controller.stop()
    })
}

#[test]
fn flags_and_selectors_decide_what_is_made() -> Result<()> {
    shared_clusters(|lab| {
        let (mc, ns) = (Extension::install(lab, true)?, lab.namespace_in("l5d-flags", &[WEST])?);
        let delete = EAST.kubectl(&["delete", "namespace", &ns.name, "--wait=false"]);
        lab.afterwards(|| delete.arg("--ignore-not-found").run().map(drop));
        mc.link(json!({"gatewayAddress": "", "gatewayPort": "", "selector": {}}))?;
        let web = [headless(&mc, "web"), slice("web", &[("pod-0", true)])];
        apply(&ns.west, web.into_iter().chain([service(&mc, "flat", "discovery")]))?;
        let controller = mc.start(&["-enable-namespace-creation"])?;

        status(&mc, "mirrorServices", &ns.west, "flat", "Mirrored")?;
        assert_eq!(ns.east.list("services,endpoints", "")?.len(), 1);
        let namespace = EAST.get(&format!("namespace/{ns}"))?;
        assert_eq!(namespace["metadata"]["labels"][CLUSTER_NAME], mc.cluster);

        mc.apply_link(json!({}))?;
        let now = Objects::when(&mc, &ns.east, "the edited Link exports web", |now| {
            ensure!(now.address("web").is_string());
            same(&now.endpoints("web")["subsets"], gateway_subsets())
        })?;
        assert_ne!(now.address("web"), "None");
        assert!(now.service("pod-0").is_null());

        mc.apply_link(json!({"selector": {}}))?;
        Objects::when(&mc, &ns.east, "a narrower Link unexports web", |now| {
            ensure!(now.service("flat").is_object());
            same(now.service("web"), Value::Null)
        })?;
        controller.stop()
    })
}
