//! Child processes that end on Ctrl-C while xtask lives on to clean up.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result, ensure};
use farside_e2e::{Cmd, Value, text, uninterrupted, workspace};
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// The process group of the child that [`run`] waits for; 0 for none.
static RUNNING: AtomicI32 = AtomicI32::new(0);

pub fn catch_signals() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::spawn(move || {
        for _ in &mut signals {
            farside_e2e::interrupt();
            end_running();
        }
    });
    Ok(())
}

/// Runs a command on xtask's own output. It has a process group of its own, so that a signal to
/// xtask alone reaches the child's children too.
pub fn run(command: &mut Command) -> Result<()> {
    uninterrupted()?;
    let program = command.get_program().display().to_string();
    let child = command.process_group(0).stdin(Stdio::null()).spawn();
    let mut child = child.with_context(|| format!("can't start {program}"))?;
    RUNNING.store(child.id().cast_signed(), Ordering::SeqCst);
    if uninterrupted().is_err() {
        end_running();
    }
    let status = child.wait()?;
    RUNNING.store(0, Ordering::SeqCst);
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

fn end_running() {
    if let Some(group) = Pid::from_raw(RUNNING.load(Ordering::SeqCst)) {
        kill_process_group(group, Signal::TERM).ok();
    }
}

pub fn cargo(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new("cargo");
    command.args(args).current_dir(workspace());
    // These describe xtask. Build scripts that watch them would run again, and rebuild their crates.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|p| name.to_string_lossy().starts_with(p)) {
            command.env_remove(name);
        }
    }
    command
}

pub fn metadata() -> Result<Value> {
    Cmd::from(cargo(["metadata", "--no-deps", "--format-version=1"])).json()
}

pub fn target_dir() -> Result<PathBuf> {
    Ok(text(&metadata()?, "/target_directory")?.into())
}
