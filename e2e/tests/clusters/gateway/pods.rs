//! Which pod a connection reaches, and which connections a withdrawal ends.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use farside_e2e::*;

use super::rig::{self, PORT, SECOND_PORT};
use super::traffic::{Caller, Server};

#[test]
fn a_replaced_pod_is_reached_at_the_same_address_and_no_other_ever_is() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("replaced")?;
        rig::servers(&ns.west, "srv", 2)?;
        let client = Caller::start(&ns.east)?;
        let replaced = client.find(&ns.east, "srv-0.srv-west")?;
        let load = client.load(&replaced, 0)?;
        let bystander = client.load(&client.find(&ns.east, "srv-1.srv-west")?, 2)?;

        let old_ip = text(&ns.west.get("pod/srv-0")?, "/status/podIP")?;
        ns.west.kubectl(&["delete", "pod", "srv-0"]).run()?;
        ns.west.wait_ready("pod/srv-0")?;
        assert_ne!(text(&ns.west.get("pod/srv-0")?, "/status/podIP")?, old_ip);
        load.recovers()?;
        assert_eq!(rig::address(&ns.east, "srv-0.srv-west")?, replaced.address);
        bystander.is_unharmed("another pod's replacement")
    })
}

#[test]
fn a_cluster_ip_mirror_tries_another_pod_and_a_pod_mirror_never_does() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("spread")?;
        rig::servers(&ns.west, "srv", 2)?;
        // It is ready, and listens on no port.
        ns.west.client("deaf")?;
        ns.west.wait_ready("statefulset/srv")?;
        let endpoint = |pod: &str| {
            let address = text(&ns.west.get(&format!("pod/{pod}"))?, "/status/podIP")?;
            Ok(json!({"addresses": [address], "hostname": pod}))
        };
        let all = Value::from(each(["srv-0", "srv-1", "deaf"], endpoint)?);
        for (name, cluster_ip) in [("any", ""), ("named", "None")] {
            let ports = json!([{"name": "first", "port": PORT}]);
            rig::export(&ns.west, name, json!({"clusterIP": cluster_ip, "ports": ports}))?;
            rig::endpoints(&ns.west, name, PORT, all.clone())?;
        }
        let client = Caller::on_node(EAST)?;
        client.find(&ns.east, "srv-0.named-west")?;

        let any = rig::address(&ns.east, "any-west")?;
        eventually("the mirror answers", || {
            (0..12).try_for_each(|_| Ok(client.greet(any).map(drop)?))
        })?;
        let answers = (0..60).map(|_| Ok(client.greet(any)?.1)).collect::<Result<BTreeSet<_>>>()?;
        assert_eq!(Vec::from_iter(answers), ["srv-0", "srv-1"]);

        let deaf = rig::address(&ns.east, "deaf.named-west")?;
        eventually("the deaf pod's mirror resets", || client.is_reset_at(deaf))?;
        (0..10).try_for_each(|_| client.is_reset_at(deaf))?;
        let refusals =
            [("namespace", &*ns.name), ("service", "named"), ("reason", "PodUnreachable")];
        assert!(rig::metric(WEST, "refusals_total", &refusals)? >= 10);
        Ok(())
    })
}

#[test]
fn session_affinity_keeps_a_client_on_one_pod_through_every_gateway() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("affinity")?;
        rig::servers(&ns.west, "srv", 3)?;
        rig::export(&ns.west, "cart", json!({"selector": {"app": "srv"}}))?;
        let client = Caller::start(&ns.east)?;
        let cart = rig::address(&ns.east, "cart-west")?;
        let pods = |at| (0..30).map(|_| Ok(client.greet(at)?.1)).collect::<Result<BTreeSet<_>>>();
        let answered_by = |count: usize| {
            eventually(&format!("{count} pods answer"), || {
                let answered = pods(cart)?;
                ensure!(answered.len() == count, "{answered:?} do");
                Ok(answered)
            })
        };
        answered_by(3)?;

        ns.west.patch("service/cart", json!({"spec": {"sessionAffinity": "ClientIP"}}))?;
        let chosen = answered_by(1)?;
        let gateways = rig::route_ports(&ns.east, "cart-west")?;
        assert!(gateways.len() > 1);
        for gateway in gateways {
            assert_eq!(pods(gateway)?, chosen, "through {gateway}");
        }
        Ok(())
    })
}

#[test]
fn withdrawing_a_port_or_an_export_ends_its_connections_and_no_others() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("withdraw")?;
        rig::servers(&ns.west, "srv", 1)?;
        for name in ["labelled", "named"] {
            rig::export(&ns.west, name, json!({"selector": {"app": "srv"}}))?;
        }
        let unlabel =
            |name| ns.west.kubectl(&["label", "service", name, "farside.dev/exported-"]).run();
        unlabel("named")?;
        let by_grant = json!({"services": [format!("{ns}/named")]});
        lab.add_entries(WEST, "clustergrant/east", by_grant.clone())?;

        let client = Caller::on_node(EAST)?;
        let kept = client.find(&ns.east, "srv-0.srv-west")?;
        let flow_to = |address: SocketAddr| {
            let server = Server { address, ..kept.clone() };
            client.wait_for(&server)?;
            client.flow(&server)
        };
        let hidden = flow_to(SocketAddr::new(kept.address.ip(), SECOND_PORT))?;
        let labelled = flow_to(rig::address(&ns.east, "labelled-west")?)?;
        let named = flow_to(rig::address(&ns.east, "named-west")?)?;
        let load = client.load(&kept, 2)?;

        rig::annotate(&ns.west, "srv", "farside.dev/hide-ports", "second")?;
        hidden.is_reset()?;
        labelled.is_alive()?;
        unlabel("labelled")?;
        labelled.is_reset()?;
        named.is_alive()?;
        lab.remove_entries(WEST, "clustergrant/east", by_grant)?;
        named.is_reset()?;
        load.is_unharmed("the withdrawal of others")
    })
}
