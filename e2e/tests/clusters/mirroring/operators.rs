//! The shapes that database operators give their Services.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use farside_e2e::{EAST, Result, ensure, eventually, fails_with, json, shared, text};

use super::observe::*;

#[test]
fn a_headless_service_follows_the_cluster_ip_that_is_its_endpoint() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("follow")?;
        let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}]);
        let leader = service("leader", json!({"selector": {"app": "db"}, "ports": ports}));
        ns.west.apply(list(vec![pod("one", "db", 80), unexported(leader)]))?;
        let address = text(&ns.west.get("service/leader")?, "/spec/clusterIP")?;
        let endpoint = slice("primary", "primary", &[("", &address)]);
        ns.west.apply(list(vec![endpoint, headless("primary")]))?;
        reaches(&ns.west, "primary", 80, "one:8080")?;
        let is_refused = |cause: &str| {
            wait_for_findings("west", &ns.name, &["primary ForbiddenEndpoint"])?;
            eventually(cause, || {
                let report = EAST.farside(&["mirrors", "--link", "west", "-o", "json"]).run()?;
                ensure!(report.contains(cause), "it is not reported");
                fails_with(ns.east.connect("primary-west", 80), "refused")
            })
        };
        is_refused("a Service that is not exported to east")?;
        let trace = EAST.farside(&["trace", &ns.east.dns_name("primary-west")]).run();
        fails_with(trace, "not exported to east [ForbiddenEndpoint]")?;

        ns.west.export("leader")?;
        reaches(&ns.east, "primary-west", 80, "one:8080")?;
        wait_for_findings("west", &ns.name, &[])?;

        // The node is in no namespace, so the leader admits east and still not this caller.
        let annotate = |annotations| {
            ns.west.patch("service/leader", json!({"metadata": {"annotations": annotations}}))
        };
        let mut open = ns.east.connect("primary-west", 80)?;
        open.set_read_timeout(Some(Duration::from_secs(50)))?;
        open.write_all(b"GET / HTTP/1.1\r\nHost: primary\r\n\r\n")?;
        open.read_exact(&mut [0])?;
        annotate(json!({"farside.dev/allow-from": "east/shop"}))?;
        let end = open.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert_eq!(end, Err(ErrorKind::ConnectionReset));
        eventually("the caller is refused", || {
            fails_with(answer(&ns.east, "primary-west", 80), "reset")
        })?;

        annotate(json!({"farside.dev/allow-from": "north"}))?;
        eventually("the cluster is refused", || {
            fails_with(ns.east.connect("primary-west", 80), "refused")
        })
    })
}

#[test]
fn a_service_named_like_a_pod_works_whichever_is_exported_first() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("namesake")?;
        lab.add_entries(EAST, "clusterlink/west", json!({"originalNames": [format!("{ns}/*")]}))?;
        let single = |name| {
            let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}]);
            service(name, json!({"selector": {"app": "rs"}, "ports": ports}))
        };
        ns.west.apply(list(vec![pod("pod", "rs", 80), single("rs-0")]))?;
        reaches(&ns.east, "rs-0", 80, "pod:8080")?;
        let address = pod_ip(&ns.west, "pod")?;
        let members = slice("rs", "rs", &[("rs-0", &address), ("rs-1", &address)]);
        ns.west.apply(list(vec![members, headless("rs")]))?;
        reaches(&ns.east, "rs-1.rs", 80, "pod:80")?;
        let before = ns.east.dig("A", "rs-1.rs")?;

        ns.west.apply(single("rs-1"))?;
        for name in ["rs-0", "rs-1"] {
            reaches(&ns.east, name, 80, "pod:8080")?;
            reaches(&ns.east, &format!("{name}.rs"), 80, "pod:80")?;
        }
        assert_eq!(ns.east.dig("A", "rs-1.rs")?, before);
        wait_for_findings("west", &ns.name, &[])
    })
}
