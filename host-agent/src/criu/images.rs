//! Reads from CRIU's images which pages of a process it will leave for a pager to load.

use std::{fs, ops::Range, path::Path};

use afloat_linux::userfault::PAGE;
use anyhow::{Context, Result, ensure};
use prost::Message;

const IN_PAGES_FILE: u32 = 1 << 2;
const LAZY: u32 = 1 << 1;
const WIPE_ON_FORK: u64 = 1 << nix::libc::MADV_WIPEONFORK;

// Only the fields that are needed, under CRIU's numbers for them.

#[derive(Message)]
struct PagemapHead {
    #[prost(uint32, tag = "1")]
    pages_id: u32,
}

#[derive(Message)]
struct PagemapEntry {
    #[prost(uint64, tag = "1")]
    address: u64,
    #[prost(uint32, tag = "2")]
    short_count: u32,
    #[prost(uint32, tag = "4")]
    flags: u32,
    #[prost(uint64, optional, tag = "5")]
    count: Option<u64>,
}

#[derive(Message)]
struct Memory {
    #[prost(message, repeated, tag = "14")]
    mappings: Vec<Mapping>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    start: u64,
    #[prost(uint64, tag = "2")]
    end: u64,
    #[prost(uint64, tag = "9")]
    advice: u64,
}

pub struct ProcessPages {
    /// In the job's PID namespace.
    pub pid: i32,
    pub pages_file: String,
    /// Pages of that file which CRIU reads itself.
    pub eager: Vec<Range<u64>>,
    /// The others, and the address at which each range begins.
    pub lazy: Vec<Range<u64>>,
    pub lazy_addresses: Vec<u64>,
    /// Addresses that a forked child must find zero.
    pub wiped_on_fork: Vec<Range<u64>>,
}

pub fn is_pages_file(name: &str) -> bool {
    name.starts_with("pages-")
}

/// The process that an image of this name maps. Shared memory has such images too, under another name.
pub fn process_of_pagemap(name: &str) -> Option<i32> {
    name.strip_prefix("pagemap-")?.strip_suffix(".img")?.parse().ok()
}

pub fn read_process(images: &Path, pid: i32) -> Result<ProcessPages> {
    let pagemap = fs::read(images.join(format!("pagemap-{pid}.img")))?;
    let pagemap = records(&pagemap)?;
    let (head, entries) = pagemap.split_first().context("a page map is empty")?;
    let memory = fs::read(images.join(format!("mm-{pid}.img")))?;
    let mappings = Memory::decode(*records(&memory)?.first().context("a memory image is empty")?)?.mappings;
    let mut process = ProcessPages {
        pid,
        pages_file: format!("pages-{}.img", PagemapHead::decode(*head)?.pages_id),
        eager: Vec::new(),
        lazy: Vec::new(),
        lazy_addresses: Vec::new(),
        wiped_on_fork: mappings.iter().filter(|it| it.advice & WIPE_ON_FORK != 0).map(|it| it.start..it.end).collect(),
    };
    let mut page = 0;
    for entry in entries {
        let entry = PagemapEntry::decode(*entry)?;
        ensure!(entry.flags & IN_PAGES_FILE != 0 && entry.address % PAGE == 0, "a page map refers to another dump");
        let pages = page..page + entry.count.unwrap_or(entry.short_count.into());
        page = pages.end;
        if entry.flags & LAZY == 0 {
            process.eager.push(pages);
        } else {
            process.lazy.push(pages);
            process.lazy_addresses.push(entry.address);
        }
    }
    Ok(process)
}

/// An image is two magic numbers, and then messages that each follow their length.
fn records(image: &[u8]) -> Result<Vec<&[u8]>> {
    let (mut rest, mut records) = (image.get(8..).context("an image is cut short")?, Vec::new());
    while let Some((len, after)) = rest.split_first_chunk() {
        let (record, after) =
            after.split_at_checked(u32::from_ne_bytes(*len) as usize).context("an image is cut short")?;
        records.push(record);
        rest = after;
    }
    Ok(records)
}
