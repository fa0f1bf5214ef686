//! Something that an operator should know, with what to do about it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Reason, Severity};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[expect(missing_docs, reason = "a comment here would become part of the CRD")]
pub struct Problem {
    /// One CamelCase word that programs can match.
    pub reason: String,
    /// The cause.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

impl Problem {
    /// Problems quote peers and webhooks, and end up in a status that has to stay small.
    const MAX_TEXT: usize = 400;

    /// A problem with the reason's usual remedy.
    pub fn of(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::new(reason.as_str(), message, reason.remedy())
    }

    /// For a word that was read from a peer or a status, and that this release may not know.
    pub fn new(reason: &str, message: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self {
            reason: reason.chars().filter(char::is_ascii_alphanumeric).take(64).collect(),
            message: printable(message.as_ref()),
            remedy: printable(remedy.as_ref()),
        }
    }

    /// From a status condition. Its message holds the remedy too, and stays whole.
    pub fn of_condition(reason: &str, message: &str) -> Self {
        Self::new(reason, message, Reason::from_word(reason).unwrap_or(Reason::Error).remedy())
    }

    /// The same problem, with a remedy that fits the case better.
    #[must_use]
    pub fn with_remedy(self, remedy: impl AsRef<str>) -> Self {
        Self { remedy: printable(remedy.as_ref()), ..self }
    }

    /// The same problem, in other words.
    #[must_use]
    pub fn with_message(self, message: impl AsRef<str>) -> Self {
        Self { message: printable(message.as_ref()), ..self }
    }

    /// Whether that is its reason.
    pub fn is(&self, reason: Reason) -> bool {
        self.reason == reason.as_str()
    }

    /// None for a word that only another release knows.
    pub fn known_reason(&self) -> Option<Reason> {
        Reason::from_word(&self.reason)
    }

    /// Its reason's severity. What is not understood has not passed.
    pub fn severity(&self) -> Severity {
        self.known_reason().map_or(Severity::Failure, Reason::severity)
    }

    /// The same problem from an untrusted source, bounded and free of control characters.
    pub fn sanitized(&self) -> Self {
        Self::new(&self.reason, &self.message, &self.remedy)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The message of a condition may have said it already.
        match self.message.ends_with(&self.remedy) {
            true => f.write_str(&self.message),
            false => write!(f, "{}; {}", self.message, self.remedy),
        }
    }
}

impl std::error::Error for Problem {}

fn printable(text: &str) -> String {
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut kept: String = chars.by_ref().take(Problem::MAX_TEXT).collect();
    if chars.next().is_some() {
        kept.pop();
        kept.push('…');
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_bounded_and_cannot_steer_a_terminal() {
        let problem = Problem::new("Bad reason!", "a\x1b[2Jb\n", "x".repeat(5000));
        assert_eq!((problem.reason.as_str(), problem.message.as_str()), ("Badreason", "a [2Jb "));
        assert_eq!(problem.remedy.chars().count(), 400);
        assert_eq!(problem.sanitized(), problem);
    }

    #[test]
    fn a_known_reason_brings_its_severity_and_remedy() {
        let problem = Problem::of(Reason::EmptyGrant, "it covers nothing");
        assert_eq!(problem.reason, "EmptyGrant");
        assert_eq!(problem.known_reason(), Some(Reason::EmptyGrant));
        assert_eq!(problem.severity(), Severity::Warning);
        assert_eq!(problem.to_string(), "it covers nothing; list namespaces or services in it");
    }

    #[test]
    fn a_conditions_message_stays_whole() {
        let message = "a webhook says: no; never; remove that cause";
        let known = Problem::of_condition("WriteRefused", message);
        assert_eq!(known, Problem::of(Reason::WriteRefused, message));
        let stored = Problem::of(Reason::NoGrant, "there is none").to_string();
        assert_eq!(Problem::of_condition("NoGrant", &stored).to_string(), stored);
        let novel = Problem::of_condition("Novel", message);
        assert_eq!(novel, Problem::new("Novel", message, "read the controller's log"));
    }

    #[test]
    fn another_releases_reason_is_read_and_shown() {
        let stored = serde_json::json!({"reason": "Novel", "message": "a", "remedy": "b"});
        let problem = serde_json::from_value::<Problem>(stored.clone()).unwrap().sanitized();
        assert_eq!((problem.known_reason(), problem.severity()), (None, Severity::Failure));
        assert_eq!(serde_json::to_value(&problem).unwrap(), stored);
    }
}
