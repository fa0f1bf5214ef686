//! The mirroring rules, one at a time.

mod draining;
mod holding;
mod pacing;
mod routes;
mod shapes;
mod sharing;
