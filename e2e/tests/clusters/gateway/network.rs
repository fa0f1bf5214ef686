//! Faults of the network. Each pair of clusters has its own, so that their long waits overlap.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use farside_e2e::*;

use super::rig::{self, PORT};
use super::traffic::{Caller, Server, exchange};

const SHORT_PARTITION: Duration = Duration::from_secs(20);
const SILENCE: Duration = Duration::from_secs(30);

#[test]
fn connections_survive_what_they_should_and_no_more() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace_in("network", &CLUSTERS)?;
        each([&ns.west, &ns.north], |space| rig::servers(space, "srv", 1))?;
        let mut callers = each([&ns.east, &ns.west], Caller::start)?;
        let (in_west, in_east) = (callers.remove(1), callers.remove(0));
        let west = in_east.find(&ns.east, "srv-0.srv-west")?;
        let north = in_east.find(&ns.east, "srv-0.srv-north")?;
        let steps: [&(dyn Fn() -> Result<()> + Sync); 4] = [
            &|| long_partition(lab, &in_east, &north).context("in a long partition"),
            &|| {
                short_partition(lab, &in_east, &west).context("in a short partition")?;
                moving_address(lab, &ns, &in_east, &west).context("with a moving address")?;
                revocation(&ns, &in_east, &west).context("in a revocation")
            },
            &|| middlebox(lab, &ns, &in_west).context("behind a middlebox"),
            &|| super::callers::same_namespace_keeps_other_pods_off(lab).context("SameNamespace"),
        ];
        each(steps, |step| step().inspect_err(|error| eprintln!("{error:#}"))).map(drop)
    })
}

/// Between east and north. To either side, the other has vanished with no FIN.
fn long_partition(lab: &Lab, client: &Caller, server: &Server) -> Result<()> {
    let flows = each(0..4, |_| client.flow(server))?;
    let before_cut = Instant::now();
    lab.cut(EAST, NORTH)?;
    let cut = Instant::now();
    client.is_reset_at(server.address)?;
    eprintln!("a new connection was reset {:.1?} into a partition", cut.elapsed());
    (0..10).try_for_each(|_| client.is_reset_at(server.address))?;
    ensure!(!flows.iter().any(|flow| flow.has_ended()), "established ones ended with the new ones");

    sleep(Duration::from_secs(50).saturating_sub(cut.elapsed()));
    let resets = each(&flows, |flow| flow.is_reset())?;
    let first = resets.into_iter().min().context("no flows")?;
    eprintln!("established connections were reset {:.1?} into it", first - cut);
    ensure!(first - before_cut > Duration::from_secs(58), "they were reset early");
    eventually_eq("north has let go of them", 0, || {
        rig::metric(NORTH, "open_connections", &[("direction", "inbound"), ("peer", "east")])
    })?;

    lab.heal(EAST, NORTH)?;
    let healed = Instant::now();
    client.wait_for(server)?;
    let traffic = healed.elapsed();
    EAST.wait_connected(NORTH)?;
    eprintln!("traffic was back {traffic:.1?} after healing, the link {:.1?}", healed.elapsed());
    Ok(())
}

/// Between east and west.
fn short_partition(lab: &Lab, client: &Caller, server: &Server) -> Result<()> {
    let flows = each(0..4, |_| client.flow(server))?;
    lab.cut(EAST, WEST)?;
    let cut = Instant::now();
    client.is_reset_at(server.address)?;
    sleep(SHORT_PARTITION.saturating_sub(cut.elapsed()));
    lab.heal(EAST, WEST)?;
    let healed = Instant::now();
    each(&flows, |flow| flow.finish())?;
    eprintln!("flows had every byte {:.1?} after a short partition", healed.elapsed());
    client.wait_for(server)
}

/// East is given a hostname for west's gateway, beside an address that nothing answers at. The name
/// then moves to another load balancer, and the first goes dead.
fn moving_address(lab: &Lab, ns: &Namespace, client: &Caller, server: &Server) -> Result<()> {
    let balancer = |name: &str| {
        let (system, selector) = (WEST.system(), json!({"app.kubernetes.io/component": "gateway"}));
        let service = format!("service/{name}");
        lab.afterwards(move || WEST.system().delete(&service));
        system.apply(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
            "spec": {"type": "LoadBalancer", "selector": selector, "ports": [{"port": 4143}]},
        }))?;
        eventually("the load balancer has an address", || {
            text(&system.get(&format!("service/{name}"))?, "/status/loadBalancer/ingress/0/ip")
        })
    };
    let [first, second] = ["first", "second"].map(|name| format!("{ns}-{name}"));
    let (first_ip, second_ip) = (balancer(&first)?, balancer(&second)?);
    ns.east.apply(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "gw"}, "spec": {"clusterIP": "None"},
    }))?;
    let resolve_to = |ip: &str| rig::endpoints(&ns.east, "gw", 4143, json!([{"addresses": [ip]}]));
    // Each gateway opens its own tunnels, and says by trace where one of them leads.
    let route_port = rig::route_ports(&ns.east, "srv-0-west")?[0].port();
    let is_followed = |ip: &str| {
        let tunnel_leads_there = |pod: rig::GatewayPod| {
            let path = format!("http://127.0.0.1:9990/local/v1/trace?port={route_port}");
            let curl = || Cmd::new("curl").args(["-sSf", "--noproxy", "*", &path]).run();
            let hops = EAST.system().in_pod_network(&pod.name, curl)?;
            ensure!(hops.contains(&format!("{ip}:4143")), "{} traces {hops}", pod.name);
            Ok(())
        };
        eventually(&format!("east dials {ip}"), || each(rig::gateways(EAST)?, tunnel_leads_there))
    };

    let load = client.load(server, 2)?;
    resolve_to(&first_ip)?;
    rig::address(&ns.east, "gw")?;
    let dead = format!("{}:4143", WEST.node_ip()?);
    let addresses = [dead, format!("{}.:4143", ns.east.dns_name("gw"))];
    EAST.patch("clusterlink/west", json!({"spec": {"gatewayAddresses": addresses}}))?;
    is_followed(&first_ip)?;
    resolve_to(&second_ip)?;
    is_followed(&second_ip)?;
    WEST.system().delete(&format!("service/{first}"))?;
    load.is_unharmed("a hostname that moved, beside a dead address")?;
    EAST.wait_connected(WEST)
}

/// West takes east's grant away, while north goes on calling the same pod.
fn revocation(ns: &Namespace, client: &Caller, server: &Server) -> Result<()> {
    let revoked = each(0..4, |_| client.flow(server))?;
    let northerner = Caller::start(&ns.north)?;
    let kept = northerner.load(&northerner.find(&ns.north, "srv-0.srv-west")?, 2)?;
    WEST.kubectl(&["delete", "clustergrant/east"]).run()?;
    each(&revoked, |flow| flow.is_reset())?;
    client.is_reset_at(server.address)?;
    eventually_eq("the link says why it is down", "NoGrant", || {
        text(condition(&EAST.get("clusterlink/west")?, "Connected"), "/reason")
    })?;
    kept.is_unharmed("another peer's revocation")
}

/// Between west and north. A connection that bypasses the gateways shows that it does forget.
fn middlebox(lab: &Lab, ns: &Namespace, client: &Caller) -> Result<()> {
    let server = client.find(&ns.west, "srv-0.srv-north")?;
    let ports = json!([{"port": PORT, "targetPort": rig::SECOND_PORT}]);
    ns.north.apply(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "direct"},
        "spec": {"type": "LoadBalancer", "selector": {"app": "srv"}, "ports": ports},
    }))?;
    let direct = eventually("the load balancer has an address", || {
        let ip = text(&ns.north.get("service/direct")?, "/status/loadBalancer/ingress/0/ip")?;
        Ok(Server { address: SocketAddr::new(ip.parse()?, PORT), ..server.clone() })
    })?;
    client.wait_for(&direct)?;

    let nft = |script: &str| NORTH.program("nft").args(["-f", "-"]).stdin(script).run().map(drop);
    let remove = move || nft("add table ip middlebox\ndelete table ip middlebox");
    lab.afterwards(remove);
    nft(&include_str!("middlebox.nft").replace("$west", &WEST.node_ip()?))?;
    let (through_gateways, directly) =
        (client.open(&server, "echo")?, client.open(&direct, "echo")?);
    sleep(SILENCE);
    exchange(&through_gateways)?;
    directly.set_read_timeout(Some(Duration::from_secs(3)))?;
    ensure!(exchange(&directly).is_err(), "the middlebox forgot nothing");
    remove()
}
