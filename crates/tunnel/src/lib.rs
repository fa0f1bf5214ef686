//! Certificates, mutual TLS and streams between farside gateways.
//!
//! A [`Client`] keeps a few tunnels to a peer's [`Server`], and each connection becomes a stream on
//! one of them. One task drives a tunnel and the sockets of all its streams, so a connection has no
//! task and, while it is idle, no buffer. `docs/protocol.md` describes what is on the wire.
//!
//! The layers, from the bottom: `tls` makes keys, `wire` moves frames in TLS records, `flow` decides
//! how much may be in flight, `mux` ties frames to sockets, `tunnel` runs them all on one task.

pub mod certs;
mod client;
mod connection;
mod flow;
pub mod linkerd;
mod linux;
mod mux;
mod refusal;
mod server;
mod target;
mod tls;
mod tunnel;
mod wire;

pub use client::{CatalogStream, Client, ClientConfig, Connected};
pub use connection::{Ending, Local, Observer};
pub use flow::Budget;
#[cfg(feature = "fuzzing")]
pub use mux::exercise_streams;
pub use refusal::{Reason, Refusal};
pub use server::{Accepted, Handler, Limits, Server};
pub use target::{Caller, Destination, Target};
pub use tls::client_tls;
