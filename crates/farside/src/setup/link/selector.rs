//! Reads a label selector as kubectl's `--selector` does.

use farside_model::selector::{Operator, Requirement, Selector};

use crate::setup::flags::{self, Parsed};

pub fn parse(text: &str) -> Parsed<Selector> {
    let mut selector = Selector::default();
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    for term in terms.map(str::trim).filter(|term| !term.is_empty()) {
        let requirement = requirement(term)?;
        match requirement.values.as_slice() {
            [value]
                if requirement.operator == Operator::In
                    && !selector.match_labels.contains_key(&requirement.key) =>
            {
                selector.match_labels.insert(requirement.key, value.clone());
            }
            _ => selector.match_expressions.push(requirement),
        }
    }
    Ok(selector)
}

fn requirement(term: &str) -> Parsed<Requirement> {
    let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
        let malformed = || format!("{term:?} is not KEY in (A,B) or KEY notin (A,B)");
        let values = set.strip_suffix(')').ok_or_else(malformed)?.split(',').collect();
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, Operator::In, values),
            [key, "notin"] => (key, Operator::NotIn, values),
            _ => return Err(malformed()),
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Operator::DoesNotExist, vec![])
    } else {
        (term, Operator::Exists, vec![])
    };
    let values = values.into_iter().map(|value| flags::label_value(value.trim()));
    Ok(Requirement {
        key: flags::label_key(key.trim())?,
        operator,
        values: values.collect::<Parsed<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_form_of_kubectl_is_read() {
        let selector = parse("a=1, b == 2,c!=3,d in (4, 5),e notin (6),f,!g,a=7").unwrap();
        let expected = json!({
            "matchLabels": {"a": "1", "b": "2"},
            "matchExpressions": [
                {"key": "c", "operator": "NotIn", "values": ["3"]},
                {"key": "d", "operator": "In", "values": ["4", "5"]},
                {"key": "e", "operator": "NotIn", "values": ["6"]},
                {"key": "f", "operator": "Exists"},
                {"key": "g", "operator": "DoesNotExist"},
                {"key": "a", "operator": "In", "values": ["7"]},
            ],
        });
        assert_eq!(json!(selector), expected);
        assert!(parse("").unwrap().is_empty());
        for bad in ["a in (1", "a within (1)", "=1", "a=b c", "a>1", "!"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
