//! Bytes that a socket has not taken yet. An empty backlog holds no memory.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;

use super::Account;

/// Small frames share a chunk, so that a one-byte frame does not cost an allocation.
const CHUNK: usize = 16 << 10;

pub(crate) struct Backlog {
    chunks: VecDeque<Vec<u8>>,
    /// Of the first chunk.
    taken: usize,
    len: usize,
    account: Arc<Account>,
}

pub(crate) struct OverBudget;

impl Backlog {
    pub fn new(account: Arc<Account>) -> Self {
        Self { chunks: VecDeque::new(), taken: 0, len: 0, account }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<(), OverBudget> {
        if bytes.is_empty() {
            return Ok(());
        }
        if !self.account.hold(bytes.len()) {
            return Err(OverBudget);
        }
        self.len += bytes.len();
        match self.chunks.back_mut() {
            Some(last) if last.len() + bytes.len() <= CHUNK => {
                last.reserve_exact(bytes.len());
                last.extend_from_slice(bytes);
            }
            _ => self.chunks.push_back(bytes.to_vec()),
        }
        Ok(())
    }

    /// The bytes, oldest first.
    pub fn parts(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let starts = std::iter::once(self.taken).chain(std::iter::repeat(0));
        self.chunks.iter().zip(starts).map(|(chunk, start)| IoSlice::new(&chunk[start..]))
    }

    pub fn consume(&mut self, bytes: usize) {
        self.account.let_go(bytes);
        self.len -= bytes;
        self.taken += bytes;
        while let Some(first) = self.chunks.pop_front_if(|first| first.len() <= self.taken) {
            self.taken -= first.len();
        }
        if self.is_empty() {
            self.chunks = VecDeque::new();
        }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        if self.len > 0 {
            self.account.let_go(self.len);
        }
    }
}
