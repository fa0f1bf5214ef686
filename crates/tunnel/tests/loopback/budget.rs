//! Readers that stall cost a bounded amount of memory, and nobody else's service.

use farside_tunnel::Limits;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::rig::*;

/// Writes `data` until the path to a reader that does not read is full.
async fn fill(sender: &TcpStream, data: &[u8], bystander: &mut (TcpStream, TcpStream)) -> usize {
    let mut sent = 0;
    sender.writable().await.unwrap();
    while let Ok(more @ 1..) = sender.try_write(&data[sent..]) {
        sent += more;
        for _ in 0..10 {
            assert_alive(&mut bystander.0, &mut bystander.1).await;
        }
    }
    sent
}

#[tokio::test]
async fn stalled_readers_stay_in_budget_hang_nobody_and_lose_nothing() {
    const BUDGET: usize = 4 << 20;
    let rig = Rig::with(Limits::default(), BUDGET).await;
    let (mut bystander, data) = (rig.connect().await, noise(6, 16 << 20));
    // Their initial windows alone would come to twice the peer's half of the budget.
    let mut stalled = Vec::new();
    for _ in 0..64 {
        let (app, pod) = rig.connect().await;
        let sent = fill(&pod, &data, &mut bystander).await;
        stalled.push((app, pod, sent));
    }
    assert!(
        (BUDGET / 8..=BUDGET / 2).contains(&rig.budget.buffered()),
        "{}",
        rig.budget.buffered()
    );

    let ((mut app, mut pod), megabyte) = (bystander, &data[..1 << 20]);
    tokio::join!(async { pod.write_all(megabyte).await.unwrap() }, expect(&mut app, megabyte));
    for (mut app, pod, sent) in stalled {
        drop(pod);
        expect(&mut app, &data[..sent]).await;
        assert_closed(&mut app).await;
    }
    assert_eq!(rig.budget.buffered(), 0);
}
