//! The annotations that shape an export. Those that restrict it fail closed.

use std::collections::BTreeMap;

use farside_model::names::{is_dns_label, is_dns_name};
use farside_model::{Problem, Reason, keys};

type Annotations = BTreeMap<String, String>;

/// `farside.dev/hide-ports`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Hidden {
    pub names: Vec<String>,
    pub numbers: Vec<u16>,
}

/// `farside.dev/allow-from`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum AllowFrom {
    Anyone,
    Only(Vec<Rule>),
    Unreadable(Problem),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    pub cluster: String,
    pub namespace: Option<String>,
    pub service_account: Option<String>,
}

impl Hidden {
    pub fn read(annotations: &Annotations) -> Result<Self, Problem> {
        let mut hidden = Self::default();
        for item in items(annotations, keys::HIDE_PORTS) {
            match port_number(item) {
                Some(number) => hidden.numbers.push(number),
                None if is_dns_label(item) && !item.bytes().all(|b| b.is_ascii_digit()) => {
                    hidden.names.push(item.to_owned());
                }
                None => {
                    return Err(invalid(
                        keys::HIDE_PORTS,
                        item,
                        "a port's name or number, so every port is closed",
                        "admin,9090",
                    ));
                }
            }
        }
        Ok(hidden)
    }
}

impl AllowFrom {
    pub fn read(annotations: &Annotations) -> Self {
        if !annotations.contains_key(keys::ALLOW_FROM) {
            return Self::Anyone;
        }
        let unreadable = |item| {
            Self::Unreadable(invalid(
                keys::ALLOW_FROM,
                item,
                "a cluster, cluster/namespace or cluster/namespace/serviceaccount, so every caller \
                 is refused",
                "east/shop,north",
            ))
        };
        let rules = items(annotations, keys::ALLOW_FROM).map(|item| Rule::parse(item).ok_or(item));
        match rules.collect::<Result<Vec<_>, _>>() {
            Ok(rules) if rules.is_empty() => unreadable(""),
            Ok(rules) => Self::Only(rules),
            Err(item) => unreadable(item),
        }
    }
}

impl Rule {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('/');
        let (cluster, namespace, account) = (parts.next()?, parts.next(), parts.next());
        let valid = is_dns_label(cluster)
            && namespace.is_none_or(is_dns_label)
            && account.is_none_or(is_dns_name)
            && parts.next().is_none();
        valid.then(|| Self {
            cluster: cluster.to_owned(),
            namespace: namespace.map(str::to_owned),
            service_account: account.map(str::to_owned),
        })
    }
}

/// `farside.dev/ports`, sorted. An item that is no port is left out, and reported.
pub(super) fn extra_ports(annotations: &Annotations, warnings: &mut Vec<Problem>) -> Vec<u16> {
    let listed = || items(annotations, keys::EXTRA_PORTS);
    if let Some(item) = listed().find(|item| port_number(item).is_none()) {
        let expected = "a number from 1 to 65535, so it is left out";
        warnings.push(invalid(keys::EXTRA_PORTS, item, expected, "7000,7001"));
    }
    let mut ports: Vec<u16> = listed().filter_map(port_number).collect();
    ports.sort_unstable();
    ports.dedup();
    ports
}

/// `farside.dev/pod-names`.
pub(super) fn pod_names(annotations: &Annotations, warnings: &mut Vec<Problem>) -> bool {
    let Some(value) = annotations.get(keys::POD_NAMES) else { return false };
    value.trim().to_ascii_lowercase().parse().unwrap_or_else(|_| {
        warnings.push(invalid(keys::POD_NAMES, value, "true or false, so it is ignored", "true"));
        false
    })
}

/// People also separate items with spaces or, in a YAML block, with line ends.
fn items<'a>(annotations: &'a Annotations, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let text = annotations.get(key).map_or("", String::as_str);
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

fn port_number(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0 && !text.starts_with('+'))
}

fn invalid(key: &str, item: &str, expected: &str, example: &str) -> Problem {
    let item: String = item.chars().take(80).collect();
    let message = format!("{key} holds {item:?}, which is not {expected}");
    let remedy = format!("correct it on the exported Service, as in {key}: \"{example}\"");
    Problem::of(Reason::InvalidAnnotation, message).with_remedy(remedy)
}
