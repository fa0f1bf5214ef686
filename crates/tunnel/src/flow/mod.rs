//! How much a stream may have in flight, and where its unread bytes wait.
//!
//! A tunnel is always read, whatever its streams' readers do. So every byte of credit is a promise
//! to hold a byte: a [`Window`] reserves its promises from the [`Budget`], and a [`Backlog`] counts
//! what is really held.

mod backlog;
mod budget;
mod window;

pub(crate) use backlog::Backlog;
pub use budget::Budget;
pub(crate) use budget::{Account, Unsent};
pub(crate) use window::{INITIAL_WINDOW, Window};
