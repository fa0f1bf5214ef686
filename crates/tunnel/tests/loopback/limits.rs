//! One client's excess costs the others nothing.

use std::time::Duration;

use farside_tunnel::{CatalogStream, Client, ClientConfig, Limits, Reason};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

fn grant_north(rig: &Rig) -> ClientConfig {
    let north = Cluster::new("north");
    rig.exporter.server.set_peers(grants(&[("east", rig.east.roots()), ("north", north.roots())]));
    ClientConfig { credentials: north.leaf, ..rig.config() }
}

#[tokio::test]
async fn a_peer_gets_its_number_of_streams_and_its_catalog() {
    let rig = Rig::with(Limits { streams_per_peer: 3, ..Limits::default() }, 128 << 20).await;
    let held = [rig.connect().await, rig.connect().await, rig.connect().await];
    assert_eq!(rig.refusal("web").await.reason, Reason::Overloaded);
    rig.exporter.has_refused(Some("east"), Reason::Overloaded).await;
    CatalogStream::open(&rig.config()).await.unwrap();
    Client::start(grant_north(&rig), &rig.budget).probe(&service("web")).await.unwrap();

    drop(held);
    for index in 0..4 {
        rig.exporter.record(index).ending().await;
    }
    rig.client.probe(&service("web")).await.unwrap();
}

#[tokio::test]
async fn a_peer_gets_its_number_of_tunnels() {
    let mut rig = Rig::with(Limits { tunnels_per_peer: 2, ..Limits::default() }, 128 << 20).await;
    rig.go_through(&[]);
    let config = rig.config();
    let _held =
        (CatalogStream::open(&config).await.unwrap(), CatalogStream::open(&config).await.unwrap());
    assert!(CatalogStream::open(&config).await.is_err());
    rig.exporter.has_refused(Some("east"), Reason::Overloaded).await;
    CatalogStream::open(&grant_north(&rig)).await.unwrap();
}

#[tokio::test]
async fn handshakes_that_never_finish_lock_nobody_out() {
    let limits = Limits { handshakes: 8, handshake_time: DAY, ..Limits::default() };
    let mut rig = Rig::with(limits, 128 << 20).await;
    rig.go_through(&[]);
    let mut stuck = Vec::new();
    for _ in 0..40 {
        let mut socket = TcpStream::connect(rig.exporter.address).await.unwrap();
        socket.write_all(&[22, 3, 1, 1]).await.unwrap();
        stuck.push(socket);
    }
    rig.go_through(&[rig.exporter.address]);
    rig.connect().await;
    rig.exporter.has_refused(None, Reason::Overloaded).await;
    until(|| {
        let is_open = |socket: &&TcpStream| {
            socket.try_read(&mut [0]).is_err_and(|e| e.kind() == std::io::ErrorKind::WouldBlock)
        };
        stuck.iter().filter(is_open).count() <= 8
    })
    .await;
}

#[tokio::test]
async fn a_slow_handshake_is_ended_and_a_health_check_is_no_refusal() {
    let limits = Limits { handshake_time: Duration::from_millis(200), ..Limits::default() };
    let mut rig = Rig::with(limits, 128 << 20).await;
    rig.go_through(&[]);
    drop(TcpStream::connect(rig.exporter.address).await.unwrap());
    let mut slow = TcpStream::connect(rig.exporter.address).await.unwrap();
    assert_eq!(soon(slow.read(&mut [0])).await.unwrap(), 0);
    assert_eq!(*rig.exporter.policy.refusals.lock(), [(None, Reason::Silent)]);
}
