//! A mirror controller's metrics, in the classic text format that Linkerd's CLI parses.
//!
//! OpenMetrics encoders add `_total` to counters, which Linkerd's names do not have.

use std::fmt::Write;
use std::time::Duration;

const BUCKETS_MS: [u64; 25] = [
    1, 2, 3, 4, 5, 10, 20, 30, 40, 50, 100, 200, 300, 400, 500, 1000, 2000, 3000, 4000, 5000,
    10000, 20000, 30000, 40000, 50000,
];

/// What Linkerd's `gateways` and `check` read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GatewayState {
    /// Whether the Link has it probed.
    pub enabled: bool,
    /// Whether it passes its probe.
    pub alive: bool,
    /// Of the last probe that passed.
    pub latency_ms: u64,
}

/// The metrics that Linkerd's controller has for one Link.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    /// What the probes have found.
    pub gateway: GatewayState,
    /// How many probes have failed.
    pub failed_probes: u64,
    /// How often the Endpoints that list the gateway were brought up to date.
    pub endpoint_repairs: u64,
    passed_probes: u64,
    latency_sum_ms: u64,
    latency_buckets: [u64; BUCKETS_MS.len()],
}

impl Metrics {
    /// Marks the gateway alive, and records the latency.
    pub fn probe_passed(&mut self, latency: Duration) {
        let latency_ms = latency.as_millis() as u64;
        self.gateway = GatewayState { enabled: true, alive: true, latency_ms };
        self.passed_probes += 1;
        self.latency_sum_ms += latency_ms;
        for (count, bound) in self.latency_buckets.iter_mut().zip(BUCKETS_MS) {
            *count += u64::from(latency_ms <= bound);
        }
    }

    /// `cluster` is a DNS label, and so needs no escaping.
    pub fn encode(&self, cluster: &str) -> String {
        let mut text = String::new();
        let mut family = |name: &str, kind: &str, help: &str, samples: &[(&str, String, u64)]| {
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for (suffix, label, value) in samples {
                let labels = format!("target_cluster_name=\"{cluster}\"{label}");
                let _ = writeln!(text, "{name}{suffix}{{{labels}}} {value}");
            }
        };
        let one = |value: u64| [("", String::new(), value)];
        let GatewayState { enabled, alive, latency_ms } = self.gateway;
        family("gateway_enabled", "gauge", "1 if the gateway is probed.", &one(enabled.into()));
        family("gateway_alive", "gauge", "1 if the gateway answers.", &one(alive.into()));
        family("gateway_latency", "gauge", "The last probe, in milliseconds.", &one(latency_ms));

        let probes = [(true, self.passed_probes), (false, self.failed_probes)]
            .map(|(passed, count)| ("", format!(",probe_successful=\"{passed}\""), count));
        family("gateway_probes", "counter", "Probes of the gateway.", &probes);

        let buckets = BUCKETS_MS.iter().zip(self.latency_buckets);
        let mut histogram: Vec<_> =
            buckets.map(|(bound, count)| ("_bucket", format!(",le=\"{bound}\""), count)).collect();
        histogram.extend([
            ("_bucket", ",le=\"+Inf\"".to_owned(), self.passed_probes),
            ("_sum", String::new(), self.latency_sum_ms),
            ("_count", String::new(), self.passed_probes),
        ]);
        family("gateway_probe_latency_ms", "histogram", "Probes that passed.", &histogram);

        let help = "Times that the gateway's addresses were refreshed.";
        family("service_mirror_endpoint_repairs", "counter", help, &one(self.endpoint_repairs));
        text
    }
}

impl GatewayState {
    /// Reads the metrics of Linkerd's controller, or ours. `None` if they lack this cluster.
    pub fn decode(text: &str, cluster: &str) -> Option<Self> {
        let gauge = |name: &str| {
            let series = format!("{name}{{target_cluster_name=\"{cluster}\"}} ");
            text.lines().find_map(|line| line.strip_prefix(&series)?.trim().parse::<f64>().ok())
        };
        Some(Self {
            alive: gauge("gateway_alive")? == 1.0,
            enabled: gauge("gateway_enabled") != Some(0.0),
            latency_ms: gauge("gateway_latency").unwrap_or(0.0) as u64,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_show_under_linkerds_names() {
        let mut metrics = Metrics::default();
        metrics.probe_passed(Duration::from_millis(7));
        let text = metrics.encode("west");
        for line in [
            r#"gateway_probes{target_cluster_name="west",probe_successful="true"} 1"#,
            r#"gateway_probe_latency_ms_bucket{target_cluster_name="west",le="5"} 0"#,
            r#"gateway_probe_latency_ms_bucket{target_cluster_name="west",le="10"} 1"#,
            "# TYPE service_mirror_endpoint_repairs counter",
        ] {
            assert!(text.lines().any(|found| found == line), "{line} in {text}");
        }
        let state = GatewayState { enabled: true, alive: true, latency_ms: 7 };
        assert_eq!(GatewayState::decode(&text, "west"), Some(state));
        assert_eq!(GatewayState::decode(&text, "north"), None);
    }
}
