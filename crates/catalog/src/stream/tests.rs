use farside_model::CatalogEvent;
use farside_runtime::watch::Change;
use proptest::prelude::*;
use serde_json::json;
use tokio::io::{AsyncReadExt, DuplexStream};

use super::*;
use crate::Catalog;
use crate::fixtures::*;

/// Version 1, with what a later one might add.
const STORED: &str = r#"{"hello":{"version":1,"peer":{"clusterDomain":"west.local"},"mood":"fine"}}
{"snapshot":{"services":2}}
{"put":{"namespace":"db","name":"b","kind":"Headless","pods":[{"hostname":"b-0","ready":true}]}}
{"weather":{"rain":true}}
{"put":{"namespace":"db","name":"a","ports":[{"port":80}]}}
{"put":{"namespace":"db","name":"c","ports":[{"port":0}]}}
{"put":{"namespace":"../etc","name":"x"}}
{"remove":{"namespace":"../etc","name":"x"}}
{"remove":{"namespace":"db","name":"a"}}
"#;

fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<CatalogEvent>, Option<Problem>) {
    let (mut decoder, mut events) = (Decoder::default(), Vec::new());
    let outcome = pieces.into_iter().try_for_each(|piece| decoder.feed(piece, &mut events));
    (events, outcome.err())
}

#[test]
fn version_1_is_read_however_it_is_cut() {
    let (events, problem) = decode([STORED.as_bytes()]);
    let [CatalogEvent::Snapshot { peer, services }, CatalogEvent::Upsert(faulty), removal] =
        &events[..]
    else {
        panic!("{events:?} {problem:?}")
    };
    assert_eq!(peer.cluster_domain, "west.local");
    assert!(services[0].ports[0].port == 80 && services[1].pod("b-0").unwrap().ready);
    assert_eq!(faulty.fault.as_ref().unwrap().reason, "InvalidCatalogEntry");
    assert_eq!(*removal, CatalogEvent::Remove(ObjectKey::new("db", "a")));
    for size in 1..40 {
        assert_eq!(decode(STORED.as_bytes().chunks(size)), (events.clone(), None));
    }
}

#[test]
fn a_half_sent_snapshot_yields_nothing() {
    let whole = STORED.find(r#"{"put":{"namespace":"db","name":"c""#).unwrap();
    for length in 0..whole {
        assert_eq!(decode([&STORED.as_bytes()[..length]]), (vec![], None));
    }
}

#[test]
fn a_stream_past_a_limit_or_out_of_order_is_refused() {
    let hello = "{\"hello\":{\"version\":1}}\n";
    let live = format!("{hello}{{\"snapshot\":{{\"services\":0}}}}\n");
    let put = |n: usize, padding: usize| {
        format!("{{\"put\":{{\"namespace\":\"a\",\"name\":\"s{n}\"}}}}{}\n", " ".repeat(padding))
    };
    let puts = |count, padding| (0..count).map(|n| put(n, padding)).collect::<String>();
    for (stream, reason) in [
        (hello.replace('1', "2"), "ProtocolError"),
        (live.replace(hello, ""), "ProtocolError"),
        (format!("{hello}{}", put(0, 0)), "ProtocolError"),
        ("HTTP/1.1 400 Bad Request\n".to_owned(), "ProtocolError"),
        (format!("{live}{}", " ".repeat(MAX_LINE_BYTES + 1)), "ProtocolError"),
        (live.replace(":0", ":10001"), "CatalogTooLarge"),
        (format!("{live}{}", puts(MAX_SERVICES + 1, 0)), "CatalogTooLarge"),
        (format!("{live}{}", puts(20, MAX_ENTRY_BYTES)), "CatalogTooLarge"),
    ] {
        assert_eq!(decode([stream.as_bytes()]).1.unwrap().reason, reason, "{stream:.80}");
    }
}

struct Follower(DuplexStream, Decoder);

impl Follower {
    fn of(catalog: &std::sync::Arc<Catalog>) -> Self {
        let (ours, theirs) = tokio::io::duplex(64);
        let (catalog, never) = (catalog.clone(), std::future::pending());
        tokio::spawn(send(catalog, "east", PeerInfo::default(), theirs, never));
        Self(ours, Decoder::default())
    }

    async fn next(&mut self) -> Result<CatalogEvent, Problem> {
        let mut events = Vec::new();
        while events.is_empty() {
            self.1.feed(&[self.0.read_u8().await.unwrap()], &mut events)?;
        }
        Ok(events.remove(0))
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_sent_is_what_is_read() {
    let catalog = cluster();
    catalog.apply_service(Change::Put(service("web", json!({}))));
    let mut follower = Follower::of(&catalog);
    let Ok(CatalogEvent::Snapshot { peer, services }) = follower.next().await else { panic!() };
    assert!(services == snapshot(&catalog) && peer.clock_skew_ms.is_some());

    let endpoints = json!({"endpoints": [pod("a", "10.0.0.1", json!({}))]});
    catalog.apply_slice(Change::Put(slice("web-1", endpoints)));
    assert_eq!(follower.next().await, Ok(CatalogEvent::Upsert(snapshot(&catalog).remove(0))));
    catalog.apply_service(Change::Deleted(service("web", json!({}))));
    assert_eq!(follower.next().await, Ok(CatalogEvent::Remove(ObjectKey::new("db", "web"))));
    catalog.apply_service(Change::Put(service("other", json!({}))));
    assert!(matches!(follower.next().await, Ok(CatalogEvent::Upsert(_))));
    let mut successor = Follower::of(&catalog);
    assert!(matches!(successor.next().await, Ok(CatalogEvent::Snapshot { .. })));
    assert_eq!(successor.next().await, Ok(CatalogEvent::Remove(ObjectKey::new("db", "web"))));
    catalog.set_grant("east", None);
    assert_eq!(follower.next().await.unwrap_err().reason, "NoGrant");
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_has_no_list_yet_says_so() {
    let catalog = std::sync::Arc::new(Catalog::default());
    catalog.set_grant("east", Some(&grant(&["*"], &[])));
    assert_eq!(Follower::of(&catalog).next().await.unwrap_err().reason, "PeerNotReady");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn lines_in_any_order_yield_nothing_before_a_snapshot(
        lines in prop::collection::vec(prop::sample::select(STORED.lines().collect::<Vec<_>>()), 0..20)
    ) {
        let (events, _) = decode([format!("{}\n", lines.join("\n")).as_bytes()]);
        let starts_whole = events.first().is_none_or(|e| matches!(e, CatalogEvent::Snapshot { .. }));
        prop_assert!(starts_whole);
    }
}
