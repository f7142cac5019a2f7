//! Takes a tree into a session.

use std::{
    collections::HashMap,
    fs::{self, Metadata},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::Path,
    time::{Duration, SystemTime},
};

use walkdir::{DirEntry, WalkDir};

use super::{FileRange, Files, Identity, Mapped, Tree, identify};
use crate::{
    Error, Interrupt, Result,
    catalog::{Blob, Entry, EntryKind},
    write::Session,
};

/// File times come from a coarse clock, so a file changed this recently could change again and keep its time.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// These tie an overlay's upper files to one host's lower layer, and the overlay does without them.
const HOST_BOUND_XATTRS: [&[u8]; 3] = [b"trusted.overlay.origin", b"trusted.overlay.impure", b"trusted.overlay.uuid"];

impl Tree {
    /// The job must be frozen.
    pub fn capture(
        &mut self,
        session: &mut Session<'_>,
        mapped: &Mapped,
        interrupt: Interrupt<'_>,
    ) -> Result<Vec<Entry>> {
        let settled = (SystemTime::now() - CLOCK_TICK).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let settled = (settled.as_secs() as i64, i64::from(settled.subsec_nanos()));
        let own_device = fs::metadata(&self.root).map_err(Error::at(&self.root))?.dev();
        let (mut entries, mut first_names) = (Vec::new(), HashMap::new());
        let (mut changed, mut ranges, mut trusted) = (Vec::new(), Vec::new(), Vec::new());
        for found in WalkDir::new(&self.root).min_depth(1) {
            let found = found.map_err(Error::at(&self.root))?;
            let metadata = found.metadata().map_err(Error::at(found.path()))?;
            let mut entry =
                describe(&self.root, &found, &metadata, &mut first_names).map_err(Error::at(found.path()))?;
            if let EntryKind::File(blob) = &mut entry.kind {
                let (identity, version) = identify(&metadata);
                let is_mapped = mapped.inodes.contains(&metadata.ino()) || mapped.names.contains(found.file_name());
                // A tmpfs inside the tree never notes writes through a mapping.
                if !is_mapped && metadata.dev() == own_device && version.changed < settled {
                    trusted.push((entries.len(), identity, version));
                }
                match self.unchanged(&metadata) {
                    Some(known) => *blob = known.clone(),
                    None => {
                        changed.push(entries.len());
                        ranges.push(FileRange::whole(self.relative(&found), metadata.len()));
                    }
                }
            }
            entries.push(entry);
        }

        let blobs = Files::new(&self.root, ranges)?.ingest(session, interrupt)?;
        for (position, blob) in changed.into_iter().zip(blobs) {
            entries[position].kind = EntryKind::File(blob);
        }
        let remember =
            |(at, identity, version): (usize, _, _)| Some((identity, (version, entries[at].blob()?.clone())));
        self.known = trusted.into_iter().filter_map(remember).collect();
        Ok(entries)
    }

    /// Takes in the changed files of a running job, whatever state they are in. Returns the blobs of all its files.
    pub fn copy_ahead(&self, session: &mut Session<'_>, interrupt: Interrupt<'_>) -> Result<Vec<Blob>> {
        let mut blobs = self.changed_files()?.ingest(session, interrupt)?;
        blobs.extend(self.known.values().map(|(_, blob)| blob.clone()));
        Ok(blobs)
    }

    /// The files that the next checkpoint would read. Those that go while they are read are passed over.
    pub fn changed_files(&self) -> Result<Files> {
        let changed = |found: DirEntry| {
            let metadata = found.metadata().ok().filter(|metadata| metadata.is_file())?;
            self.unchanged(&metadata).is_none().then(|| FileRange::whole(self.relative(&found), metadata.len()))
        };
        let ranges = WalkDir::new(&self.root).into_iter().flatten().filter_map(changed).collect();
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
    first_names: &mut HashMap<Identity, Vec<u8>>,
) -> std::io::Result<Entry> {
    let path = found.path().strip_prefix(root).unwrap_or(found.path()).as_os_str().as_bytes().to_vec();
    let linked = !metadata.is_dir() && metadata.nlink() > 1;
    let first_name = linked.then(|| first_names.entry(identify(metadata).0).or_insert_with(|| path.clone()));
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
    for name in xattr::list(found.path())?.filter(|name| !HOST_BOUND_XATTRS.contains(&name.as_bytes())) {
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
