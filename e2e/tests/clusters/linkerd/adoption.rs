//! Taking over from Linkerd's controller, and from our own.

use farside_e2e::linkerd::GATEWAY_IDENTITY;
use farside_e2e::{Namespace, shared_clusters};

use super::*;

#[test]
fn linkerds_mirrors_are_adopted_without_a_write() -> Result<()> {
    shared_clusters(|lab| {
        let (mc, ns) = (Extension::install(lab, false)?, lab.namespace("l5d-adopt")?);
        mc.link(json!({}))?;
        let pods = [("db-0", true), ("db-1", true)];
        let web = [service(&mc, "web", "gateway"), slice("web", &[("", true)])];
        apply(&ns.west, [headless(&mc, "db"), slice("db", &pods)].into_iter().chain(web))?;
        let left = as_linkerd_leaves_them(&mc, &ns)?;
        let unchanged = |now: &Objects| {
            for name in ["web", "db", "db-0", "db-1"] {
                assert_eq!(now.service(name), left.service(name));
                assert_eq!(now.endpoints(name), left.endpoints(name));
            }
            // West may be in the middle of a rebuild.
            assert_eq!(now.address("orphan"), left.address("orphan"));
        };

        for marker in ["first", "second"] {
            let controller = mc.start(&[HEADLESS])?;
            ns.west.apply(service(&mc, marker, "gateway"))?;
            status(&mc, "mirrorServices", &ns.west, marker, "Mirrored")?;
            status(&mc, "mirrorServices", &ns.west, "db", "Mirrored")?;
            controller.stop()?;
            unchanged(&Objects::when(&mc, &ns.east, "they can be read", |_| Ok(()))?);
            let lease = mc.home.east.get(&format!("lease/service-mirror-write-{}", mc.cluster))?;
            assert_eq!(lease["spec"]["holderIdentity"].as_str().unwrap_or(""), "");
        }

        let controller = mc.start(&[HEADLESS])?;
        ns.west.apply(slice("db", &[("db-0", true), ("db-1", true), ("db-2", true)]))?;
        let grown = Objects::when(&mc, &ns.east, "the adopted root grows", |now| {
            now.root_lists("db", &["db-0", "db-1", "db-2"])
        })?;
        assert_eq!(grown.service("db-1"), left.service("db-1"));
        // Linkerd finds a pod's mirror by its name and labels, and needs the version annotation.
        let metadata = |pod: &str| &grown.service(pod)["metadata"];
        assert_eq!(metadata("db-2")["labels"], metadata("db-1")["labels"]);
        assert!(metadata("db-2")["annotations"][REMOTE_VERSION].is_string());
        controller.stop()
    })
}

/// The mirrors of `web`, `db` and its pods, and one whose Service is gone.
fn as_linkerd_leaves_them(mc: &Extension, ns: &Namespace) -> Result<Objects> {
    let remote = ns.west.list("services", "")?;
    let metadata = |source: &str| {
        let (name, root) = source.split_once('.').map_or((source, None), |(n, r)| (n, Some(r)));
        let mut metadata = json!({
            "name": format!("{name}-{}", mc.cluster),
            "labels": {MIRRORED: "true", CLUSTER_NAME: mc.cluster},
            "annotations": {REMOTE_NAME: ns.west.dns_name(source)},
        });
        if let Some(root) = root {
            metadata["labels"][ROOT] = json!(format!("{root}-{}", mc.cluster));
        }
        metadata
    };
    let service = |source: &str| {
        let origin = remote.iter().find(|service| service["metadata"]["name"] == source);
        let mut metadata = metadata(source);
        metadata["annotations"][REMOTE_VERSION] =
            origin.map_or(json!("1"), |origin| origin["metadata"]["resourceVersion"].clone());
        let spec =
            json!({"ports": ports(555, 666), "clusterIP": (source == "db").then_some("None")});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    };
    let endpoints = |source: &str, subsets: Value| {
        let mut metadata = metadata(source);
        metadata["annotations"][IDENTITY] = json!(GATEWAY_IDENTITY);
        json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets})
    };
    let create = |objects: Vec<Value>| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        ns.east.kubectl(&["create", "-f", "-"]).stdin(list.to_string()).run()?;
        Objects::when(mc, &ns.east, "they can be read", |_| Ok(()))
    };
    let through_gateway = ["web", "db-0.db", "db-1.db", "orphan"];
    let mut objects = vec![service("db")];
    objects.extend(through_gateway.map(service));
    objects.extend(through_gateway.map(|source| endpoints(source, gateway_subsets())));
    let made = create(objects)?;
    let pods = ["db-0", "db-1"].map(|pod| json!({"hostname": pod, "ip": made.address(pod)}));
    create(vec![endpoints("db", json!([{"addresses": pods, "ports": ports(555, 666)}]))])
}
