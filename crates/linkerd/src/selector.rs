//! Label selectors, from a Link or from a flag.

use farside_model::names::{is_label_value, is_qualified_name};
use farside_model::selector::{Operator, Requirement, Selector};

/// An absent or empty selector yields `None`: to Linkerd it matches nothing.
pub(crate) fn from_json(json: Option<&serde_json::Value>) -> Result<Option<Selector>, String> {
    let Some(json) = json else { return Ok(None) };
    checked(serde_json::from_value(json.clone()).map_err(|error| error.to_string())?)
}

/// Reads kubectl's syntax, such as `a=b,c,!d,e in (f, g)`.
pub(crate) fn from_text(text: &str) -> Result<Option<Selector>, String> {
    let mut in_list = false;
    let between_terms = |c: char| {
        in_list = c == '(' || in_list && c != ')';
        c == ',' && !in_list
    };
    let terms = text.split(between_terms).filter(|_| !text.trim().is_empty());
    checked(Selector { match_expressions: terms.map(requirement).collect(), ..Selector::default() })
}

/// A malformed term comes out with an invalid key, which [`checked`] then names.
fn requirement(term: &str) -> Requirement {
    let term = term.trim();
    let list = |word: &str| {
        let (head, values) = term.strip_suffix(')')?.split_once('(')?;
        let key = head.trim_end().strip_suffix(word)?.strip_suffix(' ')?;
        Some((key, values.split(',').collect()))
    };
    let (key, operator, values) = if let Some((key, values)) = list("notin") {
        (key, Operator::NotIn, values)
    } else if let Some((key, values)) = list("in") {
        (key, Operator::In, values)
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Operator::DoesNotExist, Vec::new())
    } else {
        (term, Operator::Exists, Vec::new())
    };
    let values = values.into_iter().map(|value| value.trim().to_owned()).collect();
    Requirement { key: key.trim().to_owned(), operator, values }
}

fn checked(selector: Selector) -> Result<Option<Selector>, String> {
    let (labels, terms) = (&selector.match_labels, &selector.match_expressions);
    let mut keys = labels.keys().chain(terms.iter().map(|term| &term.key));
    if let Some(key) = keys.find(|key| !is_qualified_name(key)) {
        return Err(format!("{key:?} is not a label's key"));
    }
    let mut values = labels.values().chain(terms.iter().flat_map(|term| &term.values));
    if let Some(value) = values.find(|value| !is_label_value(value)) {
        return Err(format!("{value:?} is not a label's value"));
    }
    let takes_values = |term: &Requirement| matches!(term.operator, Operator::In | Operator::NotIn);
    if terms.iter().any(|term| takes_values(term) == term.values.is_empty()) {
        return Err("In and NotIn need values; Exists and DoesNotExist take none".to_owned());
    }
    Ok(Some(selector).filter(|selector| !selector.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_follows_kubectl() {
        let labels = [("a.io/b", "c"), ("d", "")].map(|(k, v)| (k.into(), v.into())).into();
        let matches = |text| from_text(text).unwrap().unwrap().matches(&labels);
        for text in ["a.io/b", "a.io/b = c", "a.io/b==c,d=", "!x,x!=1", "a.io/b in (x, c),d"] {
            assert!(matches(text), "{text}");
        }
        for text in ["x", "a.io/b=x", "d,x", "!d", "a.io/b!=c", "a.io/b notin (x,c)"] {
            assert!(!matches(text), "{text}");
        }
        assert_eq!(from_text(" "), Ok(None));
        for bad in ["a,", "a b", "a=b c", "a in (b", "=b", "a>1"] {
            assert!(from_text(bad).is_err(), "{bad}");
        }
    }
}
