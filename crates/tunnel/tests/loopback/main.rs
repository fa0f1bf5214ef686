//! A real client and server in one process, with real sockets on loopback.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod bytes;
mod rig;
