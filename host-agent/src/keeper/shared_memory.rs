//! Makes restored files in `/dev/shm` count against the job's memory again. A page counts for whoever first wrote it.

use std::{
    fs::{File, FileTimes},
    os::unix::fs::FileExt,
    path::Path,
    process::Command,
};

use afloat_linux::{cgroup::Cgroup, process::run, tools};
use afloat_snapshot::{PAGE, blocks::data_in};
use anyhow::{Context, Result};
use nix::fcntl::{FallocateFlags, OFlag, fallocate};

use crate::sandbox::{Confined, name_of};

pub const SUBCOMMAND: &str = "rewrite-files";
const PIECE: u64 = 1 << 20;

/// None of the job's processes may exist yet.
pub fn charge_to(job: &Cgroup, folder: &Path) -> Result<()> {
    let usage = nix::sys::statvfs::statvfs(folder)?;
    if usage.blocks_free() == usage.blocks() {
        return Ok(());
    }
    let mut rewrite = Command::new(tools::sibling("host-agent")?);
    run(rewrite.args([SUBCOMMAND, job.path()]).arg(folder)).map(drop).context("cannot hand /dev/shm over to the job")
}

fn rewrite(file: &File) -> Result<()> {
    let before = file.metadata()?;
    let mut buffer = vec![0; PIECE as usize];
    for pages in data_in(&name_of(file))? {
        let end = before.len().min(pages.end * PAGE as u64);
        for offset in (pages.start * PAGE as u64..end).step_by(PIECE as usize) {
            let bytes = &mut buffer[..PIECE.min(end - offset) as usize];
            file.read_exact_at(bytes, offset)?;
            let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            fallocate(file, hole, offset as i64, bytes.len().next_multiple_of(PAGE) as i64)?;
            file.write_all_at(bytes, offset)?;
        }
    }
    Ok(file.set_times(FileTimes::new().set_accessed(before.accessed()?).set_modified(before.modified()?))?)
}

/// The process that writes them again, from within the job's cgroup.
pub fn rewrite_all(job: &Cgroup, folder: &Path) -> Result<()> {
    job.join()?;
    let folder = Confined::without_links(folder)?;
    let mut files = folder.walk(Path::new(""))?.into_iter().filter(|(_, kind)| kind.is_file());
    files.try_for_each(|(path, _)| rewrite(&folder.open(&path, OFlag::O_RDWR)?.into()))
}
