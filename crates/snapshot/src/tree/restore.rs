//! Lays a checkpoint's files out again.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, lchown, symlink},
    },
    path::{Component, Path, PathBuf},
};

use nix::{
    fcntl::AT_FDCWD,
    sys::{
        stat::{Mode, SFlag, UtimensatFlags, mknod, utimensat},
        time::TimeSpec,
    },
};

use super::Tree;
use crate::{
    Error, Interrupt, Result,
    catalog::{Blob, Entry, EntryKind},
    read::Snapshot,
};

impl Tree {
    /// The tree may already have some of the folders, and empty files, and must have nothing else.
    pub fn restore(&self, snapshot: &Snapshot, interrupt: Interrupt<'_>) -> Result<()> {
        self.lay_out(snapshot, |files| snapshot.write_files(files, interrupt))
    }

    /// Each file has its length, and is one hole.
    pub fn restore_without_data(&self, snapshot: &Snapshot) -> Result<()> {
        let make = |(path, blob): &(&PathBuf, &Blob)| {
            fs::File::create(path).and_then(|file| file.set_len(blob.len)).map_err(Error::at(path))
        };
        self.lay_out(snapshot, |files| files.iter().try_for_each(make))
    }

    fn lay_out(&self, snapshot: &Snapshot, write_files: impl FnOnce(&[(&PathBuf, &Blob)]) -> Result<()>) -> Result<()> {
        let entries = &snapshot.contents().files;
        let paths = entries.iter().map(|entry| self.resolve(&entry.path)).collect::<Result<Vec<_>>>()?;
        let located = || paths.iter().zip(entries);
        for (path, _) in located().filter(|(_, entry)| entry.kind == EntryKind::Folder) {
            fs::create_dir_all(path).map_err(Error::at(path))?;
        }
        let files: Vec<_> = located().filter_map(|(path, entry)| Some((path, entry.blob()?))).collect();
        write_files(&files)?;
        // Links come after all data, so that no write can follow one out of the tree.
        for (path, entry) in located() {
            let made = match &entry.kind {
                EntryKind::Folder | EntryKind::File(_) => Ok(()),
                EntryKind::Symlink { target } => symlink(OsStr::from_bytes(target), path),
                EntryKind::HardLink { to } => fs::hard_link(self.resolve(to)?, path),
                EntryKind::Special { device } => {
                    mknod(path, SFlag::from_bits_truncate(entry.mode), Mode::empty(), *device).map_err(io::Error::from)
                }
            };
            made.map_err(Error::at(path))?;
        }
        // Folders last, since filling one changes its times, and a default ACL would pass to what is made in it.
        located().rev().try_for_each(|(path, entry)| set_attributes(path, entry).map_err(Error::at(path)))
    }

    fn resolve(&self, path: &[u8]) -> Result<PathBuf> {
        let path = Path::new(OsStr::from_bytes(path));
        if path.components().all(|part| matches!(part, Component::Normal(_))) {
            Ok(self.root.join(path))
        } else {
            Err(Error::Damaged(format!("the catalog names {}, outside the job's files", path.display())))
        }
    }
}

/// In this order, because a change of owner clears set-user-ID bits and capabilities.
fn set_attributes(path: &Path, entry: &Entry) -> io::Result<()> {
    lchown(path, Some(entry.uid), Some(entry.gid))?;
    if SFlag::from_bits_truncate(entry.mode) & SFlag::S_IFMT != SFlag::S_IFLNK {
        fs::set_permissions(path, Permissions::from_mode(entry.mode))?;
    }
    entry.xattrs.iter().try_for_each(|(name, value)| xattr::set(path, OsStr::from_bytes(name), value))?;
    let time = |(seconds, nanoseconds): (i64, i64)| TimeSpec::new(seconds, nanoseconds);
    Ok(utimensat(AT_FDCWD, path, &time(entry.accessed), &time(entry.modified), UtimensatFlags::NoFollowSymlink)?)
}
