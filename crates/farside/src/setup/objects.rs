//! Applies and deletes objects that are held as JSON.

use anyhow::Context;
use farside_model::keys;
use kube::Api;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use crate::cluster::Cluster;

pub const FIELD_MANAGER: &str = "farside";
pub const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// A cluster-scoped object with farside's label.
pub fn new(api_version: &str, kind: &str, name: &str, mut content: Value) -> Value {
    content["apiVersion"] = api_version.into();
    content["kind"] = kind.into();
    content["metadata"]["name"] = name.into();
    content["metadata"]["labels"][keys::APP_NAME] = "farside".into();
    content
}

/// The same in a namespace.
pub fn new_in(namespace: &str, api_version: &str, kind: &str, name: &str, content: Value) -> Value {
    let mut object = new(api_version, kind, name, content);
    object["metadata"]["namespace"] = namespace.into();
    object
}

/// Null in place of an empty string, list or map.
pub fn if_set(value: Value) -> Value {
    if [json!(""), json!([]), json!({})].contains(&value) { Value::Null } else { value }
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Such as "the Deployment farside-gateway".
pub fn title(object: &Value) -> String {
    format!("the {} {}", object["kind"].as_str().unwrap_or_default(), name(object))
}

pub fn kind_of(object: &Value) -> GroupVersionKind {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    GroupVersionKind::gvk(group, version, object["kind"].as_str().unwrap_or_default())
}

pub fn api(cluster: &Cluster, object: &Value) -> Api<DynamicObject> {
    let (client, resource) = (cluster.client.clone(), ApiResource::from_gvk(&kind_of(object)));
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    }
}

pub async fn find(cluster: &Cluster, object: &Value) -> anyhow::Result<Option<DynamicObject>> {
    match api(cluster, object).get(name(object)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        found => {
            found.map(Some).with_context(|| format!("cannot read {} in {cluster}", title(object)))
        }
    }
}

/// Asks the API server whether it would take `object`, and changes nothing.
pub async fn rehearse(cluster: &Cluster, object: &Value) -> anyhow::Result<()> {
    let params = PatchParams::apply(FIELD_MANAGER).force().dry_run();
    let applied = api(cluster, object).patch(name(object), &params, &Patch::Apply(object)).await;
    applied.map(drop).with_context(|| format!("{cluster} would refuse {}", title(object)))
}

/// Gives the object as it was stored.
pub async fn apply(cluster: &Cluster, object: &Value) -> anyhow::Result<DynamicObject> {
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let applied = api(cluster, object).patch(name(object), &params, &Patch::Apply(object)).await;
    applied.with_context(|| format!("cannot apply {} in {cluster}", title(object)))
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
