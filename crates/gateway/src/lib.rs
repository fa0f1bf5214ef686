//! The farside gateway.
