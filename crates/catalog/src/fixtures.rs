//! Kubernetes objects for tests, all in the namespace `db`.

use std::collections::HashSet;
use std::sync::Arc;

use farside_model::{ClusterGrantSpec, ExportedService};
use farside_runtime::watch::Change;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::{Value, json};

use crate::index::Feed;
use crate::{Catalog, Denial};

/// A listed, empty cluster that grants `east` every namespace.
pub fn cluster() -> Arc<Catalog> {
    let catalog = Arc::new(Catalog::default());
    catalog.set_grant("east", Some(&grant(&["*"], &[])));
    catalog.apply_service(Change::ListEnd(HashSet::new()));
    catalog.apply_slice(Change::ListEnd(HashSet::new()));
    catalog
}

pub fn grant(namespaces: &[&str], services: &[&str]) -> ClusterGrantSpec {
    let owned = |all: &[&str]| all.iter().map(|one| (*one).to_owned()).collect();
    ClusterGrantSpec {
        namespaces: owned(namespaces),
        services: owned(services),
        ..ClusterGrantSpec::default()
    }
}

/// Exported and headless, with port 80 (`http`) leading to 8080, unless `patch` says otherwise.
pub fn service(name: &str, patch: Value) -> Service {
    let base = json!({
        "metadata": {
            "namespace": "db", "name": name, "resourceVersion": "7",
            "labels": {"farside.dev/exported": "true"},
        },
        "spec": {
            "clusterIP": "None", "selector": {"app": name},
            "ports": [{"name": "http", "port": 80, "targetPort": 8080}],
        },
    });
    serde_json::from_value(merged(base, patch)).unwrap()
}

/// Of the Service whose name comes before the hyphen, with `http` on 8080.
pub fn slice(name: &str, patch: Value) -> EndpointSlice {
    let service = name.split('-').next().unwrap();
    let base = json!({
        "metadata": {
            "namespace": "db", "name": name, "labels": {"kubernetes.io/service-name": service},
        },
        "addressType": "IPv4", "ports": [{"name": "http", "port": 8080}], "endpoints": [],
    });
    serde_json::from_value(merged(base, patch)).unwrap()
}

/// An endpoint with no conditions, whose pod has the hostname `name`.
pub fn pod(name: &str, address: &str, patch: Value) -> Value {
    let base = json!({
        "addresses": [address], "hostname": name, "targetRef": {"kind": "Pod", "name": name},
    });
    merged(base, patch)
}

pub fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

/// A JSON merge patch.
pub fn merged(base: Value, patch: Value) -> Value {
    let (Value::Object(mut base), Value::Object(fields)) = (base, patch.clone()) else {
        return patch;
    };
    for (key, value) in fields {
        let value = merged(base.remove(&key).unwrap_or_default(), value);
        base.extend((!value.is_null()).then_some((key, value)));
    }
    base.into()
}

/// What a new follower from `east` gets, by name.
pub fn snapshot(catalog: &Arc<Catalog>) -> Vec<ExportedService> {
    let batch = Feed::new(Arc::clone(catalog), "east").poll().unwrap().unwrap();
    let mut entries: Vec<ExportedService> =
        batch.entries.iter().map(|json| serde_json::from_str(json).unwrap()).collect();
    entries.sort_by_key(ExportedService::key);
    entries
}

/// Where east's connection to `web:80` or `web/web-0:8080` would go.
pub fn reach(catalog: &Catalog, target: &str) -> Result<Vec<String>, Denial> {
    let (path, port) = target.split_once(':').unwrap();
    let (name, hostname) = path.split_once('/').map_or((path, None), |(n, h)| (n, Some(h)));
    let addresses =
        catalog.export("east", "db", name)?.addresses(hostname, port.parse().unwrap(), 0);
    Ok(addresses?.iter().map(ToString::to_string).collect())
}
