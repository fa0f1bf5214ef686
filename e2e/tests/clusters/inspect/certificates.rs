//! The life of north's certificates: its own CA lost and restored, then an operator's issuer.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use farside_e2e::{
    Cmd, EAST, NORTH, Result, Value, ensure, eventually, eventually_eq, exclusive, farside_image,
    json, text,
};

use super::{check_finds, check_passes};

const CA: &str = "secret/farside-ca";
const LEAF: &str = "secret/farside-gateway-tls";
const ROOTS: &str = "configmap/farside-trust-roots";

#[test]
fn certificates_heal_and_a_lost_ca_is_never_made_again() -> Result<()> {
    exclusive(|_| {
        own_ca()?;
        operators_issuer()
    })
}

fn own_ca() -> Result<()> {
    let system = NORTH.system();
    let (mut backup, roots) = (system.get(CA)?, system.get(ROOTS)?["data"].clone());
    backup["metadata"] = json!({"name": "farside-ca"});

    // With only the CA left, this is also the state after a crash during the first start.
    system.kubectl(&["delete", LEAF, ROOTS]).run()?;
    eventually_eq("the same roots are back", roots.clone(), || {
        Ok(system.get(ROOTS)?["data"].clone())
    })?;
    let leaf = leaf_field("-serial")?;
    system.patch(LEAF, json!({"stringData": {"tls.key": "damaged"}}))?;
    leaf_changes_from(&leaf)?;

    system.delete(CA)?;
    check_finds(NORTH, &[("failed CaLost", "farside-ca"), ("ok", "west answers")])?;
    assert_eq!((system.find(CA)?, &system.get(ROOTS)?["data"]), (None, &roots));
    system.apply(&backup)?;
    check_finds(NORTH, &[("ok", "the issuer \"CN=farside north CA")])?;

    // The remedy for a CA without a backup.
    system.kubectl(&["delete", CA, ROOTS, LEAF]).run()?;
    let fresh = eventually("a new root is published", || system.get(ROOTS))?;
    assert_ne!(fresh["data"], roots);

    // As in a rebuilt cluster, the backup goes over the new CA.
    system.apply(&backup)?;
    eventually_eq("the old root is back", roots, || Ok(system.get(ROOTS)?["data"].clone()))
}

fn operators_issuer() -> Result<()> {
    let (system, pki) = (NORTH.system(), Pki::new()?);
    system.kubectl(&["delete", "deployments,leases", "--all"]).run()?;
    system.kubectl(&["delete", "pods", "--all", "--grace-period=1"]).run()?;
    system.kubectl(&["delete", CA, ROOTS, LEAF]).run()?;
    NORTH
        .farside(&["install", "--apply", "--no-wait", "--image", &farside_image()?])
        .args(["--cluster-name=north", "--issuer-secret=issuer", "--set", "logFormat=json"])
        .run()?;
    check_finds(NORTH, &[("failed IssuerMissing", "issuer")])?;
    assert_eq!((system.find(CA)?, system.find(ROOTS)?), (None, None));

    let mut mismatched = pki.issuer("first", 90)?;
    mismatched["stringData"]["tls.key"] = pki.read("root.key")?.into();
    system.apply(mismatched)?;
    check_finds(NORTH, &[("failed KeyMismatch", "in the Secret issuer")])?;

    system.apply(pki.issuer("first", 2)?)?;
    let root = pki.read("root.crt")?;
    for peer in NORTH.peers() {
        for object in ["clusterlink/north", "clustergrant/north"] {
            peer.patch(object, json!({"spec": {"trustRoots": root}}))?;
        }
    }
    let expiring = "warning CertificateExpiring";
    check_finds(NORTH, &[(expiring, "CN=first"), ("ok", "east answers")])?;
    check_finds(EAST, &[(expiring, "north's certificate")])?;
    assert_eq!(system.get(ROOTS)?["data"]["ca.crt"], root);

    let leaf = leaf_field("-serial")?;
    system.apply(pki.issuer("expired", 0)?)?;
    check_finds(NORTH, &[("failed CertificateExpired", "CN=expired")])?;
    assert_eq!(leaf_field("-serial")?, leaf, "a bad issuer leaves the good leaf alone");

    system.apply(pki.issuer("renewed", 90)?)?;
    leaf_changes_from(&leaf)?;
    assert_eq!(leaf_field("-issuer")?, "issuer=CN=renewed");
    check_finds(NORTH, &[("ok", "CN=renewed")])?;

    let versions = || -> Result<Vec<String>> {
        let objects = [LEAF, ROOTS, "configmap/farside-certificates"];
        objects.iter().map(|o| text(&system.get(o)?, "/metadata/resourceVersion")).collect()
    };
    let at_rest = versions()?;
    system.patch("secret/issuer", json!({"metadata": {"annotations": {"touched": "true"}}}))?;
    check_passes(NORTH)?;
    logs_are_json()?;
    assert_eq!(versions()?, at_rest);
    Ok(())
}

fn logs_are_json() -> Result<()> {
    let gateway = text(&NORTH.farside_pods("gateway")?[0], "/metadata/name")?;
    for pod in [NORTH.leader()?, gateway] {
        let log = NORTH.system().logs(&pod)?;
        assert!(!log.is_empty());
        for line in log.lines() {
            let event: Value = serde_json::from_str(line)?;
            assert!(event["timestamp"].is_string() && event["level"].is_string(), "{line}");
        }
    }
    Ok(())
}

/// As `openssl x509` prints it.
fn leaf_field(flag: &str) -> Result<String> {
    let pem = STANDARD.decode(text(&NORTH.system().get(LEAF)?, "/data/tls.crt")?)?;
    let print = Cmd::new("openssl").args(["x509", "-noout", "-nameopt", "RFC2253", flag]);
    Ok(print.stdin(pem).run()?.trim().to_owned())
}

fn leaf_changes_from(serial: &str) -> Result<()> {
    eventually("the leaf is issued again", || {
        ensure!(leaf_field("-serial")? != serial, "it is the same");
        Ok(())
    })
}

/// An operator's root, made by openssl.
struct Pki(tempfile::TempDir);

impl Pki {
    const NEW_CA: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -config /dev/null \
                          -addext basicConstraints=critical,CA:TRUE";

    fn new() -> Result<Self> {
        let pki = Self(tempfile::tempdir()?);
        let files = "-keyout root.key -out root.crt";
        pki.openssl(&format!("req -x509 {} -subj /CN=root -days 365 {files}", Self::NEW_CA))?;
        Ok(pki)
    }

    /// The Secret as cert-manager writes it.
    fn issuer(&self, name: &str, days: u32) -> Result<Value> {
        self.openssl(&format!("req -new {} -subj /CN={name} -keyout key -out csr", Self::NEW_CA))?;
        self.openssl(&format!(
            "x509 -req -in csr -CA root.crt -CAkey root.key -days {days} -copy_extensions copy \
             -out crt"
        ))?;
        Ok(json!({
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls",
            "metadata": {"name": "issuer"},
            "stringData": {
                "tls.crt": self.read("crt")?,
                "tls.key": self.read("key")?,
                "ca.crt": self.read("root.crt")?,
            },
        }))
    }

    fn openssl(&self, arguments: &str) -> Result<()> {
        let mut command = Cmd::new("openssl").args(arguments.split(' ')).into_command();
        command.current_dir(&self.0);
        Cmd::from(command).run().map(drop)
    }

    fn read(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.0.path().join(name))?)
    }
}
