//! Faults of the network. Each pair of clusters has its own, so that their long waits overlap.

use std::net::SocketAddr;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use farside_e2e::*;
use parking_lot::Mutex;

use super::path::Path;
use super::rig::{self, PORT};
use super::traffic::{Caller, Server, exchange};
use super::{callers, partition, resumption};

/// Longer than a tunnel of version 1 lasts.
const PARTITION: Duration = Duration::from_secs(70);
const SILENCE: Duration = Duration::from_secs(30);

type Job<'a> = &'a (dyn Fn() + Sync);

#[test]
fn connections_survive_what_they_should_and_no_more() -> Result<()> {
    exclusive(|lab| {
        let ns = lab.namespace_in("network", &CLUSTERS)?;
        let Namespace { east, west, north, .. } = &ns;
        each([west, north], |space| rig::servers(space, "srv", 1))?;
        let pairs = [(east, north), (east, west), (west, north), (north, west)];
        let paths = each(pairs, |(from, to)| Path::new(from, to))?;
        let [east_north, east_west, west_north, north_west] = [0, 1, 2, 3].map(|n| &paths[n]);

        let failed = Mutex::new(Vec::new());
        let step = |name: &'static str, work: &dyn Fn() -> Result<()>| {
            let started = Instant::now();
            match work() {
                Ok(()) => eprintln!("{name}: {:.0?}", started.elapsed()),
                Err(error) => {
                    eprintln!("{name} FAILED after {:.0?}: {error:#}", started.elapsed());
                    failed.lock().push(name);
                }
            }
        };
        let between_east_and_west = || {
            let Path { client, server, .. } = east_west;
            step("resets", &|| resumption::tunnels_are_reset(east_west));
            step("forgotten tunnels", &|| resumption::tunnels_are_forgotten(east_west));
            step("a moving address", &|| moving_address(lab, &ns, client, server));
            step("a revocation", &|| revocation(&ns, client, server));
        };
        let around_west = || {
            side_by_side(&[
                &between_east_and_west,
                &|| step("a middlebox", &|| middlebox(lab, &ns, &west_north.client)),
                &|| step("SameNamespace", &|| callers::same_namespace_keeps_other_pods_off(lab)),
                &|| step("versions", &|| resumption::sessions_are_of_version_2(west_north)),
            ]);
            // These replace west's gateway pods, which the steps above need.
            step("a rollout", &|| resumption::the_balancer_drops_a_rolled_exporter(north_west));
            step("kills", &|| resumption::importers_are_killed(west_north));
        };
        side_by_side(&[&around_west, &|| {
            step("a partition", &|| partition::is_waited_out(lab, east_north, PARTITION))
        }]);
        let failed = failed.into_inner();
        ensure!(failed.is_empty(), "these went wrong: {failed:?}");
        Ok(())
    })
}

fn side_by_side(jobs: &[Job]) {
    thread::scope(|scope| {
        for job in jobs {
            scope.spawn(job);
        }
    });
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
    let timed_out = std::io::Error::from(rustix::io::Errno::AGAIN).to_string();
    fails_with(exchange(&directly), &timed_out).context("the middlebox forgot nothing")?;
    remove()
}
