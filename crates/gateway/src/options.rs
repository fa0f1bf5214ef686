//! The flags of `farside gateway`.

use std::num::NonZeroUsize;
use std::time::Duration;

use farside_model::{ClusterName, keys};

/// The gateway's flags.
#[derive(Clone, Debug, clap::Args)]
#[command(after_help = "Example:\n  farside gateway --cluster-name west --drain 2m")]
pub struct Options {
    /// This cluster's name, as its certificate carries it
    #[arg(long, value_name = "NAME")]
    pub cluster_name: ClusterName,
    /// This cluster's DNS domain, which peers are told
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local")]
    pub cluster_domain: String,
    /// The port that peers dial
    #[arg(long, default_value_t = keys::GATEWAY_PORT, value_parser = parse_port)]
    pub port: u16,
    /// The port for health, metrics and reports
    #[arg(long, value_name = "PORT", default_value_t = keys::ADMIN_PORT, value_parser = parse_port)]
    pub admin_port: u16,
    /// How long open connections may go on in a pod that has been replaced
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    pub drain: Duration,
    /// Threads that carry connections [default: the CPUs that the pod may use, at most 8]
    #[arg(long, value_name = "COUNT")]
    pub threads: Option<NonZeroUsize>,
    /// The most memory that bytes in transit may take; keep it below the pod's limit
    #[arg(long, value_name = "SIZE", default_value = "128Mi", value_parser = parse_size)]
    pub buffer_budget: usize,
    /// The pod that this gateway runs in
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    pub pod_name: String,
}

/// The flags, beside [`Options`], that say how long connections outlast a disruption.
#[derive(Clone, Debug, PartialEq, Eq, clap::Args)]
#[non_exhaustive]
pub struct Continuity {
    /// How long open connections may go on in a pod that is evicted or deleted; at most --drain
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub eviction_drain: Duration,
    /// How long connections wait for a broken tunnel to resume; 0s turns resumption off
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    pub resume: Duration,
}

impl Default for Continuity {
    fn default() -> Self {
        Self { eviction_drain: Duration::from_secs(30), resume: Duration::from_secs(300) }
    }
}

const MIN_BUFFER_BUDGET: usize = 16 << 20;

fn parse_port(text: &str) -> Result<u16, String> {
    let routes = farside_model::routes::PORTS;
    text.parse().ok().filter(|port| *port != 0 && !routes.contains(port)).ok_or_else(|| {
        let (first, last) = routes.into_inner();
        format!("use a port from 1 to 65535, outside the route ports {first} to {last}")
    })
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    farside_model::link::parse_duration(text).ok_or("write a duration such as 30s, 5m or 1h30m")
}

/// Reads a size as Kubernetes writes them.
fn parse_size(text: &str) -> Result<usize, &'static str> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let factor: Option<usize> = match unit {
        "" => Some(1),
        "k" => Some(1_000),
        "M" => Some(1_000_000),
        "G" => Some(1_000_000_000),
        "Ki" => Some(1 << 10),
        "Mi" => Some(1 << 20),
        "Gi" => Some(1 << 30),
        _ => None,
    };
    let bytes = || text.strip_suffix(unit)?.parse::<usize>().ok()?.checked_mul(factor?);
    match bytes() {
        None => Err("write a whole number and a unit, such as 128Mi or 1Gi"),
        Some(bytes) if bytes < MIN_BUFFER_BUDGET => Err("use at least 16Mi"),
        Some(bytes) => Ok(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absent_flags_give_the_default_continuity() {
        use clap::{Args, FromArgMatches};
        let matches = Continuity::augment_args(clap::Command::new("x")).get_matches_from(["x"]);
        assert_eq!(Continuity::from_arg_matches(&matches).unwrap(), Continuity::default());
    }

    #[test]
    fn sizes_are_read_as_kubernetes_writes_them() {
        assert_eq!(parse_size("128Mi"), Ok(128 << 20));
        assert_eq!(parse_size("1G"), Ok(1_000_000_000));
        assert_eq!(parse_size("33554432"), Ok(32 << 20));
        for bad in ["", "Mi", "128m", "128 Mi", "1.5Gi", "-1Gi", "1Mi", "99999999999999999999Gi"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_gateways_own_ports_stay_outside_the_route_ports() {
        assert_eq!(parse_port("4143"), Ok(4143));
        for bad in ["0", "10000", "29999", "65536", "http"] {
            assert!(parse_port(bad).is_err(), "{bad}");
        }
    }
}
