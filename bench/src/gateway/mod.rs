//! The gateway pair beside HAProxy and nginx pairs. `docs/gateway-performance.md` gives the method.

mod at_rest;
mod configuration;
mod figures;
mod http;
mod loads;
mod network;
mod packet;
mod pairs;
mod process;
mod relay;
mod report;
mod schedule;
mod sockets;
mod tools;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::{ValueEnum, value_parser};
use loads::Load;
use network::Congestion;
use report::Samples;

#[derive(clap::Args)]
pub struct Args {
    /// Run only these, comma-separated [default: all]
    #[arg(long, value_name = "LOADS", value_delimiter = ',')]
    only: Vec<Load>,
    /// How often each path is measured under each load [default: 5, and fewer for slow loads]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// The length of one measurement
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u16).range(1..))]
    seconds: u16,
    /// The congestion controls under which speed at 50 ms is measured
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "bbr,cubic")]
    congestion: Vec<Congestion>,
    /// The length of the partition
    #[arg(long, value_name = "SECONDS", default_value_t = 240)]
    partition_seconds: u16,
    /// The farside binary to measure [default: the one beside the benchmark]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(binary) = &args.binary {
        choose(binary)?;
    }
    tools::prepare()?;
    let loads = if args.only.is_empty() { Load::value_variants() } else { &args.only };
    let mut samples = Samples::default();
    let mut outcome = schedule::measure(args, loads, &mut samples);
    // Last, since it changes what runs in the lab.
    if outcome.is_ok() && loads.contains(&Load::AtRest) {
        outcome = at_rest::measure(&mut samples);
    }
    print!("{}", samples.report());
    outcome.and(samples.complete())
}

/// Starts over with `binary` in the environment, which is where the lab looks too.
fn choose(binary: &Path) -> Result<()> {
    let binary = fs::canonicalize(binary).with_context(|| binary.display().to_string())?;
    if farside_e2e::farside_binary() == binary {
        return Ok(());
    }
    let mut again = Command::new(env::current_exe()?);
    Err(again.args(env::args_os().skip(1)).env("FARSIDE_BINARY", binary).exec().into())
}
