//! The exporter's end of the stream.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use farside_model::catalog::PeerInfo;
use farside_model::{ObjectKey, Problem, Reason};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};

use super::{Hello, Message, Snapshot, VERSION};
use crate::Catalog;
use crate::index::{Batch, Feed};

/// How long a follower is kept waiting for the index to be whole. It then tries another replica.
const FIRST_SNAPSHOT_DEADLINE: Duration = Duration::from_secs(5);

/// Streams what `peer` may see of `catalog`, until the follower leaves or `stop` ends.
pub async fn send(
    catalog: Arc<Catalog>,
    peer: &str,
    about_us: PeerInfo,
    connection: impl AsyncRead + AsyncWrite,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (mut from_follower, to_follower) = tokio::io::split(connection);
    let mut out = BufWriter::new(to_follower);
    // A later version's follower may have things to say.
    let mut ignored = tokio::io::sink();
    tokio::select! {
        sent = send_feed(Feed::new(catalog, peer), about_us, &mut out, stop) => sent?,
        left = tokio::io::copy(&mut from_follower, &mut ignored) => return left.map(drop),
    }
    out.shutdown().await
}

async fn send_feed(
    mut feed: Feed,
    about_us: PeerInfo,
    out: &mut (impl AsyncWrite + Unpin),
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let hello = Hello { version: VERSION, time: Some(jiff::Timestamp::now()), peer: about_us };
    write(out, Message { hello: Some(hello), ..Message::default() }).await?;
    out.flush().await?;
    let first = tokio::time::timeout(FIRST_SNAPSHOT_DEADLINE, feed.next()).await;
    let mut next = first.unwrap_or_else(|_| {
        let message = "the peer's gateway has not been able to list its cluster's Services";
        Err(Problem::of(Reason::PeerNotReady, message))
    });
    let mut stop = std::pin::pin!(stop);
    loop {
        match next {
            Ok(batch) => write_batch(out, batch).await?,
            Err(why) => {
                return write(out, Message { refuse: Some(why), ..Message::default() }).await;
            }
        }
        next = tokio::select! {
            biased;
            next = feed.next() => next,
            () = &mut stop => return Ok(()),
        };
    }
}

async fn write_batch(out: &mut (impl AsyncWrite + Unpin), batch: Batch) -> io::Result<()> {
    // A snapshot has to be whole before a removal. Otherwise removals go first, so that the
    // follower never counts more than the limits allow.
    if batch.snapshot {
        let snapshot = Some(Snapshot { services: batch.entries.len() });
        write(out, Message { snapshot, ..Message::default() }).await?;
        write_entries(out, batch.entries).await?;
        write_removals(out, batch.removed).await?;
    } else {
        write_removals(out, batch.removed).await?;
        write_entries(out, batch.entries).await?;
    }
    out.flush().await
}

async fn write_entries(
    out: &mut (impl AsyncWrite + Unpin),
    entries: Vec<Arc<str>>,
) -> io::Result<()> {
    for entry in entries {
        for part in ["{\"put\":", &entry, "}\n"] {
            out.write_all(part.as_bytes()).await?;
        }
    }
    Ok(())
}

async fn write_removals(
    out: &mut (impl AsyncWrite + Unpin),
    keys: Vec<ObjectKey>,
) -> io::Result<()> {
    for key in keys {
        write(out, Message { remove: Some(key), ..Message::default() }).await?;
    }
    Ok(())
}

async fn write(out: &mut (impl AsyncWrite + Unpin), message: Message) -> io::Result<()> {
    let mut line = serde_json::to_vec(&message)?;
    line.push(b'\n');
    out.write_all(&line).await
}
