//! For a checkpoint of format 1, which holds files and not blocks: gives those that the job had open for reading and
//! writing their inode numbers again. SQLite takes another number to mean that its database has been replaced.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{Component, Path, PathBuf},
};

use afloat_snapshot::catalog::{Contents, Section};
use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Disk;

/// Each such file's number, and its path among the job's files.
#[derive(Default, Serialize, Deserialize)]
struct InodeNumbers(Vec<(u64, PathBuf)>);

impl Section for InodeNumbers {
    const NAME: &str = "inodes";
}

/// Makes those files, empty, on a disk that has nothing else yet.
pub fn reserve(disk: &Disk, contents: &Contents) -> Result<()> {
    let InodeNumbers(mut numbers) = contents.sections.get()?.unwrap_or_default();
    // CRIU gives a file that is open under a deleted name another one, and either may have been stored as the link.
    let stored: HashSet<&[u8]> =
        contents.files.iter().filter(|entry| entry.blob().is_some()).map(|entry| &entry.path[..]).collect();
    let is_plain = |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_)));
    numbers.retain(|(_, path)| is_plain(path) && stored.contains(path.as_os_str().as_encoded_bytes()));
    let draft = |number: &u64| disk.top().join(number.to_string());
    for (number, _) in &numbers {
        disk.with_next_inode(*number, || File::create_new(draft(number)))?;
    }
    numbers.iter().try_for_each(|(number, path)| {
        let path = disk.files().join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(fs::rename(draft(number), path)?)
    })
}
