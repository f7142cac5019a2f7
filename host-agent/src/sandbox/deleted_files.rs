//! Gives deleted files that the job has open or mapped their inode numbers again. A mount frees those numbers, and the
//! loader would take a new library that got one for the deleted library that it has already.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use afloat_criu::ghosts::{self, Ghost};
use afloat_linux::procfs::{self, Mapping};
use afloat_snapshot::catalog::Section;
use anyhow::Result;
use nix::{fcntl::OFlag, libc, unistd::Pid};
use serde::{Deserialize, Serialize};

use super::{Confined, Disk, Sandbox, confined::ROOT};
use crate::process_state::FrozenJob;

/// Their modification times, by inode number. CRIU has only microseconds.
#[derive(Default, Serialize, Deserialize)]
pub struct DeletedFiles(BTreeMap<u64, SystemTime>);

impl Section for DeletedFiles {
    const NAME: &str = "deleted-files";
}

/// Nameless files that keep those numbers from any other, each with the time for its successor.
pub struct Placeholders(HashMap<u64, (File, SystemTime)>);

fn links_to_deleted_mappings(process: Pid) -> Vec<PathBuf> {
    let maps = procfs::read(process, "maps");
    let deleted = maps.lines().filter_map(Mapping::parse).filter(|mapping| procfs::is_deleted(mapping.name));
    deleted
        .map(|it| format!("/proc/{process}/map_files/{:x}-{:x}", it.addresses.start, it.addresses.end).into())
        .collect()
}

impl DeletedFiles {
    pub fn note(sandbox: &Sandbox<'_>, job: &FrozenJob) -> Result<Self> {
        let devices = [fs::metadata(sandbox.disk.top())?.dev(), fs::metadata(&sandbox.bundle.root)?.dev()];
        let open = job.descriptors.iter().filter(|it| procfs::is_deleted(&it.target));
        let mapped = job.processes().flat_map(|(_, process)| links_to_deleted_mappings(process));
        let files = open.map(|descriptor| descriptor.link()).chain(mapped).filter_map(|link| fs::metadata(link).ok());
        let own = files.filter(|file| file.is_file() && file.nlink() == 0 && devices.contains(&file.dev()));
        let times = own.filter_map(|file| Some((file.ino(), file.modified().ok()?)));
        Ok(Self(times.filter(|(_, modified)| *modified >= SystemTime::UNIX_EPOCH).collect()))
    }

    /// Before anything else is made on the disk.
    pub fn hold_places(self, disk: &Disk) -> Result<Placeholders> {
        let mut placeholders = HashMap::new();
        for (inode, modified) in self.0 {
            let make = || File::options().write(true).custom_flags(libc::O_TMPFILE).open(disk.top());
            let file = disk.with_next_inode(inode, make)?;
            if file.metadata()?.ino() == inode {
                placeholders.insert(inode, (file, modified));
            }
        }
        Ok(Placeholders(placeholders))
    }
}

/// The folder of a path in the job, if that is on the job's own root or on a scratch mount.
fn own_folder_of(sandbox: &Sandbox<'_>, path: &Path) -> Option<Confined> {
    let binds = sandbox.bundle.binds.iter().filter(|bind| path.starts_with(&bind.at));
    let (top, inner) = match binds.max_by_key(|bind| bind.at.len()) {
        Some(bind) if bind.source.starts_with(sandbox.disk.top()) && bind.source != sandbox.disk.shared_memory() => {
            (&bind.source, path.strip_prefix(&bind.at).ok()?)
        }
        Some(_) => return None,
        None => (&sandbox.bundle.root, path),
    };
    let folder = Confined::as_root(top).ok()?.open(inner.parent()?, OFlag::O_PATH | OFlag::O_DIRECTORY).ok()?;
    Confined::without_links(&super::name_of(&folder).join(".")).ok()
}

impl Placeholders {
    /// Makes each file under its own number, for CRIU to open and delete. CRIU makes the others by itself.
    pub fn give_way(&mut self, sandbox: &Sandbox<'_>) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        ghosts::list(&sandbox.runc.images())?.into_iter().try_for_each(|ghost| self.give_way_to(ghost, sandbox))
    }

    fn give_way_to(&mut self, ghost: Ghost, sandbox: &Sandbox<'_>) -> Result<()> {
        let inode = ghost.inode();
        let Some(folder) = own_folder_of(sandbox, &ghost.path()) else { return Ok(()) };
        let Some((placeholder, modified)) = self.0.remove(&inode) else { return Ok(()) };
        drop(placeholder);
        let name = format!(".afloat-{:016x}", rand::random::<u64>());
        let file = sandbox.disk.with_next_inode(inode, || folder.create(name.as_ref(), ROOT))?;
        let images = sandbox.runc.images();
        ghost.write_to(&images, &file)?;
        file.set_modified(modified)?;
        let path = ghost.path().with_file_name(name);
        ghost.replace_with(&images, &path)
    }
}
