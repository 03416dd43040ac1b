//! The streams that a provisioner dials back to its site.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

/// A request to dial back with a stream, which the site splices to a user. Sent once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StreamOrder {
    pub id: Uuid,
    pub job: StreamJob,
}

/// On each stream the provisioner writes one [`StreamReply`], as a line of JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum StreamJob {
    /// Connect to port 22 of the export's node, reply, then relay both ways.
    Tunnel { export: Uuid },
    /// Read exactly `bytes` of a raw or qcow2 file, store it durably as `image`, then reply. A failure is replied
    /// at once.
    Upload { image: Uuid, bytes: u64 },
    /// Reply, then write the image's raw bytes.
    Download { image: Uuid },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum StreamReply {
    /// `size` is the disk's in bytes, or zero for a tunnel.
    Done { size: u64 },
    /// `reason` is shown to the tenant.
    Failed { reason: String },
}
