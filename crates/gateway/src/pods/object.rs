//! A Pod, of which only the few fields that a gateway needs are parsed.

use std::net::IpAddr;

use farside_model::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodObject {
    #[serde(deserialize_with = "brief_metadata")]
    pub metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    service_account_name: String,
    host_network: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<Address>,
    #[serde(rename = "hostIPs")]
    host_ips: Vec<Address>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Address {
    ip: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BriefMetadata {
    namespace: Option<String>,
    name: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    owner_references: Option<Vec<OwnerReference>>,
    labels: Option<std::collections::BTreeMap<String, String>>,
}

impl PodObject {
    /// None once it has finished: its status still shows them, but they may be another pod's.
    pub fn own_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let finished = matches!(&*self.status.phase, "Succeeded" | "Failed");
        parsed(if finished || self.spec.host_network { &[] } else { &self.status.pod_ips })
    }

    pub fn node_addresses(&self) -> impl Iterator<Item = IpAddr> {
        parsed(&self.status.host_ips)
    }

    pub fn service_account(&self) -> &str {
        Some(&*self.spec.service_account_name).filter(|name| !name.is_empty()).unwrap_or("default")
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// In seconds since 1970.
    pub fn created_at(&self) -> Option<i64> {
        Some(self.metadata.creation_timestamp.as_ref()?.0.as_second())
    }

    /// When its deletion was asked for. The timestamp itself is the end of the grace period.
    pub fn deleted_at(&self) -> Option<i64> {
        let end = self.metadata.deletion_timestamp.as_ref()?.0.as_second();
        end.checked_sub(self.metadata.deletion_grace_period_seconds?)
    }

    /// The UID of the owner that controls it.
    pub fn controller(&self) -> Option<&str> {
        let mut owners = self.metadata.owner_references.iter().flatten();
        owners.find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.as_str())
    }

    pub fn is_gateway(&self) -> bool {
        let component = self.metadata.labels.as_ref().and_then(|all| all.get(keys::APP_COMPONENT));
        self.metadata.namespace.as_deref() == Some(farside_runtime::namespace())
            && component.is_some_and(|component| component == "gateway")
    }

    /// The controller says that no slice sends this pod new clients.
    pub fn is_unlisted(&self) -> bool {
        self.has_condition(keys::LISTED_CONDITION, "False")
    }

    /// It is evicted or preempted, or its node shuts down.
    pub fn is_disruption_target(&self) -> bool {
        self.has_condition("DisruptionTarget", "True")
    }

    fn has_condition(&self, kind: &str, status: &str) -> bool {
        self.status.conditions.iter().any(|c| c.r#type == kind && c.status == status)
    }
}

fn parsed(addresses: &[Address]) -> impl Iterator<Item = IpAddr> {
    addresses.iter().filter_map(|address| Some(address.ip.parse::<IpAddr>().ok()?.to_canonical()))
}

fn brief_metadata<'de, D: Deserializer<'de>>(input: D) -> Result<ObjectMeta, D::Error> {
    let brief = BriefMetadata::deserialize(input)?;
    Ok(ObjectMeta {
        namespace: brief.namespace,
        name: brief.name,
        resource_version: brief.resource_version,
        creation_timestamp: brief.creation_timestamp,
        deletion_timestamp: brief.deletion_timestamp,
        deletion_grace_period_seconds: brief.deletion_grace_period_seconds,
        owner_references: brief.owner_references,
        labels: brief.labels,
        ..Default::default()
    })
}

impl k8s_openapi::Resource for PodObject {
    const API_VERSION: &'static str = "v1";
    const GROUP: &'static str = "";
    const KIND: &'static str = "Pod";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "pods";
    type Scope = k8s_openapi::NamespaceResourceScope;
}

impl k8s_openapi::Metadata for PodObject {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
