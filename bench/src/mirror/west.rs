//! The exported Services. Their endpoints are written by hand, so no kubelet is in the way.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use farside_e2e::{Value, items, json};
use futures::TryStreamExt;

use super::api::{Api, for_each};
use super::{NAMESPACES, PODS, SMALL, name, namespace};

/// Lets the link's selector choose how many are imported.
pub const SIZE_LABEL: &str = "size";

pub struct West {
    api: Api,
    added: HashMap<usize, usize>,
    /// Whether east's roots have v1 Endpoints and no slices.
    endpoints_roots: bool,
}

impl West {
    pub fn new(api: Api) -> Self {
        Self { api, added: HashMap::new(), endpoints_roots: false }
    }

    pub fn with_endpoints_roots(api: Api) -> Self {
        Self { endpoints_roots: true, ..Self::new(api) }
    }

    pub async fn create(&self, services: usize) -> Result<()> {
        for_each(services, 16, async |index| {
            let (namespace, name) = (namespace(index), name(index));
            let spec = json!({"clusterIP": "None", "ports": [{"name": "db", "port": 5432}]});
            let labels = json!({"app": name, SIZE_LABEL: if index < SMALL { "small" } else { "large" }});
            self.api.create(&namespace, "services", &json!({"metadata": {"name": name, "labels": labels}, "spec": spec})).await?;
            let slice = json!({
                "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
                "addressType": "IPv4", "ports": [{"name": "db", "port": 5432}], "endpoints": endpoints(index, PODS),
            });
            self.api.create(&namespace, "endpointslices", &slice).await.map(drop)
        })
        .await
    }

    pub async fn export(&self, services: usize) -> Result<()> {
        let label = json!({"metadata": {"labels": {"farside.dev/exported": "true"}}});
        for_each(services, 16, async |i| {
            self.api.patch(&namespace(i), "services", &name(i), label.clone()).await
        })
        .await
    }

    /// The time from sending the change to west until a watch of east's root shows the pod.
    pub async fn add_pod(&mut self, service: usize, east: &Api) -> Result<Duration> {
        let pods = self.added.entry(service).or_insert(PODS);
        let hostname = format!("{}-{pods}", name(service));
        *pods += 1;
        let patch = json!({"endpoints": endpoints(service, *pods)});
        let (kind, labels, list) = match self.endpoints_roots {
            false => (
                "endpointslices",
                format!("kubernetes.io/service-name={}-west", name(service)),
                "/endpoints",
            ),
            true => ("endpoints", format!("app={}", name(service)), "/subsets/0/addresses"),
        };
        let states = east.watch(&namespace(service), kind, &labels).await?;
        let lists_it = |root: &Value| items(root, list).iter().any(|e| e["hostname"] == hostname);
        let mut listed = pin!(states.try_filter(|slice| std::future::ready(lists_it(slice))));
        let started = Instant::now();
        self.api.patch(&namespace(service), "endpointslices", &name(service), patch).await?;
        listed.try_next().await?.context("the root never listed the pod")?;
        Ok(started.elapsed())
    }

    pub async fn make_unready(&self, service: usize) -> Result<()> {
        let mut endpoints = endpoints(service, self.added.get(&service).copied().unwrap_or(PODS));
        endpoints[0]["conditions"] = json!({"ready": false});
        self.api
            .patch(
                &namespace(service),
                "endpointslices",
                &name(service),
                json!({"endpoints": endpoints}),
            )
            .await
    }

    pub async fn clear(&self, services: usize) -> Result<()> {
        for_each(services, 16, async |i| {
            self.api.delete(&namespace(i), "services", &name(i)).await
        })
        .await?;
        for_each(NAMESPACES, 4, async |i| {
            self.api.delete_all(&namespace(i), "endpointslices").await
        })
        .await
    }
}

fn endpoints(service: usize, pods: usize) -> Vec<Value> {
    let endpoint = |pod| {
        let address = format!("10.{}.{}.{}", 200 + pod, service / 250, service % 250 + 1);
        json!({"hostname": format!("{}-{pod}", name(service)), "addresses": [address]})
    };
    (0..pods).map(endpoint).collect()
}
