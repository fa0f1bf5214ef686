//! This cluster's issuer and leaf as the controller last described them, and pinned roots.

use farside_controller::identity::{self, CertificateStatus};
use farside_model::{Problem, Reason, keys};
use farside_tunnel::certs::{BACKDATE, TrustRoots};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};

use super::findings::{Findings, Status};
use crate::cluster::Cluster;

/// Below the 30 days at which cert-manager renews by default.
const NOTICE: SignedDuration = SignedDuration::from_hours(21 * 24);
const SEE_CONTROLLER: &str = "the controller writes it: see that one leads, and read its log";

pub async fn check(cluster: &Cluster, now: Timestamp) -> Findings {
    let mut findings = Findings::about("certificates");
    let stored = cluster.own::<ConfigMap>().get_opt(identity::STATUS_CONFIG_MAP).await;
    let Some(stored) = findings.read("the certificates' status", stored) else { return findings };
    let Some(status) = stored.as_ref().and_then(identity::Status::from_config_map) else {
        let message = "this cluster has no certificate yet";
        findings.raise(Problem::of(Reason::NoCertificate, message).with_remedy(SEE_CONTROLLER));
        return findings;
    };
    match &status.problem {
        Some(problem) => findings.add(Status::Failed, problem.clone()),
        None => still_stored(cluster, &status, &mut findings).await,
    }
    if let Some(issuer) = &status.issuer {
        let remedy = match status.issuer_secret.as_str() {
            keys::CA_SECRET => "replace the CA, as the manual's page on certificates says".into(),
            secret => format!("renew the issuer and its root in the Secret {secret}"),
        };
        let what = format!("the issuer {:?}", issuer.subject);
        expiry(&what, issuer.expires, NOTICE, &remedy, now, &mut findings);
    }
    if let Some(leaf) = &status.leaf {
        let what = "the gateway's certificate";
        expiry(what, leaf.expires, overdue(leaf), SEE_CONTROLLER, now, &mut findings);
    }
    if status.replacing {
        let message = "a second CA is prepared, and both roots are published";
        findings.raise(Problem::of(Reason::ReplacementUnfinished, message));
    }
    findings
}

/// A controller that is down cannot say that a Secret went away. Only metadata is read.
async fn still_stored(cluster: &Cluster, status: &identity::Status, findings: &mut Findings) {
    let gone =
        async |name| matches!(cluster.own::<Secret>().get_metadata_opt(name).await, Ok(None));
    if gone(&status.issuer_secret).await {
        findings.add(Status::Failed, status.issuer_gone());
    } else if gone(keys::LEAF_SECRET).await {
        let message = format!("the Secret {} does not exist", keys::LEAF_SECRET);
        findings.raise(Problem::of(Reason::NoCertificate, message).with_remedy(SEE_CONTROLLER));
    }
}

/// A leaf is renewed by half its life, so with a third left that is late.
fn overdue(leaf: &CertificateStatus) -> SignedDuration {
    let backdated = SignedDuration::try_from(BACKDATE).unwrap_or_default();
    (leaf.expires.duration_since(leaf.not_before) - backdated) / 3
}

/// The roots in a link or grant. One good root is enough.
pub fn pinned(pem: &str, owner: &str, remedy: &str, now: Timestamp, findings: &mut Findings) {
    let roots = match TrustRoots::from_pem(pem) {
        Ok(roots) => roots,
        Err(error) => {
            let message = format!("in the trustRoots of {owner}, {}", error.cause());
            let problem =
                Problem::of(Reason::InvalidTrustRoots, message).with_remedy(error.remedy());
            return findings.add(Status::Failed, problem);
        }
    };
    if let Some(root) = roots.summaries().max_by_key(|root| root.not_after) {
        let what = format!("the root {:?} in {owner}", root.subject);
        let expires = CertificateStatus::new(root, root.not_after).expires;
        expiry(&what, expires, NOTICE, remedy, now, findings);
    }
}

pub fn expiry(
    what: &str,
    expires: Timestamp,
    notice: SignedDuration,
    remedy: &str,
    now: Timestamp,
    findings: &mut Findings,
) {
    let (left, when) = (expires.duration_since(now), expires.strftime("%Y-%m-%d %H:%M UTC"));
    if left.is_negative() {
        let message = format!("{what} expired on {when}");
        findings.raise(Problem::of(Reason::CertificateExpired, message).with_remedy(remedy));
    } else if left < notice {
        let message = format!("{what} expires on {when}");
        findings.raise(Problem::of(Reason::CertificateExpiring, message).with_remedy(remedy));
    } else {
        findings.ok(format!("{what} is valid until {when}"));
    }
}
