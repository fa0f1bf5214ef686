//! Results go to stdout, progress and errors to stderr, and colour only to a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use serde::Serialize;

/// The `-o` flag of the commands that report.
#[derive(Args, Clone, Copy, Debug)]
pub struct OutputArgs {
    /// How the result is written
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl OutputArgs {
    pub fn is_json(self) -> bool {
        self.output == Format::Json
    }
}

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

impl Stream {
    pub fn takes_colour(self) -> bool {
        let terminal = match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
        };
        terminal
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    pub fn paint(self, colour: Colour, text: &str) -> String {
        if self.takes_colour() {
            format!("\x1b[{}m{text}\x1b[0m", colour as u8)
        } else {
            text.to_owned()
        }
    }
}

/// Writes a result and a newline. A reader that has left, as `head` does, is no failure.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Writes columns as kubectl does. Cells take no colour.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> anyhow::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    print(table.trim_fmt())
}

/// Says what a command is doing or waiting for.
pub fn progress(text: impl Display) {
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{text}");
}

/// Says that a step has succeeded.
pub fn done(text: impl Display) {
    progress(format_args!("{} {text}", Stream::Stderr.paint(Colour::Green, "✓")));
}

pub fn warning(text: impl Display) {
    progress(format_args!("{} {text}", Stream::Stderr.paint(Colour::Yellow, "warning:")));
}

pub fn failure(error: &anyhow::Error) {
    progress(format_args!("{} {}", Stream::Stderr.paint(Colour::Red, "error:"), sentence(error)));
}

/// An error and its causes on one line, each said once.
pub fn sentence(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        let from_kube = cause.downcast_ref::<kube::Error>();
        let text = from_kube.map_or_else(|| cause.to_string(), crate::cluster::reason);
        if !parts.iter().any(|part| part.contains(&text)) {
            parts.push(text);
        }
        if from_kube.is_some() {
            break;
        }
    }
    parts.join(": ").split(char::is_control).map(str::trim).collect::<Vec<_>>().join(" ")
}

/// Asks before something is removed. A script has nobody to ask, and goes ahead.
pub fn confirm(question: impl Display) -> anyhow::Result<()> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Ok(());
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("cancelled; nothing was changed");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_one_line_that_says_each_cause_once() {
        let status = kube::core::Status::failure("denied:\n  by policy", "Forbidden");
        let error = anyhow::Error::from(kube::Error::Api(status.boxed()))
            .context("cannot apply")
            .context("cannot apply");
        assert_eq!(sentence(&error), "cannot apply: denied: by policy");
    }
}
