//! Gathers frames into records, seals them in place and writes them in one call.

use std::io::IoSliceMut;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;
use tokio::net::TcpStream;

use super::frame::HEADER;
use super::inbox::lost;
use super::{BATCH, Kind, MAX_PAYLOAD, Queue, buffer};
use crate::Refusal;
use crate::tls::{Keys, MAX_PLAINTEXT, RECORD_HEADER, RECORD_TRAILER};

const FULL_RECORD: usize = RECORD_HEADER + MAX_PLAINTEXT + RECORD_TRAILER;
const MAX_SLOTS: usize = BATCH / MAX_PLAINTEXT + 1;
/// With less room than this, a record is not worth a read.
const SMALLEST_SLOT: usize = 4 << 10;

/// Is filled, then sealed, then flushed, and takes nothing new until that is done.
#[derive(Default)]
pub struct Outbox {
    buffer: Vec<u8>,
    /// Where each finished record ends, trailer included.
    ends: Vec<usize>,
    /// Plaintext in the record after those.
    open: usize,
    unsent: std::ops::Range<usize>,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.record_start() + self.open
    }

    /// Whether there is room for a frame of any size.
    pub fn has_room(&self) -> bool {
        self.len() + 3 * FULL_RECORD <= buffer::SIZE
    }

    /// Takes as many of the queued frames as fit.
    pub fn take(&mut self, queue: &mut Queue) {
        while let Some(len) = queue.first_len().filter(|_| self.has_room()) {
            self.make_room(len);
            let start = self.len() + RECORD_HEADER;
            queue.pop_into(&mut self.buffer[start..start + len]);
            self.open += len;
        }
    }

    /// Offers room for up to `limit` bytes of a stream, already laid out as payloads of records.
    /// [`Self::commit`] must follow if any of it was filled.
    pub fn with_slots<T>(&mut self, limit: usize, fill: impl FnOnce(&mut [IoSliceMut]) -> T) -> T {
        self.make_room(SMALLEST_SLOT);
        let (start, mut used, mut left) = (self.record_start(), self.open, limit);
        let mut slots: [IoSliceMut; MAX_SLOTS] = std::array::from_fn(|_| IoSliceMut::new(&mut []));
        let mut count = 0;
        let records = self.buffer[start..buffer::SIZE - FULL_RECORD].chunks_exact_mut(FULL_RECORD);
        for (slot, record) in slots.iter_mut().zip(records) {
            let len = left.min(MAX_PAYLOAD - used);
            *slot = IoSliceMut::new(&mut record[RECORD_HEADER + used + HEADER..][..len]);
            (used, left, count) = (0, left - len, count + 1);
            if left == 0 {
                break;
            }
        }
        fill(&mut slots[..count])
    }

    /// The most that [`Self::with_slots`] can offer in one piece.
    pub fn first_slot(&mut self) -> usize {
        self.make_room(SMALLEST_SLOT);
        MAX_PAYLOAD - self.open
    }

    /// Makes DATA frames of the first `bytes` of the slots.
    pub fn commit(&mut self, stream: u32, mut bytes: usize) {
        while bytes > 0 {
            self.make_room(SMALLEST_SLOT);
            let (start, len) = (self.len() + RECORD_HEADER, bytes.min(MAX_PAYLOAD - self.open));
            self.buffer[start..start + HEADER].copy_from_slice(&Kind::Data.header(stream, len));
            self.open += HEADER + len;
            bytes -= len;
        }
    }

    pub fn seal(&mut self, keys: &mut Keys) -> Result<(), Refusal> {
        self.finish_record();
        let mut start = 0;
        for end in self.ends.drain(..) {
            keys.seal(&mut self.buffer[start..end])?;
            start = end;
        }
        if start > 0 {
            start += keys.update_if_due(&mut self.buffer[start..])?;
        }
        self.unsent = 0..start;
        Ok(())
    }

    pub fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut TcpStream,
    ) -> Poll<Result<(), Refusal>> {
        while !self.unsent.is_empty() {
            let write = Pin::new(&mut *socket).poll_write(cx, &self.buffer[self.unsent.clone()]);
            self.unsent.start += ready!(write).map_err(lost)?;
        }
        if !self.buffer.is_empty() {
            buffer::give_back(&mut self.buffer);
        }
        Poll::Ready(Ok(()))
    }

    /// The memory that it ties up.
    pub fn footprint(&self) -> usize {
        self.buffer.len()
    }

    pub fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    fn make_room(&mut self, plaintext: usize) {
        buffer::borrow(&mut self.buffer);
        if self.open + plaintext > MAX_PLAINTEXT {
            self.finish_record();
        }
    }

    fn finish_record(&mut self) {
        if self.open > 0 {
            self.ends.push(self.len() + RECORD_HEADER + RECORD_TRAILER);
            self.open = 0;
        }
    }

    fn record_start(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }
}
