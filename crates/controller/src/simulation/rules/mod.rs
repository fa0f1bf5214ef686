//! The mirroring rules, one at a time.

mod draining;
mod federation;
mod holding;
mod pacing;
mod rollouts;
mod routes;
mod shapes;
mod sharing;
