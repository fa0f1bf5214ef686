//! Certificates and keys as the real openssl writes them, and as people then save them.
#![cfg(test)]

use std::process::Command;
use std::time::{Duration, SystemTime};

use base64::Engine;
use farside_tunnel::certs::{self, CertError, Credentials, Issuer, TrustRoots};
use proptest::prelude::*;

const DAY: Duration = Duration::from_secs(86_400);
const P256: &str = "ecparam -name prime256v1 -genkey";
const CA: &str = "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign";

/// A folder with `root.crt` and `root.key`.
struct Pki(tempfile::TempDir);

impl Pki {
    fn new() -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        pki.write("empty.cnf", "");
        pki.write("root.key", pki.openssl(P256));
        pki.openssl(&format!("req -x509 -key root.key -subj /CN=root -days 99 {CA} -out root.crt"));
        pki
    }

    fn openssl(&self, arguments: &str) -> String {
        let mut command = Command::new("openssl");
        command.args(arguments.split(' ')).env("OPENSSL_CONF", "empty.cnf").current_dir(&self.0);
        let output = command.output().expect("openssl is installed");
        assert!(output.status.success(), "{arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Makes `NAME.key` and `NAME.crt`, valid for ten days.
    fn sign(&self, name: &str, parent: &str, key: &str, request: &str) {
        self.sign_for(10, name, parent, key, request);
    }

    fn sign_for(&self, days: u32, name: &str, parent: &str, key: &str, request: &str) {
        self.write(&format!("{name}.key"), self.openssl(key));
        self.openssl(&format!("req -new -key {name}.key -subj /CN={name} {request} -out csr"));
        self.openssl(&format!(
            "x509 -req -in csr -CA {parent}.crt -CAkey {parent}.key -days {days} \
             -copy_extensions copy -out {name}.crt"
        ));
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    /// The named files, one after another.
    fn read(&self, names: &str) -> String {
        names.split_whitespace().map(|name| String::from_utf8(self.bytes(name)).unwrap()).collect()
    }

    fn issuer(&self, chain: &str, key: &str, roots: &str) -> Result<Issuer, CertError> {
        Issuer::from_pem("west", self.read(chain), self.read(key), self.read(roots))
    }

    /// Has openssl verify a leaf of `issuer` against the root alone.
    fn assert_trusted(&self, issuer: &Issuer) {
        let leaf = issuer.issue("west", DAY).unwrap();
        self.write("leaf.crt", leaf.chain_pem());
        for purpose in ["sslclient", "sslserver"] {
            self.openssl(&format!(
                "verify -CAfile root.crt -untrusted leaf.crt -purpose {purpose} \
                 -verify_hostname west.farside.internal leaf.crt"
            ));
        }
        assert!(issuer.issued(&leaf, "west") && !issuer.issued(&leaf, "east"));
    }
}

#[test]
fn every_common_kind_of_key_signs_leaves_that_openssl_accepts() {
    let pki = Pki::new();
    for (key, label) in [
        (P256, "EC PARAMETERS"),
        ("ecparam -name secp384r1 -genkey -noout", "EC PRIVATE KEY"),
        ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256", "PRIVATE KEY"),
        ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521", "PRIVATE KEY"),
        ("genrsa -traditional 2048", "RSA PRIVATE KEY"),
        ("genrsa 2048", "PRIVATE KEY"),
        ("genpkey -algorithm ed25519", "PRIVATE KEY"),
    ] {
        pki.sign("issuer", "root", key, CA);
        assert!(pki.read("issuer.key").starts_with(&format!("-----BEGIN {label}-")), "{key}");
        let issuer = pki.issuer("issuer.crt", "issuer.key", "root.crt").expect(key);
        let (chain, roots) = (issuer.chain_pem(), issuer.roots().to_pem());
        pki.assert_trusted(&Issuer::from_pem("west", chain, issuer.key_pem(), roots).expect(key));
    }
}

#[test]
fn chains_and_bundles_may_come_in_any_order() {
    let pki = Pki::new();
    pki.sign("middle", "root", P256, CA);
    pki.sign("issuer", "middle", P256, CA);
    pki.write("other.crt", Issuer::generate("other").unwrap().chain_pem());
    for (chain, key, roots) in [
        ("issuer.crt middle.crt", "issuer.key", "root.crt"),
        ("root.crt middle.crt issuer.crt", "issuer.key", "other.crt root.crt"),
        ("middle.crt issuer.crt root.crt middle.crt", "issuer.key", ""),
        ("issuer.crt", "issuer.key", "middle.crt root.crt"),
        ("issuer.key issuer.crt middle.crt", "issuer.crt issuer.key", "root.crt"),
        ("root.crt", "root.key", "root.crt"),
    ] {
        pki.assert_trusted(&pki.issuer(chain, key, roots).expect(chain));
    }
}

#[test]
fn an_issuer_whose_name_repeats_attributes_is_named_exactly() {
    let pki = Pki::new();
    let name = "-multivalue-rdn -subj /DC=com/DC=example/OU=a/OU=b/CN=issuer+serialNumber=7";
    pki.sign("issuer", "root", P256, &format!("{CA} {name}"));
    pki.assert_trusted(&pki.issuer("issuer.crt", "issuer.key", "root.crt").unwrap());
}

#[test]
fn files_are_read_however_they_were_saved() {
    let pki = Pki::new();
    let forms: [fn(&str) -> Vec<u8>; 10] = [
        |pem| pem.replace('\n', "\r\n").into(),
        |pem| format!("\u{feff}{pem}").into(),
        |pem| format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |pem| format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |pem| format!("ca.crt: |\n    {}", pem.replace('\n', "  \n    ")).into(),
        |pem| format!("Bag Attributes\n  friendlyName: é\n{pem}Regards\n").into(),
        |pem| pem.trim_end().replace('\n', " ").into(),
        |pem| format!("{pem:?}").into(),
        |pem| pem.replace('\n', "\n\u{a0}").into(),
        |pem| base64::engine::general_purpose::STANDARD.encode(pem).into(),
    ];
    pki.openssl("x509 -in root.crt -outform DER -out crt.der");
    pki.openssl("pkey -in root.key -outform DER -out key.der");
    let (certificate, key) = (pki.read("root.crt"), pki.read("root.key"));
    let mut files = forms.map(|form| (form(&certificate), form(&key))).to_vec();
    files.push((pki.bytes("crt.der"), pki.bytes("key.der")));
    files.push((pki.openssl("x509 -in root.crt -text").into(), key.into()));
    files.push((
        pki.openssl("x509 -in root.crt -addtrust serverAuth").into(),
        pki.openssl("pkey -in root.key -text").into(),
    ));
    for (index, (saved, key)) in files.iter().enumerate() {
        let roots = Issuer::from_pem("west", saved, key, saved).map(|ca| ca.roots().to_pem());
        assert_eq!(roots, Ok(certificate.clone()), "form {index}");
    }
}

#[test]
fn each_fault_is_named() {
    let pki = Pki::new();
    pki.sign("issuer", "root", P256, CA);
    pki.sign("below", "issuer", P256, CA);
    pki.sign("server", "root", P256, "-addext basicConstraints=CA:FALSE");
    pki.sign("unfit", "root", P256, &CA.replace("keyCertSign", "digitalSignature"));
    pki.sign("weak", "root", "genrsa 1024", CA);
    pki.sign("narrow", "root", P256, &format!("{CA} -addext nameConstraints=permitted;DNS:a.test"));
    pki.sign("servers", "root", P256, &format!("{CA} -addext extendedKeyUsage=serverAuth"));
    pki.sign_for(0, "old", "root", P256, CA);
    pki.openssl("pkey -in issuer.key -aes256 -passout pass:secret -out pkcs8.key");
    pki.openssl("ec -in issuer.key -aes256 -passout pass:secret -out legacy.key");
    pki.write("namesake.crt", Pki::new().read("root.crt"));
    pki.write("cut.crt", &pki.read("issuer.crt")[..200]);
    pki.write("huge.crt", " ".repeat(2 << 20));
    for (chain, key, roots, reason) in [
        ("issuer.crt", "pkcs8.key", "root.crt", "EncryptedKey"),
        ("issuer.crt", "legacy.key", "root.crt", "EncryptedKey"),
        ("issuer.crt", "root.key", "root.crt", "KeyMismatch"),
        ("issuer.crt", "issuer.crt", "root.crt", "NoKey"),
        ("issuer.key", "issuer.key", "root.crt", "NoCertificate"),
        ("server.crt", "server.key", "root.crt", "NotCa"),
        ("unfit.crt", "unfit.key", "root.crt", "NotCa"),
        ("issuer.crt", "issuer.key", "server.crt", "NotCa"),
        ("weak.crt", "weak.key", "root.crt", "UnsupportedKey"),
        ("old.crt", "old.key", "root.crt", "CertificateExpired"),
        ("below.crt", "below.key", "root.crt", "NoChainToRoot"),
        ("issuer.crt", "issuer.key", "namesake.crt", "NoChainToRoot"),
        ("root.crt", "root.key", "namesake.crt", "NoChainToRoot"),
        ("narrow.crt", "narrow.key", "root.crt", "UnusableChain"),
        ("servers.crt", "servers.key", "root.crt", "UnusableChain"),
        ("issuer.crt", "issuer.key", "root.key", "KeyAmongRoots"),
        ("issuer.crt", "issuer.key", "root.crt root.key", "KeyAmongRoots"),
        ("issuer.crt", "issuer.key", "", "NoRoots"),
        ("cut.crt root.crt", "issuer.key", "root.crt", "DamagedPem"),
        ("huge.crt", "issuer.key", "root.crt", "PemTooLarge"),
    ] {
        let error = pki.issuer(chain, key, roots).expect_err(reason);
        assert_eq!(error.reason(), reason, "{chain} {key} {roots}: {error}");
    }
}

#[test]
fn a_leaf_is_backdated_and_never_outlives_its_issuer() {
    let pki = Pki::new();
    pki.sign("issuer", "root", P256, CA);
    let issuer = pki.issuer("issuer.crt", "issuer.key", "root.crt").unwrap();
    let leaf = issuer.issue("west", 30 * DAY).unwrap();
    assert_eq!(leaf.summary().not_after, issuer.summary().not_after);
    assert!(leaf.summary().not_before + certs::BACKDATE <= SystemTime::now());
    assert_eq!(certs::claimed_cluster(&leaf.chain()[0]).as_deref(), Some("west"));
    assert_eq!(Credentials::from_pem(leaf.chain_pem(), leaf.key_pem()).as_ref(), Ok(&leaf));

    pki.sign("issuer", "root", P256, CA);
    let renewed = pki.issuer("issuer.crt", "issuer.key", "root.crt").unwrap();
    assert!(!renewed.issued(&leaf, "west"));
}

#[test]
fn two_roots_of_one_cluster_are_trusted_side_by_side() {
    let [old, new] = [(); 2].map(|()| Issuer::generate("west").unwrap());
    let both = TrustRoots::from_pem(old.chain_pem() + &new.chain_pem()).unwrap();
    assert_eq!(both, new.roots().union(old.roots()));
    assert!(both.includes(old.roots()) && !old.roots().includes(&both));
    let [old_leaf, new_leaf] = [&old, &new].map(|issuer| issuer.issue("west", DAY).unwrap());
    assert_eq!((both.verify(&old_leaf, "west"), both.verify(&new_leaf, "west")), (Ok(()), Ok(())));
    assert!(old.roots().verify(&new_leaf, "west").is_err() && !new.issued(&old_leaf, "west"));
}

#[test]
fn only_one_label_under_our_suffix_names_a_cluster() {
    assert_eq!(certs::cluster_of(&certs::dns_name("us-1")), Some("us-1"));
    for name in ["*.farside.internal", "a.b.farside.internal", ".farside.internal", "west"] {
        assert_eq!(certs::cluster_of(name), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_leaf_with_any_bit_changed_is_not_trusted(place: prop::sample::Index, bit in 0..8u8) {
        let issuer = Issuer::generate("west").unwrap();
        let leaf = issuer.issue("west", DAY).unwrap();
        let mut der = leaf.chain()[0].to_vec();
        *place.get_mut(&mut der) ^= 1 << bit;
        let read = Credentials::from_pem(der, leaf.key_pem());
        prop_assert!(read.and_then(|leaf| issuer.roots().verify(&leaf, "west")).is_err());
    }
}
