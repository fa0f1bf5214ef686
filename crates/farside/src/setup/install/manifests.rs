//! The objects of an installation. The chart's templates give the same ones.

use farside_model::{ClusterGrant, ClusterLink, keys, routes};
use farside_runtime::VERSION;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::rbac;
use super::values::{self, Values, Workload};
use crate::setup::objects::{self, overlay, without_nulls};

/// Time for the controller to take a stopping gateway out of 10,000 slices, before the drain.
const UNLISTING_SECONDS: u32 = 90;
/// A gateway that fails its liveness probe will not drain, and its connections hang meanwhile.
const FROZEN_GRACE_SECONDS: u32 = 5;

/// In an order that can be applied.
pub fn all(values: &Values) -> Vec<Value> {
    let mut all = vec![namespace()];
    all.extend(crds());
    all.extend(rbac::controller());
    all.extend(rbac::gateway());
    all.extend([config_map(values), gateway_service(values)]);
    all.extend(optional(values).into_iter().filter_map(|(on, object)| on.then_some(object)));
    all.extend([controller(values), gateway(values)]);
    for (kind, peers) in [("ClusterLink", &values.links), ("ClusterGrant", &values.grants)] {
        let peer = |(name, spec): (&String, _)| {
            objects::new("farside.dev/v1", kind, name, json!({"spec": spec}))
        };
        all.extend(peers.iter().map(peer));
    }
    all
}

/// The objects that an installation with other values may have left.
pub fn switched_off(values: &Values) -> Vec<Value> {
    optional(values).into_iter().filter_map(|(on, object)| (!on).then_some(object)).collect()
}

pub fn namespace() -> Value {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let metadata = json!({"labels": labels, "annotations": never_pruned()});
    objects::new("v1", "Namespace", keys::NAMESPACE, json!({"metadata": metadata}))
}

/// The namespace would take the CA with it, and a definition every link and mirror.
fn never_pruned() -> Value {
    json!({
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    })
}

pub fn crds() -> [Value; 2] {
    [ClusterLink::crd(), ClusterGrant::crd()].map(|crd| {
        let mut crd = json!(crd);
        crd["metadata"]["labels"] = json!({keys::APP_NAME: "farside"});
        crd["metadata"]["annotations"] = never_pruned();
        // The API server drops empty lists, and a tool that compares would see a difference.
        if let Some(names) = crd["spec"]["names"].as_object_mut() {
            names.retain(|_, value| *value != json!([]));
        }
        crd
    })
}

fn config_map(values: &Values) -> Value {
    let data = json!({
        "clusterName": values.cluster_name,
        "clusterDomain": values.cluster_domain,
        "version": VERSION,
    });
    objects::new("v1", "ConfigMap", keys::CONFIG_MAP, json!({"data": data}))
}

fn gateway_service(values: &Values) -> Value {
    let service = &values.gateway.service;
    let mut port = json!({"name": "tunnel", "port": service.port, "targetPort": "tunnel"});
    let mut spec = json!({"type": service.kind, "selector": labels("gateway")});
    if service.kind != "ClusterIP" {
        spec["externalTrafficPolicy"] = json!(service.external_traffic_policy);
        port["nodePort"] = json!(Some(service.node_port).filter(|port| *port != 0));
    }
    if service.kind == "LoadBalancer" {
        spec["loadBalancerSourceRanges"] = if_set(json!(service.load_balancer_source_ranges));
        spec["loadBalancerClass"] = if_set(json!(service.load_balancer_class));
    }
    spec["ports"] = json!([without_nulls(port)]);
    let mut object = part("v1", "Service", "gateway", spec);
    object["metadata"]["annotations"] = if_set(json!(service.annotations));
    without_nulls(object)
}

fn optional(values: &Values) -> [(bool, Value); 4] {
    let budget = |component, workload: &Workload| {
        let budget = &workload.pod_disruption_budget;
        let spec = json!({
            "selector": {"matchLabels": labels(component)},
            "maxUnavailable": budget.max_unavailable,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        });
        (budget.enabled, part("policy/v1", "PodDisruptionBudget", component, spec))
    };
    let network = &values.network_policy;
    let admit =
        |from: Value, port: Value| without_nulls(json!({"from": if_set(from), "ports": [port]}));
    let policy = |component, ingress: Value| {
        // The API server, peers and exported pods can be anywhere, so egress stays open.
        let spec = json!({
            "podSelector": {"matchLabels": labels(component)},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": ingress,
            "egress": [{}],
        });
        (network.enabled, part("networking.k8s.io/v1", "NetworkPolicy", component, spec))
    };
    let admin = json!({"port": keys::ADMIN_PORT});
    let metrics = admit(json!(network.metrics_from), admin.clone());
    let route_ports = json!({"port": routes::PORTS.start(), "endPort": routes::PORTS.end()});
    let pods_of = |component| json!([{"podSelector": {"matchLabels": labels(component)}}]);
    let gateway = json!([
        admit(json!(network.peers_from), json!({"port": keys::GATEWAY_PORT})),
        // A resumed tunnel may arrive at another replica, which passes it on.
        admit(pods_of("gateway"), json!({"port": keys::GATEWAY_PORT})),
        admit(json!(network.clients_from), route_ports),
        admit(pods_of("controller"), admin),
        metrics,
    ]);
    [
        budget("controller", &values.controller),
        budget("gateway", &values.gateway.workload),
        policy("controller", json!([metrics])),
        policy("gateway", gateway),
    ]
}

fn controller(values: &Values) -> Value {
    let identity = &values.identity;
    let mut flags = vec![
        format!("--leaf-lifetime={}", identity.leaf_lifetime),
        format!("--leaf-renewal={}", identity.leaf_renewal),
    ];
    if !identity.issuer_secret.is_empty() {
        flags.push(format!("--issuer-secret={}", identity.issuer_secret));
    }
    let container = container("controller", values, &values.controller, flags);
    deployment("controller", values, &values.controller, json!({"containers": [container]}))
}

fn gateway(values: &Values) -> Value {
    let gateway = &values.gateway;
    let mut flags = vec![
        format!("--drain={}s", gateway.drain_seconds),
        format!("--buffer-budget={}", gateway.buffer_budget),
    ];
    if gateway.threads != 0 {
        flags.push(format!("--threads={}", gateway.threads));
    }
    // Left out at their defaults, so that an image from before these flags still starts.
    if gateway.eviction_drain_seconds != values::eviction_drain_seconds() {
        flags.push(format!("--eviction-drain={}s", gateway.eviction_drain_seconds));
    }
    if gateway.resume_seconds != values::resume_seconds() {
        flags.push(format!("--resume={}s", gateway.resume_seconds));
    }
    let mut container = container("gateway", values, &gateway.workload, flags);
    container["livenessProbe"]["terminationGracePeriodSeconds"] = FROZEN_GRACE_SECONDS.into();
    if let Some(ports) = container["ports"].as_array_mut() {
        ports.push(json!({"name": "tunnel", "containerPort": keys::GATEWAY_PORT}));
    }
    let pod = json!({
        "containers": [container],
        // As PID 1, a frozen gateway would ignore the signal of its own watchdog.
        "shareProcessNamespace": true,
        "readinessGates": [{"conditionType": keys::LISTED_CONDITION}],
        "terminationGracePeriodSeconds": UNLISTING_SECONDS + gateway.drain_seconds,
    });
    deployment("gateway", values, &gateway.workload, pod)
}

fn deployment(component: &str, values: &Values, workload: &Workload, own: Value) -> Value {
    let selector = json!({"matchLabels": labels(component)});
    let spread = match workload.topology_spread_constraints.as_slice() {
        [] => json!(["kubernetes.io/hostname", "topology.kubernetes.io/zone"].map(|key| json!({
            "topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": selector, "matchLabelKeys": ["pod-template-hash"],
        }))),
        chosen => json!(chosen),
    };
    let pull_secrets = values.image_pull_secrets.iter().map(|secret| json!({"name": secret.name}));
    let mut pod = json!({
        "serviceAccountName": format!("farside-{component}"),
        "enableServiceLinks": false,
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "topologySpreadConstraints": spread,
        "imagePullSecrets": if_set(pull_secrets.collect()),
        "nodeSelector": if_set(json!(workload.node_selector)),
        "tolerations": if_set(json!(workload.tolerations)),
        "affinity": if_set(json!(workload.affinity)),
        "priorityClassName": if_set(json!(workload.priority_class_name)),
    });
    overlay(&mut pod, own);
    let mut metadata = json!({
        "labels": {"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"},
        "annotations": {
            "linkerd.io/inject": "disabled",
            "prometheus.io/scrape": "true",
            "prometheus.io/port": keys::ADMIN_PORT.to_string(),
        },
    });
    let chosen = json!({"labels": workload.pod_labels, "annotations": workload.pod_annotations});
    overlay(&mut metadata, chosen);
    overlay(&mut metadata["labels"], labels(component));
    let spec = json!({
        "replicas": workload.replicas,
        "selector": selector,
        // Each step of a gateway's rollout rewrites every slice, so all new pods start at once.
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "100%"},
        },
        "template": {"metadata": metadata, "spec": without_nulls(pod)},
    });
    part("apps/v1", "Deployment", component, spec)
}

fn container(component: &str, values: &Values, workload: &Workload, flags: Vec<String>) -> Value {
    let common = [
        component.to_owned(),
        format!("--cluster-name={}", values.cluster_name),
        format!("--cluster-domain={}", values.cluster_domain),
        format!("--log-level={}", values.log_level),
        format!("--log-format={}", values.log_format),
    ];
    // A pod that is only slow must not leave every slice: that costs a write for each mirror.
    let probe = |path, period| {
        let get = json!({"path": path, "port": "admin"});
        json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 3, "failureThreshold": 5})
    };
    without_nulls(json!({
        "name": component,
        "image": values.image,
        "imagePullPolicy": values.image_pull_policy,
        "args": common.into_iter().chain(flags).collect::<Vec<_>>(),
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": [{"name": "admin", "containerPort": keys::ADMIN_PORT}],
        "readinessProbe": probe("/ready", 1),
        "livenessProbe": probe("/live", 10),
        "resources": if_set(json!(workload.resources)),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    }))
}

/// An object that is named and labelled after a component.
fn part(api_version: &str, kind: &str, component: &str, spec: Value) -> Value {
    let content = json!({"metadata": {"labels": labels(component)}, "spec": spec});
    objects::new(api_version, kind, &format!("farside-{component}"), content)
}

fn labels(component: &str) -> Value {
    json!({keys::APP_NAME: "farside", keys::APP_COMPONENT: component})
}

/// Null in place of an empty string, list or map.
fn if_set(value: Value) -> Value {
    if [json!(""), json!([]), json!({})].contains(&value) { Value::Null } else { value }
}
