//! A Link's status: one entry for each remote Service.

use std::collections::BTreeMap;

use farside_model::{ObjectKey, Problem, Reason};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// There are two lists, and etcd refuses an object of 1.5 MB.
const MAX_BYTES_PER_LIST: usize = 500_000;
/// An entry's JSON without its names and message.
const ENTRY_BYTES: usize = 340;

/// What became of each remote Service: the local one that stands for it, or why there is none.
pub type Outcomes = BTreeMap<ObjectKey, Result<ObjectKey, Problem>>;

/// A Link's status, as Linkerd's CRD has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LinkStatus {
    /// The remote Services that are mirrored, or fail to be.
    pub mirror_services: Vec<ServiceStatus>,
    /// The remote Services that join a federated one, or fail to.
    pub federated_services: Vec<ServiceStatus>,
}

/// What became of one remote Service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceStatus {
    /// Always the name of Linkerd's own controller.
    pub controller_name: String,
    /// Its group and kind are left to the CRD's defaults, as are those of `local_ref`.
    pub remote_ref: ObjectKey,
    /// One, of the type `Mirrored`.
    pub conditions: Vec<Condition>,
}

/// Whether a remote Service is mirrored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[expect(missing_docs, reason = "the fields are those of Linkerd's CRD")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_ref: Option<ObjectKey>,
}

impl LinkStatus {
    /// Each remote Service that is not mirrored, and why.
    pub fn failures(&self) -> impl Iterator<Item = (&ObjectKey, Problem)> {
        let entries = self.mirror_services.iter().chain(&self.federated_services);
        entries.filter_map(|entry| Some((&entry.remote_ref, entry.conditions.first()?.problem()?)))
    }

    /// The status that says `mirrors` and `federated`. What has not changed keeps its time.
    pub fn updated(&self, mirrors: &Outcomes, federated: &Outcomes, now: Timestamp) -> Self {
        Self {
            mirror_services: entries(&self.mirror_services, mirrors, now),
            federated_services: entries(&self.federated_services, federated, now),
        }
    }
}

impl Condition {
    /// Why the Service is not mirrored, if it is not.
    pub fn problem(&self) -> Option<Problem> {
        // The message holds the remedy. A reason's usual one may name a field that a Link lacks.
        let remedy = Reason::Error.remedy();
        (self.status == "False").then(|| Problem::new(&self.reason, &self.message, remedy))
    }
}

/// Failures come first, so that they are the last to be left out of a list that is too long.
fn entries(before: &[ServiceStatus], outcomes: &Outcomes, now: Timestamp) -> Vec<ServiceStatus> {
    let before: BTreeMap<_, _> = before
        .iter()
        .filter_map(|entry| Some((&entry.remote_ref, entry.conditions.first()?)))
        .collect();
    let (mirrored, failed): (Vec<_>, Vec<_>) = outcomes.iter().partition(|(_, how)| how.is_ok());
    let mut bytes = 0;
    let entry = |(remote, outcome): (&ObjectKey, _)| {
        let mut condition = condition(outcome);
        condition.last_transition_time = match before.get(remote) {
            Some(old) if old.status == condition.status => old.last_transition_time.clone(),
            _ => format!("{now:.0}"),
        };
        bytes += ENTRY_BYTES + condition.message.len();
        bytes += 2 * (remote.namespace.len() + remote.name.len());
        (bytes <= MAX_BYTES_PER_LIST).then(|| ServiceStatus {
            controller_name: "linkerd.io/service-mirror".to_owned(),
            remote_ref: remote.clone(),
            conditions: vec![condition],
        })
    };
    failed.into_iter().chain(mirrored).map_while(entry).collect()
}

fn condition(outcome: &Result<ObjectKey, Problem>) -> Condition {
    let (status, reason, message) = match outcome {
        Ok(_) => ("True", "Mirrored", String::new()),
        Err(problem) => ("False", reason(problem).as_str(), problem.to_string()),
    };
    Condition {
        kind: "Mirrored".to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message,
        last_transition_time: String::new(),
        local_ref: outcome.as_ref().ok().cloned(),
    }
}

/// Linkerd knows three reasons for a failure.
fn reason(problem: &Problem) -> Reason {
    match problem.known_reason() {
        Some(Reason::MissingNamespace) => Reason::MissingNamespace,
        Some(
            Reason::InvalidService | Reason::NoTcpPort | Reason::ExternalName | Reason::TooLarge,
        ) => Reason::InvalidService,
        _ => Reason::Error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::new(second, 5).unwrap()
    }

    #[test]
    fn only_a_change_of_outcome_moves_the_time() {
        let (web, none) = (ObjectKey::new("shop", "web"), Outcomes::new());
        let mut outcomes = Outcomes::from([(web.clone(), Ok(ObjectKey::new("shop", "web-west")))]);
        let first = LinkStatus::default().updated(&outcomes, &none, at(0));
        assert_eq!(first.updated(&outcomes, &none, at(9)), first);

        outcomes.insert(
            web,
            Err(Problem::of(Reason::MissingNamespace, "no shop").with_remedy("create it")),
        );
        let failed = &first.updated(&outcomes, &none, at(9)).mirror_services[0].conditions[0];
        assert_eq!(
            serde_json::to_value(failed).unwrap(),
            serde_json::json!({
                "type": "Mirrored", "status": "False", "reason": "MissingNamespace",
                "message": "no shop; create it", "lastTransitionTime": "1970-01-01T00:00:09Z",
            })
        );
        let shown = failed.problem().unwrap().to_string();
        assert_eq!(shown, "no shop; create it; read the controller's log");
        assert_eq!(first.updated(&none, &none, at(9)), LinkStatus::default());
    }

    #[test]
    fn a_long_list_fits_etcd_and_keeps_its_failures() {
        let key = |i: u32| ObjectKey::new("shop", format!("web-{i:05}"));
        let mut outcomes: Outcomes = (0..10_000).map(|i| (key(i), Ok(key(i)))).collect();
        outcomes.insert(key(9_999), Err(Problem::new("NameTaken", "a", "b")));
        let status = LinkStatus::default().updated(&outcomes, &outcomes, at(0));
        assert_eq!(status.mirror_services[0].remote_ref, key(9_999));
        assert!(status.mirror_services.len() > 1_000);
        assert!(serde_json::to_vec(&status).unwrap().len() < 1_000_000);
    }
}
