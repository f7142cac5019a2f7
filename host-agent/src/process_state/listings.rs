//! Folders in `/dev/shm` that are half listed. A tmpfs numbers a folder's entries as they are made, so a position means
//! nothing once the folder has been made again.

use std::{
    ffi::CString,
    fs::File,
    io::{Seek, SeekFrom},
    path::Path,
};

use afloat_linux::procfs;
use anyhow::{Context, Result};
use rustix::fs::{Dir, renameat};
use serde::{Deserialize, Serialize};

use super::{Descriptor, FrozenJob, descriptors::Place};
use crate::sandbox::name_of;

/// The position of a listing that has ended, on any tmpfs.
const END: u64 = i32::MAX as u64;

#[derive(Serialize, Deserialize)]
pub struct Listing {
    place: Place,
    /// In the order in which they are listed.
    names: Vec<CString>,
    /// How many of them have been.
    done: usize,
}

/// From a position on, each with the position after it.
fn entries(folder: &Path, position: u64) -> Result<Vec<(CString, u64)>> {
    let mut folder = File::open(folder)?;
    folder.seek(SeekFrom::Start(position))?;
    Dir::new(folder)?.map(|entry| Ok(entry.map(|it| (it.file_name().to_owned(), it.offset() as u64))?)).collect()
}

fn names(folder: &Path) -> Result<Vec<CString>> {
    Ok(entries(folder, 0)?.into_iter().map(|(name, _)| name).collect())
}

fn is_half_listed(descriptor: &Descriptor) -> bool {
    let is_there = !procfs::is_deleted(&descriptor.target);
    let is_folder = || descriptor.link().is_dir();
    descriptor.target.starts_with("/dev/shm") && is_there && is_folder() && (1..END).contains(&descriptor.position())
}

pub fn note(job: &FrozenJob) -> Result<Vec<Listing>> {
    let listing = |descriptor: &Descriptor| {
        let names = names(&descriptor.link())?;
        let left = entries(&descriptor.link(), descriptor.position())?.len();
        Ok(Listing { place: descriptor.place, done: names.len().saturating_sub(left), names })
    };
    job.descriptors.iter().filter(|descriptor| is_half_listed(descriptor)).map(listing).collect()
}

/// Each then counts as the newest.
fn renew<'a>(folder: &File, names: impl Iterator<Item = &'a CString>) -> Result<()> {
    let aside = format!(".afloat-{:016x}", rand::random::<u64>());
    for name in names.filter(|name| ![c".", c".."].contains(&name.as_c_str())) {
        renameat(folder, name, folder, &aside)?;
        renameat(folder, &aside, folder, name)?;
    }
    Ok(())
}

impl Listing {
    fn put_in_order(&self, folder: &File) -> Result<()> {
        let modified = folder.metadata()?.modified()?;
        // Most kernels list the newest first, and some the oldest.
        renew(folder, self.names.iter().rev())?;
        if names(&name_of(folder))? != self.names {
            renew(folder, self.names.iter())?;
        }
        Ok(folder.set_modified(modified)?)
    }

    pub fn restore(&self, job: &FrozenJob) -> Result<()> {
        let mut folder = File::from(job.borrow(self.place)?);
        // Another listing of it may have its position already.
        if names(&name_of(&folder))? != self.names {
            self.put_in_order(&folder)?;
        }
        let last_done = self.names[..self.done].last();
        let after = entries(&name_of(&folder), 0)?.into_iter().find(|(name, _)| Some(name) == last_done);
        folder.seek(SeekFrom::Start(after.context("a folder in /dev/shm lacks an entry")?.1))?;
        Ok(())
    }
}
