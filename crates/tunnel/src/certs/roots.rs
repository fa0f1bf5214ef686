//! The certificates that vouch for one cluster.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, RootCertStore};
use rustls_pki_types::{ServerName, UnixTime};

use super::certificate::Certificate;
use super::pem::{self, Pem};
use super::{CertError, Credentials, Summary};

/// One or more roots. Equal when they are the same certificates, in any order.
#[derive(Clone)]
pub struct TrustRoots {
    pub(super) certificates: Arc<[Certificate]>,
    store: Arc<RootCertStore>,
}

impl TrustRoots {
    pub fn from_pem(pem: impl AsRef<[u8]>) -> Result<Self, CertError> {
        let pem = Pem::parse(pem.as_ref())?;
        if pem.has_key() {
            return Err(CertError::KeyAmongRoots);
        }
        let (roots, leaves): (Vec<_>, Vec<_>) =
            pem.certificates()?.into_iter().partition(|c| c.is_ca || c.is_self_issued());
        match leaves.into_iter().next() {
            Some(leaf) if roots.is_empty() => {
                Err(CertError::NotCa { subject: leaf.summary.subject })
            }
            _ => Self::new(roots),
        }
    }

    pub(super) fn new(mut certificates: Vec<Certificate>) -> Result<Self, CertError> {
        certificates.sort_by(|a, b| a.der.cmp(&b.der));
        certificates.dedup();
        let mut store = RootCertStore::empty();
        for certificate in &certificates {
            store.add(certificate.der.clone()).map_err(|_| CertError::BadCertificate)?;
        }
        if store.is_empty() {
            return Err(CertError::NoRoots);
        }
        Ok(Self { certificates: certificates.into(), store: Arc::new(store) })
    }

    pub fn store(&self) -> Arc<RootCertStore> {
        self.store.clone()
    }

    pub fn to_pem(&self) -> String {
        pem::write_certificates(&self.certificates)
    }

    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.certificates.iter().map(|certificate| &certificate.summary)
    }

    /// The roots of both.
    pub fn union(&self, other: &Self) -> Self {
        let all = self.certificates.iter().chain(other.certificates.iter()).cloned().collect();
        Self::new(all).unwrap_or_else(|_| self.clone())
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.certificates.iter().all(|root| self.certificates.contains(root))
    }

    /// Whether a peer that pins these roots would accept `leaf` as `cluster`, as client and server.
    pub fn verify(&self, leaf: &Credentials, cluster: &str) -> Result<(), CertError> {
        let path = leaf.path();
        let now = SystemTime::now();
        path.iter().try_for_each(|certificate| certificate.summary.check_valid_at(now))?;
        let name = super::dns_name(cluster);
        self.verify_with_rustls(leaf, &name).map_err(|error| {
            let top = &path.last().map_or(leaf.summary(), |top| &top.summary);
            match error {
                rustls::Error::InvalidCertificate(
                    CertificateError::UnknownIssuer | CertificateError::BadSignature,
                ) => CertError::NoChainToRoot {
                    subject: top.subject.clone(),
                    issuer: top.issuer.clone(),
                },
                other => CertError::Unusable { name, detail: other.to_string() },
            }
        })
    }

    fn verify_with_rustls(&self, leaf: &Credentials, name: &str) -> Result<(), rustls::Error> {
        let general = |error: &dyn fmt::Display| rustls::Error::General(error.to_string());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let (end, rest) =
            leaf.chain().split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        let (parsed, now) = (ParsedCertificate::try_from(end)?, UnixTime::now());
        let algorithms = provider.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.store, rest, now, algorithms)?;
        verify_server_name(&parsed, &ServerName::try_from(name).map_err(|e| general(&e))?)?;
        let clients = WebPkiClientVerifier::builder_with_provider(self.store(), provider).build();
        clients.map_err(|e| general(&e))?.verify_client_cert(end, rest, now).map(drop)
    }
}

impl PartialEq for TrustRoots {
    fn eq(&self, other: &Self) -> bool {
        self.certificates == other.certificates
    }
}

impl Eq for TrustRoots {}

impl fmt::Debug for TrustRoots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.summaries().map(|root| &root.subject)).finish()
    }
}
