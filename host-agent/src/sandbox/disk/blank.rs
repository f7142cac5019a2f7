//! An empty file system for a job's disk, made once for each host and size.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use afloat_linux::loop_device::format_ext4;
use afloat_model::units::{MIB, Size};
use afloat_snapshot::{PAGE, blocks::data_in};
use anyhow::Result;
use tempfile::NamedTempFile;

use super::RESERVED_BYTES;

fn format(path: &Path, room: Size) -> Result<()> {
    // Without a journal, ext4 would not free the files that were deleted and still open at a checkpoint.
    let journal_mib = (room.0 / 256 / MIB).clamp(4, 64);
    let draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.as_file().set_len((room.0 + journal_mib * MIB + RESERVED_BYTES).next_multiple_of(PAGE as u64))?;
    format_ext4(draft.path(), &["-J", &format!("size={journal_mib}"), "-i", "8192"])?;
    draft.persist(path)?;
    Ok(())
}

/// Writes a sparse image in which the job has about that much room.
pub fn write(image: &Path, cache: &Path, room: Size) -> Result<()> {
    let path = cache.join(format!("empty-disk-{}.img", room.0));
    if !path.exists() {
        fs::create_dir_all(cache)?;
        format(&path, room)?;
    }
    // Through the open file, since another keeper may be putting its own in that place.
    let mut from = File::open(&path)?;
    let mut to = File::create(image)?;
    to.set_len(from.metadata()?.len())?;
    for blocks in data_in(&crate::sandbox::name_of(&from))? {
        let start = SeekFrom::Start(blocks.start * PAGE as u64);
        from.seek(start).and(to.seek(start))?;
        io::copy(&mut (&from).take((blocks.end - blocks.start) * PAGE as u64), &mut to)?;
    }
    Ok(())
}
