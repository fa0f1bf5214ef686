//! Reads PEM as editors, shells and YAML leave it, and writes it in its plain form.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls_pki_types::PrivateKeyDer;

use super::CertError;
use super::certificate::Certificate;

const MAX_BYTES: usize = 1 << 20;
const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";

/// The blocks of one file. Text around them and blocks of other kinds are ignored.
pub struct Pem(Vec<Block>);

struct Block {
    label: String,
    body: String,
}

impl Pem {
    pub fn parse(bytes: &[u8]) -> Result<Self, CertError> {
        if bytes.len() > MAX_BYTES {
            return Err(CertError::TooLarge);
        }
        if let Some(label) = der_label(bytes) {
            return Ok(Self(vec![Block { label: label.into(), body: STANDARD.encode(bytes) }]));
        }
        let mut text = to_text(bytes);
        // A value copied out of a Secret is still in base64.
        if let Some(inner) = (!text.contains(BEGIN)).then(|| decode(&text).ok()).flatten() {
            text = to_text(&inner);
        }
        let block = |rest: &str| {
            let (label, rest) = rest.split_once(DASHES)?;
            let (body, _) = rest.split_once(&format!("-----END {label}{DASHES}"))?;
            Some(Block { label: label.to_owned(), body: body.to_owned() })
        };
        let blocks: Option<_> = text.split(BEGIN).skip(1).map(block).collect();
        blocks.map(Self).ok_or(CertError::DamagedPem)
    }

    /// In the file's order, without repeats; at least one.
    pub fn certificates(&self) -> Result<Vec<Certificate>, CertError> {
        let labels = ["CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE"];
        let mut found = Vec::new();
        for block in self.0.iter().filter(|block| labels.contains(&block.label.as_str())) {
            let certificate = Certificate::parse(&decode(&block.body)?)?;
            if !found.contains(&certificate) {
                found.push(certificate);
            }
        }
        if found.is_empty() { Err(CertError::NoCertificate) } else { Ok(found) }
    }

    pub fn has_key(&self) -> bool {
        self.0.iter().any(Block::is_key)
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, CertError> {
        let block = self.0.iter().find(|block| block.is_key()).ok_or(CertError::NoKey)?;
        if block.label.starts_with("ENCRYPTED") || block.body.contains("Proc-Type:") {
            return Err(CertError::EncryptedKey);
        }
        // The content says which encoding it is; labels are sometimes wrong.
        decode(&block.body)?.try_into().map_err(|_| CertError::UnsupportedKey)
    }
}

impl Block {
    fn is_key(&self) -> bool {
        self.label.contains("PRIVATE KEY")
    }
}

pub fn write_certificates(certificates: &[Certificate]) -> String {
    certificates.iter().map(|certificate| certificate_pem(&certificate.der)).collect()
}

/// One certificate as a PEM block. It is not checked.
pub fn certificate_pem(der: &[u8]) -> String {
    write("CERTIFICATE", der)
}

pub fn write_key(key: &PrivateKeyDer<'_>) -> String {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    write(label, key.secret_der())
}

fn write(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("{BEGIN}{label}{DASHES}\n{lines}-----END {label}{DASHES}\n")
}

fn der_label(bytes: &[u8]) -> Option<&'static str> {
    if Certificate::parse(bytes).is_ok() {
        return Some("CERTIFICATE");
    }
    PrivateKeyDer::try_from(bytes).is_ok().then_some("PRIVATE KEY")
}

/// Keeps the ASCII, which is all that PEM needs. That also reads UTF-16 and drops a BOM.
fn to_text(bytes: &[u8]) -> String {
    let ascii = bytes.iter().filter(|byte| (1..0x80).contains(*byte));
    ascii.map(|byte| char::from(*byte)).collect()
}

fn decode(body: &str) -> Result<Vec<u8>, CertError> {
    // Line ends stay escaped in text that was copied out of JSON.
    let mut body = body.replace("\\n", "").replace("\\r", "");
    body.retain(|c| !c.is_ascii_whitespace());
    STANDARD.decode(body).map_err(|_| CertError::DamagedPem)
}
