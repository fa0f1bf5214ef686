//! What Linkerd's multicluster extension expects: its Link, labels, flags, metrics and transport
//! header. No I/O.

#![warn(missing_docs)]

mod duration;
pub mod flags;
pub mod header;
pub mod keys;
pub mod link;
pub mod metrics;
mod selector;
pub mod status;
pub mod target;

pub use link::Link;
pub use target::Target;
