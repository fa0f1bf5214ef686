//! Mutual TLS 1.3. rustls does the handshake and the key schedule, and then hands the traffic keys
//! to [`Keys`], as it would to a kernel.

mod explain;
mod handshake;
mod keys;
mod pinned;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

pub(crate) use explain::{explain_client_fault, explain_server_fault, reason_of};
pub(crate) use handshake::{Failure, Session, accept, connect};
pub(crate) use keys::{Keys, MAX_PLAINTEXT, MAX_RECORD, RECORD_HEADER, RECORD_TRAILER, record_len};
pub(crate) use pinned::{Pinned, verify_client, verify_server};
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::version::TLS13;
use rustls::{ClientConfig, ServerConfig};
use rustls_pki_types::CertificateDer;

use crate::certs::{Credentials, Summary, TrustRoots};

/// The protocol's version.
const ALPN: &[u8] = b"farside/1";

/// The one suite that every TLS 1.3 implementation has, and the only one that [`Keys`] knows.
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() })
});

/// For dialling another kind of gateway with our leaf: TLS 1.3, any of its suites, no resumption.
pub fn client_tls(credentials: &Credentials, roots: &TrustRoots, alpn: &[u8]) -> Arc<ClientConfig> {
    Arc::new(client_with(Arc::new(aws_lc_rs::default_provider()), credentials, roots, alpn))
}

pub(crate) fn client_config(credentials: &Credentials, roots: &TrustRoots) -> Arc<ClientConfig> {
    let mut config = client_with(PROVIDER.clone(), credentials, roots, ALPN);
    config.enable_secret_extraction = true;
    Arc::new(config)
}

pub(crate) fn server_config(credentials: &Credentials, peers: Arc<Pinned>) -> Arc<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has a TLS 1.3 suite")
        .with_client_cert_verifier(peers)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(credentials.certified_key())));
    config.alpn_protocols = vec![ALPN.to_vec()];
    // A resumed session would skip the check of the client's certificate.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    config.enable_secret_extraction = true;
    Arc::new(config)
}

fn client_with(
    provider: Arc<CryptoProvider>,
    credentials: &Credentials,
    roots: &TrustRoots,
    alpn: &[u8],
) -> ClientConfig {
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has a TLS 1.3 suite")
        .with_root_certificates(roots.store())
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(credentials.certified_key())));
    config.alpn_protocols = vec![alpn.to_vec()];
    config.resumption = Resumption::disabled();
    config
}

/// When a chain that was verified at `verified` may stop being valid.
fn next_expiry(chain: &[CertificateDer<'_>], verified: SystemTime) -> SystemTime {
    let summaries = chain.iter().filter_map(|certificate| Summary::of(certificate).ok());
    // A certificate is valid through its last second.
    let ends = summaries.map(|summary| summary.not_after + Duration::from_secs(1));
    ends.filter(|end| *end > verified).min().unwrap_or(verified)
}
