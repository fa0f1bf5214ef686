"""A cluster's certificates, and the kubeconfigs that hold them."""

import base64
import json
import os

from plan import IPV4, Cluster, Node, run

IDENTITIES = {
    "admin": "/O=system:masters/CN=admin",
    "kube-apiserver": "/O=system:masters/CN=kube-apiserver",
    "kube-controller-manager": "/CN=system:kube-controller-manager",
    "kube-scheduler": "/CN=system:kube-scheduler",
    "kube-proxy": "/CN=system:kube-proxy",
}


def kubelet_of(n: Node) -> str:
    return "kubelet" + n.suffix("-")


def write(c: Cluster) -> None:
    pki = c.dir / "pki"
    pki.mkdir()

    def openssl(*argv: str) -> None:
        run("openssl", *argv, cwd=pki)

    def issue(name: str, subject: str, *extensions: str, signer: tuple[str, ...] = ()) -> None:
        openssl(
            "req",
            "-x509",
            "-config",
            os.devnull,
            "-days",
            "365",
            "-subj",
            subject,
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-noenc",
            "-keyout",
            f"{name}.key",
            "-out",
            f"{name}.crt",
            *signer,
            *(word for e in extensions for word in ("-addext", e)),
        )

    issue(
        "ca",
        f"/CN={c.name}-ca",
        "basicConstraints=critical,CA:TRUE",
        "keyUsage=critical,keyCertSign",
    )
    api_names = [
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        f"kubernetes.default.svc.{c.domain}",
    ]
    api_ips = {c.first.ip(IPV4), *c.first.ips, c.api_service_ip}
    served = {"kube-apiserver": [f"IP:{ip}" for ip in api_ips] + [f"DNS:{n}" for n in api_names]}
    served |= {kubelet_of(n): [f"IP:{ip}" for ip in n.ips] for n in c.nodes}
    kubelets = {kubelet_of(n): f"/O=system:nodes/CN=system:node:{n.name}" for n in c.nodes}
    for name, subject in (IDENTITIES | kubelets).items():
        names = [f"subjectAltName={','.join(served[name])}"] if name in served else []
        issue(
            name,
            subject,
            "basicConstraints=critical,CA:FALSE",
            "extendedKeyUsage=clientAuth,serverAuth",
            *names,
            signer=("-CA", "ca.crt", "-CAkey", "ca.key"),
        )
        (c.dir / f"{name}.kubeconfig").write_text(kubeconfig([c], name))
    openssl("genrsa", "-out", "tokens.key", "2048")


def kubeconfig(clusters: list[Cluster], identity: str = "admin") -> str:
    def data(c: Cluster, file: str) -> str:
        return base64.b64encode((c.dir / "pki" / file).read_bytes()).decode()

    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": clusters[0].name,
            "clusters": [
                {
                    "name": c.name,
                    "cluster": {
                        "server": c.server,
                        "certificate-authority-data": data(c, "ca.crt"),
                    },
                }
                for c in clusters
            ],
            "users": [
                {
                    "name": c.name,
                    "user": {
                        "client-certificate-data": data(c, f"{identity}.crt"),
                        "client-key-data": data(c, f"{identity}.key"),
                    },
                }
                for c in clusters
            ],
            "contexts": [
                {"name": c.name, "context": {"cluster": c.name, "user": c.name}} for c in clusters
            ],
        },
        indent=2,
    )
