//! The examples, with real servers and their own clients. The manifests are applied as they are.

mod etcd;
mod mongodb;
mod postgres;

use std::fs;
use std::path::PathBuf;

use farside_e2e::{Cluster, Cmd, Lab, Result, Space, json, kubelab, workspace};
use tempfile::TempDir;

fn example(file: &str) -> PathBuf {
    workspace().join("examples").join(file)
}

fn manifest(file: &str) -> Result<String> {
    Ok(fs::read_to_string(example(file))?)
}

fn load_image(database: &str, clusters: &[Cluster]) -> Result<()> {
    let load = kubelab::command(&["database", database]);
    load.args(clusters.iter().map(|cluster| cluster.name)).run().map(drop)
}

/// A folder with `ca.crt`, `tls.crt` and `tls.key`.
fn certificate(dns_name: &str) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    Cmd::new(example("make-certificate.sh")).arg(folder.path()).arg(dns_name).run()?;
    Ok(folder)
}

fn keep_original_name(lab: &Lab, importer: &Space, peer: Cluster, service: &str) -> Result<()> {
    let names = json!({"originalNames": [format!("{}/{service}", importer.name)]});
    lab.add_entries(importer.cluster, &format!("clusterlink/{peer}"), names)
}

fn run_ordinals(space: &Space, set: &str, start: usize, replicas: usize) -> Result<()> {
    let spec = json!({"spec": {"ordinals": {"start": start}, "replicas": replicas}});
    space.patch(&format!("statefulset/{set}"), spec)
}
