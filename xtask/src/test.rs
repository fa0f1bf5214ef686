//! `cargo xtask test`

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use farside_e2e::{CLUSTERS, Cmd, items, kubelab, text, workspace};

use crate::lab::{self, Lab};
use crate::process::{self, cargo};

/// The test target that needs the lab.
const ON_CLUSTERS: &str = "clusters";
/// All tests start at once, and the harness decides whose turn it is.
const ALL_AT_ONCE: &str = "--test-threads=256";

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose name contains this, and no linter
    filter: Option<String>,
    /// Run only the linters, which need neither root nor the lab
    #[arg(long, conflicts_with = "filter")]
    lint: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut phases = Phases::default();
    let outcome = run_phases(&args, &mut phases);
    phases.print();
    outcome
}

fn run_phases(args: &Args, phases: &mut Phases) -> Result<()> {
    if !args.lint {
        phases.run("install tools", || lab::set_up(&["--checks", "--databases"]))?;
    }
    if args.filter.is_none() {
        phases.run("install linters", || {
            process::run(&mut kubelab::command(&["linters"]).into_command())
        })?;
        phases.run("rustfmt", || process::run(&mut cargo(["fmt", "--all", "--check"])))?;
        phases.run("other linters", lint_other_files)?;
        phases.run("clippy", || {
            // The pattern takes in the test targets that `--all-targets` and `cargo test` leave out.
            ["--all-targets", "--test=*"].into_iter().try_for_each(|targets| {
                let clippy = ["clippy", "--workspace", "--locked", targets, "--", "-D", "warnings"];
                process::run(&mut cargo(clippy))
            })
        })?;
    }
    if args.lint {
        return Ok(());
    }

    phases.run("build", build)?;
    let plain = targets_without_lab()?;
    let on_clusters = [format!("--test={ON_CLUSTERS}")];
    let test = |targets: &[String]| {
        let mut command = cargo(["test", "--workspace", "--no-fail-fast"]);
        command.args(targets).arg("--").args(&args.filter);
        command
    };
    let needs_lab = selects_any(test(&on_clusters))?;
    ensure!(needs_lab || selects_any(test(&plain))?, "no test's name contains the filter");
    phases.run("tests without clusters", || process::run(&mut test(&plain)))?;
    if args.filter.is_none() {
        phases.run("doc tests", || process::run(&mut test(&["--doc".into()])))?;
    }
    if needs_lab {
        let _lab = phases.run("start the lab", || Lab::with(&CLUSTERS))?;
        phases.run("tests on clusters", || process::run(test(&on_clusters).arg(ALL_AT_ONCE)))?;
    }
    Ok(())
}

/// Every command selects the whole workspace and its tests, so all share one set of features.
pub fn build() -> Result<()> {
    process::run(&mut cargo(["build", "--workspace", "--locked", "--all-targets"]))
}

fn lint_other_files() -> Result<()> {
    let tool = |name: &str, args: &[&str], files: &[String]| {
        let mut command = Command::new(name);
        command.env("PATH", kubelab::path()).current_dir(workspace());
        process::run(command.args(args).args(files))
    };
    let files = source_files("")?;
    let those = |wanted: &dyn Fn(&str) -> bool| -> Vec<String> {
        files.iter().filter(|file| wanted(file)).cloned().collect()
    };
    let python = those(&|file| file.ends_with(".py"));
    tool("ruff", &["check", "--no-cache"], &python)?;
    tool("ruff", &["format", "--no-cache", "--check"], &python)?;
    tool("mypy", &["--strict", "--cache-dir=/dev/null"], &python)?;
    tool("shellcheck", &[], &those(&is_shell_script))?;
    tool("actionlint", &[], &those(&|file| file.starts_with(".github/workflows/")))?;
    // The advisories need the network, and change without any change here.
    tool("cargo-deny", &["--locked", "check", "bans", "licenses", "sources"], &[])?;
    let required = ["--set=clusterName=east", "--set=image=farside:dev"];
    tool("helm", &[&["lint", "--strict", "chart"][..], &required].concat(), &[])
}

/// The files below a folder of the repository, which need not be a git checkout.
fn source_files(folder: &str) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(workspace().join(folder))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !entry.file_type()?.is_dir() {
            files.push(format!("{folder}{name}"));
        } else if !["target", ".git"].contains(&name.as_str()) {
            files.extend(source_files(&format!("{folder}{name}/"))?);
        }
    }
    Ok(files)
}

fn is_shell_script(file: &str) -> bool {
    let content = fs::read_to_string(workspace().join(file)).unwrap_or_default();
    content.lines().next().is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"))
}

fn targets_without_lab() -> Result<Vec<String>> {
    let mut selection = vec!["--lib".to_owned(), "--bins".to_owned()];
    for package in items(&process::metadata()?, "/packages") {
        for target in items(package, "/targets") {
            let is_test = target["kind"][0] == "test" && target["test"] == true;
            if is_test {
                selection.push(format!("--test={}", text(target, "/name")?));
            }
        }
    }
    Ok(selection)
}

pub fn selects_any(test: Command) -> Result<bool> {
    Ok(Cmd::from(test).arg("--list").run()?.lines().any(|line| line.ends_with(": test")))
}

#[derive(Default)]
struct Phases(Vec<(&'static str, Duration)>);

impl Phases {
    fn run<T>(&mut self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        eprintln!("\n==> {name}");
        let started = Instant::now();
        let outcome = work();
        self.0.push((name, started.elapsed()));
        outcome.context(name)
    }

    fn print(&self) {
        let total = ("in all", self.0.iter().map(|(_, time)| time).sum());
        eprintln!();
        for (name, time) in self.0.iter().chain([&total]) {
            eprintln!("{:>3}:{:02}  {name}", time.as_secs() / 60, time.as_secs() % 60);
        }
    }
}
