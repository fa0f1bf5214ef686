//! Container images made from local files, with no container engine.
//!
//! An archive is both an OCI layout and what `docker save` writes. The same files give the same bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::{Cmd, kubelab};

/// Owns no file, and is not root by its number, as `runAsNonRoot` requires.
const USER: &str = "65532:65532";
/// The image's one setting. The Dockerfile says why.
pub const LIBC_TUNING: [&str; 2] = ["GLIBC_TUNABLES", "glibc.cpu.x86_rep_movsb_threshold=1048576"];

pub struct Image {
    files: BTreeMap<PathBuf, Vec<u8>>,
    entrypoint: String,
}

/// Loads an image whose entrypoint is the first of `binaries` into every cluster, and gives its
/// name. All of them are on its `PATH`.
pub fn load_binaries(name: &str, binaries: &[&Path]) -> Result<String> {
    load_once(name, binaries, || {
        let places = binaries.iter().map(|binary| {
            (*binary, Path::new("/usr/local/bin").join(binary.file_name().unwrap_or_default()))
        });
        Image::of(&places.collect::<Vec<_>>())
    })
}

/// Builds and loads an image unless the clusters have one that was made from the same `sources`.
pub(crate) fn load_once(
    name: &str,
    sources: &[&Path],
    build: impl FnOnce() -> Result<Image>,
) -> Result<String> {
    let mut hash = Sha256::new();
    for source in sources {
        hash.update(read(source)?);
    }
    let reference = format!("{name}:{:.12}", format!("{:x}", hash.finalize()));
    if !kubelab::command(&["has", &reference]).output()?.success() {
        let archive = tempfile::NamedTempFile::new_in(kubelab::state())?;
        build()?.write(&reference, archive.path())?;
        kubelab::command(&["load"]).arg(archive.path()).run()?;
        kubelab::command(&["prune", name]).run()?;
    }
    Ok(reference)
}

impl Image {
    /// farside's image: the binary as `/farside`, and the host's libraries that it needs.
    pub fn farside(binary: &Path) -> Result<Self> {
        Self::of(&[(binary, "/farside".into())])
    }

    fn of(binaries: &[(&Path, PathBuf)]) -> Result<Self> {
        let (_, entrypoint) = binaries.first().context("an image needs a binary")?;
        let mut files = BTreeMap::from([
            ("/etc/nsswitch.conf".into(), b"hosts: files dns\n".to_vec()),
            ("/etc/passwd".into(), format!("nonroot:x:{USER}::/:/sbin/nologin\n").into_bytes()),
        ]);
        for (binary, place) in binaries {
            files.insert(place.clone(), stripped(binary)?);
            for library in libraries(binary)? {
                let content = read(&library)?;
                files.insert(library, content);
            }
        }
        Ok(Self { files, entrypoint: entrypoint.display().to_string() })
    }

    pub fn write(&self, reference: &str, archive: &Path) -> Result<()> {
        let (full_name, tag) = expand(reference)?;
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => bail!("images can't be built on {other}; use the Dockerfile"),
        };
        let file =
            File::create(archive).with_context(|| format!("can't write {}", archive.display()))?;
        let mut tar = Builder::new(BufWriter::new(file));
        let layer = add_blob(&mut tar, "layer.v1.tar", &self.layer()?)?;
        let environment = ["PATH=/usr/local/bin", &LIBC_TUNING.join("=")];
        let config = json!({
            "os": "linux",
            "architecture": architecture,
            "config": {"Entrypoint": [self.entrypoint], "User": USER, "Env": environment},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = add_blob(&mut tar, "config.v1+json", config.to_string().as_bytes())?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type("manifest.v1+json"),
            "config": config,
            "layers": [layer],
        });
        let mut manifest = add_blob(&mut tar, "manifest.v1+json", manifest.to_string().as_bytes())?;
        manifest["annotations"] = json!({"io.containerd.image.name": full_name, "org.opencontainers.image.ref.name": tag});
        let for_docker = json!([
            {"Config": blob_path(&config), "RepoTags": [reference], "Layers": [blob_path(&layer)]}
        ]);
        for (name, content) in [
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
            ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]})),
            ("manifest.json", for_docker),
        ] {
            add(&mut tar, name, EntryType::Regular, content.to_string().as_bytes())?;
        }
        Ok(tar.into_inner()?.flush()?)
    }

    fn layer(&self) -> Result<Vec<u8>> {
        let mut tar = Builder::new(Vec::new());
        let folders: BTreeSet<_> = self.files.keys().flat_map(|f| f.ancestors().skip(1)).collect();
        for folder in folders.into_iter().skip(1) {
            add(&mut tar, folder.strip_prefix("/")?, EntryType::Directory, &[])?;
        }
        for (path, content) in &self.files {
            add(&mut tar, path.strip_prefix("/")?, EntryType::Regular, content)?;
        }
        Ok(tar.into_inner()?)
    }
}

/// The name as a kubelet asks for it, and its tag. containerd does not expand an OCI index's names.
pub fn expand(reference: &str) -> Result<(String, &str)> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:".contains(c);
    let valid = |(name, tag): &(&str, &str)| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !name.contains(|c: char| c.is_ascii_uppercase())
            && tag.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && !tag.contains('/')
            && reference.chars().all(allowed)
    };
    let (name, tag) = (reference.rsplit_once(':').filter(valid)).with_context(|| {
        format!("{reference:?} is not a lower-case NAME:TAG, such as farside:dev")
    })?;
    let prefix = match name.split_once('/') {
        None => "docker.io/library/",
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => "",
        Some(_) => "docker.io/",
    };
    Ok((format!("{prefix}{reference}"), tag))
}

fn add(
    tar: &mut Builder<impl Write>,
    path: impl AsRef<Path>,
    kind: EntryType,
    content: &[u8],
) -> Result<()> {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_size(content.len() as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    Ok(tar.append_data(&mut header, path, content)?)
}

/// Gives the blob's descriptor.
fn add_blob(tar: &mut Builder<impl Write>, kind: &str, content: &[u8]) -> Result<Value> {
    let digest = format!("sha256:{:x}", Sha256::digest(content));
    let descriptor =
        json!({"mediaType": media_type(kind), "digest": digest, "size": content.len()});
    add(tar, blob_path(&descriptor), EntryType::Regular, content)?;
    Ok(descriptor)
}

fn blob_path(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

fn stripped(binary: &Path) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let copy = folder.path().join("stripped");
    Cmd::from(Command::new("strip")).arg("-o").args([&copy, binary]).run()?;
    read(&copy)
}

fn libraries(binary: &Path) -> Result<Vec<PathBuf>> {
    // ldd fails for a static binary, which needs none.
    let ldd = Cmd::from(Command::new("ldd")).env("LD_LIBRARY_PATH", "");
    let listing = ldd.arg(binary).output()?.stdout;
    ensure!(!listing.contains("not found"), "{} lacks a library:\n{listing}", binary.display());
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(Into::into).collect())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("can't read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_expanded_as_a_kubelet_does() {
        for (short, full) in [
            ("farside:dev", "docker.io/library/farside:dev"),
            ("team/farside:1.0", "docker.io/team/farside:1.0"),
            ("localhost:5000/farside:v1", "localhost:5000/farside:v1"),
            ("registry.example/a/b:RC", "registry.example/a/b:RC"),
        ] {
            assert_eq!(expand(short).unwrap().0, full);
        }
        for bad in ["", "farside", "farside:", ":dev", "Farside:dev", "localhost:5000/a", "a b:c"] {
            assert!(expand(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_dockerfile_has_the_same_user_and_setting() {
        let dockerfile = fs::read_to_string(crate::workspace().join("Dockerfile")).unwrap();
        for line in [format!("USER {USER}"), format!("ENV {}", LIBC_TUNING.join("="))] {
            assert!(dockerfile.lines().any(|found| found == line), "{line}");
        }
    }

    #[test]
    fn the_same_binary_gives_the_same_archive() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second"].map(|name| {
            let (binary, archive) = (folder.path().join(name), folder.path().join("image.tar"));
            fs::copy("/bin/true", &binary).unwrap();
            Image::farside(&binary).unwrap().write("farside:dev", &archive).unwrap();
            fs::read(archive).unwrap()
        });
        assert!(first == second);
    }
}
