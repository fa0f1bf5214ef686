//! Whether Helm or a GitOps tool manages an object. A write of ours would be undone by that tool,
//! or make its next run fail.

use std::fmt;

use anyhow::{anyhow, bail};
use farside_model::keys;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::objects::{self, FIELD_MANAGER};
use super::yaml;
use crate::cluster::Cluster;
use crate::output;

#[derive(Debug, PartialEq)]
pub enum Manager {
    Helm { release: String },
    Other(String),
}

impl Manager {
    pub fn of(object: &Value) -> Option<Self> {
        let Value::Object(meta) = &object["metadata"] else { return None };
        let mark = |map: &str, key: &str| meta.get(map)?.get(key)?.as_str();
        if let Some(release) = mark("annotations", "meta.helm.sh/release-name") {
            return Some(Self::Helm { release: release.to_owned() });
        }
        let marked = [
            (mark("annotations", "argocd.argoproj.io/tracking-id"), "Argo CD"),
            (mark("labels", "argocd.argoproj.io/instance"), "Argo CD"),
            (mark("labels", "kustomize.toolkit.fluxcd.io/name"), "Flux"),
        ];
        let marked = marked.into_iter().find_map(|(mark, tool)| mark.map(|_| tool.to_owned()));
        let mut entries = meta.get("managedFields").and_then(Value::as_array).into_iter().flatten();
        marked.or_else(|| entries.find_map(tool_of)).map(Self::Other)
    }

    /// Of the installation as a whole.
    pub async fn of_installation(cluster: &Cluster) -> anyhow::Result<Option<Self>> {
        Ok(Self::of(&json!(cluster.own::<ConfigMap>().get_opt(keys::CONFIG_MAP).await?)))
    }

    /// Shows the values that would make a change, and gives the error that ends the command.
    pub fn refusal(&self, what: &str, values: &Value) -> anyhow::Error {
        let remedy = match self {
            Self::Helm { .. } => "change its values and run `helm upgrade`",
            Self::Other(_) => "change the values or manifests that it applies",
        };
        show_values(what, values);
        anyhow!("{what} belongs to {self}, so nothing was written; {remedy}")
    }
}

/// The name of a tool that has applied the object's content. Who only edits by hand is none.
fn tool_of(entry: &Value) -> Option<String> {
    let name = entry["manager"].as_str()?;
    let holds_content = ["f:spec", "f:data"].iter().any(|key| entry["fieldsV1"][key].is_object());
    let applies = entry["operation"] == "Apply" || name.starts_with("argocd");
    let is_by_hand = name == FIELD_MANAGER || name.starts_with("kubectl");
    (holds_content && applies && !is_by_hand).then(|| name.to_owned())
}

pub fn show_values(what: &str, values: &Value) {
    if let Ok(text) = yaml::documents(std::slice::from_ref(values))
        && *values != json!({})
    {
        output::progress(format_args!("The values to change for {what}:\n{}", text.trim_end()));
    }
}

/// The chart's values that hold a link's or a grant's spec.
pub fn values_of(object: &Value, spec: Value) -> Value {
    let section = if object["kind"] == "ClusterLink" { "links" } else { "grants" };
    json!({section: {objects::name(object): spec}})
}

/// What outlives its installation, as a link that Helm was told to keep, is anybody's to remove.
pub async fn ensure_removable(cluster: &Cluster, live: &Value) -> anyhow::Result<()> {
    let Some(manager) = Manager::of(live) else { return Ok(()) };
    if cluster.find_installation().await?.is_none() {
        return Ok(());
    }
    bail!(
        "{} in {cluster} belongs to {manager}, which would put it back: take it out of the values \
         or manifests there. If that cannot wait, run `kubectl delete {} {}` first",
        objects::title(live),
        live["kind"].as_str().unwrap_or_default().to_lowercase(),
        objects::name(live)
    )
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Helm { release } => write!(f, "the Helm release {release:?}"),
            Self::Other(tool) => f.write_str(tool),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_applies_the_content_manages_it_and_a_person_does_not() {
        for (manager, operation, field, is_managed) in [
            ("argocd-controller", "Apply", "f:data", true),
            ("argocd-controller", "Update", "f:spec", true),
            ("Terraform", "Apply", "f:spec", true),
            ("a-labeller", "Apply", "f:metadata", false),
            ("k9s", "Update", "f:spec", false),
            ("kubectl", "Apply", "f:spec", false),
            ("farside", "Apply", "f:spec", false),
        ] {
            let entry =
                json!({"manager": manager, "operation": operation, "fieldsV1": {field: {}}});
            let found = Manager::of(&json!({"metadata": {"managedFields": [entry]}}));
            assert_eq!(found, is_managed.then(|| Manager::Other(manager.into())), "{entry}");
        }
        let flux = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "infra"}}});
        assert_eq!(Manager::of(&flux), Some(Manager::Other("Flux".into())));
        assert_eq!(Manager::of(&Value::Null), None);
    }
}
