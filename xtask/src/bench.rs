//! `cargo xtask bench`

use std::process::Command;

use anyhow::Result;
use farside_e2e::CLUSTERS;

use crate::lab::{self, Lab};
use crate::process::{self, cargo, target_dir};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = ["gateway", "mirror"])]
    name: String,
    /// Passed on to the benchmark; `-- --help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

pub fn run(Args { name, args }: Args) -> Result<()> {
    lab::set_up(&[])?;
    let binaries = ["--bin", "farside", "--bin", "farside-bench"];
    process::run(cargo(["build", "--release", "--workspace"]).args(binaries))?;
    let only_help = args.iter().any(|arg| arg == "--help");
    let _lab = if only_help { None } else { Some(Lab::with(&CLUSTERS)?) };
    process::run(Command::new(target_dir()?.join("release/farside-bench")).arg(name).args(args))
}
