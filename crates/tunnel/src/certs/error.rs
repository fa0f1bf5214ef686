//! What can be wrong with certificates and keys. No message quotes a key.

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
        match self {
            Self::TooLarge => "PemTooLarge",
            Self::DamagedPem => "DamagedPem",
            Self::NoCertificate => "NoCertificate",
            Self::BadCertificate => "BadCertificate",
            Self::NoKey => "NoKey",
            Self::EncryptedKey => "EncryptedKey",
            Self::UnsupportedKey => "UnsupportedKey",
            Self::KeyMismatch => "KeyMismatch",
            Self::KeyAmongRoots => "KeyAmongRoots",
            Self::NoRoots => "NoRoots",
            Self::NotCa { .. } => "NotCa",
            Self::Expired { .. } => "CertificateExpired",
            Self::NotYetValid { .. } => "CertificateNotYetValid",
            Self::NoChainToRoot { .. } => "NoChainToRoot",
            Self::Unusable { .. } => "UnusableChain",
            Self::Signing(_) => "SigningFailed",
        }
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
            Self::TooLarge => "give only the certificates or the key",
            Self::DamagedPem | Self::BadCertificate => {
                "copy it again, from its BEGIN line to its END line"
            }
            Self::NoCertificate => "give PEM text with a -----BEGIN CERTIFICATE----- block",
            Self::NoKey => "give PEM text with a PRIVATE KEY block",
            Self::EncryptedKey => {
                "decrypt it with `openssl pkey -in KEY -out PLAIN`, \
                 or with `step crypto change-pass KEY --no-password --insecure`"
            }
            Self::UnsupportedKey | Self::Signing(_) => {
                "use an EC (P-256, P-384, P-521), RSA (2048 to 8192 bits) or Ed25519 key, \
                 as PKCS#8, SEC1 or PKCS#1"
            }
            Self::KeyMismatch => "give the key that the certificate was requested with",
            Self::KeyAmongRoots => {
                "roots are public, so give certificates only, and replace that key if others saw it"
            }
            Self::NoRoots => "give the root certificate too (ca.crt in a Secret)",
            Self::NotCa { .. } => {
                "use one with CA:TRUE and keyCertSign \
                 (step: --profile intermediate-ca, cert-manager: isCA: true)"
            }
            Self::Expired { .. } => "renew it",
            Self::NotYetValid { .. } => "check the clocks here and where it was signed",
            Self::NoChainToRoot { .. } => {
                "give the root that signed it, and add any intermediates to the certificate file"
            }
            Self::Unusable { .. } => {
                "the chain's path length, name constraints and extended key usages must allow \
                 client and server certificates for that name, and no signature may use SHA-1"
            }
        }
    }
}

impl From<rcgen::Error> for CertError {
    fn from(error: rcgen::Error) -> Self {
        Self::Signing(error.to_string())
    }
}
