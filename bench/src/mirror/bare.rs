//! The limit: a client that does nothing but create the objects that farside made.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use farside_e2e::{EAST, Value, json, text};

use super::api::{Api, for_each};
use super::{NAMESPACES, name, namespace};

/// The objects of the first Service's mirror, as JSON, with their kinds.
pub struct Template(Vec<(&'static str, String)>);

impl Template {
    pub async fn read(api: &Api, count: usize) -> Result<Self> {
        let mut objects = Vec::new();
        for kind in ["services", "endpointslices", "endpoints"] {
            for mut object in api.list(&namespace(0), kind).await? {
                let meta = &object["metadata"];
                if !text(meta, "/name")?.starts_with(&name(0)) {
                    continue;
                }
                let kept = ["name", "labels", "annotations", "ownerReferences"]
                    .map(|key| (key.to_owned(), meta[key].clone()));
                object["metadata"] = Value::Object(kept.into_iter().collect());
                if kind == "services" && object["spec"]["clusterIP"] != "None" {
                    (object["spec"]["clusterIP"], object["spec"]["clusterIPs"]) =
                        (Value::Null, Value::Null);
                }
                objects.push((kind, object.to_string()));
            }
        }
        ensure!(objects.len() == count, "farside made {} objects for one Service", objects.len());
        Ok(Self(objects))
    }

    /// Creates the mirrors of this many Services, and deletes them again off the clock.
    pub async fn create(&self, api: &Api, services: usize, concurrency: usize) -> Result<Duration> {
        // Linkerd's objects have no owners, and there is no such link then.
        let link = EAST.get("clusterlink/west").unwrap_or_default()["metadata"]["uid"].clone();
        let started = Instant::now();
        for_each(services, concurrency, async |service| {
            let mut owners = json!({"west": link});
            for (kind, mut object) in self.objects(service)? {
                if let Some(owner) = object.pointer_mut("/metadata/ownerReferences/0") {
                    owner["uid"] = owners[text(owner, "/name")?].clone();
                }
                let made = api.create(&namespace(service), kind, &object).await?;
                if kind == "services" {
                    owners[text(&made, "/metadata/name")?] = made["metadata"]["uid"].clone();
                }
            }
            Ok(())
        })
        .await?;
        let time = started.elapsed();
        for kind in ["endpointslices", "endpoints", "services"] {
            for_each(NAMESPACES, NAMESPACES, async |index| {
                api.delete_all(&namespace(index), kind).await
            })
            .await?;
        }
        Ok(time)
    }

    /// The time to create one ClusterIP Service.
    pub async fn create_one(&self, api: &Api, index: usize) -> Result<Duration> {
        let service = json!({"metadata": {"name": "bare"}, "spec": {"ports": [{"name": "db", "port": 5432}]}});
        // The limit must not include a handshake: the last watch has used up a connection.
        api.list(&namespace(index), "secrets").await?;
        let started = Instant::now();
        api.create(&namespace(index), "services", &service).await?;
        let time = started.elapsed();
        api.delete(&namespace(index), "services", "bare").await?;
        tokio::time::sleep(Duration::from_millis(20)).await;
        Ok(time)
    }

    fn objects(&self, service: usize) -> Result<Vec<(&'static str, Value)>> {
        let renamed = |json: &str| {
            json.replace(&name(0), &name(service)).replace(&namespace(0), &namespace(service))
        };
        self.0
            .iter()
            .map(|(kind, json)| Ok((*kind, serde_json::from_str(&renamed(json))?)))
            .collect()
    }
}
