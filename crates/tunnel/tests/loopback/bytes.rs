//! Bytes pass untouched, and a connection ends the way it was ended.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use farside_tunnel::{Caller, Ending, Reason, Refusal, Target};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

/// A connection as (application, pod), and another as (pod, application).
async fn both_ways(rig: &Rig) -> [(TcpStream, TcpStream); 2] {
    let (first, (app, pod)) = (rig.connect().await, rig.connect().await);
    [first, (pod, app)]
}

#[tokio::test]
async fn a_server_may_speak_first_and_every_byte_is_counted() {
    let rig = Rig::start().await;
    let (mut app, record) = dial(&rig.client, "web", b"").await;
    let mut pod = rig.accept().await;
    pod.write_all(b"220 ready").await.unwrap();
    expect(&mut app, b"220 ready").await;
    app.write_all(b"QUIT").await.unwrap();
    expect(&mut pod, b"QUIT").await;
    drop((app, pod));

    for (record, counts) in [(record, (4, 9)), (rig.exporter.record(0), (9, 4))] {
        assert_eq!(record.ending().await, Ending::Closed);
        assert_eq!((record.sent.load(SeqCst), record.received.load(SeqCst)), counts);
    }
}

#[tokio::test]
async fn either_side_may_half_close_and_go_on_reading() {
    let rig = Rig::start().await;
    for (mut first, mut second) in both_ways(&rig).await {
        first.write_all(b"question").await.unwrap();
        first.shutdown().await.unwrap();
        expect(&mut second, b"question").await;
        assert_closed(&mut second).await;
        let answer = noise(1, 1 << 20);
        tokio::join!(
            async { second.write_all(&answer).await.unwrap() },
            expect(&mut first, &answer)
        );
        drop(second);
        assert_closed(&mut first).await;
    }
}

#[tokio::test]
async fn a_reset_stays_a_reset_behind_its_last_words() {
    let rig = Rig::start().await;
    for (mut first, mut second) in both_ways(&rig).await {
        assert_alive(&mut first, &mut second).await;
        first.set_nodelay(true).unwrap();
        first.write_all(b"FATAL").await.unwrap();
        reset(first);
        expect(&mut second, b"FATAL").await;
        assert_reset(&mut second).await;
    }
}

#[tokio::test]
async fn a_reset_after_a_half_close_still_arrives() {
    let rig = Rig::start().await;
    for (mut first, mut second) in both_ways(&rig).await {
        first.shutdown().await.unwrap();
        assert_closed(&mut second).await;
        reset(first);
        until(|| second.take_error().unwrap().is_some()).await;
    }
}

#[tokio::test]
async fn a_sender_learns_that_its_reader_is_gone() {
    let rig = Rig::start().await;
    for (mut sender, mut reader) in both_ways(&rig).await {
        let send = async { while sender.write_all(&[7; 1 << 16]).await.is_ok() {} };
        let leave = async move { expect(&mut reader, &[7; 1 << 18]).await };
        soon(async { tokio::join!(send, leave) }).await;
    }
}

#[tokio::test]
async fn a_clean_close_waits_behind_megabytes_not_yet_read() {
    let rig = Rig::start().await;
    for (mut sender, mut reader) in both_ways(&rig).await {
        // As much as the path will hold, with nothing read.
        let (data, mut sent) = (noise(2, 16 << 20), 0);
        sender.writable().await.unwrap();
        while let Ok(more @ 1..) = sender.try_write(&data[sent..]) {
            sent += more;
            let (mut app, mut pod) = rig.connect().await;
            assert_alive(&mut app, &mut pod).await;
        }
        assert!(sent > 1 << 20, "only {sent} bytes were in flight");
        sender.shutdown().await.unwrap();
        drop(sender);

        expect(&mut reader, &data[..sent]).await;
        assert_closed(&mut reader).await;
    }
}

/// Writes to a reader that does not read, until 16 KiB are behind what `passed` counts.
async fn write_until_held(rig: &Rig, sender: &mut TcpStream, passed: &AtomicUsize) -> Vec<u8> {
    let ((mut app, mut pod), mut data) = (rig.connect().await, Vec::new());
    sender.set_nodelay(true).unwrap();
    while data.len() < passed.load(SeqCst) + (16 << 10) {
        let part = noise(data.len() as u64, 4 << 10);
        sender.write_all(&part).await.unwrap();
        data.extend(part);
        for _ in 0..3 {
            assert_alive(&mut app, &mut pod).await;
        }
    }
    data
}

/// Returns once every tunnel of the exporter has looked over its streams.
async fn a_few_ticks(rig: &Rig) {
    for _ in 0..3 {
        let (mut app, mut pod) = rig.connect().await;
        pod.shutdown().await.unwrap();
        assert_closed(&mut app).await;
        reset(pod);
        until(|| app.take_error().unwrap().is_some()).await;
    }
}

/// A kernel sends that reset a minute after its program has closed the socket.
#[tokio::test]
async fn a_reset_behind_a_clean_close_costs_a_slow_reader_nothing() {
    for held_by_exporter in [false, true] {
        let rig = Rig::start().await;
        let (mut app, importer) = dial(&rig.client, "web", b"").await;
        let mut pod = rig.accept().await;
        assert_alive(&mut app, &mut pod).await;
        let exporter = rig.exporter.record(0);
        let passed = if held_by_exporter { &exporter.sent } else { &importer.received };
        let data = write_until_held(&rig, &mut pod, passed).await;
        pod.shutdown().await.unwrap();
        a_few_ticks(&rig).await;
        reset(pod);
        a_few_ticks(&rig).await;

        expect(&mut app, &data).await;
        assert_closed(&mut app).await;
        assert_eq!(importer.ending().await, Ending::Reset);
    }
}

#[tokio::test]
async fn a_client_that_finishes_waits_for_the_end_of_an_upload() {
    let rig = Rig::start().await;
    let (mut app, importer) = dial(&rig.client, "web", b"").await;
    let mut pod = rig.accept().await;
    pod.shutdown().await.unwrap();
    assert_closed(&mut app).await;
    let data = write_until_held(&rig, &mut app, &rig.exporter.record(0).received).await;
    drop(app);
    assert_eq!(importer.ending().await, Ending::Closed);

    let finish = async {
        soon(rig.client.finish()).await;
        assert_eq!(rig.exporter.record(0).received.load(SeqCst), data.len());
    };
    tokio::join!(biased; finish, expect(&mut pod, &data));
    assert_closed(&mut pod).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_connections_of_all_rhythms_keep_their_bytes_apart() {
    let rig = Rig::start().await;
    let mut ends = tokio::task::JoinSet::new();
    for seed in 0..40 {
        let (app, pod) = rig.connect().await;
        ends.spawn(exchange(app, 2 * seed, 2 * seed + 1));
        ends.spawn(exchange(pod, 2 * seed + 1, 2 * seed));
    }
    soon(ends.join_all()).await;
    assert_eq!((rig.budget.buffered(), rig.exporter.budget.buffered()), (0, 0));
}

async fn exchange(mut socket: TcpStream, ours: u64, theirs: u64) {
    let data =
        |seed: u64| noise(seed, fastrand::Rng::with_seed(seed).usize(..1 << (8 + seed % 15)));
    let (mut from, mut to) = socket.split();
    let send = async {
        let (data, mut sizes) = (data(ours), fastrand::Rng::with_seed(ours));
        let mut rest = &data[..];
        while !rest.is_empty() {
            let most = 1 << sizes.u32(..19);
            let (part, later) = rest.split_at(sizes.usize(1..=most).min(rest.len()));
            to.write_all(part).await.unwrap();
            rest = later;
            tokio::task::yield_now().await;
        }
        to.shutdown().await.unwrap();
    };
    let mut received = Vec::new();
    tokio::join!(send, from.read_to_end(&mut received)).1.unwrap();
    assert!(received == data(theirs), "stream {theirs} was changed");
}

#[tokio::test]
async fn a_refusal_and_a_probe_bring_back_the_exporters_words() {
    let rig = Rig::start().await;
    let refusal = Refusal::new(Reason::NotExported, "label it");
    assert_eq!(rig.refusal("hidden").await, refusal);
    assert_eq!(rig.client.probe(&service("hidden")).await, Err(refusal));
    assert_eq!(rig.refusal("Not A Name").await.reason, Reason::BadTarget);

    assert_eq!(rig.client.probe(&service("web")).await.unwrap(), "web-0");
    assert_closed(&mut rig.accept().await).await;
    assert_eq!(rig.exporter.record(0).ending().await, Ending::Closed);
}

#[tokio::test]
async fn a_connection_is_offered_again_with_its_first_bytes_once_its_caller_is_known() {
    let rig = Rig::start().await;
    assert_eq!(rig.refusal("guarded").await.reason, Reason::UnknownCaller);

    let caller = Caller { namespace: "a".into(), service_account: "b".into(), pod: "c".into() };
    let (record, early) = (Arc::<Record>::default(), noise(3, 40_000));
    *record.caller.lock() = Some(caller.clone());
    let (mut app, _) = dial_with(&rig.client, "guarded", &early, record).await;
    app.shutdown().await.unwrap();
    let mut pod = rig.accept().await;
    expect(&mut pod, &early).await;
    assert_closed(&mut pod).await;
    let target = rig.exporter.policy.opened.lock()[0].0.clone();
    assert!(matches!(target, Target::Connect(to) if to.caller == Some(caller)));
}
