//! Parsers for flags, which name a mistake better than a schema's pattern can.

use std::collections::BTreeMap;
use std::time::Duration;

use farside_model::names::{is_dns_label, is_dns_name, is_label_value, is_qualified_name};
use farside_model::{ObjectKey, link};

pub type Parsed<T> = Result<T, String>;
/// One use of a flag. Under an alias, clap takes the list for a single value.
pub type List = Vec<String>;
pub type Pairs = Vec<(String, String)>;

/// Reads each item of a comma-separated list. An empty text is the empty list.
pub fn list<T>(item: fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Vec<T>> + Clone {
    move |text| text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(item).collect()
}

/// Reads comma-separated `KEY=VALUE` pairs.
pub fn pairs(
    key: fn(&str) -> Parsed<String>,
    value: fn(&str) -> Parsed<String>,
) -> impl Fn(&str) -> Parsed<Pairs> + Clone {
    move |text| {
        let pair = |part: String| {
            let (left, right) =
                part.split_once('=').ok_or_else(|| format!("{part:?} is not KEY=VALUE"))?;
            Ok((key(left.trim())?, value(right.trim())?))
        };
        list(|part| Ok(part.to_owned()))(text)?.into_iter().map(pair).collect()
    }
}

/// All items of a repeated list flag, each once; `None` if the flag was not given.
pub fn joined<T: Clone + PartialEq>(uses: &[Vec<T>]) -> Option<Vec<T>> {
    let mut items = Vec::new();
    for item in uses.iter().flatten() {
        if !items.contains(item) {
            items.push(item.clone());
        }
    }
    (!uses.is_empty()).then_some(items)
}

pub fn joined_map(uses: &[Pairs]) -> Option<BTreeMap<String, String>> {
    joined(uses).map(BTreeMap::from_iter)
}

pub fn checked(text: &str, valid: bool, expected: &str) -> Parsed<String> {
    if valid { Ok(text.to_owned()) } else { Err(format!("{text:?} is not {expected}")) }
}

pub fn namespace(text: &str) -> Parsed<String> {
    checked(text, is_dns_label(text), "a namespace: use lower-case letters, digits and hyphens")
}

pub fn service(text: &str) -> Parsed<String> {
    text.parse::<ObjectKey>().map(|key| key.to_string()).map_err(|error| error.to_string())
}

pub fn label_key(text: &str) -> Parsed<String> {
    checked(text, is_qualified_name(text), "a key such as team or example.com/team")
}

pub fn label_value(text: &str) -> Parsed<String> {
    checked(text, is_label_value(text), "a label's value: use up to 63 letters, digits and -_.")
}

/// DNS ignores case and a final dot, so neither is a mistake.
pub fn domain(text: &str) -> Parsed<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    checked(&name, is_dns_name(&name), "a DNS name such as cluster.local")
}

pub fn duration(text: &str) -> Parsed<Duration> {
    link::parse_duration(text)
        .ok_or_else(|| format!("{text:?} is not a duration such as 90s, 10m or 1h30m"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_take_spaces_repeats_and_nothing() {
        let uses = [list(namespace)("a, b,").unwrap(), list(namespace)("b,c").unwrap()];
        assert_eq!(joined(&uses).unwrap(), ["a", "b", "c"]);
        assert_eq!(joined(&[list(namespace)("").unwrap()]), Some(vec![]));
        assert_eq!(joined::<String>(&[]), None);
        assert!(list(namespace)("a,B").unwrap_err().starts_with("\"B\" is not a namespace"));
    }

    #[test]
    fn pairs_check_both_sides() {
        let labels = pairs(label_key, label_value);
        assert_eq!(labels("a=1, b=").unwrap(), [("a".into(), "1".into()), ("b".into(), "".into())]);
        for bad in ["a", "=1", "a=b c", "a b=c"] {
            assert!(labels(bad).is_err(), "{bad}");
        }
    }
}
