//! The gateway under faults, its guards, and who may call.

mod bytes;
mod callers;
mod control_plane;
mod guards;
mod network;
mod pods;
mod rig;
mod rollouts;
mod traffic;
