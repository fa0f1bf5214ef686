//! The mirroring rules, one at a time.

mod copies;
mod draining;
mod federation;
mod holding;
mod namespaces;
mod pacing;
mod rollouts;
mod routes;
mod shapes;
mod shares;
mod sharing;
