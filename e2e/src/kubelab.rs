//! The lab as `lab/kubelab` keeps it: where its files are, and starting and ending it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{Cluster, Cmd, workspace};

/// `lab/kubelab`, with the caller's environment, which may configure package mirrors.
pub fn command(args: &[&str]) -> Cmd {
    Cmd::from(Command::new(workspace().join("lab/kubelab"))).args(args)
}

/// Whether any cluster of this lab is running.
pub fn is_up() -> Result<bool> {
    Ok(command(&["status"]).run()?.lines().any(|line| !line.ends_with("(dead)")))
}

/// Starts those of `clusters` that are not running. What a killed lab left is removed first.
pub fn ensure_up(clusters: &[Cluster]) -> Result<()> {
    let mut status = command(&["status"]).run()?;
    if status.is_empty() || status.contains("(dead)") {
        command(&["down"]).run()?;
        status.clear();
    }
    let running: Vec<_> = status.lines().filter_map(|line| line.split(' ').next()).collect();
    let missing: Vec<_> =
        clusters.iter().map(|c| c.name).filter(|n| !running.contains(n)).collect();
    if !missing.is_empty() {
        command(&["setup"]).run()?;
        command(&["up", "--dns-ttl", "1"]).args(missing).run()?;
    }
    Ok(())
}

/// Where the tools are. It outlives the lab.
pub fn home() -> PathBuf {
    let chosen = env::var_os("KUBELAB_HOME").filter(|home| !home.is_empty());
    chosen.map_or_else(|| env::home_dir().unwrap_or_default().join(".cache/kubelab"), PathBuf::from)
}

/// A folder that goes when the lab goes.
pub fn state() -> PathBuf {
    home().join(name())
}

/// Has an administrator's context for each cluster, under the cluster's name.
pub fn kubeconfig() -> PathBuf {
    state().join("kubeconfig")
}

/// The caller's `PATH` behind the lab's tools.
pub fn path() -> OsString {
    let mut path = OsString::new();
    for folder in ["conda/bin", "checks/bin", "linters/bin"] {
        path.extend([home().join(folder).as_os_str(), ":".as_ref()]);
    }
    path.push(env::var_os("PATH").unwrap_or_default());
    path.push(":/usr/sbin:/sbin");
    path
}

pub(crate) fn netns(cluster: Cluster) -> PathBuf {
    Path::new("/run/netns").join(format!("{}-{cluster}", name()))
}

fn name() -> String {
    let id = env::var("KUBELAB_ID").ok().filter(|id| !id.is_empty());
    format!("kubelab{}", id.as_deref().unwrap_or("0"))
}
