//! A lane's counted frames, from when they are made until the peer has acknowledged them.
//!
//! A position is a count of bytes since the lane began. Frames are kept in chunks of one TLS record,
//! and none spans two: a socket is read straight into them, and each chunk is one write to TLS.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::sync::Arc;

use crate::flow::{Account, Gauge, Reservation, Tally, Tier};
use crate::wire::{BATCH, HEADER, Kind, RECORD, Version};

/// With the budget spent, a lane still moves.
pub const SMALLEST: usize = 4 * RECORD;
const MAX_SLOTS: usize = BATCH / RECORD + 1;
/// With less room than this, a chunk is not worth a read.
const SMALLEST_SLOT: usize = 4 << 10;
/// A window on a short path.
const SPARE_CHUNKS: usize = 96;

thread_local! {
    static SPARE: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

/// `acknowledged <= sent <= end`
pub struct Log {
    version: Version,
    chunks: VecDeque<Chunk>,
    acknowledged: u64,
    sent: u64,
    end: u64,
    reservation: Reservation,
    tally: Tally,
}

struct Chunk {
    start: u64,
    len: usize,
    bytes: Box<[u8]>,
}

impl Log {
    pub fn new(version: Version, account: &Arc<Account>) -> Self {
        Self {
            version,
            chunks: VecDeque::new(),
            acknowledged: 0,
            sent: 0,
            end: 0,
            reservation: Reservation::new(account.clone()),
            tally: Tally::new(account.clone(), Gauge::Unacknowledged),
        }
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn unsent(&self) -> usize {
        (self.end - self.sent) as usize
    }

    pub fn memory(&self) -> usize {
        self.chunks.len() * RECORD
    }

    /// How much DATA the budget lets it take.
    pub fn room(&self) -> usize {
        self.reservation.room(Tier::Growth).max(SMALLEST).saturating_sub(self.memory())
    }

    pub fn push(&mut self, kind: Kind, stream: u32, payload: &[u8]) {
        let header = kind.header(self.version, stream, payload.len());
        let last = self.make_room(HEADER + payload.len());
        let chunk = &mut self.chunks[last];
        chunk.bytes[chunk.len..][..HEADER].copy_from_slice(&header);
        chunk.bytes[chunk.len + HEADER..][..payload.len()].copy_from_slice(payload);
        chunk.len += HEADER + payload.len();
        self.end = chunk.end();
        self.charge();
    }

    /// The most that [`Self::push_data`] offers in one piece.
    pub fn first_slot(&self) -> usize {
        let room = self.chunks.back().map_or(0, |last| RECORD - last.len);
        (if room < SMALLEST_SLOT { RECORD } else { room }) - HEADER
    }

    /// Offers `fill` room for up to `limit` bytes, and makes DATA frames of as many as it returns.
    pub fn push_data(
        &mut self,
        stream: u32,
        limit: usize,
        fill: impl FnOnce(&mut [IoSliceMut<'_>]) -> usize,
    ) {
        let further = limit.saturating_sub(self.first_slot()).div_ceil(RECORD - HEADER);
        let first = self.make_room(SMALLEST_SLOT);
        let count = (1 + further).min(MAX_SLOTS);
        self.chunks.extend((1..count).map(|_| Chunk::new(0)));

        let mut slots: [IoSliceMut; MAX_SLOTS] = std::array::from_fn(|_| IoSliceMut::new(&mut []));
        let mut left = limit;
        for (slot, chunk) in slots.iter_mut().zip(self.chunks.range_mut(first..)) {
            let room = &mut chunk.bytes[chunk.len + HEADER..];
            let len = left.min(room.len());
            (*slot, left) = (IoSliceMut::new(&mut room[..len]), left - len);
        }
        let mut left = fill(&mut slots[..count]);

        for chunk in self.chunks.range_mut(first..) {
            let len = left.min(RECORD - HEADER - chunk.len);
            if len > 0 {
                let header = Kind::Data.header(self.version, stream, len);
                chunk.bytes[chunk.len..][..HEADER].copy_from_slice(&header);
                chunk.start = self.end - chunk.len as u64;
                chunk.len += HEADER + len;
                (self.end, left) = (chunk.end(), left - len);
            }
        }
        while self.chunks.pop_back_if(|last| last.len == 0).is_some() {}
        self.charge();
    }

    /// The next frames to send: whole ones, and at most a record.
    pub fn next_unsent(&mut self) -> Option<&[u8]> {
        let chunk = self.chunks.get(self.chunks.partition_point(|c| c.end() <= self.sent))?;
        let from = std::mem::replace(&mut self.sent, chunk.end()) - chunk.start;
        Some(&chunk.bytes[from as usize..chunk.len])
    }

    /// Whether a peer that says it has this much can be telling the truth, and can be served.
    pub fn can_resume_from(&self, position: u64) -> bool {
        (self.acknowledged..=self.end).contains(&position)
    }

    /// Sends everything from `position` again.
    pub fn resume_from(&mut self, position: u64) {
        self.acknowledge(position);
        self.sent = self.acknowledged;
    }

    pub fn acknowledge(&mut self, position: u64) {
        self.acknowledged = position.clamp(self.acknowledged, self.end);
        self.sent = self.sent.max(self.acknowledged);
        while self.chunks.pop_front_if(|first| first.end() <= self.acknowledged).is_some() {}
        self.charge();
    }

    /// For a session that cannot be resumed.
    pub fn forget_sent(&mut self) {
        self.acknowledge(self.sent);
    }

    /// The index of a last chunk that has this much room.
    fn make_room(&mut self, bytes: usize) -> usize {
        if self.chunks.back().is_none_or(|last| last.len + bytes > RECORD) {
            self.chunks.push_back(Chunk::new(self.end));
        }
        self.chunks.len() - 1
    }

    fn charge(&mut self) {
        self.reservation.set(Tier::Growth, self.memory());
        self.tally.set(self.memory());
    }
}

impl Chunk {
    fn new(start: u64) -> Self {
        let bytes = SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| vec![0; RECORD].into());
        Self { start, len: 0, bytes }
    }

    fn end(&self) -> u64 {
        self.start + self.len as u64
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // This fails only while the thread ends.
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < SPARE_CHUNKS {
                spare.push(std::mem::take(&mut self.bytes));
            }
        });
    }
}
