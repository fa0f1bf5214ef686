//! A release's command and image. Each cluster is installed, and offers its link, with its own.

use std::path::PathBuf;

use farside_e2e::image::Image;
use farside_e2e::*;

pub struct Release {
    command: PathBuf,
    image: String,
}

impl Release {
    pub fn current() -> Result<Self> {
        Ok(Self { command: farside_binary(), image: farside_image()? })
    }

    pub fn previous() -> Result<Self> {
        let command = std::env::var_os("FARSIDE_PREVIOUS_BINARY").map(PathBuf::from);
        let command = command.context("run `cargo xtask interop upgrade`")?;
        let (archive, image) =
            (tempfile::NamedTempFile::new_in(kubelab::state())?, "previous:test");
        Image::farside(&command)?.write(image, archive.path())?;
        kubelab::command(&["load"]).arg(archive.path()).run()?;
        Ok(Self { command, image: image.to_owned() })
    }

    pub fn install(&self, cluster: Cluster) -> Result<()> {
        let install =
            Cmd::new(&self.command).args(["install", "--apply", "--context", cluster.name]);
        install.args(["--cluster-name", cluster.name, "--image", &self.image]).run().map(drop)
    }

    pub fn link(&self, exporter: Cluster, importer: Cluster) -> Cmd {
        Cmd::new(&self.command).args(["link", "--context", exporter.name, "--into", importer.name])
    }
}
