//! Takes a tree into a session.

use std::{
    collections::HashMap,
    fs::{self, Metadata},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::Path,
};

use walkdir::{DirEntry, WalkDir};

use super::{FileRange, Files, Tree};
use crate::{
    Error, Interrupt, Result,
    catalog::{Blob, Entry, EntryKind},
    write::Session,
};

impl Tree {
    /// The job must be frozen.
    pub fn capture(&self, session: &mut Session<'_>, interrupt: Interrupt<'_>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut first_names = HashMap::new();
        let mut ranges = Vec::new();
        for found in WalkDir::new(&self.root).min_depth(1) {
            let found = found.map_err(Error::at(&self.root))?;
            let metadata = found.metadata().map_err(Error::at(found.path()))?;
            let entry = describe(&self.root, &found, &metadata, &mut first_names).map_err(Error::at(found.path()))?;
            if entry.blob().is_some() {
                ranges.push(FileRange::whole(self.relative(&found), metadata.len()));
            }
            entries.push(entry);
        }
        let blobs = Files::new(&self.root, ranges)?.ingest(session, interrupt)?;
        for (entry, blob) in entries.iter_mut().filter(|entry| entry.blob().is_some()).zip(blobs) {
            entry.kind = EntryKind::File(blob);
        }
        Ok(entries)
    }

    /// The files of a running job, in whatever state they are. Those that go while they are read are passed over.
    pub fn files(&self) -> Result<Files> {
        let whole = |found: DirEntry| {
            let metadata = found.metadata().ok().filter(|metadata| metadata.is_file())?;
            Some(FileRange::whole(self.relative(&found), metadata.len()))
        };
        let ranges = WalkDir::new(&self.root).into_iter().flatten().filter_map(whole).collect();
        Ok(Files::new(&self.root, ranges)?.while_changing())
    }

    fn relative<'a>(&self, found: &'a DirEntry) -> &'a Path {
        found.path().strip_prefix(&self.root).unwrap_or(found.path())
    }
}

fn describe(
    root: &Path,
    found: &DirEntry,
    metadata: &Metadata,
    first_names: &mut HashMap<u64, Vec<u8>>,
) -> std::io::Result<Entry> {
    let path = found.path().strip_prefix(root).unwrap_or(found.path()).as_os_str().as_bytes().to_vec();
    let linked = !metadata.is_dir() && metadata.nlink() > 1;
    let first_name = linked.then(|| first_names.entry(metadata.ino()).or_insert_with(|| path.clone()));
    let kind = match first_name {
        Some(first) if *first != path => EntryKind::HardLink { to: first.clone() },
        _ if metadata.is_dir() => EntryKind::Folder,
        _ if metadata.is_file() => EntryKind::File(Blob::default()),
        _ if metadata.is_symlink() => {
            EntryKind::Symlink { target: fs::read_link(found.path())?.into_os_string().into_vec() }
        }
        _ => EntryKind::Special { device: metadata.rdev() },
    };
    let mut xattrs = Vec::new();
    for name in xattr::list(found.path())? {
        xattrs.extend(xattr::get(found.path(), &name)?.map(|value| (name.into_vec(), value)));
    }
    Ok(Entry {
        path,
        kind,
        mode: metadata.mode(),
        uid: metadata.uid(),
        gid: metadata.gid(),
        modified: (metadata.mtime(), metadata.mtime_nsec()),
        accessed: (metadata.atime(), metadata.atime_nsec()),
        xattrs,
    })
}
