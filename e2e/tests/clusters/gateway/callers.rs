//! Who may call: `farside.dev/allow-from` in the exporter, `clients` in the importer.

use farside_e2e::*;

use super::rig::{self, PORT};
use super::traffic::{Caller, Server};

const ALLOW_FROM: &str = "farside.dev/allow-from";

/// Starts a pod whose first act is one call, and gives the name of the pod that answered it.
fn first_call_of_a_new_pod(space: &Space, account: &str, server: &Server) -> Result<String> {
    let script = format!("nc -w 20 {} {PORT} </dev/null; echo done; sleep 1d", server.address.ip());
    space.apply(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "eager"},
        "spec": {
            "serviceAccountName": account, "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "client", "image": "tools:lab", "args": ["sh", "-c", script]}],
        },
    }))?;
    eventually("the new pod has called", || {
        let log = space.logs("eager")?;
        Ok(log.strip_suffix("done\n").context("not yet")?.trim().to_owned())
    })
}

/// In one go, so that every replica has learnt of it.
fn is_refused(caller: &Caller, server: &Server) -> Result<()> {
    eventually("calls are reset", || each(0..12, |_| caller.is_reset_at(server.address))).map(drop)
}

#[test]
fn allow_from_admits_only_the_callers_that_it_names() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace_in("allow", &CLUSTERS)?;
        let other = lab.namespace_in("allow-other", &[EAST])?;
        rig::servers(&ns.west, "srv", 1)?;
        ns.east.kubectl(&["create", "serviceaccount", "teller"]).run()?;
        let mut callers = each([&ns.east, &other.east], Caller::start)?;
        let (outsider, insider) = (callers.remove(1), callers.remove(0));
        let (node, northerner) = (Caller::on_node(EAST)?, Caller::on_node(NORTH)?);
        let server = insider.find(&ns.east, "srv-0.srv-west")?;
        let from_north = northerner.find(&ns.north, "srv-0.srv-west")?;
        let (inside, outside) = (insider.flow(&server)?, outsider.flow(&server)?);
        let north = northerner.flow(&from_north)?;
        let refusals = |cluster, reason| {
            rig::metric(cluster, "refusals_total", &[("namespace", &ns.name), ("reason", reason)])
        };

        rig::annotate(&ns.west, "srv", ALLOW_FROM, &format!("north, east/{ns}"))?;
        outside.is_reset()?;
        is_refused(&outsider, &server)?;
        is_refused(&node, &server)?;
        insider.wait_for(&server)?;
        northerner.wait_for(&from_north)?;
        inside.is_alive()?;
        north.is_alive()?;
        for cluster in [EAST, WEST] {
            assert!(refusals(cluster, "CallerNotAllowed")? >= 12);
            assert!(refusals(cluster, "UnknownCaller")? >= 12);
        }
        let log = rig::log(WEST)?;
        for (verdict, namespace) in [("admitted", &ns), ("refused", &other)] {
            let caller = format!("pod {namespace}/client (ServiceAccount default)");
            assert!(log.lines().any(|l| l.contains(verdict) && l.contains(&caller)), "{log}");
        }

        rig::annotate(&ns.west, "srv", ALLOW_FROM, &format!("east/{ns}/teller"))?;
        inside.is_reset()?;
        north.is_reset()?;
        is_refused(&insider, &server)?;
        assert_eq!(first_call_of_a_new_pod(&ns.east, "teller", &server)?, "srv-0");
        let teller = Caller::in_pod(&ns.east, "eager")?;
        let flow = teller.flow(&server)?;

        rig::annotate(&ns.west, "srv", ALLOW_FROM, "east/*")?;
        flow.is_reset()?;
        is_refused(&teller, &server)?;
        assert!(refusals(WEST, "InvalidAnnotation")? >= 12);
        Ok(())
    })
}

/// A step of an exclusive test, because it changes a whole link: north's to west.
pub fn same_namespace_keeps_other_pods_off(lab: &Lab) -> Result<()> {
    let ns = lab.namespace_in("same", &[WEST, NORTH])?;
    let other = lab.namespace_in("same-other", &[NORTH])?;
    rig::servers(&ns.west, "srv", 1)?;
    let mut callers = each([&ns.north, &other.north], Caller::start)?;
    let (outsider, insider) = (callers.remove(1), callers.remove(0));
    let server = insider.find(&ns.north, "srv-0.srv-west")?;
    let (inside, outside) = (insider.flow(&server)?, outsider.flow(&server)?);

    NORTH.patch("clusterlink/west", json!({"spec": {"clients": "SameNamespace"}}))?;
    outside.is_reset()?;
    is_refused(&outsider, &server)?;
    let (node, route_ports) = (Caller::on_node(NORTH)?, rig::route_ports(&ns.north, "srv-0-west")?);
    assert_eq!(route_ports.len(), 2);
    each(route_ports, |address| {
        outsider.is_reset_at(address)?;
        node.is_reset_at(address)?;
        insider.call(&Server { address, ..server.clone() })
    })?;
    for reason in ["OtherNamespace", "UnknownCaller"] {
        let labels = [("namespace", &*ns.name), ("reason", reason)];
        assert!(rig::metric(NORTH, "refusals_total", &labels)? >= 2, "{reason}");
    }
    assert_eq!(first_call_of_a_new_pod(&ns.north, "default", &server)?, "srv-0");
    inside.finish()?;
    NORTH.patch("clusterlink/west", json!({"spec": {"clients": null}}))?;
    outsider.wait_for(&server)
}
