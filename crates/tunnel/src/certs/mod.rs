//! A cluster's identity: the roots that peers pin, the issuer that signs, and the leaf it shows.
//!
//! Each type is checked when it is read, so a fault in a file is named where the file is given and
//! not at some later handshake.

mod certificate;
mod credentials;
mod error;
mod issuer;
mod pem;
mod roots;

pub use certificate::Summary;
pub use credentials::Credentials;
pub use error::CertError;
pub use issuer::{BACKDATE, Issuer};
pub use pem::certificate_pem;
pub use roots::TrustRoots;

use rustls_pki_types::CertificateDer;

const NAME_SUFFIX: &str = ".farside.internal";

/// The one name in a cluster's leaf.
pub fn dns_name(cluster: &str) -> String {
    format!("{cluster}{NAME_SUFFIX}")
}

/// The cluster that a DNS name stands for.
pub fn cluster_of(dns_name: &str) -> Option<&str> {
    let is_label = |name: &&str| {
        !name.is_empty()
            && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
    };
    dns_name.strip_suffix(NAME_SUFFIX).filter(is_label)
}

/// The cluster that a leaf claims to be, if it claims exactly one. Nothing is verified.
pub fn claimed_cluster(leaf: &CertificateDer<'_>) -> Option<String> {
    Summary::of(leaf).ok()?.cluster().map(str::to_owned)
}
