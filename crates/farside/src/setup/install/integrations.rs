//! The objects that other operators act on: Prometheus's and cert-manager.

use farside_model::keys;
use serde_json::{Value, json};

use super::values::{ISSUER_SECRET, Strings, Values};
use crate::setup::objects::{self, if_set, without_nulls};
use crate::setup::yaml;

const PROMETHEUS: &str = "monitoring.coreos.com/v1";

/// Each with whether it is switched on.
pub fn all(values: &Values) -> [(bool, Value); 3] {
    let object = |api_version, kind, name, labels: &Strings, spec: Value| {
        let content = json!({"metadata": {"labels": labels}, "spec": spec});
        objects::new_in(values.namespace(), api_version, kind, name, content)
    };
    let (monitor, rule) = (&values.monitoring.pod_monitor, &values.monitoring.prometheus_rule);
    // The metrics' own labels `namespace` and `service` name what is mirrored.
    let endpoint =
        json!({"port": "admin", "honorLabels": true, "interval": if_set(json!(monitor.interval))});
    let scraping = json!({
        "selector": {"matchLabels": {keys::APP_NAME: "farside"}},
        "podMetricsEndpoints": [without_nulls(endpoint)],
    });
    let alerts = yaml::parse(include_str!("alerts.yaml")).into_iter().flatten().next();
    let cert_manager = &values.identity.cert_manager;
    let certificate = json!({
        "secretName": values.identity.issuer_secret,
        "commonName": format!("farside {} issuer", values.cluster_name),
        "isCA": true,
        "usages": ["cert sign"],
        "issuerRef": cert_manager.issuer_ref,
    });
    [
        (monitor.enabled, object(PROMETHEUS, "PodMonitor", "farside", &monitor.labels, scraping)),
        (
            rule.enabled,
            object(PROMETHEUS, "PrometheusRule", "farside", &rule.labels, json!(alerts)),
        ),
        (
            cert_manager.is_in_use(),
            object(
                "cert-manager.io/v1",
                "Certificate",
                ISSUER_SECRET,
                &Strings::new(),
                certificate,
            ),
        ),
    ]
}
