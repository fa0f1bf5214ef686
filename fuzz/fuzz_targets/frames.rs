//! No frames from a peer make a tunnel panic, leak, or pass its budget.

#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| farside_tunnel::exercise_streams(script));
