//! A lab for the length of one command.

use std::os::unix::process::CommandExt;

use anyhow::Result;
use farside_e2e::{Cluster, kubelab};

use crate::process;

/// Takes the lab down when dropped, unless it was up before.
pub struct Lab {
    started_here: bool,
}

/// Installs what is missing. It goes first, so that a host that can't run a lab is told at once.
pub fn set_up(extras: &[&str]) -> Result<()> {
    process::run(kubelab::command(&["setup"]).into_command().args(extras))
}

impl Lab {
    /// For a program that starts the lab when it needs it.
    pub fn on_demand() -> Result<Self> {
        Ok(Self { started_here: !kubelab::is_up()? })
    }

    pub fn with(clusters: &[Cluster]) -> Result<Self> {
        let lab = Self::on_demand()?;
        eprintln!("{} the lab", if lab.started_here { "Starting" } else { "Reusing" });
        kubelab::ensure_up(clusters)?;
        Ok(lab)
    }

    pub fn started_here(&self) -> bool {
        self.started_here
    }

    pub fn keep(&mut self) {
        self.started_here = false;
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if self.started_here {
            // In a process group of its own, out of reach of another Ctrl-C.
            let down = kubelab::command(&["down"]).into_command().process_group(0).status();
            if !down.is_ok_and(|status| status.success()) {
                eprintln!("xtask: the lab is still up; run `lab/kubelab down`");
            }
        }
    }
}
