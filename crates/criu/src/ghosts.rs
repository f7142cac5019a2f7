//! Deleted files that a job still has open. CRIU keeps a copy of each, a ghost, and restores it under any inode number.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::libc;

use crate::{
    fixes::{FILES, REMAPS, file, regular},
    image::{Image, MAGIC_LEN, Record},
};

mod remap {
    pub const FILE: u32 = 1;
    pub const SOURCE: u32 = 2;
    pub const KIND: u32 = 3;
    pub const KIND_LINKED: u64 = 0;
    pub const KIND_GHOST: u64 = 1;
}

mod header {
    pub const USER: u32 = 1;
    pub const GROUP: u32 = 2;
    pub const MODE: u32 = 3;
    pub const INODE: u32 = 5;
    pub const IS_IN_CHUNKS: u32 = 9;
    pub const SIZE: u32 = 10;
}

mod chunk {
    pub const LEN: u32 = 1;
    pub const OFFSET: u32 = 2;
}

/// Of a regular file.
pub struct Ghost {
    id: u64,
    header: Record,
    /// CRIU's entry for one of the open files.
    opened: Record,
}

fn open_image(images: &Path, id: u64) -> Result<(Record, BufReader<File>)> {
    let mut image = BufReader::new(File::open(images.join(format!("ghost-file-{id:x}.img")))?);
    image.seek_relative(MAGIC_LEN as i64)?;
    Ok((Record::read_next(&mut image)?.context("a deleted file's image is empty")?, image))
}

fn is_of_ghost(remap: &Record) -> bool {
    remap.number(remap::KIND) == remap::KIND_GHOST
}

pub fn list(images: &Path) -> Result<Vec<Ghost>> {
    if !images.join(REMAPS).exists() {
        return Ok(Vec::new());
    }
    let files = Image::read(images, FILES)?.records;
    let mut remaps = Image::read(images, REMAPS)?.records;
    remaps.retain(is_of_ghost);
    remaps.sort_by_key(|remap| remap.number(remap::SOURCE));
    remaps.dedup_by_key(|remap| remap.number(remap::SOURCE));
    let mut ghosts = Vec::new();
    for remap in remaps {
        let id = remap.number(remap::SOURCE);
        let (header, _) = open_image(images, id)?;
        let entry = files.iter().find(|entry| entry.number(file::ID) == remap.number(remap::FILE));
        let opened = entry.context("a deleted file is not among CRIU's files")?.child(file::REGULAR);
        if header.number(header::MODE) as u32 & libc::S_IFMT == libc::S_IFREG {
            ghosts.push(Ghost { id, header, opened });
        }
    }
    Ok(ghosts)
}

impl Ghost {
    /// The one that it had in the job.
    pub fn path(&self) -> PathBuf {
        std::ffi::OsStr::from_bytes(self.opened.bytes(regular::NAME)).into()
    }

    pub fn inode(&self) -> u64 {
        self.header.number(header::INODE)
    }

    /// Gives an empty file its content, owner and mode.
    pub fn write_to(&self, images: &Path, mut file: &File) -> Result<()> {
        let (header, mut image) = open_image(images, self.id)?;
        if header.number(header::IS_IN_CHUNKS) == 0 {
            io::copy(&mut image, &mut file)?;
        } else {
            file.set_len(header.number(header::SIZE))?;
            while let Some(chunk) = Record::read_next(&mut image)? {
                let len = chunk.number(chunk::LEN);
                file.seek(SeekFrom::Start(chunk.number(chunk::OFFSET)))?;
                ensure!(
                    io::copy(&mut (&mut image).take(len), &mut file)? == len,
                    "a deleted file's image is cut short"
                );
            }
        }
        fchown(file, Some(header.number(header::USER) as u32), Some(header.number(header::GROUP) as u32))?;
        Ok(file.set_permissions(PermissionsExt::from_mode(header.number(header::MODE) as u32))?)
    }

    /// Has CRIU open the file at this path in the job, on the same mount, and then delete it.
    pub fn replace_with(self, images: &Path, path: &Path) -> Result<()> {
        let mut files = Image::read(images, FILES)?;
        let id = files.records.iter().map(|entry| entry.number(file::ID)).max().unwrap_or(0) + 1;
        let mut linked = self.opened;
        linked.set_number(regular::ID, id);
        linked.set_bytes(regular::NAME, path.as_os_str().as_bytes());
        let mut entry = Record::default();
        entry.set_number(file::TYPE, file::TYPE_REGULAR);
        entry.set_number(file::ID, id);
        entry.set_child(file::REGULAR, &linked);
        files.records.push(entry);
        files.save()?;
        Image::read(images, REMAPS)?.edit(|remap| {
            if is_of_ghost(remap) && remap.number(remap::SOURCE) == self.id {
                remap.set_number(remap::KIND, remap::KIND_LINKED);
                remap.set_number(remap::SOURCE, id);
            }
        })
    }
}
