//! Benchmarks of farside beside its peers.

fn main() {}
