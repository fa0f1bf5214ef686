//! One stream's state. Each direction ends by itself; the stream is gone when both have.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::open::{Open, Request};
use crate::connection::Connection;
use crate::flow::{Account, Backlog, INITIAL_WINDOW, Window};
use crate::{Accepted, Refusal};

/// The most chunks of a backlog in one write.
const MAX_PARTS: usize = 32;

pub struct Stream {
    pub state: State,
    /// On the client, until the server answers.
    pub request: Option<Box<Request>>,
    pub ticket: Option<Arc<()>>,
    pub is_catalog: bool,
    /// Puts this stream into the tunnel's mail.
    pub waker: Waker,
    /// Ticks since bytes moved either way, and since any were sent.
    pub idle_ticks: u8,
    pub mute_ticks: u8,

    /// What we may still send.
    pub credit: usize,
    /// It is in one of the queues to be read.
    pub queued: bool,
    pub is_bulk: bool,
    /// The reactor has yet to look at its socket.
    pub fresh: bool,
    /// A write failed. What the socket still holds is sent on, and then a reset.
    pub broken: bool,
    pub sent_end: bool,
    /// The socket was reset after its FIN, which has yet to be read.
    failed_behind_end: bool,

    pub window: Window,
    pub backlog: Backlog,
    pub received_end: bool,
    pub shut_down: bool,
    /// A RESET followed the END, and waits until the reader has all that came before it.
    pub reset_is_due: bool,
}

pub enum State {
    Dialing { dial: BoxFuture<'static, Result<Accepted, Refusal>>, is_probe: bool },
    Connected(Connection),
}

impl Stream {
    pub fn new(state: State, waker: Waker, account: &Arc<Account>, now: Instant) -> Self {
        Self {
            state,
            request: None,
            ticket: None,
            is_catalog: false,
            waker,
            idle_ticks: 0,
            mute_ticks: 0,
            credit: INITIAL_WINDOW,
            queued: false,
            is_bulk: false,
            fresh: false,
            broken: false,
            sent_end: false,
            failed_behind_end: false,
            window: Window::new(account.clone(), now),
            backlog: Backlog::new(account.clone()),
            received_end: false,
            shut_down: false,
            reset_is_due: false,
        }
    }

    /// `None` if it was accepted, and then its socket is reset.
    pub fn into_open(self) -> Option<Open> {
        match (self.state, self.request) {
            (State::Connected(connection), Some(request)) => Some(Open { connection, request }),
            _ => None,
        }
    }

    /// Writes what the socket takes of `parts` now, and leaves the rest in them.
    pub fn write(&mut self, parts: &mut &mut [IoSlice<'_>], is_last: bool) -> io::Result<()> {
        let State::Connected(connection) = &mut self.state else { return Ok(()) };
        let mut cx = Context::from_waker(&self.waker);
        if let (true, [only]) = (is_last && self.backlog.is_empty(), &**parts) {
            let written = connection.write_before_end(only)?;
            IoSlice::advance_slices(parts, written);
        }
        while self.backlog.is_empty() && !parts.is_empty() {
            let Poll::Ready(written) = connection.poll_write(&mut cx, parts)? else { break };
            IoSlice::advance_slices(parts, written);
        }
        Ok(())
    }

    pub fn write_backlog(&mut self) -> io::Result<()> {
        let State::Connected(connection) = &mut self.state else { return Ok(()) };
        let mut cx = Context::from_waker(&self.waker);
        while !self.backlog.is_empty() {
            let parts: Vec<_> = self.backlog.parts().take(MAX_PARTS).collect();
            let Poll::Ready(written) = connection.poll_write(&mut cx, &parts)? else { break };
            self.backlog.consume(written);
            self.idle_ticks = 0;
        }
        Ok(())
    }

    /// Whether it is time for a reset that no read will report.
    ///
    /// A minute after a program has closed its socket, its kernel answers our keepalives with a
    /// reset. A slow reader must still get all that the program wrote.
    pub fn must_reset(&mut self) -> bool {
        let State::Connected(connection) = &self.state else { return false };
        let is_unread = (self.sent_end || self.credit == 0) && self.idle_ticks > 0;
        match is_unread.then(|| connection.take_failure()).flatten() {
            Some(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.failed_behind_end = true;
            }
            Some(_) => return true,
            None => {}
        }
        // Whoever writes to a closed socket is reset at once, as on a direct connection.
        let is_over = || self.shut_down && connection.is_flushed() || connection.has_unread();
        self.failed_behind_end && self.sent_end || self.reset_is_due && is_over()
    }

    pub fn has_delivered_all(&self) -> bool {
        self.received_end && self.backlog.is_empty() && !self.broken
    }
}
