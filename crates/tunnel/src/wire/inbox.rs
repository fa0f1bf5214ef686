//! Reads the tunnel's socket and opens its records in place.

use std::io::IoSliceMut;
use std::ops::Range;
use std::task::{Context, Poll, ready};

use tokio::net::TcpStream;

use super::{BATCH, buffer};
use crate::connection::poll_read_socket;
use crate::tls::{Keys, MAX_RECORD, record_len};
use crate::{Reason, Refusal};

#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    /// The bytes before `opened` are whole records; those from there to `filled` begin the next.
    opened: usize,
    filled: usize,
    plaintexts: Vec<Range<usize>>,
    /// That beginning, between reads, so that half a record does not tie up a large buffer.
    partial: Vec<u8>,
}

impl Inbox {
    /// Reads once, and says whether the socket may hold more.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        socket: &TcpStream,
    ) -> Poll<Result<bool, Refusal>> {
        ready!(socket.poll_read_ready(cx)).map_err(lost)?;
        buffer::borrow(&mut self.buffer);
        self.filled = self.partial.len();
        self.buffer[..self.filled].copy_from_slice(&self.partial);
        let room = &mut self.buffer[self.filled..BATCH + 2 * MAX_RECORD];
        let Poll::Ready(read) = poll_read_socket(socket, cx, &mut [IoSliceMut::new(room)]) else {
            self.clear();
            return Poll::Pending;
        };
        let read = read.map_err(lost)?;
        if read.bytes == 0 {
            return Poll::Ready(Err(Refusal::new(Reason::Unreachable, "the peer hung up")));
        }
        self.filled += read.bytes;
        Poll::Ready(Ok(read.more))
    }

    /// Opens the whole records. Those before a fault are still good.
    pub fn open(&mut self, keys: &mut Keys) -> Result<(), Refusal> {
        loop {
            let rest = &mut self.buffer[self.opened..self.filled];
            let Some(record) = record_len(rest)?.and_then(|len| rest.get_mut(..len)) else {
                return Ok(());
            };
            let plaintext = keys.open(record)?;
            self.plaintexts.push(self.opened + plaintext.start..self.opened + plaintext.end);
            self.opened += record.len();
        }
    }

    pub fn plaintexts(&self) -> impl Iterator<Item = &[u8]> {
        self.plaintexts.iter().map(|range| &self.buffer[range.clone()])
    }

    /// Forgets the opened records.
    pub fn clear(&mut self) {
        self.plaintexts.clear();
        self.partial.clear();
        self.partial.extend_from_slice(&self.buffer[self.opened..self.filled]);
        self.opened = 0;
        buffer::give_back(&mut self.buffer);
    }
}

pub(super) fn lost(error: std::io::Error) -> Refusal {
    Refusal::new(Reason::Unreachable, format!("the tunnel's connection failed: {error}"))
}
