//! `farside service-mirror`: the same engine in the place of Linkerd's controller.
//!
//! One process serves one Link. Whenever that Link's spec changes, its session starts over from
//! what is stored; without a valid Link there is no session, and nothing is written.

mod gateway;
mod links;
mod local;
mod probe_endpoints;
mod session;
mod status;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use farside_linkerd::flags::Flags;
use farside_linkerd::{Target, keys};
use farside_model::report::{LINKS_PATH, LinkReport};
use farside_model::{CatalogEvent, Problem, Reason};
use farside_runtime::admin::{self, Page};
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;

#[cfg(test)]
pub(crate) use self::local::NoMirrors;
use crate::lease::{Election, Leadership, Timing};
use crate::metrics::Metrics;

/// Linkerd's own, since the two controllers hand the same Lease to each other.
const LEASE_TIMING: Timing = Timing {
    duration: Duration::from_secs(30),
    renew_deadline: Duration::from_secs(10),
    retry: Duration::from_secs(2),
};

/// Above the 30 s that a webhook may take.
const WRITE_DEADLINE: Duration = Duration::from_secs(35);

struct Process {
    flags: Flags,
    client: kube::Client,
    election: Election,
    registry: Registry,
    metrics: Metrics,
    /// The cluster that `gateway_metrics` are about, while there is a session.
    cluster: Mutex<Option<String>>,
    gateway_metrics: Mutex<farside_linkerd::metrics::Metrics>,
    /// Why nothing is mirrored.
    problem: Mutex<Option<Problem>>,
}

/// Runs until SIGTERM.
pub fn run(flags: Flags) -> anyhow::Result<()> {
    crate::block_on(serve(flags))
}

async fn serve(flags: Flags) -> anyhow::Result<()> {
    let stop = farside_runtime::termination()?;
    let holder = std::env::var("HOSTNAME").ok().filter(|name| !name.is_empty());
    let holder =
        holder.context("set HOSTNAME to the pod's name, under which it holds the Lease")?;
    let client = client(&flags).await.context("cannot configure access to the cluster")?;
    let lease = flags.link.as_deref().map_or(keys::LOCAL_LEASE.to_owned(), keys::lease);
    let listener = listen(&flags).context("cannot listen on -metrics-addr")?;
    let mut registry = Registry::default();
    let process = Arc::new(Process {
        election: Election::new(&client, &flags.namespace, &lease, &holder, LEASE_TIMING),
        metrics: Metrics::register(&mut registry),
        registry,
        flags,
        client,
        cluster: Mutex::default(),
        gateway_metrics: Mutex::default(),
        problem: Mutex::default(),
    });
    let pages = Arc::clone(&process);
    tokio::spawn(admin::serve(listener, move |asked| std::future::ready(pages.page(&asked.path))));

    tracing::info!(version = farside_runtime::VERSION, lease, "service-mirror started");
    let lead = async |leadership| {
        let _leading = process.metrics.while_leading();
        match &process.flags.link {
            Some(link) => process.follow_link(link, leadership).await,
            None => local::federate(&process, leadership).await,
        }
    };
    process.election.run(stop, lead).await;
    Ok(())
}

async fn client(flags: &Flags) -> anyhow::Result<kube::Client> {
    let Some(path) = &flags.kubeconfig else { return Ok(farside_runtime::client(None).await?) };
    // A parser's error may quote the token.
    let file = Kubeconfig::read_from(path).ok();
    let file = file.with_context(|| format!("{path} cannot be read as a kubeconfig"))?;
    let mut config =
        kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.default_retry = false;
    Ok(config.try_into()?)
}

fn listen(flags: &Flags) -> std::io::Result<std::net::TcpListener> {
    if flags.admin_host.is_empty() {
        return admin::listen(flags.admin_port, 128);
    }
    let listener = std::net::TcpListener::bind((flags.admin_host.as_str(), flags.admin_port))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Sends a write that is not the engine's, within a deadline, and counts it like the engine's.
async fn write<T>(
    metrics: &Metrics,
    (kind, verb): (&'static str, &'static str),
    request: impl Future<Output = kube::Result<T>>,
) -> kube::Result<()> {
    let late = |elapsed| Err(kube::Error::Service(Box::new(elapsed)));
    let answer = tokio::time::timeout(WRITE_DEADLINE, request).await.unwrap_or_else(late);
    let result = match &answer {
        Ok(_) => "ok",
        Err(kube::Error::Api(status)) if status.code == 409 => "conflict",
        Err(kube::Error::Api(_)) => "refused",
        Err(_) => "unavailable",
    };
    metrics.count_write(kind, verb, result);
    answer.map(drop)
}

impl Process {
    async fn follow_link(&self, name: &str, leadership: Leadership) -> Infallible {
        let (mut links, _watch) = links::follow(self, name).await;
        let mut selectors = Vec::new();
        loop {
            *self.cluster.lock() = None;
            let spec = links.borrow().own.as_ref().map(|link| link.spec.clone());
            let absent = || {
                let message = format!("there is no Link {}/{name}", self.flags.namespace);
                Problem::of(Reason::NoLink, message)
                    .with_remedy("apply the output of `linkerd multicluster link-gen`")
            };
            let (target, seen) = (spec.as_ref().ok_or_else(absent), links.clone());
            let serve = async {
                match target.and_then(Target::try_from) {
                    Ok(target) => {
                        session::run(self, target, &mut selectors, seen, leadership.clone()).await
                    }
                    Err(problem) => {
                        self.note_problem(Some(problem));
                        std::future::pending().await
                    }
                }
            };
            tokio::select! {
                never = serve => return never,
                _ = links.wait_for(|now| now.own.as_ref().map(|link| &link.spec) != spec.as_ref()) => {}
            }
        }
    }

    fn note_catalog(&self, event: &CatalogEvent) {
        match event {
            CatalogEvent::Snapshot { services, .. } => {
                tracing::info!(services = services.len(), "connected");
                self.note_problem(None);
            }
            CatalogEvent::Lost(problem) => self.note_problem(Some(problem.clone())),
            _ => {}
        }
    }

    fn note_problem(&self, problem: Option<Problem>) {
        let before = std::mem::replace(&mut *self.problem.lock(), problem.clone());
        if let Some(problem) = problem.filter(|problem| Some(problem) != before.as_ref()) {
            tracing::error!(reason = problem.reason, "{problem}; mirrors stay as they are");
        }
    }

    fn page(&self, path: &str) -> Page {
        let leads = self.election.leadership().holds();
        match path {
            "/ping" => Page::text(200, "pong\n"),
            "/ready" if self.election.has_contact() => Page::text(200, "ok\n"),
            "/ready" => Page::text(500, "not ready\n"),
            "/metrics" => {
                let cluster = self.cluster.lock().clone().filter(|_| leads);
                let linkerds = cluster.map(|cluster| self.gateway_metrics.lock().encode(&cluster));
                let mut text = linkerds.unwrap_or_default();
                let _ =
                    prometheus_client::encoding::text::encode_registry(&mut text, &self.registry);
                Page::text(200, text)
            }
            LINKS_PATH if leads => {
                let (name, problem) = (self.flags.link.clone(), self.problem.lock().clone());
                let name = name.unwrap_or_default();
                Page::json(&[LinkReport {
                    name,
                    connected: problem.is_none(),
                    problem,
                    ..Default::default()
                }])
            }
            _ => Page::not_found(),
        }
    }
}
