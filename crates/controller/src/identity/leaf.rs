//! The leaf's Secret, and when a leaf is replaced.

use std::time::{Duration, SystemTime};

use farside_model::keys;
use farside_tunnel::certs::{BACKDATE, Credentials};
use k8s_openapi::api::core::v1::Secret;

use super::Settings;
use super::store::{CERTIFICATE, KEY, field, set_field, tls_secret};

pub fn read(secret: &Secret) -> Option<Credentials> {
    Credentials::from_pem(field(secret, CERTIFICATE), field(secret, KEY)).ok()
}

pub fn write(stored: Option<Secret>, leaf: &Credentials) -> Secret {
    let mut secret = stored.unwrap_or_else(|| tls_secret(keys::LEAF_SECRET));
    set_field(&mut secret, CERTIFICATE, leaf.chain_pem());
    set_field(&mut secret, KEY, leaf.key_pem());
    secret
}

/// At the renewal age, or halfway through its life if that comes first.
pub fn due(leaf: &Credentials, settings: &Settings) -> SystemTime {
    let issued = leaf.summary().not_before + BACKDATE;
    let age = settings.leaf_renewal.min(settings.leaf_lifetime / 2);
    // The lifetime may have been raised since: the old, short leaf must not run out first.
    let span = leaf.expires().duration_since(issued).unwrap_or_default();
    issued + age.min(span / 2).max(Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use farside_tunnel::certs::Issuer;

    use super::*;

    #[test]
    fn a_leaf_is_due_at_the_renewal_age_or_at_half_its_life() {
        let issuer = Issuer::generate("west").unwrap();
        let hours = |count: u64| Duration::from_secs(count * 3600);
        for (issued_for, lifetime, renewal, expected) in
            [(720, 720, 24, 24), (10, 10, 24, 5), (720, 10, 24, 5), (2, 720, 24, 1)]
        {
            let leaf = issuer.issue("west", hours(issued_for)).unwrap();
            let settings = Settings {
                issuer_secret: None,
                leaf_lifetime: hours(lifetime),
                leaf_renewal: hours(renewal),
            };
            let left = due(&leaf, &settings).duration_since(SystemTime::now()).unwrap();
            assert_eq!((left.as_secs_f64() / 3600.0).round() as u64, expected);
            assert_eq!(read(&write(None, &leaf)), Some(leaf));
        }
    }
}
