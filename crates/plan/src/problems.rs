//! The words for each way that a Service can fail to be mirrored.

use farside_model::catalog::Protocol;
use farside_model::{ExportedService, ObjectKey, Problem};

pub fn external_name() -> Problem {
    let remedy = "create the same ExternalName Service in this cluster, and unexport that one";
    Problem::new(
        "ExternalName",
        "it is an ExternalName Service, which has no pods to reach",
        remedy,
    )
}

pub fn unknown_kind() -> Problem {
    Problem::new(
        "UnknownKind",
        "it is of a kind that this version does not know",
        "upgrade farside in this cluster",
    )
}

pub fn no_tcp_port() -> Problem {
    let remedy = "declare one or, on a headless Service, list its pods' ports in the annotation farside.dev/ports";
    Problem::new("NoTcpPort", "it has no visible TCP port", remedy)
}

pub fn other_protocols(export: &ExportedService) -> Option<Problem> {
    let others = export.ports.iter().filter(|port| port.protocol != Protocol::Tcp);
    let list: Vec<_> =
        others.map(|port| format!("{}/{:?}", port.port, port.protocol).to_uppercase()).collect();
    let message = format!("only TCP is mirrored, so these ports are left out: {}", list.join(", "));
    let remedy = "use TCP, or list them in the annotation farside.dev/hide-ports";
    (!list.is_empty()).then(|| Problem::new("UnsupportedProtocol", message, remedy))
}

pub fn unnamed_pods() -> Problem {
    let remedy = "give them one, or annotate the Service with farside.dev/pod-names: \"true\"";
    Problem::new("UnnamedPods", "endpoints without a hostname are left out", remedy)
}

pub fn pod_without_ports(hostname: &str) -> Problem {
    let message = format!("pod {hostname} serves none of the Service's TCP ports, and is left out");
    Problem::new("PodWithoutPorts", message, "give its container the ports that targetPort names")
}

pub fn protected_namespace(namespace: &str) -> Problem {
    let message = format!("no peer may write into the namespace {namespace}");
    Problem::new(
        "ProtectedNamespace",
        message,
        "map it to another one with the link's namespaceMap",
    )
}

pub fn missing_namespace(namespace: &str) -> Problem {
    let remedy = "create it, or set the link's namespaceMap or createNamespaces";
    Problem::new(
        "MissingNamespace",
        format!("the namespace {namespace} does not exist here"),
        remedy,
    )
}

pub fn terminating_namespace(namespace: &str) -> Problem {
    let message = format!("the namespace {namespace} is being deleted");
    Problem::new("TerminatingNamespace", message, "create it again once it is gone")
}

pub fn name_taken(key: &ObjectKey) -> Problem {
    let remedy = "remove that Service, or choose another name in the link's names";
    Problem::new("NameConflict", format!("another Service holds the name {key}"), remedy)
}

pub fn pod_name_taken(key: &ObjectKey) -> Problem {
    let message = format!("another Service holds {key}, the last name that a pod mirror can take");
    Problem::new("NameConflict", message, "remove that Service")
}

pub fn link_full(limit: u32) -> Problem {
    let message =
        format!("the link has reached its limit of {limit} Services, pod mirrors included");
    Problem::new(
        "LimitReached",
        message,
        "import less with the link's selector, or raise its maxServices",
    )
}

pub fn namespace_full(namespace: &str, limit: u32) -> Problem {
    let message = format!("the namespace {namespace} has reached the limit of {limit} mirrors");
    let remedy = "import less, or set enableServiceLinks: false on its pods and raise the link's maxServicesPerNamespace";
    Problem::new("LimitReached", message, remedy)
}

pub fn no_route_port() -> Problem {
    let remedy =
        "import fewer pods or ports; a freed port is reused once every gateway has let go of it";
    Problem::new("NoRoutePort", "all 20000 route ports are in use", remedy)
}

pub fn origin_missing() -> Problem {
    let message =
        "the peer no longer lists it, so its addresses are kept for retainPodAddressesFor";
    Problem::new("OriginMissing", message, "export it again before then to keep them")
}
