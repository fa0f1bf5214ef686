//! The status that a link should have. It is not written while nothing changes.

use farside_model::link::{CONNECTED, ClusterLinkStatus, REACHABLE, SYNCED, ServiceProblem};
use farside_model::{Problem, Reason, Severity};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::engine::Summary;
use crate::links::Followed;
use crate::paths::Verdict;

const LISTED_PROBLEMS: usize = 20;
const SYNCING: &str = "Syncing";

/// None while there is nothing new to go by.
pub fn wanted(
    followed: &Followed,
    path: Option<&Verdict>,
    summary: &Summary,
    table_problem: Option<&Problem>,
) -> Option<ClusterLinkStatus> {
    let connection = followed.connection.as_ref()?;
    let old = followed.link.status.clone().unwrap_or_default();
    let generation = followed.link.metadata.generation;
    let next = Conditions { old: &old, generation };
    let condition = |kind, status, reason: &str, message| next.of(kind, status, reason, message);
    if let Err(problem) = connection {
        let conditions = vec![
            condition(CONNECTED, "False", &problem.reason, problem.to_string()),
            condition(
                SYNCED,
                "Unknown",
                Reason::NotConnected.as_str(),
                "mirrors stay as they are".to_owned(),
            ),
            next.reachable(path),
        ];
        return Some(ClusterLinkStatus { conditions, ..old });
    }

    // Routine changes do not unsettle a link that was in sync: that would be two more writes each.
    let was_synced = old
        .condition(SYNCED)
        .is_some_and(|c| c.status == "True" && c.observed_generation == generation);
    let synced =
        match (table_problem, summary.findings.first().filter(|finding| finding.is_failure)) {
            (Some(problem), _) => condition(SYNCED, "False", &problem.reason, problem.to_string()),
            (_, Some(first)) => condition(
                SYNCED,
                "False",
                &first.problem.reason,
                format!("{}: {}", first.source.service, first.problem),
            ),
            _ if summary.working && !was_synced => {
                condition(SYNCED, "False", SYNCING, "mirrors are being written".to_owned())
            }
            _ => condition(SYNCED, "True", SYNCED, "every imported Service is mirrored".to_owned()),
        };
    let known = |new: &str, old: &str| if new.is_empty() { old } else { new }.to_owned();
    let domain =
        followed.link.spec.cluster_domain.as_deref().unwrap_or(&followed.peer.cluster_domain);
    Some(ClusterLinkStatus {
        conditions: vec![
            condition(
                CONNECTED,
                "True",
                CONNECTED,
                "the peer's catalog is being received".to_owned(),
            ),
            synced,
            next.reachable(path),
        ],
        mirrored_services: summary.mirrored,
        problem_count: summary.findings.len().try_into().unwrap_or(u32::MAX),
        problems: problems(summary).take(LISTED_PROBLEMS).collect(),
        peer_domain: known(domain, &old.peer_domain),
        peer_version: known(&followed.peer.version, &old.peer_version),
    })
}

/// Makes the conditions that follow a stored status.
struct Conditions<'a> {
    old: &'a ClusterLinkStatus,
    generation: Option<i64>,
}

impl Conditions<'_> {
    fn reachable(&self, path: Option<&Verdict>) -> Condition {
        let (status, reason, message) = match (path, self.old.condition(REACHABLE)) {
            (None, Some(stored)) => return stored.clone(),
            (None, None) => {
                let message = "the gateway pods have not reached the peer yet";
                ("Unknown", Reason::Connecting.as_str(), message.to_owned())
            }
            (Some(Ok(())), _) => ("True", REACHABLE, "every gateway pod reaches the peer".into()),
            (Some(Err(problem)), _) => {
                let is_known = problem.severity() == Severity::Failure;
                (if is_known { "False" } else { "Unknown" }, &*problem.reason, problem.to_string())
            }
        };
        self.of(REACHABLE, status, reason, message)
    }

    fn of(&self, kind: &str, status: &str, reason: &str, message: String) -> Condition {
        let unchanged = self.old.condition(kind).filter(|old| old.status == status);
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or_else(|| Time(Timestamp::now()), |old| old.last_transition_time.clone()),
        }
    }
}

fn problems(summary: &Summary) -> impl Iterator<Item = ServiceProblem> {
    let findings = summary.findings.iter();
    findings.map(|finding| ServiceProblem {
        service: finding.source.service.to_string(),
        problem: finding.problem.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reachable_after(verdict: Option<Verdict>, stored: &[Condition]) -> Condition {
        let old = ClusterLinkStatus { conditions: stored.to_vec(), ..Default::default() };
        Conditions { old: &old, generation: Some(1) }.reachable(verdict.as_ref())
    }

    #[test]
    fn the_gateways_verdict_is_a_condition_that_a_new_leader_leaves_until_it_has_its_own() {
        let fault = |reason| Some(Err(Problem::of(reason, "why")));
        for (verdict, status, reason) in [
            (None, "Unknown", "Connecting"),
            (Some(Ok(())), "True", "Reachable"),
            (fault(Reason::NoGateway), "False", "NoGateway"),
            (fault(Reason::GatewaySilent), "Unknown", "GatewaySilent"),
        ] {
            let stored = [reachable_after(verdict.clone(), &[])];
            assert_eq!((&*stored[0].status, &*stored[0].reason), (status, reason));
            assert_eq!(reachable_after(None, &stored), stored[0]);
            assert_eq!(reachable_after(verdict, &stored), stored[0]);
        }
    }
}
