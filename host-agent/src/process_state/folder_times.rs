//! Folders in which a deleted file is open. CRIU makes it there again and deletes it, which would show in their times.

use std::{collections::BTreeSet, ffi::OsString, fs::File, path::Path, time::SystemTime};

use afloat_linux::procfs;
use anyhow::Result;
use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};

use super::FrozenJob;
use crate::sandbox::Confined;

#[derive(Serialize, Deserialize)]
pub struct FolderTime {
    path: OsString,
    modified: SystemTime,
}

fn open(root: &Confined, folder: &Path) -> Option<File> {
    root.open(folder, OFlag::O_RDONLY | OFlag::O_DIRECTORY).ok().map(File::from)
}

/// One on a mount is left alone, since others may change it too.
pub fn note(job: &FrozenJob, is_mounted: impl Fn(&Path) -> bool) -> Result<Vec<FolderTime>> {
    let targets = job.descriptors.iter().map(|descriptor| &descriptor.target);
    let deleted = targets.filter(|path| procfs::is_deleted(path) && !is_mounted(path));
    let folders: BTreeSet<&Path> = deleted.filter_map(|path| path.parent()).collect();
    let root = job.root()?;
    let time_of = |folder: &Path| {
        let modified = open(&root, folder)?.metadata().ok()?.modified().ok()?;
        (modified >= SystemTime::UNIX_EPOCH).then(|| FolderTime { path: folder.into(), modified })
    };
    Ok(folders.into_iter().filter_map(time_of).collect())
}

pub fn restore(times: &[FolderTime], job: &FrozenJob) -> Result<()> {
    let root = job.root()?;
    for time in times {
        if let Some(folder) = open(&root, time.path.as_ref())
            && folder.metadata()?.modified()? != time.modified
        {
            folder.set_modified(time.modified)?;
        }
    }
    Ok(())
}
