//! This release beside the previous one, and the way from that to this and back.

#[path = "../clusters/gateway"]
#[allow(dead_code, reason = "the tests in `clusters` use the rest")]
mod gateway {
    pub mod bulk;
    pub mod crowd;
    pub mod path;
    pub mod rig;
    pub mod traffic;
}
mod mixed;
mod release;
mod there_and_back;
