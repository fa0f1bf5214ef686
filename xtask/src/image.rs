//! `cargo xtask image`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use farside_e2e::image::{self, Image};

use crate::process::{self, cargo, target_dir};

#[derive(clap::Args)]
pub struct Args {
    /// The image's name
    #[arg(short, long, value_name = "NAME:TAG", default_value = "farside:dev")]
    tag: String,
    /// Where to write the archive [default: target/farside.tar]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A farside binary to use in place of a release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "this needs Linux; elsewhere, use the Dockerfile");
    image::expand(&args.tag)?;
    let target = target_dir()?;
    let binary = match args.binary {
        Some(binary) => binary,
        None => {
            process::run(&mut cargo(["build", "--release", "--workspace", "--bin", "farside"]))?;
            target.join("release/farside")
        }
    };
    let archive = args.output.unwrap_or_else(|| target.join("farside.tar"));
    Image::farside(&binary)?.write(&args.tag, &archive)?;
    eprintln!("Wrote the image {}, for `docker load` or `lab/kubelab load`:", args.tag);
    println!("{}", archive.display());
    Ok(())
}
