//! The checkpoint format, the engine that writes and reads it, and the stores that hold it.
//!
//! Memory and files are cut into pages, which are found by content. `docs/internals/checkpoint-format.md` has the layout.

pub mod blocks;
mod buffer;
pub mod catalog;
mod codec;
mod hash;
mod index;
mod keys;
pub mod manifest;
pub mod read;
pub mod retention;
pub mod seal;
pub mod store;
pub mod tree;
pub mod write;

use std::sync::Arc;

use afloat_model::checkpoint::CheckpointKey;
pub use buffer::Buffer;
pub use hash::Secret;
use parking_lot::RwLock;

use crate::{index::Index, seal::Seal, store::Store};

pub const PAGE: usize = 4096;
/// Pages that are compressed, read and verified together.
pub const CHUNK_PAGES: usize = 64;
const CHUNK: usize = CHUNK_PAGES * PAGE;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Data that should be in the store is missing or wrong. Trying again will not help.
    #[error("{0}")]
    Damaged(String),
    /// The store did not do as asked, which says nothing about the data in it.
    #[error("the checkpoint store failed: {0}")]
    Store(String),
    #[error("the checkpoint has {0}, which is newer than this agent")]
    TooNew(String),
    #[error("it was called off")]
    Interrupted,
    #[error("{what}: {source}")]
    Local { what: String, source: std::io::Error },
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// For `map_err`, on an error of the host's own files.
    pub fn at<E: Into<std::io::Error>>(path: &std::path::Path) -> impl FnOnce(E) -> Self {
        move |source| Self::Local { what: path.display().to_string(), source: source.into() }
    }
}

/// Tells long work that it is no longer wanted.
pub type Interrupt<'a> = &'a (dyn Fn() -> bool + Sync);

/// One attempt's view of its task's checkpoints: which pages the store has, and where.
pub struct Engine {
    store: Arc<dyn Store>,
    generation: u32,
    seal: Seal,
    secret: Secret,
    index: RwLock<Index>,
}

impl Engine {
    /// For a job that starts from nothing. A restored job gets its engine from [`read::Snapshot`].
    pub fn new(store: Arc<dyn Store>, generation: u32, key: &CheckpointKey) -> Self {
        Self { store, generation, seal: Seal::new(key), secret: Secret::random(), index: RwLock::default() }
    }

    /// Whether storing this page would cost a write.
    pub fn lacks(&self, page: &[u8]) -> bool {
        !hash::is_zero(page) && self.index.read().find(self.secret.hash(page), None).is_none()
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(32)
}

/// Runs the work once per item, each on a thread. Returns the first error that is not just a reaction to another.
fn in_parallel<I: Send, T: Send>(
    items: impl Iterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let mut results: Vec<Result<T>> = std::thread::scope(|scope| {
        let threads: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        let finish = |thread: std::thread::ScopedJoinHandle<'_, _>| thread.join();
        threads
            .into_iter()
            .map(|thread| finish(thread).unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    results.sort_by_key(|result| matches!(result, Err(Error::Interrupted)));
    results.into_iter().collect()
}
