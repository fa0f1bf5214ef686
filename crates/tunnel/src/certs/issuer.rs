//! The CA that signs a cluster's leaves: one that farside made, or the operator's.

use std::fmt;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyIdMethod, KeyPair, KeyUsagePurpose, SanType, SigningKey,
};
use rustls_pki_types::PrivateKeyDer;

use super::certificate::Certificate;
use super::pem::{self, Pem};
use super::{CertError, Credentials, Summary, TrustRoots};

/// How long before its issue a certificate is valid, for peers whose clocks are behind.
pub const BACKDATE: Duration = Duration::from_secs(3600);
/// Replacing a root takes every peer's administrator, so it should be rare.
const CA_LIFETIME: Duration = Duration::from_secs(20 * 365 * 86_400);

pub struct Issuer {
    certificate: Certificate,
    /// The issuer's own certificate, then its ancestors.
    path: Vec<Certificate>,
    key: PrivateKeyDer<'static>,
    pair: KeyPair,
    roots: TrustRoots,
}

impl Issuer {
    /// A new self-signed CA.
    pub fn generate(cluster: &str) -> Result<Self, CertError> {
        let pair = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        // Two roots of one cluster are trusted side by side while one replaces the other.
        let name = format!("farside {cluster} CA {:08x}", u32::from_be_bytes(random()?));
        let mut params = params(&name, SystemTime::now() + CA_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = Certificate::parse(params.self_signed(&pair)?.der())?;
        let path = vec![certificate.clone()];
        let roots = TrustRoots::new(path.clone())?;
        Ok(Self { certificate, path, key: pkcs8(&pair), pair, roots })
    }

    /// Reads an issuer, and proves that peers would accept what it signs for `cluster`.
    ///
    /// `roots` may be empty if `chain` holds the root.
    pub fn from_pem(
        cluster: &str,
        chain: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
        roots: impl AsRef<[u8]>,
    ) -> Result<Self, CertError> {
        let mut pool = Pem::parse(chain.as_ref())?.certificates()?;
        let key = Pem::parse(key.as_ref())?.key()?;
        let pair = KeyPair::try_from(&key).map_err(|_| CertError::UnsupportedKey)?;
        let certificate = Certificate::for_key(&pool, &pair)?.clone();
        if !certificate.is_ca {
            return Err(CertError::NotCa { subject: certificate.summary.subject });
        }
        let roots = match roots.as_ref().trim_ascii() {
            [] => TrustRoots::new(pool.iter().filter(|c| c.is_self_issued()).cloned().collect())?,
            _ => TrustRoots::from_pem(roots)?,
        };
        pool.extend(roots.certificates.iter().cloned());
        let issuer = Self { path: certificate.path_through(&pool), certificate, key, pair, roots };
        issuer.issue(cluster, BACKDATE)?;
        Ok(issuer)
    }

    /// A leaf with a new key, valid for `lifetime` or until the issuer expires.
    pub fn issue(&self, cluster: &str, lifetime: Duration) -> Result<Credentials, CertError> {
        let now = SystemTime::now();
        self.path.iter().try_for_each(|certificate| certificate.summary.check_valid_at(now))?;
        let end = now.checked_add(lifetime).map_or(self.expires(), |end| end.min(self.expires()));
        let name = super::dns_name(cluster);
        let mut params = params(&name, end)?;
        params.subject_alt_names = vec![SanType::DnsName(name.try_into()?)];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let pair = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let leaf = Credentials::new(&self.sign(params, &pair)?, &self.path, pkcs8(&pair))?;
        self.roots.verify(&leaf, cluster).map_err(|error| match error {
            // A self-signed issuer is no part of its leaf's chain, yet it is what the roots lack.
            CertError::NoChainToRoot { .. } if self.certificate.is_self_issued() => {
                let Summary { subject, issuer, .. } = self.summary().clone();
                CertError::NoChainToRoot { subject, issuer }
            }
            other => other,
        })?;
        Ok(leaf)
    }

    /// Whether `leaf` is valid for `cluster` and carries this issuer's present chain.
    pub fn issued(&self, leaf: &Credentials, cluster: &str) -> bool {
        let intermediates = self.path.iter().filter(|certificate| !certificate.is_self_issued());
        leaf.path().iter().skip(1).eq(intermediates)
            && TrustRoots::new(vec![self.certificate.clone()])
                .is_ok_and(|own| own.verify(leaf, cluster).is_ok())
    }

    pub fn roots(&self) -> &TrustRoots {
        &self.roots
    }

    pub fn summary(&self) -> &Summary {
        &self.certificate.summary
    }

    /// When the first certificate between the issuer and its root expires.
    pub fn expires(&self) -> SystemTime {
        self.path.iter().map(|c| c.summary.not_after).fold(self.summary().not_after, Ord::min)
    }

    /// The issuer's certificate, then its ancestors.
    pub fn chain_pem(&self) -> String {
        pem::write_certificates(&self.path)
    }

    pub fn key_pem(&self) -> String {
        pem::write_key(&self.key)
    }

    /// rcgen keeps one value per attribute of a name, so it would garble `DC=corp,DC=example`.
    /// It drafts the leaf under an empty issuer name, and the real one is put in byte for byte.
    fn sign(&self, mut params: CertificateParams, key: &KeyPair) -> Result<Certificate, CertError> {
        let mut nameless = CertificateParams::default();
        nameless.distinguished_name = DistinguishedName::new();
        if let Some(id) = &self.certificate.key_id {
            nameless.key_identifier_method = KeyIdMethod::PreSpecified(id.clone());
            params.use_authority_key_identifier_extension = true;
        }
        let draft = params.signed_by(key, &rcgen::Issuer::new(nameless, &self.pair))?;
        let mut parts = elements(draft.der())?;
        let [body, algorithm, _] = parts.as_mut_slice() else {
            return Err(CertError::BadCertificate);
        };
        let mut fields = elements(body)?;
        let [_version, _serial, _algorithm, issuer, ..] = fields.as_mut_slice() else {
            return Err(CertError::BadCertificate);
        };
        issuer.clone_from(&self.certificate.subject_der);
        let body = sequence(&fields);
        let signature = self.pair.sign(&body)?;
        let signature = yasna::construct_der(|der| {
            der.write_bitvec_bytes(&signature, signature.len() * 8);
        });
        Certificate::parse(&sequence(&[body, algorithm.clone(), signature]))
    }
}

impl fmt::Debug for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Issuer").field(self.summary()).finish()
    }
}

fn params(common_name: &str, end: SystemTime) -> Result<CertificateParams, CertError> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - BACKDATE).into();
    params.not_after = end.into();
    params.serial_number = Some(random::<16>()?.to_vec().into());
    Ok(params)
}

fn random<const N: usize>() -> Result<[u8; N], CertError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| CertError::Signing("no randomness".into()))?;
    Ok(bytes)
}

fn pkcs8(pair: &KeyPair) -> PrivateKeyDer<'static> {
    PrivateKeyDer::Pkcs8(pair.serialize_der().into())
}

fn elements(sequence: &[u8]) -> Result<Vec<Vec<u8>>, CertError> {
    yasna::parse_der(sequence, |der| der.collect_sequence_of(|element| element.read_der()))
        .map_err(|_| CertError::BadCertificate)
}

fn sequence(elements: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|der| {
        der.write_sequence(|der| elements.iter().for_each(|element| der.next().write_der(element)));
    })
}
