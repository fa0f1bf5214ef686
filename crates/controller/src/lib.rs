//! The farside controller.
