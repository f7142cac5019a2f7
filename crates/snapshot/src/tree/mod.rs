//! A tree of files of every kind, with owners, modes, times and extended attributes.
//!
//! It holds `/dev/shm`, and in format 1 all of a job's files. Each is read whole each time, since a tmpfs notes no
//! writes through a mapping.

mod restore;
mod scan;
mod source;

use std::path::PathBuf;

pub use source::{FileRange, Files};

pub struct Tree {
    root: PathBuf,
}

impl Tree {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }
}
