//! `cargo xtask installs`
//!
//! Both installs use the dev profile and the workspace's target folder, to reuse what is built.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use farside_e2e::{Cmd, items, parse_yaml, text, workspace};

use crate::process::{self, cargo, target_dir};

pub fn run() -> Result<()> {
    let (from_git, from_packages) = (tempfile::tempdir()?, tempfile::tempdir()?);
    install_from_packages(from_packages.path())?;
    check(from_packages.path())?;
    let url = format!("file://{}", workspace().display());
    process::run(install(from_git.path())?.args(["--git", &url, "farside"]))?;
    check(from_git.path())?;
    println!("Both installs work.");
    Ok(())
}

fn install(root: &Path) -> Result<Command> {
    let mut command = cargo(["install", "--debug", "--locked", "--root"]);
    // As in the workspace, whose profiles a package does not carry.
    command.env("CARGO_PROFILE_DEV_DEBUG", "false");
    command.arg(root).arg("--target-dir").arg(target_dir()?);
    Ok(command)
}

fn install_from_packages(root: &Path) -> Result<()> {
    let metadata = process::metadata()?;
    let (published, private): (Vec<_>, Vec<_>) =
        items(&metadata, "/packages").iter().partition(|package| package["publish"].is_null());
    let mut package = cargo(["package", "--workspace", "--no-verify", "--allow-dirty"]);
    for member in private {
        package.args(["--exclude", &text(member, "/name")?]);
    }
    process::run(&mut package)?;

    // The libraries are in no registry yet, so their unpacked packages stand in.
    let sources = tempfile::tempdir()?;
    let (mut patches, mut main) = ("[patch.crates-io]\n".to_owned(), PathBuf::new());
    for member in published {
        let name = text(member, "/name")?;
        let folder = format!("{name}-{}", text(member, "/version")?);
        let archive = target_dir()?.join(format!("package/{folder}.crate"));
        process::run(Command::new("tar").arg("-xf").arg(archive).current_dir(&sources))?;
        if name == "farside" {
            main = sources.path().join(folder);
        } else {
            patches += &format!("{name}.path = {:?}\n", sources.path().join(folder));
        }
    }
    let config = sources.path().join("patches.toml");
    fs::write(&config, patches)?;
    let mut relock = cargo(["update", "--workspace", "--config"]);
    process::run(relock.arg(&config).current_dir(&main))?;
    process::run(install(root)?.arg("--config").arg(config).arg("--path").arg(main))
}

/// The binary prints a whole installation, with no cluster and away from its sources.
fn check(root: &Path) -> Result<()> {
    let farside = |args: &str| {
        let mut command = Command::new(root.join("bin/farside"));
        command.args(args.split(' ')).current_dir(root).env_clear();
        Cmd::from(command).run()
    };
    let version = farside("--version")?;
    ensure!(version.contains(env!("CARGO_PKG_VERSION")), "its version is {version}");
    let install = "install --cluster-name east --cluster-domain cluster.local --image farside:dev";
    let objects = parse_yaml(&farside(install)?)?;
    for kind in ["CustomResourceDefinition", "Deployment"] {
        let count = objects.iter().filter(|object| object["kind"] == kind).count();
        ensure!(count == 2, "`farside install` printed {count} of the kind {kind}, not 2");
    }
    Ok(())
}
