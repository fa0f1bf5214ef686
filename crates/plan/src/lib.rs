//! The mirroring rules, free of I/O.
//!
//! A [`World`] holds what is known: links, their catalogs, local objects and the route table.
//! [`World::plan`] is a pure function from that and the time to the writes that one [`Unit`] still
//! needs. The caller applies them, shows the world what happened, and plans again until nothing is
//! left. So a crash or a failed write at any point heals on the next pass.
//!
//! The rules decide which [`Mirror`]s should exist; a [`Dialect`] turns each into objects.

pub mod dialect;
mod diff;
mod family;
mod freshness;
pub mod link;
pub mod linkerd;
pub mod mirror;
pub mod naming;
pub mod native;
pub mod object;
pub mod objects;
pub mod plan;
mod ports;
mod problems;
mod report;
pub mod root;
pub mod route_table;
pub mod unit;
pub mod world;

pub use dialect::{Dialect, Rendered};
pub use freshness::Seen;
pub use link::{Health, Link};
pub use mirror::{Mirror, MirrorPort, Role};
pub use object::{Kind, Object, ObjectRef};
pub use plan::{Finding, Plan, Verb, Write};
pub use unit::{Identity, Source, Unit};
pub use world::World;
