//! Frames in TLS records, on the tunnel's socket.
//!
//! A frame never spans records. So a stream's bytes are read from their socket straight into a
//! record, sealed there, opened in place at the other end and written on from there: no copies.

mod buffer;
mod frame;
mod inbox;
mod outbox;
mod socket;
#[cfg(test)]
mod tests;

pub(crate) use frame::{Frame, Frames, Greeting, Kind, MAX_PAYLOAD, Queue};
pub(crate) use inbox::Inbox;
pub(crate) use outbox::Outbox;
pub(crate) use socket::configure;

/// The most that one read or write of a tunnel's socket moves. Smaller costs bulk throughput;
/// larger falls out of the processor's cache and keeps other streams waiting.
pub(crate) const BATCH: usize = 256 << 10;
