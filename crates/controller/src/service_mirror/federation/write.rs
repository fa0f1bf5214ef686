//! Joins or leaves one federated Service, racing the other members' controllers.

use std::time::Duration;

use farside_model::{ExportedService, ObjectKey, Problem};
use farside_plan::linkerd::federation::{Member, Write, federated_key};
use farside_plan::linkerd::missing_namespace;
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};

use crate::lease::Leadership;
use crate::metrics::Metrics;
use crate::service_mirror::{Process, write};

/// For a job's reads and writes together.
const DEADLINE: Duration = Duration::from_secs(60);
const ATTEMPTS: usize = 4;

#[derive(Clone)]
pub struct Writer {
    client: Client,
    leadership: Leadership,
    metrics: Metrics,
    creates_namespaces: bool,
}

pub struct Job<'a> {
    pub member: &'a Member,
    pub key: &'a ObjectKey,
    /// `None` to leave.
    pub source: Option<&'a ExportedService>,
    pub tidy: bool,
    /// It failed before, so what was in its way is read before anything is written.
    pub again: bool,
}

impl Writer {
    pub fn new(process: &Process, leadership: &Leadership) -> Self {
        Self {
            client: process.client.clone(),
            leadership: leadership.clone(),
            metrics: process.metrics.clone(),
            creates_namespaces: process.flags.create_namespaces,
        }
    }

    pub async fn run(&self, job: Job<'_>, existing: Option<Service>) -> Result<(), Problem> {
        let outcome = tokio::time::timeout(DEADLINE, self.try_writes(&job, existing)).await;
        outcome.unwrap_or_else(|_| Err(failed("the API server did not answer in time")))
    }

    async fn try_writes(
        &self,
        job: &Job<'_>,
        mut existing: Option<Service>,
    ) -> Result<(), Problem> {
        let ObjectKey { namespace, name } = federated_key(job.key);
        let services = Api::<Service>::namespaced(self.client.clone(), &namespace);
        for attempt in 0..ATTEMPTS {
            if job.again || attempt > 0 {
                existing = services.get_opt(&name).await.map_err(refused)?;
                if existing.is_none() && job.source.is_some() {
                    self.ensure_namespace(&namespace, job.member).await?;
                }
            }
            let (write, outcome) = job.plan(existing.as_ref());
            let Some(write) = write else { return outcome };
            match self.send(&services, &name, write).await? {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                sent => return sent.map_err(refused).and(outcome),
            }
        }
        Err(failed("others keep changing the federated Service"))
    }

    async fn send(
        &self,
        services: &Api<Service>,
        name: &str,
        wanted: Write,
    ) -> Result<kube::Result<()>, Problem> {
        if !self.leadership.holds() {
            return Err(failed("this replica no longer leads"));
        }
        let (metrics, params) = (&self.metrics, PostParams::default());
        Ok(match wanted {
            Write::Create(service) => {
                write(metrics, ("Service", "create"), services.create(&params, &service)).await
            }
            Write::Update(service) => {
                write(metrics, ("Service", "update"), services.replace(name, &params, &service))
                    .await
            }
            Write::Delete(service) => {
                let (uid, resource_version) = (service.uid(), service.resource_version());
                let params =
                    DeleteParams::default().preconditions(Preconditions { uid, resource_version });
                write(metrics, ("Service", "delete"), services.delete(name, &params)).await
            }
        })
    }

    async fn ensure_namespace(&self, name: &str, member: &Member) -> Result<(), Problem> {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        if namespaces.get_opt(name).await.map_err(refused)?.is_some() {
            return Ok(());
        }
        let cluster = member.cluster.as_deref().filter(|_| self.creates_namespaces);
        let namespace =
            farside_plan::linkerd::namespace(cluster.ok_or_else(|| missing_namespace(name))?, name);
        match namespaces.create(&PostParams::default(), &namespace).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            created => created.map(drop).map_err(refused),
        }
    }
}

impl Job<'_> {
    /// A member that can no longer be one leaves.
    fn plan(&self, existing: Option<&Service>) -> (Option<Write>, Result<(), Problem>) {
        let leave = || self.member.leave(&self.key.name, existing?);
        match self.source.map(|source| self.member.join(source, existing, self.tidy)) {
            None => (leave(), Ok(())),
            Some(Ok(write)) => (write, Ok(())),
            Some(Err(problem)) if problem.reason == "InvalidService" => (leave(), Err(problem)),
            Some(Err(problem)) => (None, Err(problem)),
        }
    }
}

fn refused(error: kube::Error) -> Problem {
    failed(&farside_runtime::describe(&error))
}

fn failed(cause: &str) -> Problem {
    Problem::new("WriteFailed", cause, "it is tried again by itself")
}
