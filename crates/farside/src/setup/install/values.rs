//! An installation's settings. They are the Helm chart's values, and the chart's schema is made
//! from these types.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use farside_model::{ClusterGrant, ClusterLink, ClusterName, keys};
use farside_tunnel::certs::TrustRoots;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::setup::{objects, schema};

const CLUSTER_NAME: &str = "^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$";
const DNS_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const DURATION: &str = "^[1-9][0-9]{0,5}[hms]([0-9]{1,6}[ms]){0,2}$";
const LOG_LEVEL: &str = "^([a-z0-9_:]+=)?(off|error|warn|info|debug|trace)(,[a-z0-9_:]+=(off|error|warn|info|debug|trace))*$";

/// A piece of a Kubernetes object, which the API server checks.
pub type Fragment = Map<String, Value>;
pub type Strings = BTreeMap<String, String>;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Values {
    /// The name that peers know this cluster by
    #[schemars(with = "String", pattern("^([a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?)?$"))]
    pub cluster_name: ClusterName,
    /// This cluster's DNS domain
    #[schemars(pattern(DNS_NAME))]
    pub cluster_domain: String,
    /// The image with its tag or digest, such as registry.example.com/farside:0.1.0
    #[schemars(pattern(r"^[-A-Za-z0-9_.:/@\[\]]*$"))]
    pub image: String,
    #[schemars(extend("enum" = ["Always", "IfNotPresent", "Never"]))]
    pub image_pull_policy: String,
    #[serde(default)]
    pub image_pull_secrets: Vec<SecretName>,
    #[schemars(pattern(LOG_LEVEL))]
    pub log_level: String,
    #[schemars(extend("enum" = ["plain", "json"]))]
    pub log_format: String,
    pub identity: Identity,
    pub controller: Workload,
    pub gateway: Gateway,
    pub network_policy: NetworkPolicy,
    /// The roots, as PEM, of each link and grant that has none of its own
    #[serde(default)]
    pub trust_roots: String,
    #[serde(default)]
    pub links: BTreeMap<String, Fragment>,
    #[serde(default)]
    pub grants: BTreeMap<String, Fragment>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretName {
    #[schemars(pattern(DNS_NAME))]
    pub name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Identity {
    /// A Secret with your own issuer; if empty, the controller makes a CA
    #[serde(default)]
    #[schemars(pattern("^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"))]
    pub issuer_secret: String,
    /// A duration such as 720h
    #[schemars(pattern(DURATION))]
    pub leaf_lifetime: String,
    /// A duration such as 24h
    #[schemars(pattern(DURATION))]
    pub leaf_renewal: String,
}

// What the controller and the gateway both have.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Workload {
    #[schemars(range(min = 1, max = 100))]
    pub replicas: u32,
    #[serde(default)]
    #[schemars(extend("additionalProperties" = false, "properties" = {
        "requests": {"type": "object"}, "limits": {"type": "object"}, "claims": {"type": "array"},
    }))]
    pub resources: Fragment,
    #[serde(default)]
    pub node_selector: Strings,
    #[serde(default)]
    pub tolerations: Vec<Fragment>,
    #[serde(default)]
    pub affinity: Fragment,
    #[serde(default)]
    pub topology_spread_constraints: Vec<Fragment>,
    #[serde(default)]
    pub priority_class_name: String,
    #[serde(default)]
    pub pod_labels: Strings,
    #[serde(default)]
    pub pod_annotations: Strings,
    pub pod_disruption_budget: DisruptionBudget,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DisruptionBudget {
    pub enabled: bool,
    #[schemars(range(max = 100))]
    pub max_unavailable: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Gateway {
    #[serde(flatten)]
    pub workload: Workload,
    #[schemars(range(max = 86400))]
    pub drain_seconds: u32,
    // These two may be absent, as `helm upgrade --reuse-values` leaves them.
    /// The gateway uses drainSeconds if that is less
    #[serde(default = "eviction_drain_seconds")]
    #[schemars(range(max = 86400))]
    pub eviction_drain_seconds: u32,
    /// 0 turns resumption off
    #[serde(default = "resume_seconds")]
    #[schemars(range(max = 86400))]
    pub resume_seconds: u32,
    /// 0 is one for each CPU
    #[schemars(range(max = 256))]
    pub threads: u32,
    /// A size from 16Mi, in Mi or Gi
    #[schemars(pattern("^((1[6-9]|[2-9][0-9]|[1-9][0-9]{2,5})Mi|[1-9][0-9]{0,2}Gi)$"))]
    pub buffer_budget: String,
    pub service: GatewayService,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GatewayService {
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["LoadBalancer", "NodePort", "ClusterIP"]))]
    pub kind: String,
    #[schemars(range(min = 1))]
    pub port: u16,
    /// 0 lets Kubernetes choose
    pub node_port: u16,
    #[serde(default)]
    pub annotations: Strings,
    #[serde(default)]
    #[schemars(inner(pattern("^[0-9A-Fa-f:.]+/[0-9]{1,3}$")))]
    pub load_balancer_source_ranges: Vec<String>,
    #[serde(default)]
    pub load_balancer_class: String,
    #[schemars(extend("enum" = ["Cluster", "Local"]))]
    pub external_traffic_policy: String,
}

/// Each list holds NetworkPolicy peers, and admits everybody when empty.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NetworkPolicy {
    pub enabled: bool,
    #[serde(default)]
    pub peers_from: Vec<Fragment>,
    #[serde(default)]
    pub clients_from: Vec<Fragment>,
    #[serde(default)]
    pub metrics_from: Vec<Fragment>,
}

impl Values {
    /// Lays `chosen` over the defaults as Helm does: maps merge, lists replace, null removes.
    pub fn new(chosen: Value) -> anyhow::Result<Self> {
        let mut merged = defaults();
        objects::overlay(&mut merged, chosen);
        let mut merged = objects::without_nulls(merged);
        schema::check(&schema(), &merged, "")?;
        // Helm's own key, for charts that include this one.
        merged.as_object_mut().and_then(|values| values.remove("global"));
        let mut values: Self = serde_json::from_value(merged)?;
        for (section, peers) in [("links", &mut values.links), ("grants", &mut values.grants)] {
            for (name, spec) in peers {
                ensure!(
                    name != values.cluster_name.as_str(),
                    "{section}.{name} names this cluster itself; name it after the peer"
                );
                let roots = spec.entry("trustRoots").or_insert(values.trust_roots.as_str().into());
                TrustRoots::from_pem(roots.as_str().unwrap_or_default()).with_context(|| {
                    format!("{section}.{name} needs trustRoots, its own or the top-level ones")
                })?;
            }
        }
        let issuer = values.identity.issuer_secret.as_str();
        ensure!(
            ![keys::CA_SECRET, keys::LEAF_SECRET].contains(&issuer),
            "the Secret {issuer} is farside's own; give the issuer's another name"
        );
        values.gateway.check_memory()?;
        Ok(values)
    }
}

impl Gateway {
    fn check_memory(&self) -> anyhow::Result<()> {
        let limit = self.workload.resources.get("limits").and_then(|l| l["memory"].as_str());
        if let Some((limit, budget)) = limit.and_then(mebibytes).zip(mebibytes(&self.buffer_budget))
        {
            ensure!(
                limit > budget,
                "gateway.resources.limits.memory must be above gateway.bufferBudget ({}); raise \
                 the one or lower the other",
                self.buffer_budget
            );
        }
        Ok(())
    }
}

fn mebibytes(size: &str) -> Option<f64> {
    let read = |(unit, factor)| Some(size.strip_suffix(unit)?.parse::<f64>().ok()? * factor);
    [("Mi", 1.0), ("Gi", 1024.0), ("M", 0.9537), ("G", 953.7)].into_iter().find_map(read)
}

pub fn defaults() -> Value {
    let workload = |cpu: &str| {
        json!({
            "replicas": 2,
            "resources": {
                "requests": {"cpu": cpu, "memory": "64Mi"},
                "limits": {"memory": "512Mi"},
            },
            "nodeSelector": {}, "tolerations": [], "affinity": {}, "topologySpreadConstraints": [],
            "priorityClassName": "", "podLabels": {}, "podAnnotations": {},
            "podDisruptionBudget": {"enabled": true, "maxUnavailable": 1},
        })
    };
    // The chart's values.yaml gives the reasons for its resources.
    let mut gateway = workload("100m");
    let service = json!({
        "type": "LoadBalancer", "port": keys::GATEWAY_PORT, "nodePort": 0, "annotations": {},
        "loadBalancerSourceRanges": [], "loadBalancerClass": "", "externalTrafficPolicy": "Cluster",
    });
    objects::overlay(
        &mut gateway,
        json!({
            "drainSeconds": 3600, "evictionDrainSeconds": eviction_drain_seconds(),
            "resumeSeconds": resume_seconds(),
            "threads": 0, "bufferBudget": "128Mi", "service": service,
        }),
    );
    json!({
        "clusterName": "", "clusterDomain": "cluster.local", "image": "",
        "imagePullPolicy": "IfNotPresent", "imagePullSecrets": [],
        "logLevel": "info", "logFormat": "plain",
        "identity": {"issuerSecret": "", "leafLifetime": "720h", "leafRenewal": "24h"},
        "controller": workload("20m"),
        "gateway": gateway,
        "networkPolicy": {"enabled": false, "peersFrom": [], "clientsFrom": [], "metricsFrom": []},
        "trustRoots": "", "links": {}, "grants": {},
    })
}

pub fn eviction_drain_seconds() -> u32 {
    30
}

pub fn resume_seconds() -> u32 {
    300
}

pub fn schema() -> Value {
    // serde's defaults stand for a key that null removed; they are not the chart's.
    let tidy = RecursiveTransform(|schema: &mut Schema| {
        schema.remove("default");
        schema.remove("format");
    });
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(tidy);
    let mut root = settings.into_generator().into_root_schema_for::<Values>().to_value();
    let peers = |mut spec: Value| {
        if let Some(required) = spec["required"].as_array_mut() {
            required.retain(|field| field != "trustRoots");
        }
        let names = json!({"pattern": CLUSTER_NAME});
        json!({"type": "object", "propertyNames": names, "additionalProperties": spec})
    };
    root["properties"]["links"] = peers(schema::of_spec::<ClusterLink>());
    root["properties"]["grants"] = peers(schema::of_spec::<ClusterGrant>());
    root["properties"]["global"] = json!({"type": "object"});
    root
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(mut chosen: Value) -> anyhow::Result<Values> {
        objects::overlay(&mut chosen, json!({"clusterName": "east", "image": "farside:1"}));
        Values::new(chosen)
    }

    #[test]
    fn maps_merge_with_the_defaults_and_null_removes() {
        let resources = json!({"requests": {"cpu": 1}, "limits": null});
        let values = values(json!({"gateway": {"resources": resources}})).unwrap();
        let expected = json!({"requests": {"cpu": 1, "memory": "64Mi"}});
        assert_eq!(json!(values.gateway.workload.resources), expected);
    }

    #[test]
    fn the_defaults_whose_flags_are_left_out_are_the_gateways_own() {
        let own = farside_gateway::Continuity::default();
        assert_eq!(own.eviction_drain.as_secs(), u64::from(eviction_drain_seconds()));
        assert_eq!(own.resume.as_secs(), u64::from(resume_seconds()));
    }

    #[test]
    fn mistakes_are_named_by_their_key() {
        for (chosen, expected) in [
            (json!({"gateway": {"replica": 3}}), "gateway.replica is unknown"),
            (
                json!({"gateway": {"resources": {"limit": {}}}}),
                "gateway.resources.limit is unknown",
            ),
            (json!({"gateway": {"replicas": 0}}), "gateway.replicas must be at least 1"),
            (json!({"gateway": {"bufferBudget": "8Mi"}}), "gateway.bufferBudget must match"),
            (json!({"gateway": {"bufferBudget": "1Gi"}}), "gateway.resources.limits.memory must"),
            (json!({"identity": {"leafRenewal": "0s"}}), "identity.leafRenewal must match"),
            (json!({"grants": {"West": {}}}), "each key of grants must match"),
            (json!({"grants": {"east": {}}}), "grants.east names this cluster itself"),
            (json!({"grants": {"west": {}}}), "grants.west needs trustRoots"),
            (json!({"links": {"west": {}}}), "links.west.gatewayAddresses is missing"),
        ] {
            let error = values(chosen).err().unwrap().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
