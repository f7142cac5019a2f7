//! Reads a running job's memory from outside. What is read need not be consistent: pages are found by content later.

use std::{fs::File, io::IoSliceMut, ops::Range, os::unix::fs::FileExt};

use afloat_linux::{
    cgroup::Cgroup,
    procfs::{self, Mapping},
};
use afloat_snapshot::{
    PAGE,
    write::{PIECE, PageSource, Piece},
};
use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};
use parking_lot::Mutex;

const PRESENT: u64 = 1 << 63;
const FILE_BACKED: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;
/// Entries of the kernel's page map that are read at once.
const WINDOW: u64 = 1024;
/// A mapping this many times the job's resident memory is a reservation, and would take long to walk.
const SPARSE: u64 = 1024;

struct Region {
    pid: Pid,
    /// In pages.
    range: Range<u64>,
    shared: bool,
}

impl Region {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Those of the pages that CRIU would dump.
    fn with_data(&self, pages: Range<u64>) -> Vec<Page> {
        let mut bytes = vec![0; (pages.end - pages.start) as usize * 8];
        let read =
            File::open(format!("/proc/{}/pagemap", self.pid)).and_then(|map| map.read_at(&mut bytes, pages.start * 8));
        let entries = bytes[..read.unwrap_or(0)].as_chunks().0.iter().map(|entry| u64::from_ne_bytes(*entry));
        let dumped =
            pages.zip(entries).filter(|(_, entry)| entry & PRESENT != 0 && (self.shared || entry & FILE_BACKED == 0));
        dumped.map(|(number, entry)| Page { number, copy_on_write: !self.shared && entry & EXCLUSIVE == 0 }).collect()
    }
}

#[derive(Clone, Copy)]
struct Page {
    number: u64,
    /// A fork has it too.
    copy_on_write: bool,
}

pub struct JobMemory {
    regions: Vec<Region>,
    pub resident_bytes: u64,
    cursor: Mutex<Cursor>,
}

#[derive(Default)]
struct Cursor {
    region: usize,
    /// Pages of that region which have been looked at.
    walked: u64,
    /// Those of them that hold data and are not yet claimed, the last first.
    found: Vec<Page>,
    pieces: u64,
}

impl JobMemory {
    /// A process that exits meanwhile is passed over.
    pub fn survey(job: &Cgroup) -> Self {
        let mut memory = Self::none();
        for pid in job.processes() {
            let status = procfs::read(pid, "status");
            let kib = |key| {
                status
                    .lines()
                    .find_map(|line| line.strip_prefix(key)?.trim_end_matches("kB").trim().parse::<u64>().ok())
            };
            memory.resident_bytes += (kib("RssAnon:").unwrap_or(0) + kib("RssShmem:").unwrap_or(0)) << 10;
            for mapping in procfs::read(pid, "maps").lines().filter_map(Mapping::parse) {
                memory.add_mapping(pid, &mapping);
            }
        }
        let largest = (memory.resident_bytes / PAGE as u64).max(8 * WINDOW) * SPARSE;
        memory.regions.retain(|region| region.len() <= largest);
        memory
    }

    fn add_mapping(&mut self, pid: Pid, mapping: &Mapping<'_>) {
        let shared = mapping.is_shared();
        // A shared mapping of a file that has a name is read with the job's files.
        if mapping.permissions.starts_with("rw") && (!shared || mapping.name.ends_with("(deleted)")) {
            let range = mapping.addresses.start / PAGE as u64..mapping.addresses.end / PAGE as u64;
            self.regions.push(Region { pid, range, shared });
        }
    }

    /// For a job whose memory is not saved.
    pub fn none() -> Self {
        Self { regions: Vec::new(), resident_bytes: 0, cursor: Mutex::default() }
    }

    /// Passes up to `count` random pages to `look`.
    pub fn sample(&self, count: usize, mut look: impl FnMut(&[u8])) {
        let ends: Vec<u64> = self
            .regions
            .iter()
            .scan(0, |total, region| {
                *total += region.len();
                Some(*total)
            })
            .collect();
        let Some(total) = ends.last().filter(|total| **total > 0) else { return };
        let draws = std::iter::repeat_with(|| rand::random_range(0..*total)).take(count * 16);
        let read = |draw: u64| {
            let position = ends.partition_point(|end| *end <= draw);
            let region = &self.regions[position];
            let page = region.range.end - (ends[position] - draw);
            let mut bytes = [0; PAGE];
            (read_pages(region.pid, &region.with_data(page..page + 1), &mut bytes) == PAGE).then_some(bytes)
        };
        draws.filter_map(read).take(count).for_each(|page| look(&page));
    }

    /// Pages that are not resident are left alone, since reading them would make them so.
    fn claim(&self) -> Option<(Pid, Vec<Page>, u64)> {
        let cursor = &mut *self.cursor.lock();
        loop {
            let region = self.regions.get(cursor.region)?;
            if !cursor.found.is_empty() {
                let rest = cursor.found.len().saturating_sub(PIECE / PAGE);
                cursor.pieces += 1;
                return Some((region.pid, cursor.found.drain(rest..).rev().collect(), cursor.pieces - 1));
            }
            if cursor.walked >= region.len() {
                (cursor.region, cursor.walked) = (cursor.region + 1, 0);
                continue;
            }
            let start = region.range.start + cursor.walked;
            cursor.found = region.with_data(start..region.range.end.min(start + WINDOW));
            cursor.found.reverse();
            cursor.walked += WINDOW;
        }
    }
}

/// Returns how many bytes could be read, in whole pages.
fn read_pages(pid: Pid, pages: &[Page], buffer: &mut [u8]) -> usize {
    let runs = pages.chunk_by(|a, b| a.number + 1 == b.number);
    let runs: Vec<_> =
        runs.map(|run| RemoteIoVec { base: run[0].number as usize * PAGE, len: run.len() * PAGE }).collect();
    let read = if pages.is_empty() {
        0
    } else if pages.iter().any(|page| page.copy_on_write) {
        // The faster call pins pages, for which the kernel gives each fork its own copy, out of the job's memory.
        let Ok(memory) = File::open(format!("/proc/{pid}/mem")) else { return 0 };
        runs.iter().fold(0, |filled, run| {
            filled + memory.read_at(&mut buffer[filled..][..run.len], run.base as u64).unwrap_or(0)
        })
    } else {
        process_vm_readv(pid, &mut [IoSliceMut::new(&mut buffer[..pages.len() * PAGE])], &runs).unwrap_or(0)
    };
    read / PAGE * PAGE
}

impl PageSource for JobMemory {
    fn read(&self, buffer: &mut [u8]) -> afloat_snapshot::Result<Option<Piece>> {
        let piece = |(pid, pages, number): (Pid, Vec<Page>, u64)| Piece {
            blob: 0,
            offset: number * PIECE as u64,
            len: read_pages(pid, &pages, buffer),
        };
        Ok(self.claim().map(piece))
    }
}
