//! `cargo xtask interop`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use farside_e2e::CLUSTERS;

use crate::lab::{self, Lab};
use crate::process::{self, cargo};

const PROXY: &str = "LINKERD2_PROXY";

pub fn run() -> Result<()> {
    let proxy = std::env::var_os(PROXY).filter(|path| !path.is_empty()).map(PathBuf::from);
    let proxy = proxy.with_context(|| format!("set {PROXY} to the path of a linkerd2-proxy"))?;
    ensure!(proxy.is_file(), "{PROXY} is {}, which is not a file", proxy.display());
    lab::set_up(&[])?;
    process::run(cargo(["build", "--workspace"]).args(["--bin", "farside"]))?;
    let _lab = Lab::with(&CLUSTERS)?;
    let mut test = cargo(["test", "--workspace", "--test=interop"]);
    process::run(test.env(PROXY, proxy.canonicalize()?))
}
