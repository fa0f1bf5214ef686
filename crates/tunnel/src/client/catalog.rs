//! The controller's stream of a peer's catalog, in a session of its own, which is never resumed.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::dial::{DIAL_TIME, Dialed, Dialer};
use super::{ClientConfig, addresses};
use crate::certs::Summary;
use crate::connection::Connection;
use crate::driver::{Endpoint, Handle};
use crate::session::{Open, draining};
use crate::{Budget, Ending, Local, Observer, Reason, Refusal, Replica, Target};

const PIPE: usize = 64 << 10;
/// Leaves the one stream a window of a few megabytes.
const BUDGET: usize = 16 << 20;
const RESOLVE_TIME: Duration = Duration::from_secs(6);
const DIAL_AGAIN: Duration = Duration::from_millis(500);

/// A read gives 0 if the peer closed the stream. Otherwise it fails with an error that wraps a
/// [`Refusal`]: `Silent` after a few seconds without a byte, `Draining` if that gateway is stopping.
pub struct CatalogStream {
    pipe: DuplexStream,
    handle: Arc<Handle>,
    broken: Arc<AtomicBool>,
    certificate: Summary,
    _session: AbortOnDropHandle<()>,
}

struct Watcher(Arc<AtomicBool>);

impl CatalogStream {
    /// Dials every address at once, and takes the first that answers.
    pub async fn open(config: &ClientConfig) -> Result<Self, Refusal> {
        let account = Budget::new(BUDGET).account(&config.peer);
        let dialer = Dialer {
            config: config.clone(),
            replica: Replica::new("controller", Duration::ZERO),
            opener: None,
            account: account.clone(),
            give_up: Duration::ZERO,
        };
        let names = config.addresses.iter().map(|name| dial_name(&dialer, name));
        let Dialed { driver, chain, .. } = first_success(names).await?;
        let certificate = chain.first().and_then(|leaf| Summary::of(leaf).ok());
        let certificate = certificate.ok_or_else(|| {
            Refusal::new(Reason::BadCertificate, "the peer's certificate cannot be read")
        })?;

        let ((pipe, far_end), broken) = (tokio::io::duplex(PIPE), Arc::<AtomicBool>::default());
        let connection =
            Connection::new(Local::Pipe(far_end), Box::new(Watcher(broken.clone())), Box::new(()));
        let mut open = Open::new(Endpoint::new(connection), Target::Catalog.encode()?, &account);
        let (answer, handle) = (open.answer(), driver.handle().clone());
        if let Some(open) = handle.submit(open) {
            open.fail(draining());
        }
        let _session = AbortOnDropHandle::new(tokio::spawn(driver.run()));
        let late = |_| Refusal::new(Reason::Silent, "the peer does not answer for its catalog");
        timeout(DIAL_TIME, answer).await.map_err(late)??;
        Ok(Self { pipe, handle, broken, certificate, _session })
    }

    /// Has a new sample every second.
    pub fn round_trips(&self) -> watch::Receiver<Duration> {
        let mut samples = self.handle.round_trip.subscribe();
        if !samples.borrow().is_zero() {
            samples.mark_changed();
        }
        samples
    }

    pub fn peer_certificate(&self) -> &Summary {
        &self.certificate
    }
}

async fn dial_name(dialer: &Dialer, name: &str) -> Result<Dialed, Refusal> {
    let late = |_| Refusal::new(Reason::Unresolved, format!("DNS does not answer for {name:?}"));
    let found = timeout(RESOLVE_TIME, addresses::resolve(name)).await.map_err(late)??;
    first_success(found.into_iter().map(|address| dial_until_answered(dialer, address))).await
}

/// A load balancer may lead a dial to a node that has died, so others join one that is unanswered.
async fn dial_until_answered(dialer: &Dialer, address: SocketAddr) -> Result<Dialed, Refusal> {
    let mut dials = FuturesUnordered::new();
    loop {
        dials.push(dialer.clone().dial(address));
        if let Ok(Some(outcome)) = timeout(DIAL_AGAIN, dials.next()).await {
            return outcome;
        }
    }
}

async fn first_success(
    dials: impl Iterator<Item = impl Future<Output = Result<Dialed, Refusal>>>,
) -> Result<Dialed, Refusal> {
    let (mut dials, mut failures) = (dials.collect::<FuturesUnordered<_>>(), Vec::new());
    while let Some(dialed) = dials.next().await {
        match dialed {
            Ok(dialed) => return Ok(dialed),
            Err(why) => failures.push(why),
        }
    }
    // The same failures give the same report, in whatever order they came.
    let rank = |why: &Refusal| (!why.reason.is_an_answer(), why.message.clone());
    Err(failures.into_iter().min_by_key(rank).unwrap_or_else(addresses::no_addresses))
}

impl AsyncRead for CatalogStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.pipe).poll_read(cx, buffer))?;
        if room > 0 && buffer.remaining() == room && self.broken.load(Ordering::Acquire) {
            let reset = || Refusal::new(Reason::Unreachable, "the peer reset the catalog stream");
            let why = self.handle.why_retired().unwrap_or_else(reset);
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionAborted, why)));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for CatalogStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.pipe).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_shutdown(cx)
    }
}

impl Observer for Watcher {
    fn ended(&mut self, ending: &Ending) {
        self.0.store(*ending != Ending::Closed, Ordering::Release);
    }
}
