//! Where the memory that a process had at its checkpoint is now, as the process moves and frees it.

use std::{collections::BTreeMap, ops::Range};

#[derive(Clone, Debug)]
pub struct AddressMap {
    /// Segments by their start, each with its length and its start on the other side.
    by_current: BTreeMap<u64, (u64, u64)>,
    by_original: BTreeMap<u64, (u64, u64)>,
}

/// The parts of the segments that lie in the range, as (start, length, start on the other side).
fn overlapping(segments: &BTreeMap<u64, (u64, u64)>, range: Range<u64>) -> impl Iterator<Item = (u64, u64, u64)> {
    let before_end = segments.range(..range.end).rev();
    before_end.take_while(move |(start, (len, _))| *start + len > range.start).map(move |(start, (len, other))| {
        let (from, to) = (range.start.max(*start), range.end.min(start + len));
        (from, to - from, other + (from - start))
    })
}

impl AddressMap {
    pub fn unchanged() -> Self {
        let everything = BTreeMap::from([(0, (u64::MAX, 0))]);
        Self { by_current: everything.clone(), by_original: everything }
    }

    pub fn original_of(&self, address: u64) -> Option<u64> {
        overlapping(&self.by_current, address..address + 1).next().map(|(_, _, original)| original)
    }

    /// The parts of an original range that still exist, each with its current address.
    pub fn current_of(&self, original: Range<u64>) -> impl Iterator<Item = (Range<u64>, u64)> {
        overlapping(&self.by_original, original).map(|(start, len, current)| (start..start + len, current))
    }

    fn insert(&mut self, current: u64, len: u64, original: u64) {
        if len > 0 {
            self.by_current.insert(current, (len, original));
            self.by_original.insert(original, (len, current));
        }
    }

    /// Returns what was there.
    pub fn discard(&mut self, range: Range<u64>) -> Vec<(u64, u64, u64)> {
        let parts: Vec<_> = overlapping(&self.by_current, range).collect();
        for (start, len, _) in &parts {
            let Some((&whole, &(whole_len, original))) = self.by_current.range(..=start).next_back() else { continue };
            self.by_current.remove(&whole);
            self.by_original.remove(&original);
            let after = start + len - whole;
            self.insert(whole, start - whole, original);
            self.insert(whole + after, whole_len - after, original + after);
        }
        parts
    }

    pub fn remap(&mut self, from: Range<u64>, to: u64) {
        let moved = self.discard(from.clone());
        self.discard(to..to + (from.end - from.start));
        for (start, len, original) in moved {
            self.insert(to + (start - from.start), len, original);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_a_page_by_page_record(changes in prop::collection::vec((0..48u64, 1..16u64, prop::option::of(0..48u64)), 0..24)) {
            let mut map = AddressMap::unchanged();
            let mut pages: Vec<Option<u64>> = (0..64).map(Some).collect();
            for (start, len, to) in changes {
                let taken: Vec<_> = pages[start as usize..][..len as usize].iter_mut().map(Option::take).collect();
                match to {
                    None => drop(map.discard(start..start + len)),
                    Some(to) => {
                        map.remap(start..start + len, to);
                        pages[to as usize..][..len as usize].copy_from_slice(&taken);
                    }
                }
            }
            for address in 0..64 {
                prop_assert_eq!(map.original_of(address), pages[address as usize]);
                let current = map.current_of(address..address + 1).next().map(|(_, current)| current as usize);
                prop_assert_eq!(current, pages.iter().position(|page| *page == Some(address)));
            }
        }
    }
}
