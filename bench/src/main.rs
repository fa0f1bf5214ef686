//! Benchmarks of farside beside its peers. `cargo xtask bench` builds and runs them.

mod gateway;

use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// The gateway pair beside HAProxy and nginx pairs
    Gateway(gateway::Args),
}

fn main() -> anyhow::Result<()> {
    match Benchmark::parse() {
        Benchmark::Gateway(args) => gateway::run(&args),
    }
}
