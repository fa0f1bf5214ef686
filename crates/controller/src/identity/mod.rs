//! Keeps the cluster's leaf valid and its roots published.
//!
//! Each pass reads what is stored and writes, in this order, the CA, the leaf, the roots and the
//! status. So a leaf or a root is proof that a CA existed, and a crash between two writes heals.

mod leaf;
mod own_ca;
mod status;
mod store;

pub use status::{CertificateStatus, Expiry, STATUS_CONFIG_MAP, Status};

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use farside_model::backoff::Backoff;
use farside_model::link::parse_duration;
use farside_model::{ClusterName, Problem, Reason, keys};
use farside_runtime::watch;
use farside_tunnel::certs::{CertError, Credentials, Issuer};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;

use self::store::{CERTIFICATE, KEY, Store, field};

/// Validity depends on the wall clock, which may jump while we sleep.
const RECHECK: Duration = Duration::from_secs(60);
const PASS_DEADLINE: Duration = Duration::from_secs(30);

#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct Settings {
    /// A Secret with your own issuer (tls.crt, tls.key, ca.crt); no CA is made then
    #[arg(long, value_name = "NAME", value_parser = issuer_secret)]
    pub issuer_secret: Option<String>,
    /// How long the gateway's certificate is valid
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = duration)]
    pub leaf_lifetime: Duration,
    /// The age at which it is replaced; at most half its lifetime
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration)]
    pub leaf_renewal: Duration,
}

/// Runs on the leading replica only.
pub async fn maintain(
    client: kube::Client,
    cluster: ClusterName,
    settings: Settings,
    expiry: Expiry,
) -> Infallible {
    let keeper = Keeper { store: Store::new(client), cluster, settings };
    let Store { secrets, config_maps } = &keeper.store;
    let mut changes = futures::stream::select_all([
        watch::named(secrets.clone(), keeper.issuer_secret()).map(drop).boxed(),
        watch::named(secrets.clone(), keys::LEAF_SECRET).map(drop).boxed(),
        watch::named(config_maps.clone(), keys::ROOTS_CONFIG_MAP).map(drop).boxed(),
        watch::named(config_maps.clone(), STATUS_CONFIG_MAP).map(drop).boxed(),
    ])
    .ready_chunks(16);
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
    let gauges = expiry.while_leading();
    loop {
        let pass = tokio::time::timeout(PASS_DEADLINE, keeper.pass(&gauges)).await;
        let pause = match pass.unwrap_or_else(|_| Err(store::timed_out())) {
            Ok(renewal) => {
                backoff.reset();
                renewal.duration_since(SystemTime::now()).unwrap_or_default().min(RECHECK)
            }
            Err(problem) => {
                tracing::debug!(%problem, "the certificates are not in order; retrying");
                backoff.pause()
            }
        };
        let _ = tokio::time::timeout(pause, changes.next()).await;
    }
}

struct Keeper {
    store: Store,
    cluster: ClusterName,
    settings: Settings,
}

impl Keeper {
    fn issuer_secret(&self) -> &str {
        self.settings.issuer_secret.as_deref().unwrap_or(keys::CA_SECRET)
    }

    /// Returns when the leaf is next due.
    async fn pass(&self, gauges: &status::Gauges) -> Result<SystemTime, Problem> {
        let unreadable = |problem: &Problem| tracing::warn!(%problem, "cannot read the leaf");
        let stored = self.store.secret(keys::LEAF_SECRET).await.inspect_err(unreadable)?;
        let mut status = Status::new(self.issuer_secret());
        status.leaf = stored.as_ref().and_then(leaf::read).as_ref().map(CertificateStatus::of_leaf);
        let outcome = self.converge(stored, &mut status).await;
        status.problem = outcome.as_ref().err().cloned().or(status.problem);
        gauges.set(&status);
        let written = self.store.publish(STATUS_CONFIG_MAP, status::KEY, status.to_json()).await;
        if let Some(problem) = status.problem.filter(|_| written != Ok(false)) {
            tracing::error!(reason = problem.reason, %problem, "the certificates need attention");
        }
        written.and(outcome)
    }

    async fn converge(
        &self,
        stored: Option<Secret>,
        status: &mut Status,
    ) -> Result<SystemTime, Problem> {
        let secret = match &self.settings.issuer_secret {
            Some(name) => self.store.secret(name).await?.ok_or_else(|| awaited(name))?,
            None => self.own_ca(stored.as_ref()).await?,
        };
        let issuer = Issuer::from_pem(
            self.cluster.as_str(),
            field(&secret, CERTIFICATE),
            field(&secret, KEY),
            field(&secret, keys::ROOTS_KEY),
        );
        let issuer = issuer.map_err(|error| self.unusable(&error))?;
        status.issuer = Some(CertificateStatus::new(issuer.summary(), issuer.expires()));
        let mut roots = issuer.roots().clone();
        if self.settings.issuer_secret.is_none() {
            status.problem = own_ca::misuse(&secret);
            if let Some(next) = own_ca::next(&secret, &self.cluster) {
                status.replacing = true;
                roots = roots.union(next.roots());
            }
        }
        let leaf = self.valid_leaf(stored, &issuer).await?;
        status.leaf = Some(CertificateStatus::of_leaf(&leaf));
        if self.store.publish(keys::ROOTS_CONFIG_MAP, keys::ROOTS_KEY, roots.to_pem()).await? {
            tracing::info!(?roots, "published the trust roots");
        }
        Ok(leaf::due(&leaf, &self.settings))
    }

    async fn own_ca(&self, leaf: Option<&Secret>) -> Result<Secret, Problem> {
        let wanted = match self.store.secret(keys::CA_SECRET).await? {
            Some(stored) => match own_ca::advanced(&stored, &self.cluster) {
                Ok(wanted) if wanted == stored => return Ok(stored),
                wanted => wanted,
            },
            None => {
                let had_leaf = leaf.is_some_and(|leaf| !field(leaf, CERTIFICATE).is_empty());
                if had_leaf || self.store.has_roots().await? {
                    return Err(own_ca::lost());
                }
                own_ca::first(&self.cluster)
            }
        };
        let secret = self.store.put_secret(wanted.map_err(|error| self.unusable(&error))?).await?;
        tracing::info!(secret = keys::CA_SECRET, "stored the CA");
        Ok(secret)
    }

    async fn valid_leaf(
        &self,
        stored: Option<Secret>,
        issuer: &Issuer,
    ) -> Result<Credentials, Problem> {
        let cluster = self.cluster.as_str();
        let current = stored.as_ref().and_then(leaf::read).filter(|leaf| {
            issuer.issued(leaf, cluster) && SystemTime::now() < leaf::due(leaf, &self.settings)
        });
        if let Some(current) = current {
            return Ok(current);
        }
        let leaf = issuer.issue(cluster, self.settings.leaf_lifetime);
        let leaf = leaf.map_err(|error| self.unusable(&error))?;
        self.store.put_secret(leaf::write(stored, &leaf)).await?;
        tracing::info!(issuer = leaf.summary().issuer, "issued the gateway's certificate");
        Ok(leaf)
    }

    fn unusable(&self, error: &CertError) -> Problem {
        let message = format!("in the Secret {}, {}", self.issuer_secret(), error.cause());
        Problem::of(error.into(), message).with_remedy(error.remedy())
    }
}

fn awaited(name: &str) -> Problem {
    let message = format!("the issuer's Secret {name} does not exist in farside's namespace");
    Problem::of(Reason::IssuerMissing, message)
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text)
        .filter(|duration| *duration >= Duration::from_secs(2))
        .ok_or("give 2 seconds or more in hours, minutes and seconds, such as 720h or 1h30m")
}

fn issuer_secret(name: &str) -> Result<String, &'static str> {
    match name {
        keys::LEAF_SECRET => Err("farside writes that Secret itself; give the issuer another"),
        name if farside_model::names::is_dns_name(name) => Ok(name.to_owned()),
        _ => Err("give the name of a Secret in farside's namespace"),
    }
}
