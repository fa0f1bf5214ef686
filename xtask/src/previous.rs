//! A build of the previous release, from the repository's history.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use farside_e2e::{Cmd, workspace};

use crate::process::{self, cargo, target_dir};

const COMMIT: &str = "0d24edc";

/// Gives the binary. Files get the commit's time, so a second build has nothing to do.
pub fn build() -> Result<PathBuf> {
    let folder = target_dir()?.join("previous-release").join(COMMIT);
    fs::create_dir_all(&folder)?;
    let archive = folder.with_extension("tar");
    let git = Cmd::from(Command::new("git")).arg("-C").arg(workspace());
    git.args(["archive", COMMIT, "--output"]).arg(&archive).run().with_context(|| {
        format!(
            "can't take the previous release, commit {COMMIT}, from git's history; run \
             `git fetch --unshallow`, or name its binary in FARSIDE_PREVIOUS_BINARY"
        )
    })?;
    process::run(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&folder))?;
    let mut build = cargo(["build", "--locked", "--bin=farside", "--target-dir=target"]);
    process::run(build.current_dir(&folder))?;
    Ok(folder.join("target/debug/farside"))
}
