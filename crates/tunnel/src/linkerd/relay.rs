//! Copies one connection's bytes. A half-close is TLS's `close_notify`; an end without one is a
//! reset, in both directions.

use std::io::{self, IoSlice, IoSliceMut};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, copy_bidirectional_with_sizes};

use super::dial::{self, Stream};
use crate::Ending;
use crate::connection::{Connection, KEEPALIVE};

/// One TLS record.
const BUFFER: usize = 16 << 10;
const WATCH_PERIOD: Duration = Duration::from_millis(500);

/// The local end, which the copy and its watcher take turns with.
struct Shared<'a, 'b>(&'a Mutex<&'b mut Connection>);

/// The far end, and whether the kernel has all that we had for it, `close_notify` included.
struct Remote<'a>(&'a mut Stream, &'a AtomicBool);

pub async fn run(local: &mut Connection, mut remote: Stream) -> Ending {
    // These fail only on a dead socket, which the first read reports.
    let _ = SockRef::from(remote.get_ref().0).set_tcp_keepalive(&KEEPALIVE);
    let _ = remote.get_ref().0.set_zero_linger();
    local.settle();
    local.observer.opened();

    let (local, has_sent_all) = (Mutex::new(local), AtomicBool::new(false));
    let (mut shared, mut far) = (Shared(&local), Remote(&mut remote, &has_sent_all));
    let ending = tokio::select! {
        ending = watch(&local, &has_sent_all) => ending,
        copied = copy_bidirectional_with_sizes(&mut shared, &mut far, BUFFER, BUFFER) => match copied {
            Ok(_) => Ending::Closed,
            Err(error) => return dial::alert(&error).map_or(Ending::Reset, Ending::Refused),
        },
    };
    if ending != Ending::Withdrawn && has_sent_all.load(Relaxed) {
        // The kernel then goes on sending what the far reader has not taken yet.
        let _ = SockRef::from(remote.get_ref().0).set_linger(None);
    }
    ending
}

/// Asked for a Service that does not exist, the gateway neither reads nor closes. So a caller that
/// has given up must be noticed even while neither direction reads from it.
///
/// A minute after a program has closed its socket, its kernel answers our keepalives with a reset.
/// A slow reader must still get all that the program wrote.
async fn watch(local: &Mutex<&mut Connection>, has_sent_all: &AtomicBool) -> Ending {
    let mut is_gone = false;
    loop {
        tokio::time::sleep(WATCH_PERIOD).await;
        let mut local = local.lock();
        if local.is_withdrawn() {
            return Ending::Withdrawn;
        }
        match local.take_failure().map(|error| error.kind()) {
            Some(io::ErrorKind::BrokenPipe) => is_gone = true,
            Some(_) => return Ending::Reset,
            None => {}
        }
        if is_gone && has_sent_all.load(Relaxed) {
            return Ending::Reset;
        }
    }
}

impl AsyncRead for Remote<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Remote<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0).poll_shutdown(cx).map_ok(|()| self.1.store(true, Relaxed))
    }
}

impl AsyncRead for Shared<'_, '_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut local = self.0.lock();
        let slot = IoSliceMut::new(buffer.initialize_unfilled());
        let filled = ready!(local.poll_read(cx, &mut [slot]))?;
        buffer.advance(filled.bytes);
        local.observer.sent(filled.bytes);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Shared<'_, '_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.lock().poll_write(cx, &[IoSlice::new(bytes)])
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().shut_down(cx);
        Poll::Ready(Ok(()))
    }
}
