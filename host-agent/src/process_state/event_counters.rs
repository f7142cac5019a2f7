//! Eventfds that CRIU would make wrongly: it forgets `EFD_SEMAPHORE`, and cuts a count to 32 bits.

use std::{
    collections::{HashMap, HashSet},
    os::fd::OwnedFd,
    path::Path,
};

use afloat_criu::fixes;
use afloat_linux::procfs;
use anyhow::Result;
use nix::libc;
use rustix::event::{EventfdFlags, eventfd};
use serde::{Deserialize, Serialize};

use super::{Descriptor, FrozenJob, descriptors::Place};

#[derive(Serialize, Deserialize)]
pub struct EventCounter {
    place: Place,
    count: u64,
    is_semaphore: bool,
    blocks: bool,
}

pub fn note(job: &FrozenJob) -> Vec<EventCounter> {
    let unusual = |descriptor: &Descriptor| {
        let info = descriptor.info();
        let count = u64::from_str_radix(procfs::field(&info, "eventfd-count")?, 16).ok()?;
        let is_semaphore = procfs::field(&info, "eventfd-semaphore") == Some("1");
        let blocks = descriptor.flags() & libc::O_NONBLOCK == 0;
        (is_semaphore || count > u32::MAX.into()).then_some(EventCounter {
            place: descriptor.place,
            count,
            is_semaphore,
            blocks,
        })
    };
    job.leading_to("anon_inode:[eventfd]").filter_map(unusual).collect()
}

/// Returns each by the name under which CRIU is to inherit it.
pub fn make_again(counters: &[EventCounter], images: &Path) -> Result<HashMap<String, OwnedFd>> {
    let mut made = HashMap::new();
    let mut seen = HashSet::new();
    for counter in counters {
        let id = fixes::file_id(images, counter.place.process, counter.place.fd)?;
        if seen.insert(id) {
            let mut flags = EventfdFlags::CLOEXEC;
            flags.set(EventfdFlags::SEMAPHORE, counter.is_semaphore);
            flags.set(EventfdFlags::NONBLOCK, !counter.blocks);
            let file = eventfd(0, flags)?;
            nix::unistd::write(&file, &counter.count.to_ne_bytes())?;
            made.insert(fixes::inherit_eventfd(images, id)?, file);
        }
    }
    Ok(made)
}
