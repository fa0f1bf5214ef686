//! Copies one connection's bytes. A half-close is TLS's `close_notify`; an end without one is a
//! reset, in both directions.

use std::io::{self, IoSlice, IoSliceMut};
use std::pin::Pin;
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

pub async fn run(local: &mut Connection, mut remote: Stream) -> Ending {
    // These fail only on a dead socket, which the first read reports.
    let _ = SockRef::from(remote.get_ref().0).set_tcp_keepalive(&KEEPALIVE);
    let _ = remote.get_ref().0.set_zero_linger();
    local.settle();
    local.observer.opened();

    let local = Mutex::new(local);
    // Asked for a Service that does not exist, the gateway neither reads nor closes. So a caller
    // that has given up must be noticed even while neither direction reads from it.
    let watch = async {
        loop {
            tokio::time::sleep(WATCH_PERIOD).await;
            let mut local = local.lock();
            if local.observer.is_withdrawn() {
                return Ending::Withdrawn;
            }
            if local.take_failure().is_some() {
                return Ending::Reset;
            }
        }
    };
    let mut shared = Shared(&local);
    let copied = tokio::select! {
        ending = watch => return ending,
        copied = copy_bidirectional_with_sizes(&mut shared, &mut remote, BUFFER, BUFFER) => copied,
    };
    match copied {
        Ok(_) => {
            let _ = SockRef::from(remote.get_ref().0).set_linger(None);
            Ending::Closed
        }
        Err(error) => dial::alert(&error).map_or(Ending::Reset, Ending::Refused),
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
