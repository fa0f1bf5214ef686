//! The catalog stream, version 1: one JSON object to a line, from the exporter to the follower.
//!
//! ```text
//! {"hello":{"version":1,"time":"2026-01-01T00:00:00Z","peer":{"clusterDomain":"cluster.local"}}}
//! {"snapshot":{"services":1}}                     that many `put` lines follow, and make it whole
//! {"put":{"namespace":"db","name":"mongo"}}
//! {"remove":{"namespace":"db","name":"mongo"}}
//! {"refuse":{"reason":"CatalogTooLarge"}}         the last line
//! ```
//!
//! Unknown fields, and so unknown messages, are ignored; `version` rises only if that is not
//! enough. The tunnel underneath carries the heartbeat. A clean end asks the follower to reconnect.

mod decode;
mod send;
#[cfg(test)]
mod tests;

use farside_model::catalog::{MAX_CATALOG_BYTES, MAX_SERVICES, PeerInfo};
use farside_model::{ExportedService, ObjectKey, Problem, Reason};
use serde::{Deserialize, Serialize};

pub use self::decode::Decoder;
pub use self::send::send;

const VERSION: u32 = 1;
pub(crate) const MAX_ENTRY_BYTES: usize = 2 << 20;
/// Leaves room for what surrounds an entry.
const MAX_LINE_BYTES: usize = MAX_ENTRY_BYTES + (4 << 10);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Message {
    #[serde(skip_serializing_if = "Option::is_none")]
    hello: Option<Hello>,
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<Snapshot>,
    /// Written from the index's JSON.
    #[serde(skip_serializing)]
    put: Option<ExportedService>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remove: Option<ObjectKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refuse: Option<Problem>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Hello {
    version: u32,
    time: Option<jiff::Timestamp>,
    peer: PeerInfo,
}

#[derive(Serialize, Deserialize)]
struct Snapshot {
    services: usize,
}

pub(crate) fn too_large() -> Problem {
    let message = format!(
        "the peer exports more than {MAX_SERVICES} Services, or more than {} MiB of catalog, \
             to this cluster",
        MAX_CATALOG_BYTES >> 20
    );
    Problem::of(Reason::CatalogTooLarge, message)
}
