//! Linkerd's Link, as it is stored. [`crate::Target`] is its validated form.

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::status::LinkStatus;

/// Linkerd's CRD requires no field, not even `spec`, and holds numbers as text.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Link {
    /// Its name is the link's.
    pub metadata: ObjectMeta,
    /// Not yet checked; see [`crate::Target`].
    pub spec: LinkSpec,
    /// What became of each remote Service.
    pub status: LinkStatus,
}

/// A Link's spec, as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[expect(missing_docs, reason = "the fields are those of Linkerd's CRD")]
pub struct LinkSpec {
    pub target_cluster_name: String,
    pub target_cluster_domain: String,
    pub cluster_credentials_secret: String,
    pub gateway_address: String,
    pub gateway_port: String,
    pub gateway_identity: String,
    pub probe_spec: ProbeSpec,
    /// The CRD lets any JSON into a selector, and one bad Link must not fail a whole list.
    pub selector: Option<serde_json::Value>,
    pub remote_discovery_selector: Option<serde_json::Value>,
    pub federated_service_selector: Option<serde_json::Value>,
    pub excluded_labels: Vec<String>,
    pub excluded_annotations: Vec<String>,
}

/// How a Link's gateway is probed, as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[expect(missing_docs, reason = "the fields are those of Linkerd's CRD")]
pub struct ProbeSpec {
    pub path: String,
    pub port: String,
    pub period: String,
    pub timeout: String,
    pub failure_threshold: String,
}

impl k8s_openapi::Resource for Link {
    const API_VERSION: &str = "multicluster.linkerd.io/v1alpha3";
    const GROUP: &str = "multicluster.linkerd.io";
    const KIND: &str = "Link";
    const VERSION: &str = "v1alpha3";
    const URL_PATH_SEGMENT: &str = "links";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Link {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
