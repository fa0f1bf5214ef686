//! The mirroring rules, driven against an in-memory store that can lag, fail and be tampered with.
#![allow(clippy::unwrap_used)]

mod draining;
mod fixtures;
mod histories;
mod holding;
mod routes;
mod shapes;
mod sharing;
mod sim;
mod store;
