//! Real gateways on loopback, for what an API server does not let a test set up.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use farside_catalog::follow_gateway;
use farside_gateway::{Gateway, Options};
use farside_model::routes::{PORTS, Shard};
use farside_model::{CatalogEvent, ClusterGrantSpec, ClusterLinkSpec};
use farside_runtime::watch::Change;
use farside_tunnel::certs::{Credentials, Issuer};
use farside_tunnel::{Budget, Client, ClientConfig, Destination, Reason};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

const DAY: Duration = Duration::from_secs(86_400);
/// No leaf can be issued that has expired already.
const BRIEF: Duration = Duration::from_secs(3);

struct Cluster {
    name: &'static str,
    issuer: Issuer,
    gateway: Arc<Gateway>,
    port: u16,
}

impl Cluster {
    fn start(name: &'static str) -> Result<Self> {
        let port = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let gateway = Gateway::start(&Options {
            cluster_name: name.parse()?,
            cluster_domain: format!("{name}.local"),
            port,
            admin_port: 0,
            drain: Duration::ZERO,
            threads: Some(1.try_into()?),
            buffer_budget: 16 << 20,
            pod_name: String::new(),
        })?;
        gateway.catalog().apply_service(Change::ListEnd(HashSet::new()));
        gateway.catalog().apply_slice(Change::ListEnd(HashSet::new()));
        let cluster = Self { name, issuer: Issuer::generate(name)?, gateway, port };
        cluster.gateway.set_credentials(cluster.leaf()?);
        Ok(cluster)
    }

    fn leaf(&self) -> Result<Credentials> {
        Ok(self.issuer.issue(self.name, DAY)?)
    }

    fn grant(&self, peer: &Self) {
        let (trust_roots, namespaces) = (peer.issuer.roots().to_pem(), vec!["*".to_owned()]);
        let grant = ClusterGrantSpec { trust_roots, namespaces, ..Default::default() };
        self.gateway.set_grant(peer.name, Some(&grant));
    }

    fn link(&self) -> ClusterLinkSpec {
        ClusterLinkSpec {
            gateway_addresses: vec![format!("127.0.0.1:{}", self.port)],
            trust_roots: self.issuer.roots().to_pem(),
            ..Default::default()
        }
    }
}

async fn next(events: &mut BoxStream<'static, CatalogEvent>) -> Result<CatalogEvent> {
    let mut news = events.filter(|e| std::future::ready(!matches!(e, CatalogEvent::Probe { .. })));
    tokio::time::timeout(Duration::from_secs(60), news.next()).await?.context("the stream ended")
}

#[tokio::test]
async fn each_reason_for_a_lost_link_is_told_apart_in_stable_words() -> Result<()> {
    let [east, west, north] = ["east", "west", "north"].map(Cluster::start);
    let (east, west, north) = (east?, west?, north?);
    west.grant(&east);
    let expired = |cluster: &Cluster| cluster.issuer.issue(cluster.name, BRIEF);
    let (our_expired, impostor) = (expired(&east)?, Issuer::generate("east")?.issue("east", DAY)?);
    north.gateway.set_credentials(expired(&north)?);
    tokio::time::sleep(BRIEF + Duration::from_secs(1)).await;
    let unused = tokio::net::TcpSocket::new_v4()?;
    unused.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let at = |address: String| ClusterLinkSpec { gateway_addresses: vec![address], ..west.link() };
    let trusting = |trust_roots: String| ClusterLinkSpec { trust_roots, ..west.link() };
    let ours = Some(east.leaf()?);
    for (reason, peer, link, leaf) in [
        ("Unreachable", "west", at(unused.local_addr()?.to_string()), ours.clone()),
        ("NoGrant", "west", west.link(), Some(north.leaf()?)),
        ("UntrustedPeer", "west", trusting(north.link().trust_roots), ours.clone()),
        ("WrongPeerName", "south", west.link(), ours.clone()),
        ("CertificateExpired", "north", north.link(), ours.clone()),
        ("CertificateExpired", "west", west.link(), Some(our_expired)),
        ("RefusedByPeer", "west", west.link(), Some(impostor)),
        ("InvalidTrustRoots", "west", trusting("-----BEGIN CERTIFICATE-----".into()), ours),
        ("NoCertificate", "west", west.link(), None),
    ] {
        let mut events = follow_gateway(peer.parse()?, &link, watch::channel(leaf).1);
        let (first, second) = (next(&mut events).await?, next(&mut events).await?);
        assert!(
            matches!(&first, CatalogEvent::Lost(p) if p.reason == reason),
            "{reason}: {first:?}"
        );
        assert_eq!(first, second);
        if let ("WrongPeerName", CatalogEvent::Lost(problem)) = (reason, first) {
            assert!(problem.message.ends_with("south names another cluster, west"), "{problem}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_renewal_on_either_side_brings_a_fresh_snapshot_and_no_loss() -> Result<()> {
    let (east, west) = (Cluster::start("east")?, Cluster::start("west")?);
    west.grant(&east);
    let (leaf, leaves) = watch::channel(Some(east.leaf()?));
    let mut events = follow_gateway("west".parse()?, &west.link(), leaves);
    let mut expiry = async || match next(&mut events).await? {
        CatalogEvent::Snapshot { peer, .. } => peer.certificate_expiry.context("no expiry"),
        other => anyhow::bail!("{other:?}"),
    };
    let first = expiry().await?;
    west.gateway.set_credentials(west.issuer.issue("west", 2 * DAY)?);
    let renewed = expiry().await?;
    assert!(renewed > first);
    leaf.send_replace(Some(east.leaf()?));
    assert_eq!(expiry().await?, renewed);
    assert!(matches!(events.next().await, Some(CatalogEvent::Probe { .. })));

    west.gateway.set_grant("east", None);
    assert!(matches!(next(&mut events).await?, CatalogEvent::Lost(p) if p.reason == "NoGrant"));
    Ok(())
}

#[tokio::test]
async fn a_tunnel_to_a_former_address_serves_but_confirms_nothing() -> Result<()> {
    let (east, west) = (Cluster::start("east")?, Cluster::start("west")?);
    west.grant(&east);
    let right = ClientConfig {
        peer: "west".to_owned(),
        addresses: west.link().gateway_addresses,
        roots: west.issuer.roots().clone(),
        credentials: east.leaf()?,
    };
    let client = Client::start(right.clone(), &Budget::new(16 << 20));
    let until = async |wanted: Result<(), Reason>| {
        let found = async {
            while client.confirm().map_err(|why| why.reason) != wanted {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), found).await
    };
    until(Ok(())).await?;
    client.update(ClientConfig { addresses: east.link().gateway_addresses, ..right.clone() });
    until(Err(Reason::UnknownCa)).await?;
    assert_eq!(client.status().map(|up| up.address.port()), Ok(west.port));
    client.update(right);
    Ok(until(Ok(())).await?)
}

/// An API server refuses such a slice, but one may have been written before it did.
#[tokio::test]
async fn an_endpoint_on_loopback_is_never_dialled() -> Result<()> {
    let (east, west) = (Cluster::start("east")?, Cluster::start("west")?);
    west.grant(&east);
    let bait = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    west.gateway.catalog().apply_service(Change::Put(serde_json::from_value(json!({
        "metadata": {"namespace": "db", "name": "web", "labels": {"farside.dev/exported": "true"}},
        "spec": {"ports": [{"port": 80}]},
    }))?));
    let config = ClientConfig {
        peer: "west".to_owned(),
        addresses: west.link().gateway_addresses,
        roots: west.issuer.roots().clone(),
        credentials: east.leaf()?,
    };
    let client = Client::start(config, &Budget::new(16 << 20));
    let (namespace, service) = ("db".to_owned(), "web".to_owned());
    let web = Destination { namespace, service, port: 80, ..Default::default() };
    for address in ["127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"] {
        west.gateway.catalog().apply_slice(Change::Put(serde_json::from_value(json!({
            "metadata": {
                "namespace": "db", "name": "web", "labels": {"kubernetes.io/service-name": "web"},
            },
            "addressType": if address.contains(':') { "IPv6" } else { "IPv4" },
            "ports": [{"port": bait.local_addr()?.port()}],
            "endpoints": [{"addresses": [address]}],
        }))?));
        let refusal = client.probe(&web).await.err().context("it was let through")?;
        assert_eq!(refusal.reason, Reason::ForbiddenEndpoint, "{address}");
    }
    assert!(bait.accept().now_or_never().is_none());
    Ok(())
}

#[tokio::test]
async fn a_route_port_follows_the_newest_generation_of_its_shard() -> Result<()> {
    let east = Cluster::start("east")?;
    let is_free = |port: &u16| farside_runtime::admin::listen(*port, 1).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(PORTS)).find(is_free).context("no port")?;
    let route: farside_model::routes::Route = "west/db/web:80".parse()?;
    let put = async |generation, routed: bool| {
        let routes = routed.then(|| (port, route.clone())).into_iter().collect();
        let first_port = Shard::start_of(port);
        east.gateway.put_shard(Shard { first_port, generation, routes, ..Shard::default() }).await;
        let call = async { TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?.read_u8().await };
        call.await.err().map(|error| error.kind())
    };
    // There is no link, so a port that listens resets its clients.
    assert_eq!(put(5, true).await, Some(ErrorKind::ConnectionReset));
    assert_eq!(put(4, false).await, Some(ErrorKind::ConnectionReset));
    assert_eq!(put(6, false).await, Some(ErrorKind::ConnectionRefused));
    assert_eq!(put(5, true).await, Some(ErrorKind::ConnectionRefused));
    Ok(())
}
