//! Names that cannot be invalid, and the checks that Kubernetes applies to its own.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The length of the longest DNS label.
pub const MAX_LABEL: usize = 63;

/// A cluster's name. Links and grants are named after it, and its certificate carries it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ClusterName(String);

/// The text is no [`ClusterName`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a valid cluster name: use 1 to 40 lower-case letters, digits and hyphens, \
     with a letter or digit at each end"
)]
pub struct InvalidClusterName(String);

impl ClusterName {
    /// Leaves a shortened mirror name room for a readable prefix and a hash.
    pub const MAX_LEN: usize = 40;

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ClusterName {
    type Error = InvalidClusterName;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if name.len() <= Self::MAX_LEN && is_dns_label(&name) {
            Ok(Self(name))
        } else {
            Err(InvalidClusterName(name))
        }
    }
}

impl FromStr for ClusterName {
    type Err = InvalidClusterName;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        name.to_owned().try_into()
    }
}

impl From<ClusterName> for String {
    fn from(name: ClusterName) -> Self {
        name.0
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Where an object lives. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// Unique in its namespace, for one kind.
    pub name: String,
}

/// The text is not a Service's `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} does not name a Service: write it as namespace/name, such as db/mongo")]
pub struct InvalidServiceKey(String);

impl ObjectKey {
    /// Neither part is checked.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// What the metadata lacks is empty.
    pub fn of(meta: &kube::core::ObjectMeta) -> Self {
        Self::new(meta.namespace.as_deref().unwrap_or(""), meta.name.as_deref().unwrap_or(""))
    }

    /// Whether `pattern`, which is `namespace/name` or `namespace/*`, covers this key.
    pub fn matches(&self, pattern: &str) -> bool {
        pattern.split_once('/').is_some_and(|(namespace, name)| {
            namespace == self.namespace && (name == "*" || name == self.name)
        })
    }
}

impl FromStr for ObjectKey {
    type Err = InvalidServiceKey;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('/')
            .filter(|(namespace, name)| is_dns_label(namespace) && is_dns_label(name))
            .map(|(namespace, name)| Self::new(namespace, name))
            .ok_or_else(|| InvalidServiceKey(text.to_owned()))
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// An RFC 1123 label, as namespaces, hostnames and port names are.
pub fn is_dns_label(text: &str) -> bool {
    (1..=MAX_LABEL).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// An RFC 1035 label: a Service's name also starts with a letter.
pub fn is_service_name(text: &str) -> bool {
    is_dns_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

/// Whether it is DNS labels joined by dots.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// Whether Kubernetes takes it as a label's value.
pub fn is_label_value(text: &str) -> bool {
    let inner = |c: char| matches!(c, '-' | '_' | '.');
    text.len() <= MAX_LABEL
        && text.chars().all(|c| c.is_ascii_alphanumeric() || inner(c))
        && !text.starts_with(inner)
        && !text.ends_with(inner)
}

/// A label's or annotation's key, or an `appProtocol`.
pub fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(p, n)| (Some(p), n));
    prefix.is_none_or(is_dns_name) && !name.is_empty() && is_label_value(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cluster_names_are_short_dns_labels() {
        for good in ["west", "1st", "us-east-1", &"a".repeat(40)] {
            assert_eq!(good.parse::<ClusterName>().unwrap().as_str(), good);
        }
        for bad in ["", "West", "-a", "a-", "a.b", "a b", "é", &"a".repeat(41)] {
            assert!(bad.parse::<ClusterName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn patterns_cover_one_service_or_one_namespace() {
        let key: ObjectKey = "db/mongo".parse().unwrap();
        assert!(key.matches("db/mongo") && key.matches("db/*"));
        assert!(!key.matches("db/mon") && !key.matches("*/mongo") && !key.matches("db"));
    }

    #[test]
    fn qualified_names_take_one_optional_prefix() {
        assert!(is_qualified_name("team") && is_qualified_name("kubernetes.io/h2c"));
        assert!(
            !is_qualified_name("a/b/c") && !is_qualified_name("a/") && !is_qualified_name("/a")
        );
    }
}
