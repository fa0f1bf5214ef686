//! What west's gateway refuses. Loopback and link-local endpoints are tested in the gateway's own
//! crate, because an API server does not accept them.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use farside_e2e::*;
use farside_tunnel::certs::{Credentials, Issuer, TrustRoots};
use farside_tunnel::{Budget, CatalogStream, Client, ClientConfig, Destination, Reason};

use super::rig::{self, PORT};
use super::traffic::Caller;

const HOUR: Duration = Duration::from_secs(3600);

/// The CA that the controller of one of the lab's clusters made.
fn issuer(cluster: Cluster) -> Result<Issuer> {
    let secret = cluster.system().get("secret/farside-ca")?;
    let file = |name: &str| {
        let encoded = text(&secret, &format!("/data/{name}"))?;
        Ok::<_, anyhow::Error>(base64::engine::general_purpose::STANDARD.decode(encoded)?)
    };
    Ok(Issuer::from_pem(cluster.name, file("tls.crt")?, file("tls.key")?, "")?)
}

fn to_west(credentials: Credentials) -> Result<ClientConfig> {
    let link = EAST.get("clusterlink/west")?;
    Ok(ClientConfig {
        peer: WEST.name.to_owned(),
        addresses: vec![text(&link, "/spec/gatewayAddresses/0")?],
        roots: TrustRoots::from_pem(text(&link, "/spec/trustRoots")?)?,
        credentials,
    })
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

fn refusals(reason: &str) -> Result<u64> {
    rig::metric(WEST, "refusals_total", &[("direction", "inbound"), ("reason", reason)])
}

#[test]
fn a_client_without_a_granted_certificate_is_refused_counted_and_logged_sparingly() -> Result<()> {
    // Alone, because a dial has only seconds, and beside other tests it may wait longer for a CPU.
    exclusive(|_| {
        let runtime = runtime()?;
        let open = |config: &ClientConfig| {
            runtime.block_on(CatalogStream::open(config)).err().map(|refusal| refusal.reason)
        };
        let east = issuer(EAST)?;
        let genuine = to_west(east.issue("east", HOUR)?)?;
        assert_eq!(open(&genuine), None);

        let expired = to_west(east.issue("east", Duration::from_secs(3))?)?;
        // A certificate is valid throughout its last second.
        let over = expired.credentials.expires() + Duration::from_secs(1);
        eventually_eq("the leaf expires", true, || Ok(SystemTime::now() > over))?;
        let before = refusals("Expired")?;
        assert_eq!(open(&expired), Some(Reason::RefusedByPeer));
        assert!(refusals("Expired")? > before);

        let another_ca = Issuer::generate("east")?.issue("east", HOUR)?;
        let north_as_east = issuer(NORTH)?.issue("east", HOUR)?;
        for impostor in [another_ca, north_as_east] {
            let before = refusals("UnknownCa")?;
            assert_eq!(open(&to_west(impostor)?), Some(Reason::RefusedByPeer));
            assert!(refusals("UnknownCa")? > before);
        }

        let before = refusals("NoCertificate")?;
        let openssl = Cmd::new("openssl").args(["s_client", "-alpn", "farside/1", "-ign_eof"]);
        let output = openssl.args(["-connect", &genuine.addresses[0]]).output()?;
        assert!(output.stderr.contains("certificate required"), "{output}");
        assert!(refusals("NoCertificate")? > before);

        let name = format!("south-{}", fastrand::u32(..));
        let stranger = to_west(east.issue(&name, HOUR)?)?;
        let (before, started) = (refusals("NoGrant")?, Instant::now());
        for _ in 0..100 {
            assert_eq!(open(&stranger), Some(Reason::NoGrant));
        }
        assert!(refusals("NoGrant")? >= before + 100);
        // Earlier refusals may have used up the log's allowance.
        let lines = eventually("the stranger is logged", || {
            assert_eq!(open(&stranger), Some(Reason::NoGrant));
            let lines = rig::log(WEST)?.lines().filter(|line| line.contains(&name)).count();
            ensure!(lines > 0, "there is no line");
            Ok(lines)
        })?;
        // Five lines in ten seconds, from each of two replicas.
        let most = 10 * (2 + started.elapsed().as_secs() as usize / 10);
        assert!(lines <= most, "{lines} lines");
        Ok(())
    })
}

#[test]
fn a_granted_peer_reaches_only_exported_ports_of_real_pods() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace_in("guards", &CLUSTERS)?;
        rig::servers(&ns.west, "srv", 1)?;
        rig::annotate(&ns.west, "srv", "farside.dev/hide-ports", "second")?;
        rig::export(&ns.west, "private", json!({"selector": {"app": "srv"}}))?;
        ns.west.kubectl(&["label", "service", "private", "farside.dev/exported-"]).run()?;
        // West imports this one, and a tenant there tries to pass it on to east.
        rig::servers(&ns.north, "third", 1)?;
        let mirror = Caller::on_node(WEST)?.find(&ns.west, "third-0.third-north")?.address;
        let route_port = rig::route_ports(&ns.west, "third-0-north")?[0];
        let config = to_west(issuer(EAST)?.issue("east", HOUR)?)?;
        let own_gateway: SocketAddr = config.addresses[0].parse()?;
        for (name, to) in
            [("by-mirror", mirror), ("by-pod", route_port), ("by-balancer", own_gateway)]
        {
            let ports = json!([{"name": "first", "port": PORT}]);
            rig::export(&ns.west, name, json!({"clusterIP": "None", "ports": ports}))?;
            let endpoints = json!([{"hostname": format!("{name}-0"), "addresses": [to.ip()]}]);
            rig::endpoints(&ns.west, name, to.port(), endpoints)?;
        }
        ns.west.export("third-0-north")?;
        let client = Caller::on_node(EAST)?;
        client.find(&ns.east, "srv-0.srv-west")?;
        let pod_ip = text(&ns.west.get("pod/srv-0")?, "/status/podIP")?;

        let runtime = runtime()?;
        let east = runtime.block_on(async { Client::start(config, &Budget::new(16 << 20)) });
        for (service, hostname, port, verdict) in [
            ("srv", Some("srv-0"), PORT, None),
            ("private", None, PORT, Some(Reason::NotExported)),
            ("third-0-north", None, PORT, Some(Reason::NotExported)),
            ("srv", Some("srv-0"), rig::SECOND_PORT, Some(Reason::PortNotExported)),
            ("srv", None, 22, Some(Reason::PortNotExported)),
            (&pod_ip, None, PORT, Some(Reason::NotExported)),
            ("srv", Some(&pod_ip), PORT, Some(Reason::NoSuchPod)),
            ("by-mirror", None, PORT, Some(Reason::ForbiddenEndpoint)),
            ("by-pod", None, PORT, Some(Reason::ForbiddenEndpoint)),
            ("by-balancer", None, PORT, Some(Reason::ForbiddenEndpoint)),
        ] {
            let (namespace, service) = (ns.name.clone(), service.to_owned());
            let hostname = hostname.map(str::to_owned);
            let to = Destination { namespace, service, hostname, port, caller: None };
            eventually_eq(&format!("the verdict on {to:?}"), verdict, || {
                Ok(runtime.block_on(east.probe(&to)).err().map(|refusal| refusal.reason))
            })?;
        }

        for outcome in ["Reached", "PortNotExported"] {
            let labels = [("peer", "east"), ("outcome", outcome)];
            assert!(rig::metric(WEST, "probes_total", &labels)? > 0, "{outcome}");
        }
        assert_eq!(rig::metric(WEST, "refusals_total", &[("namespace", &ns.name)])?, 0);
        // Earlier probes may have used up the log's allowance.
        let (namespace, service) = (ns.name.clone(), "srv".to_owned());
        let to = Destination { namespace, service, port: PORT, ..Default::default() };
        eventually("a probe is logged", || {
            runtime.block_on(east.probe(&to))?;
            let is_ours = |line: &str| line.contains("probed") && line.contains(&ns.name);
            ensure!(rig::log(WEST)?.lines().any(is_ours), "there is no line");
            Ok(())
        })?;

        // Such an endpoint is not ready, and its pod mirror is the one way left to dial it.
        let transit = rig::address(&ns.east, "by-pod-0-west")?;
        eventually("transit is reset, counted and logged", || {
            client.is_reset_at(transit)?;
            ensure!(ns.east.dig("A", "by-pod-0.by-pod-west")?.is_empty(), "DNS offers it");
            let labels = [("namespace", &*ns.name), ("reason", "ForbiddenEndpoint")];
            ensure!(rig::metric(WEST, "refusals_total", &labels)? > 0, "it is not counted");
            ensure!(rig::log(WEST)?.contains(&format!("{ns}/by-pod is a gateway pod")), "no line");
            Ok(())
        })
    })
}

#[test]
fn a_service_dressed_up_as_a_mirror_changes_no_route() -> Result<()> {
    shared(|lab| {
        let ns = lab.namespace("dressed")?;
        let tenant = lab.namespace_in("dressed-tenant", &[EAST])?;
        rig::servers(&ns.west, "srv", 2)?;
        let client = Caller::on_node(EAST)?;
        client.find(&ns.east, "srv-1.srv-west")?;
        let load = client.load(&client.find(&ns.east, "srv-0.srv-west")?, 1)?;
        let routes = || each(["srv-0-west", "srv-1-west"], |name| rig::route_ports(&ns.east, name));
        let before = routes()?;

        // Copies of the first pod's mirror and slice, with its route port and the other pod's name.
        let mut copies = vec![ns.east.get("service/srv-0-west")?];
        copies.extend(ns.east.list("endpointslices", "kubernetes.io/service-name=srv-0-west")?);
        for mut copy in copies {
            let kept =
                ["name", "labels", "annotations"].map(|key| (key, copy["metadata"][key].take()));
            copy["metadata"] = kept.into_iter().collect();
            if copy["kind"] == "Service" {
                copy["spec"] = json!({"ports": copy["spec"]["ports"]});
            }
            tenant.east.apply(copy.to_string().replace("srv-0", "srv-1"))?;
        }
        // Once a later change has gone through, the controller has seen the copies.
        ns.west.scale("statefulset/srv", 3)?;
        client.find(&ns.east, "srv-2.srv-west")?;
        assert_eq!(routes()?, before);
        client.find(&ns.east, "srv-1.srv-west")?;
        load.is_unharmed("a tenant's imitation")
    })
}
