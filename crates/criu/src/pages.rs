//! Reads from CRIU's images which pages of a process it will leave for a pager to load.

use std::{collections::HashMap, fs, ops::Range, path::Path};

use afloat_linux::userfault::PAGE;
use anyhow::{Context, Result, ensure};

use crate::image::Image;

const IN_PAGES_FILE: u64 = 1 << 2;
const LAZY: u64 = 1 << 1;
const WIPE_ON_FORK: u64 = 1 << nix::libc::MADV_WIPEONFORK;

/// Tags in a page map's entries. Its first record has only the number of the pages file.
mod entry {
    pub const ADDRESS: u32 = 1;
    pub const FLAGS: u32 = 4;
    pub const PAGES: u32 = 5;
}

mod mapping {
    pub const IN_MEMORY: u32 = 14;
    pub const START: u32 = 1;
    pub const END: u32 = 2;
    pub const KIND: u32 = 7;
    pub const ADVICE: u32 = 9;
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
    let pagemap = Image::read(images, &format!("pagemap-{pid}.img"))?;
    let (head, entries) = pagemap.records.split_first().context("a page map is empty")?;
    let memory = Image::read(images, &format!("mm-{pid}.img"))?.into_record();
    let wiped = memory.children(mapping::IN_MEMORY).filter(|it| it.number(mapping::ADVICE) & WIPE_ON_FORK != 0);
    let mut process = ProcessPages {
        pid,
        pages_file: format!("pages-{}.img", head.number(1)),
        eager: Vec::new(),
        lazy: Vec::new(),
        lazy_addresses: Vec::new(),
        wiped_on_fork: wiped.map(|it| it.number(mapping::START)..it.number(mapping::END)).collect(),
    };
    let mut page = 0;
    for entry in entries {
        let address = entry.number(entry::ADDRESS);
        let flags = entry.number(entry::FLAGS);
        ensure!(flags & IN_PAGES_FILE != 0 && address % PAGE == 0, "a page map refers to another dump");
        let pages = page..page + entry.number(entry::PAGES);
        page = pages.end;
        if flags & LAZY == 0 {
            process.eager.push(pages);
        } else {
            process.lazy.push(pages);
            process.lazy_addresses.push(address);
        }
    }
    Ok(process)
}

/// Takes from every page map all pages whose content CRIU does not itself look at, so that a restore needs next to no
/// memory. It must never run. Returns, by the name of each page file, the pages that must now make it up.
pub fn drop_all_but_vital(images: &Path) -> Result<HashMap<String, Vec<Range<u64>>>> {
    const VDSO_OR_AIO_RING: u64 = 1 << 3 | 1 << 13;
    let mut kept = HashMap::new();
    let names = fs::read_dir(images)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    for name in names.filter(|name| name.starts_with("pagemap-")) {
        let memory = process_of_pagemap(&name).map(|pid| Image::read(images, &format!("mm-{pid}.img"))).transpose()?;
        let mappings: Vec<_> =
            memory.map(Image::into_record).unwrap_or_default().children(mapping::IN_MEMORY).collect();
        let vital: Vec<_> = mappings.iter().filter(|it| it.number(mapping::KIND) & VDSO_OR_AIO_RING != 0).collect();

        let mut pagemap = Image::read(images, &name)?;
        let entries = pagemap.records.split_off(1);
        let mut ranges = Vec::new();
        let mut page = 0;
        for entry in entries {
            let start = entry.number(entry::ADDRESS);
            let pages = entry.number(entry::PAGES);
            if vital
                .iter()
                .any(|it| it.number(mapping::START) < start + pages * PAGE && start < it.number(mapping::END))
            {
                ranges.push(page..page + pages);
                pagemap.records.push(entry);
            }
            page += pages;
        }
        kept.insert(format!("pages-{}.img", pagemap.records[0].number(1)), ranges);
        pagemap.edit(|_| {})?;
    }
    Ok(kept)
}
