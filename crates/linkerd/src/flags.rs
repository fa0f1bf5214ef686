//! The arguments that Linkerd's chart gives its controller, in the syntax of Go's `flag` package.

use std::time::Duration;

use farside_model::names::{is_dns_label, is_dns_name};
use farside_model::selector::Selector;

use crate::target::Exclusions;
use crate::{duration, keys, selector};

/// What `-help` prints.
pub const USAGE: &str = "\
Takes the place of Linkerd's service-mirror controller.

Usage: farside service-mirror -namespace=NAMESPACE [FLAGS] LINK
       farside service-mirror -namespace=NAMESPACE [FLAGS] -local-mirror

  -namespace NAME                   where the Link, its Secret and the Lease are
  -probe-service NAME               the Service through which the gateway is probed
  -enable-headless-services         mirror each named pod of a headless Service
  -enable-namespace-creation        create a mirror's namespace if it is missing
  -endpoint-refresh-period TIME     how often gateway hostnames are resolved (1m)
  -local-mirror                     add this cluster's Services to federated Services
  -federated-service-selector TEXT  which ones (mirror.linkerd.io/federated)
  -excluded-labels KEYS             labels that -local-mirror does not copy
  -excluded-annotations KEYS        annotations that it does not copy
  -kubeconfig PATH                  this cluster, if not the one that the pod runs in
  -metrics-addr [IP]:PORT           the admin port (:9999)
  -log-level LEVEL                  panic, fatal, error, warn, info, debug or trace (info)
  -log-format FORMAT                plain or json (plain)
  -event-requeue-limit N            no effect: a failed write is retried until it succeeds
  -enable-pprof                     no effect
  -version                          print the version

Example:
  farside service-mirror -namespace=linkerd-multicluster -probe-service=probe-west west
";

/// What a command line asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Invocation {
    /// Print [`USAGE`].
    Help,
    /// Print the version.
    Version,
    /// Run the controller.
    Run(Box<Flags>),
}

/// The service-mirror controller's command line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    /// `None` with `-local-mirror`.
    pub link: Option<String>,
    /// Where the Link, its Secret and the Lease are.
    pub namespace: String,
    /// The Service through which the gateway is probed.
    pub probe_service: Option<String>,
    /// Whether headless Services get a root and pod mirrors.
    pub headless: bool,
    /// Whether a mirror's missing namespace is made.
    pub create_namespaces: bool,
    /// How often the gateway's names are resolved again.
    pub refresh_period: Duration,
    /// This and `exclusions` are for `-local-mirror`; a Link has its own.
    pub federated: Option<Selector>,
    /// What is not copied to a federated Service.
    pub exclusions: Exclusions,
    /// A file to use in place of the pod's own account.
    pub kubeconfig: Option<String>,
    /// Empty for every address.
    pub admin_host: String,
    /// Where health and metrics are served.
    pub admin_port: u16,
    /// One of tracing's five.
    pub log_level: &'static str,
    /// Whether the log is written as JSON.
    pub log_json: bool,
}

/// Why a command line is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it means")]
pub enum FlagError {
    #[error("there is no flag {0:?}; -help lists them")]
    Unknown(String),
    #[error("-{0} needs a value")]
    NoValue(String),
    #[error("-{flag} cannot be {value:?}: {cause}")]
    BadValue { flag: String, value: String, cause: String },
    #[error("-namespace is missing: name the namespace that holds the Link and the Lease")]
    NoNamespace,
    #[error("the Link's name is missing: give it as the last argument, or pass -local-mirror")]
    NoLink,
    #[error("{0:?} is not a Link's name: give a flag's value as -flag=value")]
    BadLink(String),
    #[error("{0:?} comes after the Link's name, where flags are not read: put the name last")]
    Trailing(String),
}

const SWITCHES: [&str; 7] = [
    "enable-headless-services",
    "enable-namespace-creation",
    "enable-pprof",
    "local-mirror",
    "version",
    "help",
    "h",
];

#[derive(Default)]
struct Parser {
    flags: Flags,
    local: bool,
    instead: Option<Invocation>,
}

/// Reads the arguments as Go's flag package does.
pub fn parse(arguments: &[String]) -> Result<Invocation, FlagError> {
    let mut parser = Parser::default();
    for (name, default) in [
        ("endpoint-refresh-period", "1m"),
        ("federated-service-selector", keys::FEDERATED),
        ("metrics-addr", &format!(":{}", keys::ADMIN_PORT)),
        ("log-level", "info"),
    ] {
        parser.set(name, Some(default))?;
    }
    let mut arguments = arguments.iter().map(String::as_str).peekable();
    while let Some(argument) = arguments.next_if(|text| text.starts_with('-') && *text != "-") {
        let flag = argument.strip_prefix("--").or(argument.strip_prefix('-')).unwrap_or(argument);
        match flag.split_once('=') {
            _ if flag.is_empty() => break,
            Some((name, value)) => parser.set(name, Some(value))?,
            None if SWITCHES.contains(&flag) => parser.set(flag, Some("true"))?,
            None => parser.set(flag, arguments.next())?,
        }
    }
    let Parser { mut flags, local, instead } = parser;
    match (instead, arguments.next(), arguments.next()) {
        (Some(instead), ..) => return Ok(instead),
        (_, _, Some(extra)) => return Err(FlagError::Trailing(extra.to_owned())),
        _ if flags.namespace.is_empty() => return Err(FlagError::NoNamespace),
        _ if local => {}
        (_, Some(link), _) if is_dns_name(link) => flags.link = Some(link.to_owned()),
        (_, Some(link), _) => return Err(FlagError::BadLink(link.to_owned())),
        (_, None, _) => return Err(FlagError::NoLink),
    }
    Ok(Invocation::Run(Box::new(flags)))
}

impl Parser {
    fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), FlagError> {
        let text = value.unwrap_or("");
        match (self.assign(name, text), value) {
            (Ok(false), _) => Err(FlagError::Unknown(format!("-{name}"))),
            (_, None) => Err(FlagError::NoValue(name.to_owned())),
            (Ok(true), _) => Ok(()),
            (Err(cause), _) => {
                Err(FlagError::BadValue { flag: name.to_owned(), value: text.to_owned(), cause })
            }
        }
    }

    /// Whether there is such a flag.
    fn assign(&mut self, name: &str, value: &str) -> Result<bool, String> {
        let flags = &mut self.flags;
        let list = || value.split(',').filter(|key| !key.is_empty()).map(str::to_owned).collect();
        match name {
            "namespace" => flags.namespace = object_name(value)?.unwrap_or_default(),
            "probe-service" => flags.probe_service = object_name(value)?,
            "enable-headless-services" => flags.headless = boolean(value)?,
            "enable-namespace-creation" => flags.create_namespaces = boolean(value)?,
            "endpoint-refresh-period" => {
                let period = duration::parse(value).filter(|period| !period.is_zero());
                flags.refresh_period = period.ok_or("give a duration, such as 1m")?;
            }
            "local-mirror" => self.local = boolean(value)?,
            "federated-service-selector" => flags.federated = selector::from_text(value)?,
            "excluded-labels" => flags.exclusions.labels = list(),
            "excluded-annotations" => flags.exclusions.annotations = list(),
            "kubeconfig" => flags.kubeconfig = Some(value.to_owned()).filter(|p| !p.is_empty()),
            "metrics-addr" => {
                let parts = value.rsplit_once(':');
                let (host, port) = parts
                    .and_then(|(host, port)| Some((host, port.parse().ok()?)))
                    .ok_or("give an address and a port, such as :9999")?;
                (flags.admin_host, flags.admin_port) = (host.trim_matches(['[', ']']).into(), port);
            }
            "log-level" => flags.log_level = level(value)?,
            "log-format" => flags.log_json = value == "json",
            "event-requeue-limit" => _ = value.parse::<i64>().map_err(|_| "give a number")?,
            "enable-pprof" => _ = boolean(value)?,
            "version" => self.instead = boolean(value)?.then_some(Invocation::Version),
            "help" | "h" => self.instead = Some(Invocation::Help),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn object_name(value: &str) -> Result<Option<String>, &'static str> {
    match value {
        "" => Ok(None),
        _ if is_dns_label(value) => Ok(Some(value.to_owned())),
        _ => Err("give a name of lower-case letters, digits and hyphens"),
    }
}

fn boolean(value: &str) -> Result<bool, &'static str> {
    match value {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("give true or false"),
    }
}

fn level(value: &str) -> Result<&'static str, &'static str> {
    match value.to_ascii_lowercase().as_str() {
        "panic" | "fatal" | "error" => Ok("error"),
        "warn" | "warning" => Ok("warn"),
        "info" => Ok("info"),
        "debug" => Ok("debug"),
        "trace" => Ok("trace"),
        _ => Err("give panic, fatal, error, warn, info, debug or trace"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invocation(line: &str) -> Result<Invocation, FlagError> {
        parse(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    fn flags(line: &str) -> Flags {
        let Ok(Invocation::Run(flags)) = invocation(line) else { panic!("{line}") };
        *flags
    }

    #[test]
    fn the_charts_arguments_are_read() {
        let common = "-log-level=info -log-format=plain -event-requeue-limit=3 -namespace=mc";
        let link = flags(&format!(
            "{common} -enable-headless-services -enable-pprof=false -probe-service=probe-west west"
        ));
        assert_eq!(link.link.as_deref(), Some("west"));
        assert_eq!(link.probe_service.as_deref(), Some("probe-west"));
        assert!(link.headless && !link.create_namespaces);
        assert_eq!((link.admin_port, link.refresh_period.as_secs()), (9999, 60));

        let local = flags(&format!(
            "{common} -enable-pprof=false -local-mirror -federated-service-selector=a/b=member \
             -excluded-labels= -excluded-annotations=x,y/*"
        ));
        assert_eq!(local.link, None);
        assert!(local.federated.unwrap().matches(&[("a/b".into(), "member".into())].into()));
        assert_eq!((local.exclusions.labels.len(), local.exclusions.annotations.len()), (0, 2));
    }

    #[test]
    fn every_spelling_that_go_takes_means_the_same() {
        let expected = flags("-namespace=mc -enable-headless-services west");
        for line in [
            "--namespace mc --enable-headless-services=T west",
            "-namespace other -namespace=mc -enable-headless-services -- west",
            "-namespace=mc -enable-headless-services=1 -local-mirror=false -kubeconfig= west",
        ] {
            assert_eq!(flags(line), expected, "{line}");
        }
        assert_eq!(invocation("--help"), Ok(Invocation::Help));
        assert_eq!(invocation("-version"), Ok(Invocation::Version));
    }

    #[test]
    fn mistakes_are_named() {
        let error = |line| invocation(line).unwrap_err();
        assert_eq!(error("-headless west"), FlagError::Unknown("-headless".into()));
        assert_eq!(error("-namespace"), FlagError::NoValue("namespace".into()));
        assert_eq!(error("west"), FlagError::NoNamespace);
        assert_eq!(error("-namespace=mc"), FlagError::NoLink);
        assert_eq!(error("-namespace=mc West"), FlagError::BadLink("West".into()));
        assert_eq!(error("-namespace=mc west -h"), FlagError::Trailing("-h".into()));
        for bad in ["-log-level=loud", "-metrics-addr=9999", "-endpoint-refresh-period=60"] {
            assert!(matches!(error(bad), FlagError::BadValue { .. }), "{bad}");
        }
    }
}
