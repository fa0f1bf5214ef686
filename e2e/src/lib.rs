//! Runs farside on the lab's real clusters, for tests, benchmarks and the demo.
//!
//! The baseline is [`EAST`], [`WEST`] and [`NORTH`], each with the workspace's `farside` binary
//! installed, linked to both others and granting them every namespace. A test asks for it with
//! [`shared`] or [`exclusive`]; the files in `tests/clusters` are examples.

mod access;
mod baseline;
mod cluster;
mod command;
mod gate;
pub mod image;
pub mod kubelab;
pub mod linkerd;
mod namespace;
mod network;
mod wait;
pub mod walkthrough;

pub use access::{Lab, exclusive, exclusive_clusters, own_clusters, shared, shared_clusters};
pub use anyhow::{Context, Result, anyhow, bail, ensure};
pub use baseline::{farside, farside_binary, farside_image, remove_farside};
pub use cluster::{CLUSTERS, Cluster, EAST, NORTH, WEST};
pub use command::{Cmd, Output};
pub use namespace::{Namespace, Space};
pub use serde_json::{Value, json};
pub use wait::{each, eventually, eventually_eq, eventually_within, interrupt, uninterrupted};

/// Marks what tests make, so that a later run can remove what a killed one left.
pub const TEST_LABEL: &str = "e2e.farside.dev/test";

/// The root of the repository.
pub fn workspace() -> &'static std::path::Path {
    let e2e = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    e2e.parent().unwrap_or(e2e)
}

/// The string at a JSON pointer such as `/spec/clusterIP`.
pub fn text(object: &Value, pointer: &str) -> Result<String> {
    let found = object.pointer(pointer).and_then(Value::as_str);
    found.map(str::to_owned).with_context(|| format!("no string at {pointer} in {object}"))
}

/// The array at a JSON pointer; empty if there is none.
pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// An object's condition of one type; null if it has none.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(object, "/status/conditions").iter().find(|c| c["type"] == kind).unwrap_or(&Value::Null)
}

/// Passes if `outcome` is a failure that says `cause`. Any other failure shows nothing.
pub fn fails_with<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) -> Result<()> {
    match outcome {
        Err(error) if format!("{error:#}").contains(cause) => Ok(()),
        Err(error) => Err(error.context(format!("it fails, but not with {cause:?}"))),
        Ok(found) => bail!("it gives {found:?}, and should fail with {cause:?}"),
    }
}

/// The objects in a stream of YAML documents.
pub fn parse_yaml(documents: &str) -> Result<Vec<Value>> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(documents)?;
    Ok(objects.into_iter().filter(|object| !object.is_null()).collect())
}
