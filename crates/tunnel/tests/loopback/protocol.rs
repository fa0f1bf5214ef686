//! Version 1 on the wire, spoken byte by byte through an unmodified rustls.

use std::sync::Arc;

use farside_tunnel::certs::dns_name;
use farside_tunnel::{Ending, Limits, Reason, client_tls};
use rustls::ClientConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::rig::*;

const HELLO: u8 = 1;
const PING: u8 = 2;
const PONG: u8 = 3;
const GOAWAY: u8 = 4;
const OPEN: u8 = 5;
const ACCEPT: u8 = 6;
const REFUSE: u8 = 7;
const DATA: u8 = 8;
const END: u8 = 9;
const RESET: u8 = 10;
const CREDIT: u8 = 11;
const RETURN: u8 = 12;
const WEB: &[u8] = b"\x08\x01\x12\x04shop\x1a\x03web\x28\x50";

struct Peer(TlsStream<TcpStream>);

fn tls(rig: &Rig) -> Arc<ClientConfig> {
    client_tls(&rig.east.leaf, &rig.west.roots(), b"farside/1")
}

fn frame(kind: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0], &(payload.len() as u16).to_be_bytes(), &stream.to_be_bytes()[..], payload].concat()
}

impl Peer {
    async fn connect(rig: &Rig, tls: Arc<ClientConfig>) -> std::io::Result<Self> {
        let socket = TcpStream::connect(rig.exporter.address).await?;
        socket.set_nodelay(true)?;
        let name = dns_name("west").try_into().unwrap();
        let mut peer = Self(TlsConnector::from(tls).connect(name, socket).await?);
        assert_eq!(peer.next().await?.0, HELLO);
        Ok(peer)
    }

    /// With stream 1 open to the pod, whose end of it is returned too.
    async fn with_a_stream(rig: &Rig) -> (Self, TcpStream) {
        let mut peer = Self::connect(rig, tls(rig)).await.unwrap();
        peer.send(OPEN, 1, WEB).await;
        peer.expect(ACCEPT, 1, b"").await;
        (peer, rig.accept().await)
    }

    async fn send(&mut self, kind: u8, stream: u32, payload: &[u8]) {
        self.0.write_all(&frame(kind, stream, payload)).await.unwrap();
        self.0.flush().await.unwrap();
    }

    /// The next frame that is not a ping.
    async fn next(&mut self) -> std::io::Result<(u8, u32, Vec<u8>)> {
        loop {
            let (kind, _) = (soon(self.0.read_u8()).await?, self.0.read_u8().await?);
            let mut payload = vec![0; self.0.read_u16().await?.into()];
            let stream = self.0.read_u32().await?;
            self.0.read_exact(&mut payload).await?;
            if kind != PING {
                return Ok((kind, stream, payload));
            }
        }
    }

    async fn expect(&mut self, kind: u8, stream: u32, payload: &[u8]) {
        assert_eq!(self.next().await.unwrap(), (kind, stream, payload.to_vec()));
    }
}

#[tokio::test]
async fn a_whole_conversation_with_unknown_frames_and_key_updates_in_it() {
    let rig = Rig::start().await;
    let mut peer = Peer::connect(&rig, tls(&rig)).await.unwrap();
    let flight = [frame(200, 1, b"novel"), frame(OPEN, 1, WEB), frame(DATA, 1, b"early")].concat();
    peer.0.write_all(&flight).await.unwrap();
    let mut pod = rig.accept().await;
    expect(&mut pod, b"early").await;
    peer.expect(ACCEPT, 1, b"").await;

    for _ in 0..3 {
        peer.0.get_mut().1.refresh_traffic_keys().unwrap();
        peer.send(PING, 0, b"12345678").await;
        peer.expect(PONG, 0, b"12345678").await;
    }
    peer.send(OPEN, 2, b"\x08\x63").await;
    let (kind, stream, why) = peer.next().await.unwrap();
    assert!((kind, stream) == (REFUSE, 2) && why.starts_with(b"\x0a\x09BadTarget"));
    rig.exporter.has_refused(Some("east"), Reason::BadTarget).await;

    pod.write_all(b"late").await.unwrap();
    pod.shutdown().await.unwrap();
    peer.expect(DATA, 1, b"late").await;
    peer.expect(END, 1, b"").await;
    peer.send(END, 1, b"").await;
    assert_closed(&mut pod).await;
    peer.send(GOAWAY, 0, b"").await;
    while peer.next().await.is_ok() {}
    assert_eq!(peer.0.read(&mut [0]).await.expect("a close_notify"), 0);
}

#[tokio::test]
async fn a_sender_keeps_to_its_credit_and_returns_it_when_idle() {
    let rig = Rig::start().await;
    let (mut peer, mut pod) = Peer::with_a_stream(&rig).await;
    pod.write_all(&[1; 65_537]).await.unwrap();
    let mut received = 0;
    while received < 65_536 {
        received += peer.next().await.unwrap().2.len();
    }
    peer.send(PING, 0, b"no more!").await;
    peer.expect(PONG, 0, b"no more!").await;
    peer.send(CREDIT, 1, &100_001u32.to_be_bytes()).await;
    peer.expect(DATA, 1, &[1]).await;
    peer.expect(RETURN, 1, &(100_000u32 - 65_536).to_be_bytes()).await;
}

#[tokio::test]
async fn a_peer_that_breaks_the_rules_loses_only_its_tunnel() {
    let rig = Rig::start().await;
    let (mut app, mut bystander) = rig.connect().await;
    let faults = [
        frame(OPEN, 1, WEB),
        frame(ACCEPT, 1, b""),
        frame(CREDIT, 1, &[0]),
        frame(CREDIT, 1, &[255; 4]),
        frame(RETURN, 1, &65_537u32.to_be_bytes()),
        [frame(END, 1, b""), frame(DATA, 1, b"more")].concat(),
        frame(DATA, 1, b"cut short")[..12].to_vec(),
        // Five whole records, and 64 KiB of credit.
        [frame(OPEN, 2, WEB), frame(0, 0, &[0; 16_376 - 8 - WEB.len()])]
            .into_iter()
            .chain(std::iter::repeat_n(frame(DATA, 2, &[0; 16_376]), 5))
            .flatten()
            .collect(),
    ];
    for fault in faults {
        let (mut peer, _pod) = Peer::with_a_stream(&rig).await;
        let record = rig.exporter.record(rig.exporter.opens() - 1);
        peer.0.get_mut().1.set_buffer_limit(None);
        peer.0.write_all(&fault).await.unwrap();
        while peer.next().await.is_ok() {}
        assert_eq!(record.ending().await, Ending::TunnelLost);
    }
    assert_alive(&mut app, &mut bystander).await;
}

#[tokio::test]
async fn a_peer_that_asks_and_never_reads_is_cut_off() {
    let rig = Rig::start().await;
    let (mut app, mut bystander) = rig.connect().await;
    let (mut peer, ping) =
        (Peer::connect(&rig, tls(&rig)).await.unwrap(), frame(PING, 0, &[0; 16_376]));
    let mut sent = 0;
    while soon(peer.0.write_all(&ping)).await.is_ok() {
        sent += ping.len();
        assert!(sent < 128 << 20, "the server still takes pings");
    }
    assert_alive(&mut app, &mut bystander).await;
}

#[tokio::test]
async fn a_forged_record_ends_the_tunnel() {
    let rig = Rig::start().await;
    let (mut peer, mut pod) = Peer::with_a_stream(&rig).await;
    let forged = [&[23, 3, 3, 0, 29], &frame(DATA, 1, b"evil")[..], &[23], &[0; 16]].concat();
    peer.0.get_mut().0.write_all(&forged).await.unwrap();
    assert!(soon(pod.read(&mut [0])).await.is_err());
    assert!(peer.next().await.is_err());
}

#[tokio::test]
async fn bytes_that_do_not_fit_the_budget_cost_their_stream_alone() {
    let rig = Rig::with(Limits::default(), 2000).await;
    let (mut peer, mut pod) = Peer::with_a_stream(&rig).await;
    peer.0.write_all(&[frame(OPEN, 2, WEB), frame(DATA, 2, &[0; 1001])].concat()).await.unwrap();
    peer.expect(RESET, 2, b"").await;
    peer.send(DATA, 1, b"fine").await;
    expect(&mut pod, b"fine").await;
}

#[tokio::test]
async fn a_client_needs_a_certificate_and_our_version_and_cannot_resume() {
    let rig = Rig::start().await;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut anonymous = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rig.west.roots().store())
        .with_no_client_auth();
    anonymous.alpn_protocols = vec![b"farside/1".to_vec()];
    assert!(Peer::connect(&rig, Arc::new(anonymous)).await.is_err());
    rig.exporter.has_refused(None, Reason::NoCertificate).await;

    for alpn_protocols in [vec![], vec![b"farside/2".to_vec()]] {
        let mut other = (*tls(&rig)).clone();
        other.alpn_protocols = alpn_protocols;
        assert!(Peer::connect(&rig, Arc::new(other)).await.is_err());
    }

    let mut eager = (*tls(&rig)).clone();
    eager.resumption = rustls::client::Resumption::default();
    let eager = Arc::new(eager);
    for _ in 0..2 {
        let peer = Peer::connect(&rig, eager.clone()).await.unwrap();
        assert_eq!(peer.0.get_ref().1.handshake_kind(), Some(rustls::HandshakeKind::Full));
    }
}
