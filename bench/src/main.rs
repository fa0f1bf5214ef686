//! Benchmarks of farside beside its peers. `cargo xtask bench` builds and runs them.

mod gateway;
mod mirror;

use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// The gateway pair beside HAProxy and nginx pairs
    Gateway(gateway::Args),
    /// Mirroring beside a bare client of the same API server
    Mirror(mirror::Args),
}

fn main() -> anyhow::Result<()> {
    match Benchmark::parse() {
        Benchmark::Gateway(args) => gateway::run(&args),
        Benchmark::Mirror(args) => mirror::run(&args),
    }
}
