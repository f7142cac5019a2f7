//! The address spaces that still lack pages: the restored processes, and their forks.

use std::{
    ops::Range,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use afloat_linux::userfault::{Fill, Message, Userfault};
use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;

use super::{address_map::AddressMap, holder::Holder};

pub struct Space {
    pub faults: Arc<Userfault>,
    /// Which process of the checkpoint its memory comes from.
    pub process: usize,
    pub map: AddressMap,
    pub is_fork: bool,
    gone: AtomicBool,
    /// Where memory was moved to since the kernel last had no message pending.
    unsettled: Mutex<Vec<Range<u64>>>,
}

/// Messages are read only under `&mut`, and pages are placed only under `&`. A change to the mappings
/// cannot complete until its message is read, so no page is ever placed by a map that is out of date.
#[derive(Default)]
pub struct Spaces(pub Vec<Space>);

impl Space {
    fn new(faults: Userfault, process: usize, map: AddressMap, is_fork: bool) -> Self {
        Self {
            faults: Arc::new(faults),
            process,
            map,
            is_fork,
            gone: AtomicBool::new(false),
            unsettled: Mutex::default(),
        }
    }

    pub fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Relaxed)
    }

    /// True while a move's order among the other messages is still open.
    pub fn settle(&self) -> bool {
        let mut unsettled = self.unsettled.lock();
        if !unsettled.is_empty() && !self.faults.is_changing() {
            unsettled.clear();
        }
        !unsettled.is_empty()
    }

    /// Threads' messages can overtake each other. If one frees what another has just moved to, either may have come first.
    fn check_order(&mut self, freed: &Range<u64>) -> Result<()> {
        let doubtful = self.unsettled.get_mut().iter().any(|moved| moved.start < freed.end && freed.start < moved.end);
        ensure!(!doubtful, "the job moved its memory faster than it could be followed while loading");
        Ok(())
    }

    /// False if it must be tried again after the pending messages.
    pub fn fill(&self, original: u64, pages: &[u8]) -> Result<bool> {
        for (part, current) in self.map.current_of(original..original + pages.len() as u64) {
            let bytes = &pages[(part.start - original) as usize..(part.end - original) as usize];
            match self.faults.fill(current, bytes)? {
                Fill::Done => {}
                Fill::Retry => return Ok(false),
                Fill::Gone => self.gone.store(true, Ordering::Relaxed),
                // A fork lacks the mappings that its parent marked as not to be inherited.
                Fill::Unmapped if self.is_fork => {}
                Fill::Unmapped => bail!("the job has no mapping at {current:#x}, where it had memory"),
            }
        }
        Ok(true)
    }
}

impl Spaces {
    pub fn add(&mut self, faults: Userfault, process: usize) {
        self.0.push(Space::new(faults, process, AddressMap::unchanged(), false));
    }

    pub fn find(&self, faults: &Arc<Userfault>) -> Option<&Space> {
        self.0.iter().find(|space| Arc::ptr_eq(&space.faults, faults))
    }

    /// Applies a space's pending messages, and returns the addresses at which it has faulted.
    pub fn read(
        &mut self,
        faults: &Arc<Userfault>,
        wiped_on_fork: impl Fn(&Space) -> Vec<Range<u64>>,
        holder: &Holder,
    ) -> Result<Vec<u64>> {
        let (mut addresses, mut forks) = (Vec::new(), Vec::new());
        let Some(space) = self.0.iter_mut().find(|space| Arc::ptr_eq(&space.faults, faults)) else {
            return Ok(addresses);
        };
        // A limit, so that a process which never stops changing its mappings cannot starve the others.
        for _ in 0..64 {
            match space.faults.read()? {
                None => break,
                Some(Message::Fault { address }) => addresses.push(address),
                Some(Message::Remove(range)) => drop(space.map.discard(range)),
                Some(Message::Unmap(range)) => {
                    space.check_order(&range)?;
                    space.map.discard(range);
                }
                Some(Message::Remap { from, to }) => {
                    space.check_order(&from)?;
                    space.unsettled.get_mut().push(to..to + (from.end - from.start));
                    space.map.remap(from, to);
                }
                Some(Message::Fork(child)) => {
                    holder.hold(child.as_fd())?;
                    let mut map = space.map.clone();
                    for range in wiped_on_fork(space) {
                        map.discard(range);
                    }
                    forks.push(Space::new(child, space.process, map, true));
                }
            }
        }
        self.0.retain(|space| !space.is_gone());
        self.0.extend(forks);
        Ok(addresses)
    }
}
