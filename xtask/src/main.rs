//! `cargo xtask`: the commands for working on farside.

mod bench;
mod demo;
mod image;
mod installs;
mod interop;
mod lab;
mod previous;
mod process;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Commands for working on farside")]
enum Task {
    /// Run the walkthrough, on two clusters started on this machine or on your own
    Demo(demo::Args),
    /// Run every linter and every test
    Test(test::Args),
    /// Write the container image as an archive, with no Docker engine
    Image(image::Args),
    /// Build for release and run a benchmark
    Bench(bench::Args),
    /// Run tests that are slow or need another program
    Interop(interop::Args),
    /// Check that `cargo install` gives a working binary, from git and from packaged crates
    Installs,
}

fn main() -> ExitCode {
    let task = Task::parse();
    let outcome = process::catch_signals().and_then(|()| match task {
        Task::Demo(args) => demo::run(args),
        Task::Test(args) => test::run(args),
        Task::Image(args) => image::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Interop(args) => interop::run(args),
        Task::Installs => installs::run(),
    });
    match farside_e2e::uninterrupted().and(outcome) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
