//! ClusterGrant: an exporter's consent that one peer may use some of its Services.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ObjectKey, keys};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "farside.dev",
    version = "v1",
    kind = "ClusterGrant",
    category = "farside",
    derive = "PartialEq",
    doc = "Lets the cluster that it is named after use this cluster's exported Services.",
    validation = kube::core::Rule::new(crate::link::NAME_RULE).message(crate::link::NAME_RULE_MESSAGE),
    printcolumn = r#"{"name":"Namespaces","type":"string","jsonPath":".spec.namespaces"}"#,
    printcolumn = r#"{"name":"Services","type":"string","jsonPath":".spec.services"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "a comment here would become part of the CRD")]
pub struct ClusterGrantSpec {
    /// The peer's root certificates, as PEM. They vouch for that peer's name only.
    #[schemars(length(max = 65536), pattern("-----BEGIN CERTIFICATE-----"))]
    pub trust_roots: String,
    /// The namespaces whose labelled Services the peer may use; "*" is all, and empty is none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(pattern(r"^(\*|[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)$")))]
    pub namespaces: Vec<String>,
    /// Services, as namespace/name, that are exported to the peer without a label.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10000), inner(pattern(crate::link::SERVICE_PATTERN)))]
    pub services: Vec<String>,
}

impl ClusterGrantSpec {
    /// Whether the peer may use the Service at `key`, given that Service's labels.
    pub fn covers(&self, key: &ObjectKey, labels: &BTreeMap<String, String>) -> bool {
        let in_namespace = self.namespaces.iter().any(|n| n == "*" || *n == key.namespace);
        in_namespace && has_export_label(labels) || self.services.iter().any(|s| key.matches(s))
    }
}

/// Whether either export label is `true`.
pub fn has_export_label(labels: &BTreeMap<String, String>) -> bool {
    keys::EXPORT_LABELS.iter().any(|key| labels.get(*key).is_some_and(|value| value == "true"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_covers_labelled_services_of_its_namespaces_and_those_it_names() {
        let grant = ClusterGrantSpec {
            namespaces: vec!["web".into()],
            services: vec!["db/mongo".into()],
            ..Default::default()
        };
        let covers = |key: &str, value: &str| {
            grant.covers(
                &key.parse().unwrap(),
                &[("farside.dev/exported".into(), value.into())].into(),
            )
        };
        assert!(covers("web/site", "true") && covers("db/mongo", "false"));
        assert!(!covers("web/site", "false") && !covers("db/redis", "true"));
    }
}
