//! Sessions outlive their tunnels, find their pod again, and end once it is gone.

use std::sync::atomic::Ordering::SeqCst;

use farside_tunnel::{Client, Ending, Observer, Replica};
use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::balancer::Balancer;
use crate::rig::*;

/// Far longer than a test waits, so that no session ends by it.
fn replica(pod: &str) -> Replica {
    Replica::new(pod, DAY)
}

/// Two replicas that know of each other, and a connection through the first.
struct Pair {
    rig: Rig,
    old: Exporter,
    new: Exporter,
    path: Balancer,
    app: TcpStream,
    pod: TcpStream,
}

impl Pair {
    async fn start() -> Self {
        let mut rig = Rig::start().await;
        let (old, new) = (rig.exporter_as(replica("old")), rig.exporter_as(replica("new")));
        for exporter in [&old, &new] {
            let siblings = [("old".to_owned(), old.address), ("new".to_owned(), new.address)];
            exporter.replica.set_siblings(siblings.into());
        }
        let path = Balancer::start(&[old.address]);
        rig.go_through(&[path.address]);
        let (mut app, mut pod) = rig.connect().await;
        assert_alive(&mut app, &mut pod).await;
        // The bulk lane is dialled later, and its first tunnel does not count as a resumption.
        until(|| rig.client.status().is_ok_and(|connected| connected.tunnels == 2)).await;
        *path.backends.lock() = vec![new.address];
        Self { rig, old, new, path, app, pod }
    }
}

fn resumptions(replica: &Replica) -> u64 {
    replica.sessions().iter().map(|sessions| sessions.resumptions).sum()
}

#[tokio::test]
async fn tunnels_are_broken_again_and_again_in_mid_transfer_and_no_byte_is_lost() {
    let mut rig = Rig::start().await;
    let path = Balancer::start(&[rig.exporter.address]);
    rig.go_through(&[path.address]);
    let (mut app, mut pod) = rig.connect().await;
    let ((mut from_app, mut to_app), (mut from_pod, mut to_pod)) = (app.split(), pod.split());
    let data = noise(1, 8 << 20);
    let upload = async { to_app.write_all(&data).await.and(to_app.shutdown().await).unwrap() };
    let download = async { to_pod.write_all(&data).await.and(to_pod.shutdown().await).unwrap() };
    let breaking = async {
        for part in data.chunks(1 << 20) {
            expect(&mut from_app, part).await;
            path.break_flows();
        }
    };
    tokio::join!(upload, download, breaking, expect(&mut from_pod, &data));
    assert_closed(&mut app).await;
    assert_closed(&mut pod).await;
    assert!(resumptions(&rig.exporter.replica) >= 2);
}

#[tokio::test]
async fn an_open_that_is_lost_with_its_tunnel_reaches_the_pod_once() {
    let Pair { rig, old, path, .. } = Pair::start().await;
    path.cut();
    let (mut app, record) = dial(&rig.client, "web", b"DELETE").await;
    until(|| record.sent.load(SeqCst) > 0).await;
    path.break_flows();
    path.heal();
    let mut pod = rig.accept().await;
    expect(&mut pod, b"DELETE").await;
    assert_alive(&mut app, &mut pod).await;
    assert_eq!(old.opens(), 2);
}

#[tokio::test]
async fn a_draining_pod_is_found_through_its_sibling_and_goes_with_its_last_connection() {
    let Pair { rig, old, new, path, mut app, mut pod } = Pair::start().await;
    let mut drained = Box::pin(old.server.drain(DAY));
    assert!((&mut drained).now_or_never().is_none());
    path.break_flows();
    let data = noise(2, 4 << 20);
    tokio::join!(async { pod.write_all(&data).await.unwrap() }, expect(&mut app, &data));
    let _other = rig.connect().await;
    until(|| (old.opens(), new.opens()) == (1, 1)).await;
    assert!(resumptions(&old.replica) > 0 && resumptions(&new.replica) == 0);

    drop((app, pod));
    soon(drained).await;
    assert_eq!(old.record(0).ending().await, Ending::Closed);
}

#[tokio::test]
async fn a_session_leaves_its_detour_once_the_balancer_leads_to_its_pod_again() {
    let Pair { rig: _rig, old, new, path, mut app, mut pod } = Pair::start().await;
    path.break_flows();
    assert_alive(&mut app, &mut pod).await;
    let over_the_detour = resumptions(&old.replica);
    *path.backends.lock() = vec![new.address, old.address];
    until(|| resumptions(&old.replica) > over_the_detour + 1).await;
    assert_alive(&mut app, &mut pod).await;
}

#[tokio::test]
async fn a_pod_that_is_gone_or_restarted_ends_its_sessions_at_once() {
    for case in ["deleted", "not listening", "restarted"] {
        let Pair { rig, new, path, mut app, .. } = Pair::start().await;
        let restarted = rig.exporter_as(replica("old"));
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let old = match case {
            "deleted" => None,
            "not listening" => Some(("old".to_owned(), closed.local_addr().unwrap())),
            _ => Some(("old".to_owned(), restarted.address)),
        };
        new.replica
            .set_siblings([("new".to_owned(), new.address)].into_iter().chain(old).collect());
        path.break_flows();
        assert_reset(&mut app).await;
    }
}

#[tokio::test]
async fn a_sibling_that_cannot_tell_ends_no_session() {
    let Pair { rig, old, new, path, mut app, mut pod } = Pair::start().await;
    new.replica.set_siblings([("new".to_owned(), new.address)].into());
    new.replica.doubt_siblings();
    path.break_flows();
    // By the time that the client has turned to the other replica, it has asked it many times.
    soon(rig.client.probe(&service("web"))).await.unwrap();
    assert_eq!(new.opens(), 1);
    *path.backends.lock() = vec![old.address];
    assert_alive(&mut app, &mut pod).await;
}

#[tokio::test]
async fn an_exporter_stops_waiting_for_an_importer_that_is_gone_or_restarted() {
    for survivor in ["sibling", "importer"] {
        let mut rig = Rig::start().await;
        let (path, anywhere) = (Balancer::start(&[rig.exporter.address]), rig.exporter.address);
        let start = |rig: &Rig, name: &str, through| {
            let (replica, config) = (replica(name), config(&rig.east, &rig.west, &[through]));
            replica.set_siblings([(name.to_owned(), anywhere)].into());
            Client::start_as(&replica, config, &rig.budget)
        };
        rig.client = start(&rig, "importer", path.address);
        let (mut app, mut pod) = rig.connect().await;
        assert_alive(&mut app, &mut pod).await;
        path.cut();
        path.break_flows();
        let _survivor = start(&rig, survivor, rig.exporter.address);
        assert_reset(&mut pod).await;
    }
}

#[tokio::test]
async fn an_observer_from_before_permits_can_still_withdraw_its_connection() {
    struct Withdrawn;
    impl Observer for Withdrawn {
        fn is_withdrawn(&mut self) -> bool {
            true
        }
    }
    let (rig, route) = (Rig::start().await, listen());
    let mut app = TcpStream::connect(route.local_addr().unwrap()).await.unwrap();
    rig.client.forward(route.accept().await.unwrap().0, &service("web"), Box::new(Withdrawn));
    assert!(soon(app.read(&mut [0])).await.is_err());
}
