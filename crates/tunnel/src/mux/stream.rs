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

    pub window: Window,
    pub backlog: Backlog,
    pub received_end: bool,
    pub shut_down: bool,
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
            window: Window::new(account.clone(), now),
            backlog: Backlog::new(account.clone()),
            received_end: false,
            shut_down: false,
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

    pub fn has_delivered_all(&self) -> bool {
        self.received_end && self.backlog.is_empty() && !self.broken
    }
}
