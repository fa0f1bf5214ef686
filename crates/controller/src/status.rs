//! A link's status, and an Event for each new problem. Neither is written while nothing changes.

use std::collections::HashSet;
use std::time::Duration;

use farside_model::link::{CONNECTED, ClusterLinkStatus, SYNCED, ServiceProblem};
use farside_model::{ClusterLink, Problem, Reason};
use farside_plan::naming::short_hash;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use tokio::time::timeout;

use crate::engine::Summary;
use crate::links::Followed;
use crate::metrics::Metrics;

const LISTED_PROBLEMS: usize = 20;
const EVENTS_PER_ROUND: usize = 10;
const CALL_DEADLINE: Duration = Duration::from_secs(10);
/// Where Kubernetes keeps the Events of cluster-scoped objects.
const EVENT_NAMESPACE: &str = "default";
const SYNCING: &str = "Syncing";

/// The status that the link should have. None while there is nothing new to go by.
pub fn wanted(
    followed: &Followed,
    summary: &Summary,
    table_problem: Option<&Problem>,
) -> Option<ClusterLinkStatus> {
    let connection = followed.connection.as_ref()?;
    let old = followed.link.status.clone().unwrap_or_default();
    let generation = followed.link.metadata.generation;
    let condition = |kind: &str, status: &str, reason: &str, message: String| {
        let unchanged = old.condition(kind).filter(|old| old.status == status);
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: generation,
            last_transition_time: unchanged
                .map_or_else(|| Time(Timestamp::now()), |old| old.last_transition_time.clone()),
        }
    };
    if let Err(problem) = connection {
        let conditions = vec![
            condition(CONNECTED, "False", &problem.reason, problem.to_string()),
            condition(
                SYNCED,
                "Unknown",
                Reason::NotConnected.as_str(),
                "mirrors stay as they are".to_owned(),
            ),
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
        ],
        mirrored_services: summary.mirrored,
        problem_count: summary.findings.len().try_into().unwrap_or(u32::MAX),
        problems: problems(summary).take(LISTED_PROBLEMS).collect(),
        peer_domain: known(domain, &old.peer_domain),
        peer_version: known(&followed.peer.version, &old.peer_version),
    })
}

fn problems(summary: &Summary) -> impl Iterator<Item = ServiceProblem> {
    let findings = summary.findings.iter();
    findings.map(|finding| ServiceProblem {
        service: finding.source.service.to_string(),
        problem: finding.problem.clone(),
    })
}

/// The problems of one link that have had their Event.
#[derive(Debug, Default)]
pub struct Announced(Option<HashSet<(String, String)>>);

impl Announced {
    /// The next few problems that have had none.
    pub fn take_new(&mut self, link: &ClusterLink, summary: &Summary) -> Vec<ServiceProblem> {
        let key = |found: &ServiceProblem| (found.service.clone(), found.problem.reason.clone());
        let current: HashSet<_> = problems(summary).map(|found| key(&found)).collect();
        // A new leader that finds as many problems as the status has takes them to be the same.
        let stored = link.status.as_ref().map_or(0, |status| status.problem_count);
        let inherited = usize::try_from(stored) == Ok(summary.findings.len());
        let announced =
            self.0.get_or_insert_with(|| if inherited { current.clone() } else { HashSet::new() });
        announced.retain(|key| current.contains(key));
        problems(summary)
            .filter(|found| announced.insert(key(found)))
            .take(EVENTS_PER_ROUND)
            .collect()
    }
}

/// Returns whether the status was stored.
pub async fn write(
    client: kube::Client,
    metrics: Metrics,
    mut link: ClusterLink,
    status: ClusterLinkStatus,
) -> bool {
    link.status = Some(status);
    let (links, name) = (Api::<ClusterLink>::all(client), link.name_any());
    let result =
        timeout(CALL_DEADLINE, links.replace_status(&name, &PostParams::default(), &link)).await;
    count(&metrics, "ClusterLink", "update", result.ok().map(|result| result.map(drop)))
}

/// The name is the problem's hash, so one that comes and goes has one Event an hour.
pub async fn announce(
    client: kube::Client,
    metrics: Metrics,
    link: ClusterLink,
    found: ServiceProblem,
) -> bool {
    let ServiceProblem { service, problem } = found;
    let hash =
        short_hash(&format!("{}/{service}/{}", link.uid().unwrap_or_default(), problem.reason));
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta {
            name: Some(format!("{}.{hash}", link.name_any())),
            ..ObjectMeta::default()
        },
        involved_object: link.object_ref(&()),
        type_: Some("Warning".to_owned()),
        message: Some(format!("{service}: {problem}")),
        reason: Some(problem.reason),
        source: Some(EventSource {
            component: Some(farside_model::keys::CONTROLLER.to_owned()),
            host: None,
        }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    let events = Api::<Event>::namespaced(client, EVENT_NAMESPACE);
    let result = timeout(CALL_DEADLINE, events.create(&PostParams::default(), &event)).await;
    count(&metrics, "Event", "create", result.ok().map(|result| result.map(drop)))
}

fn count(
    metrics: &Metrics,
    kind: &'static str,
    verb: &'static str,
    result: Option<kube::Result<()>>,
) -> bool {
    let word = match &result {
        Some(Ok(())) => "ok",
        Some(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => "conflict",
        Some(Err(kube::Error::Api(status))) => {
            tracing::warn!(kind, verb, cause = status.message, "the API server refused a write");
            "refused"
        }
        Some(Err(_)) | None => "unavailable",
    };
    metrics.count_write(kind, verb, word);
    word == "ok"
}
