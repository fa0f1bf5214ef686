//! Linkerd's labels, annotations and object names.

use farside_model::ObjectKey;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// Labels that start with this are never copied to a mirror.
pub const MIRROR_PREFIX: &str = "mirror.linkerd.io";
/// A label, `true` on every mirror and federated Service.
pub const MIRRORED: &str = "mirror.linkerd.io/mirrored-service";
/// A label that names the cluster that an object stands for.
pub const CLUSTER_NAME: &str = "mirror.linkerd.io/cluster-name";
/// A label that names a pod mirror's headless root.
pub const HEADLESS_ROOT: &str = "mirror.linkerd.io/headless-mirror-svc-name";
/// A label on the Service through which a gateway is probed.
pub const PROBE_SERVICE: &str = "mirror.linkerd.io/mirrored-gateway";
/// The label whose value `member` has a Service join a federated one, by default.
pub const FEDERATED: &str = "mirror.linkerd.io/federated";

/// The annotation with the name that a client's proxy asks the remote gateway for.
pub const REMOTE_NAME: &str = "mirror.linkerd.io/remote-svc-fq-name";
/// Linkerd's controller refreshes only Services that have this annotation.
pub const REMOTE_VERSION: &str = "mirror.linkerd.io/remote-resource-version";
/// The annotation with the TLS name that a client's proxy expects of the remote gateway.
pub const REMOTE_IDENTITY: &str = "mirror.linkerd.io/remote-gateway-identity";
/// Ours: since when a kept mirror's Service or pod has been missing.
pub const GONE_SINCE: &str = "farside.dev/gone-since";
/// The annotation that lists the ports whose protocol the mesh does not detect.
pub const OPAQUE_PORTS: &str = "config.linkerd.io/opaque-ports";

/// On a mirror, a label that names a cluster. On a federated Service, an annotation that lists
/// its remote members as `service@cluster`.
pub const REMOTE_DISCOVERY: &str = "multicluster.linkerd.io/remote-discovery";
/// The label that names a remote-discovery mirror's Service in its own cluster.
pub const REMOTE_SERVICE: &str = "multicluster.linkerd.io/remote-service";
/// The annotation that names a federated Service's local member.
pub const LOCAL_DISCOVERY: &str = "multicluster.linkerd.io/local-discovery";
/// Ends the name of a federated Service.
pub const FEDERATED_SUFFIX: &str = "-federated";

/// Where Linkerd's control plane is installed by default.
pub const CONTROL_PLANE_NAMESPACE: &str = "linkerd";
/// In the control plane's namespace; its key `values` holds the mesh's settings as YAML.
pub const CONFIG_MAP: &str = "linkerd-config";
/// The ConfigMap with the mesh's trust anchors.
pub const TRUST_BUNDLE: &str = "linkerd-identity-trust-roots";
/// Selects the namespace of the multicluster extension.
pub const EXTENSION: &str = "linkerd.io/extension=multicluster";
/// Where the multicluster extension is installed by default.
pub const MULTICLUSTER_NAMESPACE: &str = "linkerd-multicluster";
/// The ServiceAccount with which other clusters read this one, by default.
pub const REMOTE_ACCESS_ACCOUNT: &str = "linkerd-service-mirror-remote-access-default";
/// The Service of Linkerd's gateway.
pub const GATEWAY: &str = "linkerd-gateway";
/// The annotation on the gateway's Service with the name in its certificate.
pub const GATEWAY_IDENTITY: &str = "mirror.linkerd.io/gateway-identity";
/// The gateway Service's port for traffic.
pub const GATEWAY_PORT_NAME: &str = "mc-gateway";
/// The gateway Service's port for probes.
pub const PROBE_PORT_NAME: &str = "mc-probe";
/// The controller's port for health and metrics, by default.
pub const ADMIN_PORT: u16 = 9999;

/// The Lease of the controller that runs with `-local-mirror`.
pub const LOCAL_LEASE: &str = "local-service-mirror-write";

/// The Lease that a Link's leading controller holds, under its pod's name.
pub fn lease(link: &str) -> String {
    format!("service-mirror-write-{link}")
}

/// The remote Service that a mirror stands for and, if it is a pod mirror, the pod's hostname.
pub fn origin(mirror: &ObjectMeta) -> Option<(ObjectKey, Option<&str>)> {
    let mut remote = mirror.annotations.as_ref()?.get(REMOTE_NAME)?.split('.');
    let hostname = mirror.labels.as_ref()?.get(HEADLESS_ROOT).and_then(|_| remote.next());
    Some((ObjectKey::new(mirror.namespace.as_ref()?, remote.next()?), hostname))
}

/// Whether a key is one that mirror controllers set, as opposed to users or their tools.
pub fn is_mark(key: &str) -> bool {
    key.starts_with(MIRROR_PREFIX) || is_steering(key)
}

/// Copied from a remote Service, these would direct the mesh or farside in this cluster.
pub(crate) fn is_steering(key: &str) -> bool {
    [REMOTE_DISCOVERY, REMOTE_SERVICE, LOCAL_DISCOVERY].contains(&key)
        || key.starts_with("farside.dev/")
}
