//! A job's files: every kind of file, with owners, modes, times and extended attributes.

mod restore;
mod scan;
mod source;

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

pub use source::{FileRange, Files};

use crate::catalog::Blob;

/// A folder tree, and what is known of its files from the last checkpoint, so that unchanged ones are not read again.
pub struct Tree {
    root: PathBuf,
    known: HashMap<Identity, (Version, Blob)>,
}

/// Files that the job has mapped shared. It can write to those without changing their times.
#[derive(Default)]
pub struct Mapped {
    pub inodes: HashSet<u64>,
    /// An overlay can show another inode number than its upper layer has.
    pub names: HashSet<OsString>,
}

type Identity = (u64, u64);

/// Unlike the modification time, the change time cannot be set back by the job.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    changed: (i64, i64),
    len: u64,
}

fn identify(metadata: &Metadata) -> (Identity, Version) {
    let version = Version { changed: (metadata.ctime(), metadata.ctime_nsec()), len: metadata.len() };
    ((metadata.dev(), metadata.ino()), version)
}

impl Tree {
    pub fn new(root: PathBuf) -> Self {
        Self { root, known: HashMap::new() }
    }

    /// Call before each session: the engine may give the numbers of chunks that it has forgotten to new ones.
    pub fn forget_what_the_store_lacks(&mut self, engine: &crate::Engine) {
        let index = engine.index.read();
        self.known.retain(|_, (_, blob)| index.has(blob));
    }

    fn unchanged(&self, metadata: &Metadata) -> Option<&Blob> {
        let (identity, version) = identify(metadata);
        self.known.get(&identity).filter(|(known, _)| *known == version).map(|(_, blob)| blob)
    }
}
