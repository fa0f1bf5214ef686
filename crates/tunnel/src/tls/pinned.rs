//! Checks certificates against the roots that are pinned for the name they claim, and no others.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::HandshakeSignatureValid;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible,
    SignatureScheme,
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};

use super::PROVIDER;
use crate::certs::{TrustRoots, claimed_cluster};

/// Verifies the client of one handshake.
pub struct Pinned {
    peers: Arc<BTreeMap<String, TrustRoots>>,
    claimed: OnceLock<String>,
}

/// Whether a client's chain leads to `roots`, now.
pub fn verify_client(chain: &[CertificateDer<'_>], roots: &TrustRoots) -> Result<(), Error> {
    let (leaf, intermediates) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
    verify_client_at(leaf, intermediates, roots, UnixTime::now()).map(drop)
}

/// Whether a server's chain leads to `roots` and is for `name`, now.
pub fn verify_server(
    chain: &[CertificateDer<'_>],
    roots: &TrustRoots,
    name: &ServerName<'_>,
) -> Result<(), Error> {
    let (leaf, others) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
    let leaf = ParsedCertificate::try_from(leaf)?;
    let (now, algorithms) = (UnixTime::now(), PROVIDER.signature_verification_algorithms.all);
    verify_server_cert_signed_by_trust_anchor(&leaf, &roots.store(), others, now, algorithms)?;
    verify_server_name(&leaf, name)
}

fn verify_client_at(
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &TrustRoots,
    now: UnixTime,
) -> Result<ClientCertVerified, Error> {
    WebPkiClientVerifier::builder_with_provider(roots.store(), PROVIDER.clone())
        .build()
        .map_err(|_| CertificateError::UnknownIssuer)?
        .verify_client_cert(leaf, intermediates, now)
}

impl Pinned {
    pub fn new(peers: Arc<BTreeMap<String, TrustRoots>>) -> Self {
        Self { peers, claimed: OnceLock::new() }
    }

    /// The cluster that the client's certificate names. Only a finished handshake proves it.
    pub fn claimed(&self) -> Option<&str> {
        self.claimed.get().map(String::as_str)
    }

    /// The same, if that cluster has a grant.
    pub fn claimed_peer(&self) -> Option<&str> {
        self.claimed().filter(|cluster| self.peers.contains_key(*cluster))
    }
}

impl ClientCertVerifier for Pinned {
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let cluster = claimed_cluster(leaf).filter(|cluster| cluster.len() <= 63);
        let cluster = cluster.ok_or(CertificateError::NotValidForName)?;
        let roots = self.peers.get(&cluster);
        self.claimed.set(cluster).map_err(|_| CertificateError::NotValidForName)?;
        // rustls answers this error with the alert access_denied, which stands for "no grant".
        let roots = roots.ok_or(CertificateError::ApplicationVerificationFailure)?;
        verify_client_at(leaf, intermediates, roots, now)
    }

    /// None: they would tell any stranger who our peers are.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, leaf, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

impl std::fmt::Debug for Pinned {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.peers.keys()).finish()
    }
}
