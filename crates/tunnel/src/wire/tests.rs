//! What goes into an outbox comes out of the other side's inbox, through many changes of key.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::certs::{Issuer, dns_name};
use crate::tls::{self, Keys, Pinned};

type Said = Vec<(Kind, u32, Vec<u8>)>;

async fn connected() -> [(TcpStream, Keys); 2] {
    let issuer = Issuer::generate("west").unwrap();
    let leaf = issuer.issue("west", Duration::from_secs(3600)).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let mut far = listener.accept().await.unwrap().0;
    near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
    let peers = Pinned::new(Arc::new([("west".to_owned(), issuer.roots().clone())].into()));
    let name = dns_name("west").try_into().unwrap();
    let (client, server) = tokio::try_join!(
        tls::connect(&mut near, tls::client_config(&leaf, issuer.roots()), name),
        tls::accept(&mut far, tls::server_config(&leaf, Arc::new(peers))),
    )
    .unwrap();
    [(near, client.keys), (far, server.keys)]
}

/// Where DATA is cut into frames means nothing.
fn note(said: &mut Said, kind: Kind, stream: u32, payload: &[u8]) {
    match said.last_mut() {
        Some((Kind::Data, last, bytes)) if (kind, stream) == (Kind::Data, *last) => {
            bytes.extend(payload);
        }
        _ => said.push((kind, stream, payload.to_vec())),
    }
}

fn fill(outbox: &mut Outbox, random: &mut fastrand::Rng) -> Said {
    let (mut said, mut queue) = (Said::new(), Queue::default());
    while outbox.has_room() && random.u8(..20) > 0 {
        let most = 1 << random.u32(..20);
        let (stream, size) = (random.u32(..), random.usize(1..=most));
        if random.bool() {
            let mut payload = vec![0; (size - 1).min(MAX_PAYLOAD)];
            random.fill(&mut payload);
            queue.push(Kind::Refuse, stream, &payload);
            outbox.take(&mut queue);
            note(&mut said, Kind::Refuse, stream, &payload);
        } else {
            let limit = size + random.usize(..=size);
            let mut left = size;
            outbox.with_slots(limit, |slots| {
                assert!(slots.iter().map(|slot| slot.len()).sum::<usize>() <= limit);
                for slot in slots {
                    let len = left.min(slot.len());
                    random.fill(&mut slot[..len]);
                    note(&mut said, Kind::Data, stream, &slot[..len]);
                    left -= len;
                }
            });
            outbox.commit(stream, size - left);
        }
    }
    said
}

#[tokio::test]
async fn any_mix_of_frames_arrives_whole_and_in_order() {
    let mut ends = connected().await;
    let mut inboxes = [Inbox::default(), Inbox::default()];
    for seed in 0..200 {
        let [(from, sealing), (to, opening)] = &mut ends;
        let (mut outbox, inbox) = (Outbox::default(), &mut inboxes[0]);
        let sent = fill(&mut outbox, &mut fastrand::Rng::with_seed(seed));
        outbox.seal(sealing).unwrap();
        let receive = async {
            let mut received = Said::new();
            while received.len() < sent.len() || received.last() != sent.last() {
                poll_fn(|cx| inbox.poll_fill(cx, to)).await.unwrap();
                inbox.open(opening).unwrap();
                for frame in inbox.plaintexts().flat_map(Frames).map(Result::unwrap) {
                    note(&mut received, frame.kind, frame.stream, frame.payload);
                }
                inbox.clear();
            }
            received
        };
        let receive = tokio::time::timeout(Duration::from_secs(60), receive);
        let (flushed, received) = tokio::join!(poll_fn(|cx| outbox.poll_flush(cx, from)), receive);
        assert!(flushed.is_ok() && received == Ok(sent), "seed {seed}");
        ends.reverse();
        inboxes.reverse();
    }
}
