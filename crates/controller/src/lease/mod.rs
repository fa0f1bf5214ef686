//! Leader election by Lease.
//!
//! Every write carries a version, and expiry is judged on the local monotonic clock, so skewed
//! clocks cannot make two leaders. A leader stops writing well before a rival may take over.

mod candidate;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Api;
use kube::api::PostParams;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use self::candidate::Candidate;
use crate::clock::Now;

const CALL_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long rivals wait for a Lease that is not renewed.
    pub duration: Duration,
    /// How long a leader goes on without a renewal.
    pub renew_deadline: Duration,
    pub retry: Duration,
}

#[derive(Clone)]
pub struct Election {
    api: Api<Lease>,
    name: String,
    holder: String,
    timing: Timing,
    leadership: Leadership,
    contact: Arc<AtomicBool>,
}

/// Ask before each write: a process that was frozen has not yet noticed that it lost the Lease.
#[derive(Clone, Debug, Default)]
pub struct Leadership(Arc<Mutex<Option<Instant>>>);

impl Leadership {
    pub fn holds(&self) -> bool {
        self.holds_at(Instant::now())
    }

    pub fn holds_at(&self, now: Instant) -> bool {
        self.until().is_some_and(|until| now < until)
    }

    #[cfg(test)]
    pub fn lasting(term: Duration) -> Self {
        Self(Arc::new(Mutex::new(Some(Instant::now() + term))))
    }

    fn until(&self) -> Option<Instant> {
        *self.0.lock()
    }
}

impl Election {
    pub fn new(
        client: &kube::Client,
        namespace: &str,
        name: &str,
        holder: &str,
        timing: Timing,
    ) -> Self {
        Self {
            api: Api::namespaced(client.clone(), namespace),
            name: name.to_owned(),
            holder: holder.to_owned(),
            timing,
            leadership: Leadership::default(),
            contact: Arc::default(),
        }
    }

    pub fn leadership(&self) -> &Leadership {
        &self.leadership
    }

    /// Whether the API server has ever answered about the Lease.
    pub fn has_contact(&self) -> bool {
        self.contact.load(Ordering::Relaxed)
    }

    /// Runs `lead` anew for each term, and drops it when the term ends. Releases the Lease on `stop`.
    pub async fn run(
        &self,
        stop: impl Future<Output = ()>,
        mut lead: impl AsyncFnMut(Leadership) -> Infallible,
    ) {
        let terms = async {
            loop {
                self.campaign().await;
                tracing::info!(lease = self.name, "leading");
                // In a task of its own, so that a long spell of planning cannot delay it.
                let renewing = AbortOnDropHandle::new(tokio::spawn(self.clone().renew()));
                tokio::select! {
                    _ = renewing => {}
                    _ = lead(self.leadership.clone()) => {}
                }
                *self.leadership.0.lock() = None;
                tracing::warn!(lease = self.name, "the Lease could not be renewed; standing by");
            }
        };
        tokio::select! {
            () = terms => {}
            () = stop => {}
        }
        *self.leadership.0.lock() = None;
        if let Ok(Err(error)) = timeout(CALL_DEADLINE, self.release()).await {
            tracing::warn!(cause = farside_runtime::describe(&error), "the Lease was not released");
        }
    }

    async fn campaign(&self) {
        let mut candidate = self.candidate();
        let mut complained = false;
        loop {
            match timeout(CALL_DEADLINE, self.try_to_hold(&mut candidate)).await {
                Ok(Ok(true)) => return,
                Ok(Err(error)) if !std::mem::replace(&mut complained, true) => {
                    tracing::warn!(
                        cause = farside_runtime::describe(&error),
                        "cannot take the Lease; retrying"
                    );
                }
                _ => {}
            }
            sleep(self.timing.retry).await;
        }
    }

    async fn renew(self) {
        let mut pause = self.timing.renew_deadline / 4;
        while let Some(until) = self.leadership.until() {
            let attempt = async {
                sleep(pause).await;
                timeout(CALL_DEADLINE, self.try_to_hold(&mut self.candidate())).await
            };
            pause = match timeout_at(until, attempt).await {
                Err(_) | Ok(Ok(Ok(false))) => return,
                Ok(Ok(Ok(true))) => self.timing.renew_deadline / 4,
                Ok(_) => self.timing.retry / 2,
            };
        }
    }

    /// Takes or renews the Lease, unless a rival holds it.
    async fn try_to_hold(&self, candidate: &mut Candidate) -> kube::Result<bool> {
        let started = Instant::now();
        let stored = self.api.get_opt(&self.name).await?;
        self.contact.store(true, Ordering::Relaxed);
        let Some(spec) = candidate.bid(stored.as_ref(), Now::read()) else { return Ok(false) };
        let params = PostParams::default();
        match stored {
            Some(lease) => {
                self.api.replace(&self.name, &params, &Lease { spec: Some(spec), ..lease }).await?
            }
            None => {
                let metadata =
                    ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                self.api.create(&params, &Lease { metadata, spec: Some(spec) }).await?
            }
        };
        *self.leadership.0.lock() = Some(started + self.timing.renew_deadline);
        Ok(true)
    }

    fn candidate(&self) -> Candidate {
        Candidate::new(&self.holder, self.timing.duration)
    }

    async fn release(&self) -> kube::Result<()> {
        loop {
            let Some(mut lease) = self.api.get_opt(&self.name).await? else { return Ok(()) };
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take_if(|holder| *holder == self.holder).is_none() {
                return Ok(());
            }
            match self.api.replace(&self.name, &PostParams::default(), &lease).await {
                // A renewal was still on its way.
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                result => return result.map(drop),
            }
        }
    }
}
