//! System V segments that are marked to go with their last user. CRIU forgets the mark.

use std::fs;

use afloat_linux::{namespace::in_ipc_of, sys};
use anyhow::Result;

use super::FrozenJob;

/// `SHM_DEST`, among a segment's permissions.
const MARKED: u32 = 0o1000;

pub fn note_removed(job: &FrozenJob) -> Result<Vec<i32>> {
    let table = in_ipc_of(job.init()?, || Ok(fs::read_to_string("/proc/sysvipc/shm")?))?;
    let removed = |line: &str| {
        let mut columns = line.split_whitespace().skip(1);
        let id = columns.next()?.parse().ok()?;
        (u32::from_str_radix(columns.next()?, 8).ok()? & MARKED != 0).then_some(id)
    };
    Ok(table.lines().filter_map(removed).collect())
}

pub fn remove_again(segments: &[i32], job: &FrozenJob) -> Result<()> {
    in_ipc_of(job.init()?, || Ok(segments.iter().try_for_each(|id| sys::mark_segment_removed(*id))?))
}
