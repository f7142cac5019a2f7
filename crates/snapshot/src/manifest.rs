//! The small document that is written last, and whose presence makes a checkpoint exist.

use afloat_model::{
    checkpoint::{CheckpointInfo, OutputPosition},
    protocol::Exit,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Error, Result, Secret, hash::object_checksum, keys, store::Store};

pub const FORMAT_VERSION: u32 = 2;
const FORMAT_NAME: &str = "afloat-checkpoint";

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: String,
    version: u32,
    /// Of the exact text of `manifest`.
    xxh3_128: String,
    manifest: Box<RawValue>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub subject: Subject,
    pub machine: Machine,
    #[serde(flatten)]
    pub protection: Protection,
    pub catalog: CatalogReference,
    pub packs: Vec<Pack>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protection {
    /// Names the key with which the catalog and the chunks are sealed.
    KeyId(String),
    /// Format 1 is not sealed, and has the secret of its hashes here.
    Secret(Box<Secret>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Checkpoint(CheckpointInfo),
    /// How the job ended. Its catalog holds only the last output.
    Result(Exit),
}

impl Subject {
    pub fn output(&self) -> OutputPosition {
        match self {
            Self::Checkpoint(info) => info.output,
            Self::Result(exit) => exit.output,
        }
    }
}

/// Where the checkpoint was taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub architecture: String,
    /// The instruction set extensions that the job may have come to rely on.
    pub cpu_features: Vec<String>,
    pub kernel: String,
    pub criu: String,
    /// The digest of the job's OCI image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Those that the job had.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<afloat_model::gpu::Gpu>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CatalogReference {
    pub key: String,
    pub xxh3_128: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pack {
    pub key: String,
    pub len: u64,
}

impl Manifest {
    pub(crate) fn write(&self, store: &dyn Store, generation: u32) -> Result<u64> {
        let encode = || {
            let manifest = serde_json::value::to_raw_value(self)?;
            let xxh3_128 = object_checksum(manifest.get().as_bytes());
            serde_json::to_vec(&Envelope { format: FORMAT_NAME.into(), version: FORMAT_VERSION, xxh3_128, manifest })
        };
        let bytes =
            encode().map_err(|e| Error::Local { what: "cannot encode the manifest".into(), source: e.into() })?;
        let key = match &self.subject {
            Subject::Checkpoint(info) => keys::checkpoint(info.id),
            Subject::Result(_) => keys::result(generation),
        };
        store.publish(&key, &bytes)?;
        Ok(bytes.len() as u64)
    }

    pub(crate) fn read(store: &dyn Store, key: &str) -> Result<Self> {
        let damaged = || Error::Damaged(format!("the manifest {key} is damaged"));
        let envelope: Envelope = serde_json::from_slice(&store.get(key)?).map_err(|_| damaged())?;
        let text = envelope.manifest.get();
        if envelope.format != FORMAT_NAME || envelope.xxh3_128 != object_checksum(text.as_bytes()) {
            return Err(damaged());
        }
        if envelope.version > FORMAT_VERSION {
            return Err(Error::TooNew(format!("format version {}", envelope.version)));
        }
        // Its checksum holds, so it is as it was written.
        serde_json::from_str(text).map_err(|error| Error::TooNew(format!("a manifest with {error}")))
    }
}

/// The complete checkpoints newer than `after`, and the result, that one generation left in the store.
pub fn search(store: &dyn Store, generation: u32, after: u32) -> Result<(Vec<CheckpointInfo>, Option<Exit>)> {
    let (mut checkpoints, mut result) = (Vec::new(), None);
    for object in store.list(&keys::manifests(generation))? {
        let key = object.key;
        if key != keys::result(generation) && keys::checkpoint_of(&key).is_none_or(|id| id.number <= after) {
            continue;
        }
        match Manifest::read(store, &key).map(|manifest| manifest.subject) {
            Ok(Subject::Checkpoint(info)) => checkpoints.push(info),
            Ok(Subject::Result(exit)) => result = Some(exit),
            Err(Error::Damaged(_)) => {}
            Err(other) => return Err(other),
        }
    }
    Ok((checkpoints, result))
}
