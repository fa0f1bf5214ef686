//! What can be wrong with certificates and keys. No message quotes a key.

use farside_model::Reason;

/// Displays as the cause, a semicolon and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}; {}", self.cause(), self.remedy())]
pub enum CertError {
    TooLarge,
    DamagedPem,
    NoCertificate,
    BadCertificate,
    NoKey,
    EncryptedKey,
    UnsupportedKey,
    KeyMismatch,
    KeyAmongRoots,
    NoRoots,
    NotCa { subject: String },
    Expired { subject: String, on: String },
    NotYetValid { subject: String, until: String },
    NoChainToRoot { subject: String, issuer: String },
    Unusable { name: String, detail: String },
    Signing(String),
}

impl CertError {
    /// One word that programs can match.
    pub fn reason(&self) -> &'static str {
        Reason::from(self).as_str()
    }

    pub fn cause(&self) -> String {
        match self {
            Self::TooLarge => "the PEM text is larger than 1 MiB".into(),
            Self::DamagedPem => "a PEM block is cut short or damaged".into(),
            Self::NoCertificate => "no certificate was found".into(),
            Self::BadCertificate => "a CERTIFICATE block holds no valid X.509 certificate".into(),
            Self::NoKey => "no private key was found".into(),
            Self::EncryptedKey => "the private key is encrypted".into(),
            Self::UnsupportedKey => "the private key is damaged or of an unsupported kind".into(),
            Self::KeyMismatch => "the private key does not match the certificate".into(),
            Self::KeyAmongRoots => "the trust roots hold a private key".into(),
            Self::NoRoots => "no trust root was given, and the issuer's chain ends in none".into(),
            Self::NotCa { subject } => format!("the certificate {subject:?} is not a CA"),
            Self::Expired { subject, on } => format!("the certificate {subject:?} expired on {on}"),
            Self::NotYetValid { subject, until } => {
                format!("the certificate {subject:?} is not valid before {until}")
            }
            Self::NoChainToRoot { subject, issuer } => format!(
                "the certificate {subject:?} does not chain to the trust roots: \
                 none of them signed it as {issuer:?}"
            ),
            Self::Unusable { name, detail } => {
                format!("peers would refuse this chain's certificate for {name} ({detail})")
            }
            Self::Signing(detail) => format!("a certificate could not be signed ({detail})"),
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::NoCertificate => "give PEM text with a -----BEGIN CERTIFICATE----- block",
            Self::Expired { .. } => "renew it",
            _ => Reason::from(self).remedy(),
        }
    }
}

impl From<&CertError> for Reason {
    fn from(error: &CertError) -> Self {
        match error {
            CertError::TooLarge => Self::PemTooLarge,
            CertError::DamagedPem => Self::DamagedPem,
            CertError::NoCertificate => Self::NoCertificate,
            CertError::BadCertificate => Self::BadCertificate,
            CertError::NoKey => Self::NoKey,
            CertError::EncryptedKey => Self::EncryptedKey,
            CertError::UnsupportedKey => Self::UnsupportedKey,
            CertError::KeyMismatch => Self::KeyMismatch,
            CertError::KeyAmongRoots => Self::KeyAmongRoots,
            CertError::NoRoots => Self::NoRoots,
            CertError::NotCa { .. } => Self::NotCa,
            CertError::Expired { .. } => Self::CertificateExpired,
            CertError::NotYetValid { .. } => Self::CertificateNotYetValid,
            CertError::NoChainToRoot { .. } => Self::NoChainToRoot,
            CertError::Unusable { .. } => Self::UnusableChain,
            CertError::Signing(_) => Self::SigningFailed,
        }
    }
}

impl From<rcgen::Error> for CertError {
    fn from(error: rcgen::Error) -> Self {
        Self::Signing(error.to_string())
    }
}
