//! The CA that farside makes, and its replacement in two steps that the operator asks for.
//!
//! `prepare` stores a second CA, whose root is published beside the first. Once the peers pin both,
//! `switch` makes it the only one. Each step is one write of one Secret.

use farside_model::{ClusterName, Problem, Reason, keys};
use farside_tunnel::certs::{CertError, Issuer};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::store::{CERTIFICATE, KEY, field, set_field, tls_secret};

const REPLACE: &str = "farside.dev/replace-ca";
const NEXT_CERTIFICATE: &str = "next.crt";
const NEXT_KEY: &str = "next.key";

pub fn first(cluster: &ClusterName) -> Result<Secret, CertError> {
    let mut secret = tls_secret(keys::CA_SECRET);
    set_current(&mut secret, &Issuer::generate(cluster.as_str())?);
    Ok(secret)
}

/// The Secret after the step that its annotation asks for.
pub fn advanced(stored: &Secret, cluster: &ClusterName) -> Result<Secret, CertError> {
    let mut secret = stored.clone();
    match (step(stored), next(stored, cluster)) {
        (Some("prepare"), None) => {
            let next = Issuer::generate(cluster.as_str())?;
            set_field(&mut secret, NEXT_CERTIFICATE, next.chain_pem());
            set_field(&mut secret, NEXT_KEY, next.key_pem());
        }
        (Some("switch"), Some(next)) => {
            set_current(&mut secret, &next);
            secret.annotations_mut().remove(REPLACE);
            forget_next(&mut secret);
        }
        (None, Some(_)) => forget_next(&mut secret),
        _ => {}
    }
    Ok(secret)
}

/// The CA that is prepared to take over.
pub fn next(secret: &Secret, cluster: &ClusterName) -> Option<Issuer> {
    let (certificate, key) = (field(secret, NEXT_CERTIFICATE), field(secret, NEXT_KEY));
    Issuer::from_pem(cluster.as_str(), certificate, key, "").ok()
}

/// An annotation that is still there after [`advanced`], and that asks for nothing we can do.
pub fn misuse(secret: &Secret) -> Option<Problem> {
    let step = step(secret).filter(|step| *step != "prepare")?;
    let message =
        format!("the Secret {} has {REPLACE}={step:?}, which was not acted on", keys::CA_SECRET);
    Some(Problem::of(Reason::BadReplacementStep, message))
}

pub fn lost() -> Problem {
    let (ca, roots, leaf) = (keys::CA_SECRET, keys::ROOTS_CONFIG_MAP, keys::LEAF_SECRET);
    let message =
        format!("the Secret {ca} is gone, so the gateway's certificate cannot be renewed");
    let remedy = format!(
        "if the cluster had an issuer of yours, set identity.issuerSecret again; otherwise restore \
         it from a backup. Only as a last resort delete configmap/{roots} and secret/{leaf} in \
         farside's namespace, and link every peer again"
    );
    Problem::of(Reason::CaLost, message).with_remedy(remedy)
}

fn step(secret: &Secret) -> Option<&str> {
    secret.annotations().get(REPLACE).map(String::as_str)
}

fn set_current(secret: &mut Secret, issuer: &Issuer) {
    set_field(secret, CERTIFICATE, issuer.chain_pem());
    set_field(secret, KEY, issuer.key_pem());
    set_field(secret, keys::ROOTS_KEY, issuer.roots().to_pem());
}

fn forget_next(secret: &mut Secret) {
    let data = secret.data.get_or_insert_default();
    data.retain(|key, _| key != NEXT_CERTIFICATE && key != NEXT_KEY);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn west() -> ClusterName {
        "west".parse().unwrap()
    }

    fn asked(secret: &Secret, step: &str) -> Secret {
        let mut secret = secret.clone();
        secret.annotations_mut().insert(REPLACE.into(), step.into());
        let after = advanced(&secret, &west()).unwrap();
        assert_eq!(advanced(&after, &west()).unwrap(), after, "a step is taken once");
        after
    }

    #[test]
    fn the_prepared_ca_signs_only_after_the_switch() {
        let original = first(&west()).unwrap();
        let prepared = asked(&original, "prepare");
        assert_eq!(field(&prepared, KEY), field(&original, KEY));
        let coming = next(&prepared, &west()).unwrap();

        let switched = asked(&prepared, "switch");
        assert_eq!(field(&switched, KEY), coming.key_pem().as_bytes());
        assert_eq!(field(&switched, keys::ROOTS_KEY), coming.roots().to_pem().as_bytes());
        assert!(next(&switched, &west()).is_none() && misuse(&switched).is_none());
    }

    #[test]
    fn removing_the_annotation_calls_a_replacement_off() {
        let original = first(&west()).unwrap();
        let mut prepared = asked(&original, "prepare");
        prepared.annotations_mut().clear();
        assert_eq!(advanced(&prepared, &west()).unwrap().data, original.data);
    }

    #[test]
    fn a_switch_without_preparation_or_a_typo_changes_nothing_and_is_reported() {
        let original = first(&west()).unwrap();
        for (before, step) in [(original.clone(), "switch"), (asked(&original, "prepare"), "swich")]
        {
            let after = asked(&before, step);
            assert_eq!(after.data, before.data);
            assert_eq!(misuse(&after).unwrap().reason, "BadReplacementStep");
        }
    }
}
