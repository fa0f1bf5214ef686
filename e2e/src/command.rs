//! Subprocesses whose failure says what ran and what it printed.

use std::ffi::OsStr;
use std::fmt;
use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::kubelab;

/// A command with the lab's tools on its `PATH` and the lab's kubeconfig in its `KUBECONFIG`.
#[must_use]
pub struct Cmd {
    command: Command,
    input: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub struct Output {
    /// None if a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Cmd {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.env("PATH", kubelab::path()).env("KUBECONFIG", kubelab::kubeconfig());
        command.env("KUBECACHEDIR", kubelab::state().join("kubectl-cache"));
        for proxy in ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"] {
            command.env_remove(proxy).env_remove(proxy.to_lowercase());
        }
        Self::from(command)
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = Some(input.into());
        self
    }

    /// Its standard output, or an error if it fails.
    pub fn run(self) -> Result<String> {
        let line = self.to_string();
        let output = self.output()?;
        ensure!(output.success(), "`{line}` failed: {output}");
        Ok(output.stdout)
    }

    pub fn json(self) -> Result<Value> {
        let stdout = self.run()?;
        serde_json::from_str(&stdout).with_context(|| format!("not JSON: {stdout}"))
    }

    /// All that it printed, whether or not it fails.
    pub fn output(mut self) -> Result<Output> {
        let stdin = if self.input.is_some() { Stdio::piped() } else { Stdio::null() };
        self.command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.command.spawn().with_context(|| format!("can't start `{self}`"))?;
        let done = std::thread::scope(|scope| {
            if let (Some(mut pipe), Some(input)) = (child.stdin.take(), &self.input) {
                scope.spawn(move || pipe.write_all(input));
            }
            child.wait_with_output()
        })?;
        Ok(Output {
            code: done.status.code(),
            stdout: String::from_utf8_lossy(&done.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&done.stderr).into_owned(),
        })
    }

    /// For a process that the caller spawns itself.
    pub fn into_command(self) -> Command {
        self.command
    }
}

/// Keeps the command's environment as it is.
impl From<Command> for Cmd {
    fn from(command: Command) -> Self {
        Self { command, input: None }
    }
}

impl fmt::Display for Cmd {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.command.get_program().display())?;
        self.command.get_args().map(OsStr::to_string_lossy).try_for_each(|arg| {
            if arg.contains([' ', '"', '*', '{']) {
                write!(f, " '{arg}'")
            } else {
                write!(f, " {arg}")
            }
        })
    }
}

impl Output {
    pub fn success(&self) -> bool {
        self.code == Some(0)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.code {
            Some(code) => write!(f, "exit status {code}")?,
            None => write!(f, "ended by a signal")?,
        }
        let printed = [self.stdout.trim_end(), self.stderr.trim_end()];
        printed.iter().filter(|text| !text.is_empty()).try_for_each(|text| write!(f, "\n{text}"))
    }
}
