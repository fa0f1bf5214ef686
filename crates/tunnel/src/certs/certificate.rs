//! The facts that we need of one X.509 certificate. Trust is rustls's to decide.

use std::time::SystemTime;

use rustls_pki_types::CertificateDer;
use time::OffsetDateTime;
use x509_parser::extensions::{GeneralName, ParsedExtension};

use super::CertError;

/// What an operator wants to know of a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub subject: String,
    pub issuer: String,
    pub dns_names: Vec<String>,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Certificate {
    pub der: CertificateDer<'static>,
    pub summary: Summary,
    pub subject_der: Vec<u8>,
    pub issuer_der: Vec<u8>,
    pub public_key: Vec<u8>,
    pub key_id: Option<Vec<u8>>,
    pub authority_key_id: Option<Vec<u8>>,
    pub is_ca: bool,
}

impl Summary {
    pub fn of(certificate: &CertificateDer<'_>) -> Result<Self, CertError> {
        Ok(Certificate::parse(certificate)?.summary)
    }

    /// The cluster that it names, if it names exactly one.
    pub fn cluster(&self) -> Option<&str> {
        let mut clusters = self.dns_names.iter().filter_map(|name| super::cluster_of(name));
        clusters.next().filter(|_| clusters.next().is_none())
    }

    pub fn check_valid_at(&self, now: SystemTime) -> Result<(), CertError> {
        let subject = self.subject.clone();
        if now > self.not_after {
            return Err(CertError::Expired { subject, on: utc(self.not_after) });
        }
        if now < self.not_before {
            return Err(CertError::NotYetValid { subject, until: utc(self.not_before) });
        }
        Ok(())
    }
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, CertError> {
        let (rest, x509) =
            x509_parser::parse_x509_certificate(der).map_err(|_| CertError::BadCertificate)?;
        let mut certificate = Self {
            der: der.strip_suffix(rest).unwrap_or(der).to_vec().into(),
            summary: Summary {
                subject: x509.subject().to_string(),
                issuer: x509.issuer().to_string(),
                dns_names: Vec::new(),
                not_before: x509.validity().not_before.to_datetime().into(),
                not_after: x509.validity().not_after.to_datetime().into(),
            },
            subject_der: x509.subject().as_raw().to_vec(),
            issuer_der: x509.issuer().as_raw().to_vec(),
            public_key: x509.public_key().subject_public_key.data.to_vec(),
            key_id: None,
            authority_key_id: None,
            is_ca: x509.is_ca(),
        };
        for extension in x509.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::KeyUsage(usage) => certificate.is_ca &= usage.key_cert_sign(),
                ParsedExtension::SubjectKeyIdentifier(id) => certificate.key_id = Some(id.0.into()),
                ParsedExtension::AuthorityKeyIdentifier(id) => {
                    certificate.authority_key_id = id.key_identifier.as_ref().map(|id| id.0.into());
                }
                ParsedExtension::SubjectAlternativeName(names) => {
                    for name in &names.general_names {
                        if let GeneralName::DNSName(name) = name {
                            certificate.summary.dns_names.push((*name).to_owned());
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(certificate)
    }

    pub fn is_self_issued(&self) -> bool {
        self.names_as_issuer(self)
    }

    /// By name and key id. The signature is not checked.
    pub fn names_as_issuer(&self, parent: &Self) -> bool {
        let ids = self.authority_key_id.as_ref().zip(parent.key_id.as_ref());
        self.issuer_der == parent.subject_der && ids.is_none_or(|(wanted, id)| wanted == id)
    }

    /// This certificate, then its ancestors in `pool`, whatever their order there.
    pub fn path_through(&self, pool: &[Self]) -> Vec<Self> {
        let mut path = vec![self.clone()];
        while let Some(last) = path.last().filter(|last| !last.is_self_issued()) {
            let parents = pool.iter().filter(|c| last.names_as_issuer(c) && !path.contains(c));
            match parents.max_by_key(|parent| parent.summary.not_after) {
                Some(parent) => path.push(parent.clone()),
                None => break,
            }
        }
        path
    }

    /// The certificate in `pool` for `key`: the longest-lived, if a renewal left several.
    pub fn for_key<'a>(pool: &'a [Self], key: &rcgen::KeyPair) -> Result<&'a Self, CertError> {
        let matching = pool.iter().filter(|c| c.public_key == key.public_key_raw());
        matching.max_by_key(|c| c.summary.not_after).ok_or(CertError::KeyMismatch)
    }
}

fn utc(time: SystemTime) -> String {
    let time = OffsetDateTime::from(time);
    format!("{} {:02}:{:02}:{:02} UTC", time.date(), time.hour(), time.minute(), time.second())
}
