//! Who gets a tunnel, what each side is told, and what happens when certificates change.

use std::time::Duration;

use farside_tunnel::certs::{Credentials, Issuer};
use farside_tunnel::{CatalogStream, Client, ClientConfig, Reason};

use crate::rig::*;

/// Both a gateway's pool and a controller's catalog must name the reason.
async fn assert_refused(rig: &Rig, config: ClientConfig, reason: Reason) {
    assert_eq!(CatalogStream::open(&config).await.err().unwrap().reason, reason);
    let client = Client::start(config, &rig.budget);
    until(|| client.status().is_err_and(|why| why.reason == reason)).await;
    assert_eq!(rig.exporter.opens(), 0);
}

fn showing(rig: &Rig, credentials: &Credentials) -> ClientConfig {
    ClientConfig { credentials: credentials.clone(), ..rig.config() }
}

async fn until_expired(leaf: &Credentials) {
    until(|| std::time::SystemTime::now() > leaf.expires() + Duration::from_secs(1)).await;
}

#[tokio::test]
async fn a_cluster_without_a_grant_is_told_so() {
    let rig = Rig::start().await;
    assert_refused(&rig, showing(&rig, &Cluster::new("north").leaf), Reason::NoGrant).await;
    rig.exporter.has_refused(None, Reason::NoGrant).await;
}

#[tokio::test]
async fn another_cas_certificate_is_refused() {
    let rig = Rig::start().await;
    assert_refused(&rig, showing(&rig, &Cluster::new("east").leaf), Reason::RefusedByPeer).await;
    rig.exporter.has_refused(Some("east"), Reason::UnknownCa).await;
}

#[tokio::test]
async fn one_peers_roots_do_not_vouch_for_anothers_name() {
    let (rig, north) = (Rig::start().await, Cluster::new("north"));
    rig.exporter.server.set_peers(grants(&[("east", rig.east.roots()), ("north", north.roots())]));
    let forged = north.issuer.issue("east", DAY).unwrap();
    assert_refused(&rig, showing(&rig, &forged), Reason::RefusedByPeer).await;
    rig.exporter.has_refused(Some("east"), Reason::UnknownCa).await;

    let mut catalog = CatalogStream::open(&showing(&rig, &north.leaf)).await.unwrap();
    expect(&mut catalog, b"north").await;
}

#[tokio::test]
async fn a_gateway_must_be_the_cluster_that_the_link_names() {
    let rig = Rig::start().await;
    let roots = Cluster::new("west").roots();
    assert_refused(&rig, ClientConfig { roots, ..rig.config() }, Reason::UnknownCa).await;
    let peer = "north".to_owned();
    assert_refused(&rig, ClientConfig { peer, ..rig.config() }, Reason::WrongName).await;
    rig.exporter.has_refused(None, Reason::RefusedByPeer).await;
}

#[tokio::test]
async fn an_expired_certificate_keeps_its_connections_and_gets_no_more() {
    let rigs = [Rig::start().await, Rig::start().await];
    let brief = |issuer: &Issuer, name| issuer.issue(name, Duration::from_secs(6)).unwrap();
    let leaves = [brief(&rigs[0].east.issuer, "east"), brief(&rigs[1].west.issuer, "west")];
    // Nothing has been dialled yet: the runtime has had no turn.
    rigs[0].client.update(showing(&rigs[0], &leaves[0]));
    rigs[1].exporter.server.set_credentials(leaves[1].clone());
    let connections = [rigs[0].connect().await, rigs[1].connect().await];
    until_expired(&leaves[0]).await;
    until_expired(&leaves[1]).await;

    let (ours, theirs) = tokio::join!(rigs[0].refusal("web"), rigs[1].refusal("web"));
    assert_eq!((ours.reason, theirs.reason), (Reason::RefusedByPeer, Reason::Expired));
    rigs[0].exporter.has_refused(Some("east"), Reason::Expired).await;

    rigs[0].client.update(rigs[0].config());
    rigs[1].exporter.server.set_credentials(rigs[1].west.leaf.clone());
    for (rig, (mut app, mut pod)) in rigs.iter().zip(connections) {
        until(|| rig.client.status().is_ok()).await;
        rig.connect().await;
        assert_alive(&mut app, &mut pod).await;
    }
}

#[tokio::test]
async fn both_cas_are_replaced_and_no_connection_breaks_or_fails() {
    let rig = Rig::start().await;
    let (east, west, server) = (Cluster::new("east"), Cluster::new("west"), &rig.exporter.server);
    let link = |credentials: &Credentials, roots| {
        rig.client.update(ClientConfig { roots, ..showing(&rig, credentials) });
    };
    let steps: [&dyn Fn(); 6] = [
        &|| server.set_peers(grants(&[("east", rig.east.roots().union(&east.roots()))])),
        &|| link(&rig.east.leaf, rig.west.roots().union(&west.roots())),
        &|| link(&east.leaf, rig.west.roots().union(&west.roots())),
        &|| server.set_credentials(west.leaf.clone()),
        &|| server.set_peers(grants(&[("east", east.roots())])),
        &|| link(&east.leaf, west.roots()),
    ];
    let mut connections = vec![rig.connect().await];
    for step in steps {
        step();
        connections.push(rig.connect().await);
        for (app, pod) in &mut connections {
            assert_alive(app, pod).await;
        }
    }
}

#[tokio::test]
async fn roots_that_either_side_drops_vouch_for_no_new_connection() {
    let rigs = [Rig::start().await, Rig::start().await];
    let mut connections = [rigs[0].connect().await, rigs[1].connect().await];
    rigs[0].exporter.server.set_peers(grants(&[("east", Cluster::new("east").roots())]));
    rigs[1].client.update(ClientConfig { roots: Cluster::new("west").roots(), ..rigs[1].config() });
    until(|| rigs[1].client.status().is_err()).await;

    let (ours, theirs) = tokio::join!(rigs[0].refusal("web"), rigs[1].refusal("web"));
    assert_eq!((ours.reason, theirs.reason), (Reason::RefusedByPeer, Reason::UnknownCa));
    for (app, pod) in &mut connections {
        assert_alive(app, pod).await;
    }
}

#[tokio::test]
async fn a_withdrawn_grant_ends_that_peers_connections_and_no_others() {
    let (rig, north) = (Rig::start().await, Cluster::new("north"));
    rig.exporter.server.set_peers(grants(&[("east", rig.east.roots()), ("north", north.roots())]));
    let (mut app, mut pod) = rig.connect().await;
    assert_alive(&mut app, &mut pod).await;
    let client = Client::start(showing(&rig, &north.leaf), &rig.budget);
    let (mut north_app, mut north_pod) = (dial(&client, "web", b"").await.0, rig.accept().await);

    rig.exporter.server.set_peers(grants(&[("north", north.roots())]));
    assert_reset(&mut app).await;
    assert_reset(&mut pod).await;
    assert_eq!(rig.refusal("web").await.reason, Reason::NoGrant);
    assert_alive(&mut north_app, &mut north_pod).await;
}
