//! The Link's status, and the Events that tell the other cluster of a Service that is skipped.

use std::collections::HashSet;
use std::time::Duration;

use farside_linkerd::status::{LinkStatus, Outcomes};
use farside_linkerd::{Link, Target};
use farside_model::report::ServiceReport;
use farside_model::{ObjectKey, Problem, Reason, keys};
use farside_plan::linkerd::{Linkerd, reworded};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, Secret, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::Process;
use crate::engine::Engine;
use crate::lease::Leadership;
use crate::metrics::Metrics;

/// The status has an entry for each Service, so a first sync must not rewrite it at every step.
const PAUSE_WHILE_WORKING: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(30);
const EVENTS_PER_WRITE: usize = 20;

pub struct Reporter<'a> {
    process: &'a Process,
    target: &'a Target,
    leadership: Leadership,
    /// The engine's revision that the status was last found right for.
    reported: Option<u64>,
    reported_at: Instant,
    writing: JoinSet<()>,
    announcing: JoinSet<()>,
}

impl<'a> Reporter<'a> {
    pub fn new(process: &'a Process, target: &'a Target, leadership: Leadership) -> Self {
        let (writing, announcing) = Default::default();
        let reported_at = Instant::now();
        Self { process, target, leadership, reported: None, reported_at, writing, announcing }
    }

    pub fn look_again(&mut self) {
        self.reported = None;
    }

    pub fn report(&mut self, link: &Link, engine: &Engine, dialect: &Linkerd) {
        while self.writing.try_join_next().or_else(|| self.announcing.try_join_next()).is_some() {}
        let cluster = &self.target.cluster;
        let revision = Some(engine.revision());
        let is_due = self.reported != revision && self.writing.is_empty();
        if !is_due || !engine.has_surveyed() || !self.leadership.holds() {
            return;
        }
        let summary = engine.summary(cluster);
        let connected = self.process.problem.lock().is_none();
        self.process.metrics.note_link(cluster.as_str(), connected, &summary);
        let Some(peer) = engine.world().link(cluster).filter(|peer| peer.catalog.is_some()) else {
            return;
        };
        if summary.working && self.reported_at.elapsed() < PAUSE_WHILE_WORKING {
            return;
        }
        let Some(federated) = engine.federated_outcomes() else { return };
        let outcome = |report: ServiceReport| {
            let export = peer.export(&report.source)?;
            let problem = report.problems.first().map(reworded);
            let problem = problem.or_else(|| dialect.lacks_gateway(export));
            Some((report.source, problem.map(Err).or(report.mirror.map(Ok))?))
        };
        let mirrors: Outcomes = engine.reports(cluster).into_iter().filter_map(outcome).collect();
        let status = link.status.updated(&mirrors, &federated, Timestamp::now());
        self.reported_at = Instant::now();
        if status == link.status {
            self.reported = revision;
            return;
        }
        self.announce(&link.status, &status);
        let api = Api::namespaced(self.process.client.clone(), &self.process.flags.namespace);
        self.writing.spawn(write(api, self.process.metrics.clone(), link.name_any(), status));
    }

    /// Logs each new failure. As Linkerd does, it also puts an Event on the remote Service.
    fn announce(&mut self, before: &LinkStatus, after: &LinkStatus) {
        let known: HashSet<_> = before.failures().map(|(key, found)| (key, found.reason)).collect();
        let new =
            after.failures().filter(|(key, now)| !known.contains(&(*key, now.reason.clone())));
        let mut skipped = Vec::new();
        for (service, problem) in new {
            tracing::warn!(%service, reason = problem.reason, "not mirrored: {problem}");
            if !problem.is(Reason::Error) && skipped.len() < EVENTS_PER_WRITE {
                skipped.push((service.clone(), problem));
            }
        }
        if skipped.is_empty() || !self.announcing.is_empty() {
            return;
        }
        let secrets = Api::namespaced(self.process.client.clone(), &self.process.flags.namespace);
        let told = timeout(DEADLINE, tell_peer(secrets, self.target.clone(), skipped));
        self.announcing.spawn(async {
            if let Ok(Err(error)) = told.await {
                tracing::warn!(%error, "an Event was not recorded in the other cluster");
            }
        });
    }
}

async fn write(links: Api<Link>, metrics: Metrics, name: String, status: LinkStatus) {
    let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"status": status})));
    let request = links.patch_status(&name, &params, &patch);
    if let Err(error) = super::write(&metrics, ("Link", "update"), request).await {
        let cause = farside_runtime::describe(&error);
        tracing::warn!(cause, "the Link's status was not written; retrying");
        sleep(RETRY).await;
    }
}

async fn tell_peer(
    secrets: Api<Secret>,
    target: Target,
    skipped: Vec<(ObjectKey, Problem)>,
) -> anyhow::Result<()> {
    let mut data = secrets.get(&target.credentials).await?.data.unwrap_or_default();
    let kubeconfig = data.remove(keys::KUBECONFIG_KEY).unwrap_or_default();
    let peer = farside_catalog::client_from_secret(&kubeconfig.0)?;
    let component = Some(format!("linkerd-service-mirror-{}", target.cluster));
    for (ObjectKey { namespace, name }, problem) in skipped {
        let services = Api::<Service>::namespaced(peer.clone(), &namespace);
        let Some(service) = services.get_opt(&name).await? else { continue };
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some(format!("{name}-")), ..Default::default() },
            involved_object: service.object_ref(&()),
            type_: Some("Normal".to_owned()),
            reason: Some("ServiceMirroringSkipped".to_owned()),
            message: Some(format!("Skipped mirroring service: {}", problem.message)),
            source: Some(EventSource { component: component.clone(), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        Api::namespaced(peer.clone(), &namespace).create(&PostParams::default(), &event).await?;
    }
    Ok(())
}
