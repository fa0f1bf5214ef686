//! One Service that asks for more route ports than there are.

use farside_e2e::*;

use crate::gateway::rig;
use crate::gateway::traffic::Caller;

#[test]
fn a_service_with_100_ports_and_250_pods_leaves_route_ports_for_the_next() -> Result<()> {
    exclusive(|lab| {
        let (greedy, modest) = (lab.namespace("greedy")?, lab.namespace("modest")?);
        // Routes come before their Services. The quota spares kube-proxy 25,000 Service ports.
        greedy.east.kubectl(&["create", "quota", "few", "--hard=services=3"]).run()?;
        let ports: Vec<_> =
            (1..=100).map(|n| json!({"name": format!("p{n}"), "port": n})).collect();
        let pod = |n| json!({"hostname": format!("p{n}"), "addresses": [format!("192.0.2.{n}")]});
        greedy.west.apply(json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "big", "labels": {"kubernetes.io/service-name": "big"}},
            "ports": ports, "endpoints": (1..=250).map(pod).collect::<Vec<_>>(),
        }))?;
        rig::export(&greedy.west, "big", json!({"clusterIP": "None", "ports": ports}))?;
        let count = |state| rig::metric(EAST, "route_ports", &[("state", state)]);
        eventually("it is held to its share", || {
            let status = EAST.get("clusterlink/west")?["status"].to_string();
            ensure!(status.contains("it has its share of the"), "the status is {status}");
            ensure!(count("listening")? > 1000, "the gateways do not have its routes");
            Ok(())
        })?;

        rig::servers(&modest.west, "srv", 1)?;
        Caller::on_node(EAST)?.find(&modest.east, "srv-0.srv-west")?;
        eprintln!("the gateways listen on {} ports between them", count("listening")?);
        assert_eq!(count("failed")?, 0);
        Ok(())
    })
}
