//! Faults on the path that traffic takes, which the controller's own connection does not show.

use farside_e2e::{
    Lab, NORTH, Namespace, Result, WEST, condition, ensure, eventually, eventually_eq, json, text,
};

use super::{check_finds, event, row, trace_ends};

const NO_FIREWALL: &str = "add table ip egress\ndelete table ip egress\n";

/// Needs the lab alone. West exports `web`, with one pod, in `ns`.
pub fn are_reported_in_north(lab: &Lab, ns: &Namespace) -> Result<()> {
    reachable_is("True", "Reachable")?;
    a_wrong_address(ns)?;
    one_gateway_behind_a_firewall(lab, ns)?;

    NORTH.system().scale("deployment/farside-gateway", 0)?;
    is_reported(ns, "NoGateway")?;
    let offered = NORTH.farside(&["exports", "-n", &ns.name]).run()?;
    assert_eq!(row(&offered, "back").last(), Some(&"NoGateway"), "{offered}");
    NORTH.system().scale("deployment/farside-gateway", 2)?;
    // The command waits for the gateways too.
    WEST.farside(&["link", "--into", "north"]).run()?;
    assert_eq!(condition(&NORTH.get("clusterlink/west")?, "Reachable")["status"], "True");
    Ok(())
}

/// The gateways' tunnels to the right address go on.
fn a_wrong_address(ns: &Namespace) -> Result<()> {
    let set = |all| NORTH.patch("clusterlink/west", json!({"spec": {"gatewayAddresses": all}}));
    let right = NORTH.get("clusterlink/west")?["spec"]["gatewayAddresses"].clone();
    set(json!([format!("{}:4145", WEST.node_ip()?)]))?;
    let hops = json!(trace_ends(&ns.north, "web-0.web-west", "tunnel Unreachable")?).to_string();
    assert!(hops.contains("still serves"), "{hops}");
    mirrors_show(ns, "Unreachable")?;
    set(right)?;
    NORTH.wait_connected(WEST)?;
    reachable_is("True", "Reachable")
}

fn one_gateway_behind_a_firewall(lab: &Lab, ns: &Namespace) -> Result<()> {
    let nft = |script: &str| NORTH.program("nft").args(["-f", "-"]).stdin(script).run().map(drop);
    lab.afterwards(move || nft(NO_FIREWALL));
    let pod = NORTH.farside_pods("gateway")?.remove(0);
    let (name, address) = (text(&pod, "/metadata/name")?, text(&pod, "/status/podIP")?);
    nft(&format!(
        "add table ip egress
         add chain ip egress forward {{ type filter hook forward priority -10; }}
         add rule ip egress forward ip saddr {address} tcp dport 4143 drop\n"
    ))?;
    is_reported(ns, "Unreachable")?;
    let blamed = format!("1 of 2 gateway pods cannot reach west; {name}");
    check_finds(NORTH, &[("failed Unreachable", &blamed)])?;
    nft(NO_FIREWALL)
}

fn is_reported(ns: &Namespace, reason: &str) -> Result<()> {
    reachable_is("False", reason)?;
    assert_eq!(condition(&NORTH.get("clusterlink/west")?, "Connected")["status"], "True");
    let leader = text(&NORTH.system().get(&format!("pod/{}", NORTH.leader()?))?, "/status/podIP")?;
    let metrics = NORTH.http(&leader, 9990, "/metrics")?;
    assert!(metrics.contains("farside_link_reachable{link=\"west\"} 0"), "{metrics}");
    let links = NORTH.farside(&["gateways"]).run()?;
    assert_eq!(row(&links, "west")[1], "False", "{links}");
    mirrors_show(ns, reason)?;
    event(&ns.north, &format!("Namespace/{ns}"), reason).map(drop)
}

fn reachable_is(status: &str, reason: &str) -> Result<()> {
    eventually_eq("the link's Reachable condition", json!([status, reason]), || {
        let link = NORTH.get("clusterlink/west")?;
        Ok(json!(["status", "reason"].map(|field| &condition(&link, "Reachable")[field])))
    })
}

fn mirrors_show(ns: &Namespace, reason: &str) -> Result<()> {
    eventually("no pod is shown as ready", || {
        let table = NORTH.farside(&["mirrors", "-n", &ns.name]).run()?;
        ensure!(row(&table, "web-west").get(4..6) == Some(&["?/1", reason]), "{table}");
        Ok(())
    })
}
