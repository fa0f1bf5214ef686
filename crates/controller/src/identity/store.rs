//! The Secrets and ConfigMaps that the identity lives in. Reads are never cached.

use std::fmt::Debug;

use farside_model::{Problem, Reason, keys};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

pub struct Store {
    pub secrets: Api<Secret>,
    pub config_maps: Api<ConfigMap>,
}

impl Store {
    pub fn new(client: kube::Client) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), farside_runtime::namespace()),
            config_maps: Api::namespaced(client, farside_runtime::namespace()),
        }
    }

    pub async fn secret(&self, name: &str) -> Result<Option<Secret>, Problem> {
        self.secrets.get_opt(name).await.map_err(|error| failed("read", name, &error))
    }

    pub async fn put_secret(&self, secret: Secret) -> Result<Secret, Problem> {
        put(&self.secrets, secret).await
    }

    pub async fn has_roots(&self) -> Result<bool, Problem> {
        let data = self.config_map(keys::ROOTS_CONFIG_MAP).await?.and_then(|map| map.data);
        Ok(data.is_some_and(|data| data.contains_key(keys::ROOTS_KEY)))
    }

    /// Sets one key of a ConfigMap, and returns whether that took a write.
    pub async fn publish(&self, name: &str, key: &str, value: String) -> Result<bool, Problem> {
        let fresh = || ConfigMap { metadata: metadata(name), ..ConfigMap::default() };
        let mut map = self.config_map(name).await?.unwrap_or_else(fresh);
        let data = map.data.get_or_insert_default();
        if data.get(key) == Some(&value) {
            return Ok(false);
        }
        data.insert(key.to_owned(), value);
        put(&self.config_maps, map).await.map(|_| true)
    }

    async fn config_map(&self, name: &str) -> Result<Option<ConfigMap>, Problem> {
        self.config_maps.get_opt(name).await.map_err(|error| failed("read", name, &error))
    }
}

pub fn tls_secret(name: &str) -> Secret {
    Secret {
        metadata: metadata(name),
        type_: Some("kubernetes.io/tls".into()),
        ..Secret::default()
    }
}

/// Empty if absent.
pub fn field<'a>(secret: &'a Secret, key: &str) -> &'a [u8] {
    secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[], |value| &value.0)
}

pub fn set_field(secret: &mut Secret, key: &str, value: String) {
    secret.data.get_or_insert_default().insert(key.to_owned(), ByteString(value.into_bytes()));
}

pub fn timed_out() -> Problem {
    Problem::of(Reason::CertificatesNotStored, "the API server did not answer in time")
}

/// A create or a versioned update, so that of two writers one fails.
async fn put<K>(api: &Api<K>, object: K) -> Result<K, Problem>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let (name, params) = (object.name_any(), PostParams::default());
    let written = match object.resource_version() {
        Some(_) => api.replace(&name, &params, &object).await,
        None => api.create(&params, &object).await,
    };
    written.map_err(|error| failed("write", &name, &error))
}

fn metadata(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some([(keys::APP_NAME.to_owned(), keys::MANAGER.to_owned())].into()),
        ..ObjectMeta::default()
    }
}

fn failed(verb: &str, name: &str, error: &kube::Error) -> Problem {
    let cause = farside_runtime::describe(error);
    let message = format!("the controller cannot {verb} {name}: {cause}");
    Problem::of(Reason::CertificatesNotStored, message)
}
