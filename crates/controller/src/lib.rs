//! The farside controller.

pub mod identity;
