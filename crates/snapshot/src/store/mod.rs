//! Where checkpoints are kept. A store is rooted at one task's own part.

mod folder;
mod keys;
mod s3;
mod trial;

use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use afloat_model::{ids::TaskId, protocol::S3Location};
pub use aws_credential_types::provider::SharedCredentialsProvider as Keys;
pub use folder::{FolderStore, bypass_cache};
pub use keys::{ambient_keys, keys_from_file};
pub use s3::S3Store;
pub use trial::{Access, try_prefix};

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub key: String,
    pub len: u64,
}

/// A missing or short object is [`Error::Damaged`]. Any doubt about the store itself is [`Error::Store`].
pub trait Store: Send + Sync {
    /// Writes a new object, which is durable after the next [`Store::sync`].
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()>;

    fn sync(&self) -> Result<()>;

    /// Writes an object that appears whole or not at all, and is durable on return.
    fn publish(&self, key: &str, bytes: &[u8]) -> Result<()>;

    fn get(&self, key: &str) -> Result<Vec<u8>>;

    /// Reads into `scratch`, which is page-aligned and two pages longer than the range.
    fn read<'a>(&self, key: &str, range: Range<u64>, scratch: &'a mut [u8]) -> Result<&'a [u8]>;

    /// Every object below a folder, or below the root for "".
    fn list(&self, folder: &str) -> Result<Vec<Object>>;

    /// Deleting what does not exist is no error.
    fn delete(&self, key: &str) -> Result<()>;

    fn delete_all(&self) -> Result<()>;

    /// How many requests at once it takes to use the store's whole bandwidth.
    fn parallelism(&self) -> usize;
}

/// The file that opcenter makes in its `shared` store, and by which hosts know that they have that store mounted.
pub fn shared_marker(root: &Path, deployment: &str) -> PathBuf {
    root.join(format!(".afloat-{deployment}"))
}

pub fn open_shared(root: &Path, deployment: &str, task: &TaskId) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(FolderStore::marked_by(shared_marker(root, deployment), root, task.as_str())?))
}

/// For a volume that the caller has mounted.
pub fn open_mounted(root: &Path, task: &TaskId) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(FolderStore::open(root, task.as_str())?))
}

pub fn open_s3(location: &S3Location, task: &TaskId, keys: Keys) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(S3Store::open(location, task, keys)?))
}

fn missing(key: &str) -> Error {
    Error::Damaged(format!("{key} is missing from the store"))
}

fn cut_short(key: &str) -> Error {
    Error::Damaged(format!("{key} is shorter than it was written"))
}
