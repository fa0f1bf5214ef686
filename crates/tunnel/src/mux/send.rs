//! From sockets to frames.
//!
//! Streams with little to say go first, so a heartbeat never waits behind more than one batch.
//! Bulk streams take turns at the rest, and always get a quarter.

use std::io::{self, IoSliceMut};
use std::task::{Context, Poll};

use super::Mux;
use super::stream::{State, Stream};
use crate::Ending;
use crate::connection::Filled;
use crate::wire::{Kind, MAX_PAYLOAD, Outbox};

/// What may follow an OPEN before it is answered. Both gateways have to hold it meanwhile.
const EARLY_DATA: usize = MAX_PAYLOAD;

impl Mux {
    /// Puts about `batch` bytes into an empty outbox, if there are that many.
    pub fn fill(&mut self, outbox: &mut Outbox, batch: usize) {
        // No stream's DATA may overtake its OPEN or ACCEPT.
        outbox.take(&mut self.queue);
        if !self.queue.is_empty() {
            return;
        }
        while outbox.len() < batch
            && let Some(id) = self.quiet.pop_front()
        {
            let limit = outbox.first_slot();
            self.read(id, outbox, limit);
        }
        let end = batch.max(outbox.len() + batch / 4);
        while outbox.len() < end
            && outbox.has_room()
            && let Some(id) = self.bulk.pop_front()
        {
            let limit = (end - outbox.len()).max(MAX_PAYLOAD);
            self.read(id, outbox, limit);
        }
        outbox.take(&mut self.queue);
    }

    pub fn has_more_to_send(&self) -> bool {
        !(self.queue.is_empty() && self.quiet.is_empty() && self.bulk.is_empty())
    }

    /// Queues a stream to be read.
    pub(super) fn schedule(&mut self, id: u32) {
        if let Some(stream) = self.streams.get_mut(&id)
            && !stream.sent_end
            && !std::mem::replace(&mut stream.queued, true)
        {
            if stream.is_bulk { &mut self.bulk } else { &mut self.quiet }.push_back(id);
        }
    }

    fn read(&mut self, id: u32, outbox: &mut Outbox, limit: usize) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.queued = false;
        if stream.sent_end {
            return;
        }
        let limit = limit.min(match &stream.request {
            Some(request) if self.account.has_room_to_spare() => EARLY_DATA - request.early.len(),
            Some(_) => 0,
            None => stream.credit,
        });
        // Without credit, the next CREDIT or the ACCEPT queues it again.
        let read = match limit {
            0 => Poll::Pending,
            _ => outbox.with_slots(limit, |slots| stream.read(slots)),
        };
        match read {
            Poll::Ready(Ok(Filled { bytes: bytes @ 1.., more })) => {
                outbox.commit(id, bytes);
                stream.credit -= bytes;
                stream.is_bulk = bytes == limit || bytes >= MAX_PAYLOAD;
                (stream.idle_ticks, stream.mute_ticks) = (0, 0);
                if more || stream.broken {
                    self.schedule(id);
                }
            }
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::OutOfMemory => {
                self.reset(id, Ending::OverBudget);
            }
            Poll::Ready(Err(_)) => self.reset(id, Ending::Reset),
            // The failed write took the socket's error, so a reset now reads like a clean end.
            _ if stream.broken => self.reset(id, Ending::Reset),
            Poll::Ready(Ok(_)) => {
                stream.sent_end = true;
                self.queue.push(Kind::End, id, &[]);
                if stream.has_delivered_all() {
                    self.remove(id, Ending::Closed);
                }
            }
            Poll::Pending => {}
        }
    }
}

impl Stream {
    fn read(&mut self, slots: &mut [IoSliceMut<'_>]) -> Poll<io::Result<Filled>> {
        let State::Connected(connection) = &mut self.state else { return Poll::Pending };
        // A new client's request is often there already, and so is a broken socket's last word.
        let unasked = match slots.first_mut() {
            Some(slot) if std::mem::take(&mut self.fresh) || self.broken => {
                connection.read_now(slot)
            }
            _ => Err(io::ErrorKind::WouldBlock.into()),
        };
        let filled = match unasked {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::task::ready!(
                connection.poll_read(&mut Context::from_waker(&self.waker), slots)
            )?,
            read => Filled { bytes: read?, more: true },
        };
        if let Some(request) = &mut self.request {
            let mut left = filled.bytes;
            for slot in slots {
                let part = &slot[..left.min(slot.len())];
                request.early.push(part).map_err(|_| io::ErrorKind::OutOfMemory)?;
                left -= part.len();
            }
        }
        if filled.bytes > 0 {
            connection.observer.sent(filled.bytes);
        }
        Poll::Ready(Ok(filled))
    }
}
