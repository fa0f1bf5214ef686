//! Something that an operator should know, with what to do about it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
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

    pub fn new(reason: &str, message: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self {
            reason: reason.chars().filter(char::is_ascii_alphanumeric).take(64).collect(),
            message: printable(message.as_ref()),
            remedy: printable(remedy.as_ref()),
        }
    }

    /// The same problem from an untrusted source, bounded and free of control characters.
    pub fn sanitized(&self) -> Self {
        Self::new(&self.reason, &self.message, &self.remedy)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.remedy)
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
}
