//! A Linkerd mesh in west, as far as a peer can tell: a trust anchor, the real proxy as its
//! gateway, and the objects that `farside link` reads.

use std::fs;
use std::net::TcpListener;
use std::process::Child;

use farside_e2e::{Context, Lab, Result, Space, WEST, eventually, json, linkerd, text};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use tempfile::TempDir;

use crate::control_plane::ControlPlane;

pub const IDENTITY: &str = "linkerd-gateway.mc.serviceaccount.identity.linkerd.cluster.local";
const PORT: u16 = 4143;

pub type Ca = CertifiedIssuer<'static, KeyPair>;

pub struct Mesh {
    pub anchor: Ca,
    /// Holds the control plane's ConfigMap and the multicluster extension's objects.
    pub home: Space,
    pub files: TempDir,
    proxy: Child,
    admin_port: u16,
    _control_plane: tokio::runtime::Runtime,
}

impl Mesh {
    pub fn start(lab: &Lab) -> Result<Self> {
        let program = std::env::var_os("LINKERD2_PROXY").context("run `cargo xtask interop`")?;
        let anchor = ca("root.linkerd.cluster.local", None)?;
        let issuer = ca("identity.linkerd.cluster.local", Some(&anchor))?;
        let (key, params) = (KeyPair::generate()?, CertificateParams::new([IDENTITY.into()])?);
        let chain = vec![params.signed_by(&key, &issuer)?.der().to_vec(), issuer.der().to_vec()];
        let files = tempfile::tempdir()?;
        fs::write(files.path().join("key.p8"), key.serialize_der())?;
        fs::write(files.path().join("csr.der"), params.serialize_request(&key)?.der())?;
        fs::write(files.path().join("token"), "none")?;

        // The proxy skips TLS to a control plane on loopback.
        let listen = || WEST.in_network(|| Ok(TcpListener::bind("127.0.0.1:0")?));
        let (listener, admin_port) = (listen()?, listen()?.local_addr()?.port());
        let control = listener.local_addr()?.to_string();
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Runtime::new()?;
        runtime.spawn(async { ControlPlane { chain }.serve(listener.try_into()?).await });

        let (node, folder) = (WEST.node_ip()?, files.path().display());
        let settings = [
            ("IDENTITY_SVC_ADDR", control.clone()),
            ("DESTINATION_SVC_ADDR", control.clone()),
            ("POLICY_SVC_ADDR", control),
            ("POLICY_WORKLOAD", "gateway".into()),
            ("IDENTITY_LOCAL_NAME", IDENTITY.into()),
            ("IDENTITY_TRUST_ANCHORS", anchor.pem()),
            ("IDENTITY_TOKEN_FILE", format!("{folder}/token")),
            ("IDENTITY_DIR", folder.to_string()),
            ("INBOUND_LISTEN_ADDR", format!("{node}:{PORT}")),
            ("OUTBOUND_LISTEN_ADDR", "127.0.0.1:0".into()),
            ("ADMIN_LISTEN_ADDR", format!("127.0.0.1:{admin_port}")),
            ("INBOUND_DEFAULT_POLICY", "all-authenticated".into()),
            ("INBOUND_GATEWAY_SUFFIXES", format!("svc.{}.", WEST.domain())),
            ("CORES", "1".into()),
        ];
        let home = lab.namespace_in("mesh", &[WEST])?.west;
        let log = fs::File::create(files.path().join("log"))?;
        let proxy = WEST
            .program(program)
            .into_command()
            .envs(settings.map(|(name, value)| (format!("LINKERD2_PROXY_{name}"), value)))
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let mesh = Self { anchor, home, files, proxy, admin_port, _control_plane: runtime };
        mesh.publish(lab, &node)?;
        eventually("the proxy is ready", || mesh.admin("/ready"))?;
        Ok(mesh)
    }

    pub fn admin(&self, path: &str) -> Result<String> {
        WEST.http("127.0.0.1", self.admin_port, path)
    }

    pub fn gateway_address(&self) -> Result<String> {
        let service = self.home.get("service/linkerd-gateway")?;
        Ok(format!("{}:{PORT}", text(&service, "/status/loadBalancer/ingress/0/ip")?))
    }

    fn publish(&self, lab: &Lab, node: &str) -> Result<()> {
        linkerd::allow_remote_access(lab, &self.home)?;
        let values = json!({
            "clusterDomain": WEST.domain(),
            "identityTrustDomain": "cluster.local",
            "identityTrustAnchorsPEM": self.anchor.pem(),
        });
        let ports = json!([{"name": "mc-gateway", "port": PORT}]);
        self.home.apply(json!({"apiVersion": "v1", "kind": "List", "items": [
            {
                "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "linkerd-config"},
                "data": {"values": serde_saphyr::to_string(&values)?},
            },
            {
                "apiVersion": "v1", "kind": "Service",
                "metadata": {
                    "name": "linkerd-gateway",
                    "annotations": {"mirror.linkerd.io/gateway-identity": IDENTITY},
                },
                "spec": {"type": "LoadBalancer", "ports": ports},
            },
            {
                "apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "linkerd-gateway"},
                "subsets": [{"addresses": [{"ip": node}], "ports": ports}],
            },
        ]}))
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        self.proxy.kill().ok();
        self.proxy.wait().ok();
        let log = fs::read_to_string(self.files.path().join("log")).unwrap_or_default();
        eprintln!("=== linkerd2-proxy\n{log}");
    }
}

pub fn ca(name: &str, parent: Option<&Ca>) -> Result<Ca> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(parent.is_none().into()));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(match parent {
        Some(parent) => Ca::signed_by(params, KeyPair::generate()?, parent)?,
        None => Ca::self_signed(params, KeyPair::generate()?)?,
    })
}
