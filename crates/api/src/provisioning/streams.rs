//! The streams that a provisioner dials back to its site.

use crate::content::{Upload, UploadOptions};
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
    /// Read the rest of a file, convert it, store it durably as the image, then reply. A failure is replied at once.
    Upload(UploadJob),
    /// Reply with where the image's upload stands.
    AskUpload { image: Uuid },
    /// Reply, then write the image's raw bytes, plain or as sparse frames.
    Download { image: Uuid, sparse: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UploadJob {
    pub image: Uuid,
    /// So many plain bytes follow, or else sparse frames.
    pub bytes: Option<u64>,
    /// The largest disk that the file may hold, in bytes.
    pub max_size: Option<u64>,
    pub options: UploadOptions,
    /// Its file systems are never to be read, so its system stays unknown.
    #[serde(default)]
    pub uninspected: bool,
}

/// A `reason` is shown to the tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum StreamReply {
    /// `size` is the disk's in bytes, or zero for a tunnel.
    Done {
        size: u64,
    },
    /// An upload has become a disk. `sha256` is the uploaded file's.
    Stored {
        size: u64,
        sha256: Option<String>,
        system: rackshare_facts::System,
    },
    Upload(Upload),
    /// Another try may work, and what has arrived of an upload is kept.
    Later {
        reason: String,
    },
    /// The request was wrong, but what has arrived of an upload is kept.
    Refused {
        reason: String,
    },
    /// For good. An upload's image is to be deleted.
    Failed {
        reason: String,
    },
}
