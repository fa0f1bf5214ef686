//! The certificate and key that a cluster shows to its peers.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::sign::CertifiedKey;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};

use super::certificate::Certificate;
use super::pem::{self, Pem};
use super::{CertError, Summary};

/// A leaf, its intermediates and its key. Cheap to clone; equal when the chains are.
#[derive(Clone)]
pub struct Credentials(Arc<Parts>);

struct Parts {
    summary: Summary,
    path: Vec<Certificate>,
    key: PrivateKeyDer<'static>,
    certified: Arc<CertifiedKey>,
}

impl Credentials {
    /// An expired leaf is read too: see [`Self::expires`].
    pub fn from_pem(chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self, CertError> {
        let pool = Pem::parse(chain.as_ref())?.certificates()?;
        let key = Pem::parse(key.as_ref())?.key()?;
        let pair = rcgen::KeyPair::try_from(&key).map_err(|_| CertError::UnsupportedKey)?;
        Self::new(Certificate::for_key(&pool, &pair)?, &pool, key)
    }

    pub(super) fn new(
        leaf: &Certificate,
        pool: &[Certificate],
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, CertError> {
        let mut path = leaf.path_through(pool);
        path.retain(|certificate| certificate == leaf || !certificate.is_self_issued());
        let signer = any_supported_type(&key).map_err(|_| CertError::UnsupportedKey)?;
        let chain = path.iter().map(|certificate| certificate.der.clone()).collect();
        let certified = Arc::new(CertifiedKey::new(chain, signer));
        Ok(Self(Arc::new(Parts { summary: leaf.summary.clone(), path, key, certified })))
    }

    /// For a rustls certificate resolver.
    pub fn certified_key(&self) -> Arc<CertifiedKey> {
        self.0.certified.clone()
    }

    /// The leaf, then its intermediates.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.certified.cert
    }

    pub fn key(&self) -> PrivateKeyDer<'static> {
        self.0.key.clone_key()
    }

    pub fn chain_pem(&self) -> String {
        pem::write_certificates(&self.0.path)
    }

    pub fn key_pem(&self) -> String {
        pem::write_key(&self.0.key)
    }

    /// The leaf's.
    pub fn summary(&self) -> &Summary {
        &self.0.summary
    }

    /// When the first certificate of the chain expires.
    pub fn expires(&self) -> SystemTime {
        self.0.path.iter().map(|c| c.summary.not_after).fold(self.0.summary.not_after, Ord::min)
    }

    pub(super) fn path(&self) -> &[Certificate] {
        &self.0.path
    }
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.chain() == other.chain()
    }
}

impl Eq for Credentials {}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Credentials").field(self.summary()).finish()
    }
}
