//! Applies and deletes objects that are held as JSON.

use anyhow::Context;
use farside_model::keys;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use kube::core::{ApiResource, GroupVersionKind};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::cluster::Cluster;

pub const FIELD_MANAGER: &str = "farside";
pub const RBAC: &str = "rbac.authorization.k8s.io/v1";
const KUBECTL_MANAGER: &str = "kubectl-client-side-apply";

/// An object with farside's labels, in farside's namespace unless its kind has none.
pub fn new(api_version: &str, kind: &str, name: &str, mut content: Value) -> Value {
    content["apiVersion"] = api_version.into();
    content["kind"] = kind.into();
    content["metadata"]["name"] = name.into();
    content["metadata"]["labels"][keys::APP_NAME] = "farside".into();
    if !(kind.starts_with("Cluster") || matches!(kind, "Namespace" | "CustomResourceDefinition")) {
        content["metadata"]["namespace"] = keys::NAMESPACE.into();
    }
    content
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Such as "the Deployment farside-gateway".
pub fn title(object: &Value) -> String {
    format!("the {} {}", object["kind"].as_str().unwrap_or_default(), name(object))
}

pub fn api(cluster: &Cluster, object: &Value) -> Api<DynamicObject> {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kind = GroupVersionKind::gvk(group, version, object["kind"].as_str().unwrap_or_default());
    let (client, resource) = (cluster.client.clone(), ApiResource::from_gvk(&kind));
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    }
}

pub async fn find(cluster: &Cluster, object: &Value) -> anyhow::Result<Option<DynamicObject>> {
    let found = api(cluster, object).get_opt(name(object)).await;
    found.with_context(|| format!("cannot read {} in {cluster}", title(object)))
}

/// Asks the API server whether it would take `object`, and changes nothing.
pub async fn rehearse(cluster: &Cluster, object: &Value) -> anyhow::Result<()> {
    let params = PatchParams::apply(FIELD_MANAGER).force().dry_run();
    let applied = api(cluster, object).patch(name(object), &params, &Patch::Apply(object)).await;
    applied.map(drop).with_context(|| format!("{cluster} would refuse {}", title(object)))
}

pub async fn apply(cluster: &Cluster, object: &Value) -> anyhow::Result<()> {
    let api = api(cluster, object);
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let write = async || api.patch(name(object), &params, &Patch::Apply(object)).await;
    let written = async {
        if let Some(managers) = taken_from_kubectl(&write().await?) {
            let patch = Patch::Merge(json!({"metadata": {"managedFields": managers}}));
            api.patch(name(object), &PatchParams::default(), &patch).await?;
            write().await?;
        }
        kube::Result::<()>::Ok(())
    };
    written.await.with_context(|| format!("cannot apply {} in {cluster}", title(object)))
}

/// A field stays while any manager owns it. So that a setting can be dropped after
/// `install | kubectl apply`, the fields that kubectl wrote become ours.
fn taken_from_kubectl(live: &DynamicObject) -> Option<Value> {
    let mut managers = live.managed_fields().to_vec();
    managers.retain(|entry| entry.manager.as_deref() != Some(FIELD_MANAGER));
    let kubectl = managers.iter_mut().find(|m| m.manager.as_deref() == Some(KUBECTL_MANAGER))?;
    kubectl.manager = Some(FIELD_MANAGER.into());
    kubectl.operation = Some("Apply".into());
    Some(json!(managers))
}

/// Whether there was such an object to delete.
pub async fn delete(cluster: &Cluster, object: &Value) -> anyhow::Result<bool> {
    match api(cluster, object).delete(name(object), &DeleteParams::background()).await {
        Ok(_) => Ok(true),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        Err(error) => {
            Err(error).with_context(|| format!("cannot delete {} in {cluster}", title(object)))
        }
    }
}

/// Lays `changes` over `base`: maps merge, and anything else replaces.
pub fn overlay(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(base), Value::Object(changes)) => {
            for (key, change) in changes {
                overlay(base.entry(key).or_insert(Value::Null), change);
            }
        }
        (base, changes) => *base = changes,
    }
}

/// Drops the nulls in `value`'s maps, at any depth.
pub fn without_nulls(value: Value) -> Value {
    let Value::Object(map) = value else { return value };
    let set = map.into_iter().filter(|(_, field)| !field.is_null());
    Value::Object(set.map(|(key, field)| (key, without_nulls(field))).collect())
}
