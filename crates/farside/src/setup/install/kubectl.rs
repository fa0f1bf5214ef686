//! Lets `install --apply` and `install | kubectl apply` take turns in one cluster. Each removes only
//! the fields that it knows it once set, so each has to know the other's.

use anyhow::Context;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::setup::objects::{self, FIELD_MANAGER};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MANAGERS: [&str; 3] = [FIELD_MANAGER, "kubectl", "kubectl-client-side-apply"];

/// Becomes the manager of the fields that kubectl applied. No field changes.
pub async fn take_over(cluster: &Cluster, object: &Value) -> anyhow::Result<()> {
    if may_be_the_users(object) {
        return Ok(());
    }
    let Some(live) = objects::find(cluster, object).await? else { return Ok(()) };
    let entries = live.managed_fields().iter().map(|entry| json!(entry));
    let (appliers, mut others): (Vec<_>, Vec<_>) = entries.partition(|entry| {
        entry["subresource"].is_null() && MANAGERS.iter().any(|name| entry["manager"] == *name)
    });
    if appliers.iter().all(|entry| entry["manager"] == FIELD_MANAGER) {
        return Ok(());
    }
    let mut ours = json!({});
    for entry in
        appliers.into_iter().chain([json!({"manager": FIELD_MANAGER, "operation": "Apply"})])
    {
        objects::overlay(&mut ours, entry);
    }
    others.push(ours);
    let patch = Patch::Merge(json!({"metadata": {"managedFields": others}}));
    let api = objects::api(cluster, object);
    let patched = api.patch(objects::name(object), &PatchParams::default(), &patch).await;
    patched
        .map(drop)
        .with_context(|| format!("cannot change {} in {cluster}", objects::title(object)))
}

/// `object` with the record of itself that kubectl keeps.
pub fn with_record(object: &Value) -> Value {
    let mut recorded = object.clone();
    if !may_be_the_users(object) {
        recorded["metadata"]["annotations"][LAST_APPLIED] = object.to_string().into();
    }
    recorded
}

/// These may have been applied from another manifest than ours, whose fields must stay.
fn may_be_the_users(object: &Value) -> bool {
    object["kind"] == "Namespace" || object["kind"] == "Secret"
}
