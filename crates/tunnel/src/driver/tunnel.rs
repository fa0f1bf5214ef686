//! One TCP connection with TLS, which moves a batch of records in each system call.

use std::cell::RefCell;
use std::io::{self, BufRead, IoSlice, IoSliceMut, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use prost::Message;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::pace::Pace;
use crate::connection::poll_read_socket;
use crate::tls::explain_alert;
use crate::wire::{BATCH, Frames, Greeting, Kind, MAX_FRAME, RECORD, Version};
use crate::{Reason, Refusal, linux};

/// Later than the limit on silence in a session that cannot be resumed, which should decide.
const KERNEL_PATIENCE: Duration = Duration::from_secs(90);
/// Plaintext is gathered at the start of the buffer while records are taken from behind this much,
/// which covers an unfinished frame and the records that rustls held before the read.
const HEADROOM: usize = MAX_FRAME + 3 * RECORD;

thread_local! {
    /// One for all tunnels, so that a tunnel at rest holds none.
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; HEADROOM + BATCH + RECORD].into());
}

pub struct Tunnel {
    socket: TcpStream,
    tls: rustls::Connection,
    /// The start of a frame whose end has yet to come.
    partial: Vec<u8>,
    /// The handshake may have read past its own end.
    is_new: bool,
    pace: Pace,
}

/// Lets rustls write to a socket that may be full.
struct Writer<'a, 'b>(&'a mut TcpStream, &'a mut Context<'b>);

/// The options of a tunnel's socket.
pub fn configure(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(socket)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(15)))?;
    linux::limit_unsent(socket, BATCH);
    linux::retransmit_often(socket, KERNEL_PATIENCE);
    Ok(())
}

impl Tunnel {
    pub fn new(socket: TcpStream, mut tls: rustls::Connection) -> Box<Self> {
        // Nothing is put in before the last batch has left.
        tls.set_buffer_limit(None);
        Box::new(Self { socket, tls, partial: Vec::new(), is_new: true, pace: Pace::new() })
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    /// Reads once, and says whether the socket may hold more. `take` gets the plaintext and says how
    /// much of it was whole frames. What came before a fault is still good.
    pub fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        take: impl FnOnce(&[u8]) -> usize,
    ) -> Poll<Result<bool, Refusal>> {
        BUFFER.with_borrow_mut(|buffer| {
            let (mut end, mut more) = (HEADROOM, true);
            if !std::mem::take(&mut self.is_new) {
                let room = &mut [IoSliceMut::new(&mut buffer[HEADROOM..])];
                let read = ready!(poll_read_socket(&self.socket, cx, room)).map_err(lost)?;
                if read.bytes == 0 {
                    return Poll::Ready(Err(Refusal::new(Reason::Unreachable, "the peer hung up")));
                }
                (end, more) = (end + read.bytes, read.more);
            }
            let mut filled = self.partial.len();
            buffer[..filled].copy_from_slice(&self.partial);
            let opened = self.decrypt(&mut buffer[..end], &mut filled);
            let taken = take(&buffer[..filled]);
            self.partial.clear();
            // More than a frame is left only if the session has ended.
            self.partial.extend_from_slice(&buffer[taken..filled.min(taken + MAX_FRAME)]);
            Poll::Ready(opened.map(|()| more))
        })
    }

    /// The dialler's first frame in version 2.
    pub async fn read_hello(&mut self) -> Result<Greeting, Refusal> {
        let mut hello = None;
        while hello.is_none() {
            let mut take = |rest: &[u8]| {
                let Some(frame) = (Frames { version: Version::Two, rest }).next() else { return 0 };
                let greeting = Greeting::decode(frame.payload).ok();
                hello = Some(greeting.filter(|_| frame.kind == Some(Kind::Hello)));
                frame.len()
            };
            std::future::poll_fn(|cx| self.poll_receive(cx, &mut take)).await?;
        }
        hello.flatten().ok_or_else(|| Refusal::protocol("no HELLO"))
    }

    /// Once the last batch has left, has `fill` make one of about the size that it is given. Says
    /// whether the socket has taken that too.
    pub fn send(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        fill: impl FnOnce(usize, &mut dyn FnMut(&[IoSlice<'_>])) -> usize,
    ) -> Result<bool, Refusal> {
        if !self.flush(cx, now)? {
            return Ok(false);
        }
        let mut sealed = Ok(());
        let bytes = fill(self.pace.batch, &mut |parts| {
            if let Err(error) = self.tls.writer().write_vectored(parts) {
                sealed = Err(lost(error));
            }
        });
        sealed?;
        self.pace.begin(bytes, now);
        self.flush(cx, now)
    }

    /// Tells a dialler why it gets no session, if the socket takes that at once.
    pub fn turn_away(mut self: Box<Self>, why: &Refusal) {
        let mut frame = Vec::new();
        Kind::Close.write(Version::Two, 0, &why.encode(), &mut frame);
        let _ = self.tls.writer().write_all(&frame);
        self.close();
    }

    pub fn close(mut self: Box<Self>) {
        self.tls.send_close_notify();
        self.write_last();
    }

    fn decrypt(&mut self, buffer: &mut [u8], filled: &mut usize) -> Result<(), Refusal> {
        let mut next = HEADROOM;
        loop {
            let state = self.tls.process_new_packets();
            let mut reader = self.tls.reader();
            while let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
                let (len, room) = (plaintext.len(), buffer[..next].get_mut(*filled..));
                let room = room.and_then(|room| room.get_mut(..len));
                room.ok_or_else(|| Refusal::protocol("oversized TLS records"))?
                    .copy_from_slice(plaintext);
                *filled += len;
                reader.consume(len);
            }
            match state {
                Ok(state) if state.peer_has_closed() => {
                    return Err(explain_alert(rustls::AlertDescription::CloseNotify));
                }
                Ok(_) if next == buffer.len() => return Ok(()),
                Ok(_) => next += self.tls.read_tls(&mut &buffer[next..]).map_err(lost)?,
                Err(rustls::Error::AlertReceived(alert)) => return Err(explain_alert(alert)),
                Err(error) => {
                    self.write_last();
                    return Err(Refusal::protocol(error));
                }
            }
        }
    }

    fn flush(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<bool, Refusal> {
        while self.tls.wants_write() {
            match self.tls.write_tls(&mut Writer(&mut self.socket, cx)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                written => drop(written.map_err(lost)?),
            }
        }
        if let Some(batch) = self.pace.end(now) {
            linux::limit_unsent(&self.socket, batch);
        }
        Ok(true)
    }

    fn write_last(&mut self) {
        let _ = self.flush(&mut Context::from_waker(std::task::Waker::noop()), Instant::now());
    }
}

impl Write for Writer<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let written = match parts {
            [only] => Pin::new(&mut *self.0).poll_write(self.1, only),
            parts => Pin::new(&mut *self.0).poll_write_vectored(self.1, parts),
        };
        match written {
            Poll::Ready(written) => written,
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn lost(error: io::Error) -> Refusal {
    Refusal::new(Reason::Unreachable, format!("the tunnel's connection failed: {error}"))
}
