//! The value `image`, as one string or in parts.

use std::borrow::Cow;

use farside_runtime::VERSION;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

const REFERENCE: &str = r"^[-A-Za-z0-9_.:/@\[\]]*$";

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Image {
    Whole(String),
    Parts {
        repository: String,
        #[serde(default)]
        tag: String,
        #[serde(default)]
        digest: String,
    },
}

impl Image {
    /// With neither a tag nor a digest, the tag is this release's version.
    pub fn reference(&self) -> String {
        match self {
            Self::Whole(reference) => reference.clone(),
            Self::Parts { repository, tag, digest } => match (tag.as_str(), digest.as_str()) {
                ("", "") => format!("{repository}:{VERSION}"),
                (tag, "") => format!("{repository}:{tag}"),
                ("", digest) => format!("{repository}@{digest}"),
                (tag, digest) => format!("{repository}:{tag}@{digest}"),
            },
        }
    }
}

impl Default for Image {
    fn default() -> Self {
        Self::Whole(String::new())
    }
}

/// One schema with several types, since a mistake under `anyOf` gets a poor message.
impl JsonSchema for Image {
    fn schema_name() -> Cow<'static, str> {
        "Image".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "object", "null"],
            "pattern": REFERENCE,
            "required": ["repository"],
            "additionalProperties": false,
            "properties": {
                "repository": {"type": "string", "minLength": 1, "pattern": REFERENCE},
                "tag": {"type": "string", "pattern": "^[-A-Za-z0-9_.]{0,128}$"},
                "digest": {"type": "string", "pattern": "^([a-z0-9]+:[0-9a-f]{32,})?$"},
            },
        })
    }
}
