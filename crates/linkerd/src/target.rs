//! A Link that has been validated: the cluster to mirror, and how.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use farside_model::names::is_dns_name;
use farside_model::selector::Selector;
use farside_model::{ClusterName, Problem, Reason};

use crate::link::{LinkSpec, ProbeSpec};
use crate::{duration, keys, selector};

const CLUSTER_NAME: &str = "at most 40 lower-case letters, digits and hyphens";
/// They would steer a proxy by the other cluster's zones.
const TOPOLOGY_ANNOTATIONS: [&str; 2] =
    ["service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints"];

/// A Link's spec, checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// Ends the name of each mirror.
    pub cluster: ClusterName,
    /// The cluster's DNS domain.
    pub domain: String,
    /// The Secret, beside the Link, with a kubeconfig for the cluster.
    pub credentials: String,
    /// None for a Link that only discovers remote pods.
    pub gateway: Option<Gateway>,
    /// None where probing is off.
    pub probe: Option<Probe>,
    /// What is mirrored through the gateway. `None` selects nothing, here and below.
    pub exported: Option<Selector>,
    /// What is mirrored without endpoints, for the mesh to discover.
    pub remote_discovery: Option<Selector>,
    /// What joins a federated Service.
    pub federated: Option<Selector>,
    /// What is not copied from a remote Service.
    pub exclusions: Exclusions,
}

/// The other cluster's gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gateway {
    /// IP addresses and hostnames.
    pub hosts: Vec<String>,
    /// For traffic.
    pub port: u16,
    /// The name in its certificate.
    pub identity: Option<String>,
    /// Known even where an empty path turns probing off.
    pub probe_port: Option<u16>,
}

/// The HTTP request that shows whether a gateway is alive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// What is asked for.
    pub path: String,
    /// The gateway's port for it.
    pub port: u16,
    /// The time between two probes.
    pub period: Duration,
    /// How long one may take.
    pub timeout: Duration,
    /// How many must fail in a row before the gateway counts as down.
    pub failure_threshold: u32,
}

/// Keys that are not copied from a remote Service: exact ones, or `prefix/*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exclusions {
    /// Keys, or prefixes that end in `/*`.
    pub labels: Vec<String>,
    /// Likewise.
    pub annotations: Vec<String>,
}

impl TryFrom<&LinkSpec> for Target {
    type Error = Problem;

    fn try_from(spec: &LinkSpec) -> Result<Self, Problem> {
        let selector = |field: &str, json: &Option<_>| {
            selector::from_json(json.as_ref()).map_err(|cause| {
                let message = format!("the Link's {field} is not a label selector: {cause}");
                Problem::of(Reason::InvalidLink, message)
                    .with_remedy("correct it, and quote values such as true")
            })
        };
        let cluster = &spec.target_cluster_name;
        let credentials = &spec.cluster_credentials_secret;
        Ok(Self {
            cluster: read("targetClusterName", cluster, CLUSTER_NAME, |text| text.parse().ok())?,
            domain: read("targetClusterDomain", &spec.target_cluster_domain, "a domain", name)?,
            credentials: read("clusterCredentialsSecret", credentials, "a Secret's name", name)?,
            gateway: (!spec.gateway_address.is_empty()).then(|| gateway(spec)).transpose()?,
            probe: (!spec.probe_spec.path.is_empty())
                .then(|| probe(&spec.probe_spec))
                .transpose()?,
            exported: selector("selector", &spec.selector)?,
            remote_discovery: selector("remoteDiscoverySelector", &spec.remote_discovery_selector)?,
            federated: selector("federatedServiceSelector", &spec.federated_service_selector)?,
            exclusions: Exclusions {
                labels: spec.excluded_labels.clone(),
                annotations: spec.excluded_annotations.clone(),
            },
        })
    }
}

impl Exclusions {
    /// Those of a Service's keys that the two lists cover.
    pub fn listed<'a>(
        &self,
        labels: &'a BTreeMap<String, String>,
        annotations: &'a BTreeMap<String, String>,
    ) -> Vec<&'a str> {
        let labels = labels.keys().filter(|key| covers(&self.labels, key));
        let annotations = annotations.keys().filter(|key| covers(&self.annotations, key));
        labels.chain(annotations).map(String::as_str).collect()
    }

    /// The labels of a remote Service that its mirror gets.
    pub fn copied_labels(&self, remote: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        copy(remote, |key| !key.starts_with(keys::MIRROR_PREFIX) && !covers(&self.labels, key))
    }

    /// The annotations of a remote Service that its mirror gets.
    pub fn copied_annotations(
        &self,
        remote: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        copy(remote, |key| {
            key == keys::OPAQUE_PORTS
                || !TOPOLOGY_ANNOTATIONS.contains(&key) && !covers(&self.annotations, key)
        })
    }
}

fn copy(from: &BTreeMap<String, String>, keep: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
    let kept = from.iter().filter(|(key, _)| keep(key) && !keys::is_steering(key));
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// As in Linkerd, `a/*` also covers `ab`: a cutover must not start copying what was left out.
fn covers(patterns: &[String], key: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix("/*") {
        Some(prefix) => key.starts_with(prefix),
        None => key == pattern,
    })
}

fn gateway(spec: &LinkSpec) -> Result<Gateway, Problem> {
    let host = |host: &str| {
        let host = host.trim().to_ascii_lowercase();
        let valid = host.parse::<IpAddr>().is_ok() || is_dns_name(host.trim_end_matches('.'));
        valid.then_some(host)
    };
    let wanted = "IP addresses or hostnames without ports, separated by commas";
    Ok(Gateway {
        hosts: read("gatewayAddress", &spec.gateway_address, wanted, |text| {
            text.split(',').map(host).collect()
        })?,
        port: port("gatewayPort", &spec.gateway_port)?,
        probe_port: port("probeSpec.port", &spec.probe_spec.port).ok(),
        identity: Some(spec.gateway_identity.clone()).filter(|identity| !identity.is_empty()),
    })
}

fn probe(spec: &ProbeSpec) -> Result<Probe, Problem> {
    let or = |text: &str, default: &str| if text.is_empty() { default } else { text }.to_owned();
    let time = |field, text: String| {
        read(field, &text, "a duration, such as 3s", |text| {
            duration::parse(text).filter(|duration| !duration.is_zero())
        })
    };
    let threshold = or(&spec.failure_threshold, "3");
    Ok(Probe {
        path: read("probeSpec.path", &spec.path, "a path, such as /ready", |text| {
            let valid = text.starts_with('/') && text.bytes().all(|b| b.is_ascii_graphic());
            valid.then(|| text.to_owned())
        })?,
        port: port("probeSpec.port", &spec.port)?,
        period: time("probeSpec.period", or(&spec.period, "3s"))?,
        timeout: time("probeSpec.timeout", or(&spec.timeout, "30s"))?,
        failure_threshold: read("probeSpec.failureThreshold", &threshold, "a count", |text| {
            text.parse().ok().map(|count| NonZeroU32::new(count).map_or(1, u32::from))
        })?,
    })
}

fn name(text: &str) -> Option<String> {
    is_dns_name(text).then(|| text.to_owned())
}

fn port(field: &str, text: &str) -> Result<u16, Problem> {
    read(field, text, "a port from 1 to 65535", |text| text.parse().ok().map(NonZeroU16::get))
}

fn read<T>(
    field: &str,
    text: &str,
    wanted: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, Problem> {
    parse(text).ok_or_else(|| {
        let found = if text.is_empty() { "missing".to_owned() } else { format!("{text:?}") };
        let message = format!("the Link's {field} is {found}");
        Problem::of(Reason::InvalidLink, message).with_remedy(format!("set it to {wanted}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn target(field: &str, value: Value) -> Result<Target, Problem> {
        let mut spec = json!({
            "targetClusterName": "west", "targetClusterDomain": "cluster.local",
            "clusterCredentialsSecret": "cluster-credentials-west",
            "gatewayAddress": "192.0.2.1", "gatewayPort": "4143",
            "probeSpec": {"path": "/ready", "port": "4191", "period": "3s"},
        });
        spec[field] = value;
        Target::try_from(&serde_json::from_value::<LinkSpec>(spec).unwrap())
    }

    #[test]
    fn a_generated_link_is_read_with_its_defaults() {
        let target = target("gatewayAddress", json!("2001:db8::1, GW.example.")).unwrap();
        assert_eq!(target.gateway.unwrap().hosts, ["2001:db8::1", "gw.example."]);
        let probe = target.probe.unwrap();
        assert_eq!((probe.timeout.as_secs(), probe.failure_threshold), (30, 3));
    }

    #[test]
    fn what_is_empty_is_turned_off() {
        assert_eq!(target("gatewayAddress", json!("")).unwrap().gateway, None);
        assert_eq!(target("probeSpec", json!({"port": "0"})).unwrap().probe, None);
        assert_eq!(target("selector", json!({"matchLabels": {}})).unwrap().exported, None);
    }

    #[test]
    fn a_malformed_field_is_named() {
        for (field, value) in [
            ("targetClusterName", json!("West_1")),
            ("targetClusterDomain", json!("")),
            ("clusterCredentialsSecret", json!("a,b")),
            ("gatewayAddress", json!("192.0.2.1:4143")),
            ("gatewayPort", json!("65536")),
            ("probeSpec", json!({"path": "/a b", "port": "1"})),
            ("probeSpec", json!({"path": "/", "port": "1", "period": "0s"})),
            ("selector", json!({"matchLabels": {"exported": true}})),
            ("selector", json!({"matchExpressions": [{"key": "a", "operator": "In"}]})),
            ("federatedServiceSelector", json!({"matchLabels": {"a,b": "c"}})),
        ] {
            let problem = target(field, value).unwrap_err();
            assert!(problem.message.starts_with(&format!("the Link's {field}")), "{problem}");
        }
    }

    #[test]
    fn exclusions_drop_exact_keys_and_prefixes() {
        let patterns = ["evil.linkerd/*", "evil", keys::OPAQUE_PORTS].map(String::from).to_vec();
        let exclusions = Exclusions { labels: patterns.clone(), annotations: patterns };
        let kept = [keys::OPAQUE_PORTS, "evilish", "good.linkerd/c", keys::FEDERATED];
        let dropped = ["evil", "evil.linkerd/a", keys::LOCAL_DISCOVERY];
        let remote = kept.iter().chain(&dropped).map(|key| (key.to_string(), "x".into())).collect();
        assert!(exclusions.copied_annotations(&remote).keys().eq(kept));
        assert!(exclusions.copied_labels(&remote).keys().eq(["evilish", "good.linkerd/c"]));
    }
}
