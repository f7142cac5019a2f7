//! Which pages the store has: about 25 bytes of memory for each.

use std::collections::BTreeMap;

use hashbrown::HashTable;

use crate::{
    CHUNK_PAGES,
    catalog::{Blob, Catalog, ChunkLocation, Extent, Slot, chunk_of},
    manifest::Pack,
};

#[derive(Default)]
pub struct Index {
    /// By chunk number. None where the number is free.
    chunks: Vec<Option<Chunk>>,
    free: Vec<usize>,
    slots: HashTable<Slot>,
    packs: BTreeMap<u32, PackState>,
    next_pack: u32,
}

struct Chunk {
    /// None until the chunk is sealed into a pack. Its `pack` is a key of `Index::packs`.
    location: Option<ChunkLocation>,
    /// Empty for a chunk of the restored checkpoint until it has been read and verified.
    hashes: Vec<u128>,
}

struct PackState {
    pack: Pack,
    durable: bool,
    /// How much of it the job used when that was last measured.
    live_bytes: u64,
}

/// The slots that some blobs use, as one bit mask per chunk.
pub struct Usage(Vec<u64>);

impl Usage {
    pub fn of<'a>(blobs: impl Iterator<Item = &'a Blob>) -> Self {
        let mut masks = Vec::new();
        for (slot, len) in blobs.flat_map(|blob| &blob.extents).filter_map(|extent| extent.slots()) {
            masks.resize(masks.len().max(chunk_of(slot) + 1), 0);
            masks[chunk_of(slot)] |= (u64::MAX >> (64 - len)) << (slot as usize % CHUNK_PAGES);
        }
        Self(masks)
    }
}

fn hash_at(chunks: &[Option<Chunk>], slot: Slot) -> Option<u128> {
    chunks.get(chunk_of(slot))?.as_ref()?.hashes.get(slot as usize % CHUNK_PAGES).copied()
}

impl Index {
    pub fn adopt(catalog: &Catalog, packs: &[Pack]) -> Self {
        let state = |pack: &Pack| PackState { pack: pack.clone(), durable: true, live_bytes: 0 };
        let chunk = |location: &Option<_>| location.map(|at| Chunk { location: Some(at), hashes: Vec::new() });
        let mut index = Self {
            chunks: catalog.chunks.iter().map(chunk).collect(),
            free: (0..catalog.chunks.len()).filter(|number| catalog.chunks[*number].is_none()).collect(),
            slots: HashTable::with_capacity(
                catalog.chunks.iter().flatten().map(|chunk| usize::from(chunk.pages)).sum(),
            ),
            packs: (0..).zip(packs.iter().map(state)).collect(),
            next_pack: packs.len() as u32,
        };
        index.measure(&Usage::of(catalog.contents.blobs()));
        index
    }

    /// `likely` is checked first: unchanged pages follow each other as they did, and that spares a cache miss.
    pub fn find(&self, hash: u128, likely: Option<Slot>) -> Option<Slot> {
        let matches = |slot: &Slot| hash_at(&self.chunks, *slot) == Some(hash);
        likely.filter(matches).or_else(|| self.slots.find(hash as u64, matches).copied())
    }

    /// Growing bit by bit would stall every worker at each step.
    pub fn reserve(&mut self, pages: usize) {
        let chunks = &self.chunks;
        self.slots.reserve(pages, |slot| hash_at(chunks, *slot).unwrap_or_default() as u64);
    }

    pub fn open_chunk(&mut self) -> usize {
        let number = self.free.pop().unwrap_or_else(|| {
            self.chunks.push(None);
            self.chunks.len() - 1
        });
        self.chunks[number] = Some(Chunk { location: None, hashes: Vec::with_capacity(CHUNK_PAGES) });
        number
    }

    fn chunk(&mut self, number: usize) -> &mut Chunk {
        self.chunks[number].as_mut().expect("chunks are forgotten only between sessions")
    }

    pub fn append(&mut self, number: usize, hash: u128) -> Slot {
        let hashes = &mut self.chunk(number).hashes;
        let slot = (number * CHUNK_PAGES + hashes.len()) as Slot;
        hashes.push(hash);
        let chunks = &self.chunks;
        self.slots.insert_unique(hash as u64, slot, |other| hash_at(chunks, *other).unwrap_or_default() as u64);
        slot
    }

    /// Makes the pages of a restored chunk known, now that it has proved sound.
    pub fn learn(&mut self, number: usize, hashes: &[u128]) {
        if self.chunk(number).hashes.is_empty() {
            self.chunk(number).hashes.reserve_exact(hashes.len());
            for hash in hashes {
                self.append(number, *hash);
            }
        }
    }

    pub fn seal(&mut self, number: usize, location: ChunkLocation) {
        self.chunk(number).location = Some(location);
    }

    pub fn open_pack(&mut self, key: String) -> u32 {
        self.next_pack += 1;
        self.packs.insert(self.next_pack - 1, PackState { pack: Pack { key, len: 0 }, durable: false, live_bytes: 0 });
        self.next_pack - 1
    }

    /// Returns the pack's key.
    pub fn close_pack(&mut self, number: u32, len: u64) -> String {
        let state = self.packs.get_mut(&number).expect("packs are forgotten only between sessions");
        (state.pack.len, state.live_bytes) = (len, len);
        state.pack.key.clone()
    }

    pub fn mark_durable(&mut self) {
        self.packs.values_mut().for_each(|state| state.durable = true);
    }

    pub fn has(&self, extent: Extent) -> bool {
        extent.slots().is_none_or(|(slot, _)| hash_at(&self.chunks, slot).is_some())
    }

    pub fn pack_keys(&self) -> impl Iterator<Item = &str> {
        self.packs.values().map(|state| state.pack.key.as_str())
    }

    /// The chunk table and list of packs for a catalog that uses these slots.
    pub fn export(&self, usage: &Usage) -> (Vec<Option<ChunkLocation>>, Vec<Pack>) {
        let (mut packs, mut positions) = (Vec::new(), BTreeMap::new());
        let locate = |(chunk, mask): (&Option<Chunk>, &u64)| {
            let location = (*mask != 0).then(|| chunk.as_ref().and_then(|chunk| chunk.location))?;
            let location = location.expect("a used chunk is sealed before its catalog is made");
            let pack = *positions.entry(location.pack).or_insert_with(|| {
                packs.push(self.packs[&location.pack].pack.clone());
                packs.len() as u32 - 1
            });
            Some(ChunkLocation { pack, ..location })
        };
        (self.chunks.iter().zip(&usage.0).map(locate).collect(), packs)
    }

    pub fn measure(&mut self, usage: &Usage) {
        self.packs.values_mut().for_each(|state| state.live_bytes = 0);
        for (chunk, mask) in self.chunks.iter().zip(&usage.0) {
            let Some(location) = chunk.as_ref().and_then(|chunk| chunk.location) else { continue };
            let used = u64::from(location.stored_len) * u64::from(mask.count_ones());
            let live = used.div_ceil(u64::from(location.pages.max(1)));
            self.packs.entry(location.pack).and_modify(|state| state.live_bytes += live);
        }
    }

    /// Forgets the packs that never became durable, and those that the job no longer uses.
    pub fn forget_useless(&mut self) {
        self.packs.retain(|_, state| state.durable && state.live_bytes > 0);
        self.forget_orphans();
    }

    /// Compacts without reading the store: once a pack is forgotten, its live pages are written again from the job.
    pub fn forget_sparse(&mut self) {
        const SLACK: u64 = 4 << 20;
        let live: u64 = self.packs.values().map(|state| state.live_bytes).sum();
        let garbage = |state: &PackState| state.pack.len.saturating_sub(state.live_bytes);
        let mut excess = self.packs.values().map(garbage).sum::<u64>().saturating_sub(live / 2 + SLACK);
        let mut sparsest: Vec<u32> = self.packs.keys().copied().collect();
        sparsest.sort_by_key(|number| self.packs[number].live_bytes * 1000 / self.packs[number].pack.len.max(1));
        for number in sparsest {
            if excess > 0 {
                excess = excess.saturating_sub(self.packs.remove(&number).as_ref().map_or(0, garbage));
            }
        }
        self.forget_orphans();
    }

    /// Returns their keys.
    pub fn forget_lost(&mut self, is_lost: impl Fn(&Pack) -> bool) -> Vec<String> {
        let lost = self.packs.extract_if(.., |_, state| is_lost(&state.pack));
        let keys = lost.map(|(_, state)| state.pack.key).collect();
        self.forget_orphans();
        keys
    }

    fn forget_orphans(&mut self) {
        let in_pack = |chunk: &mut Chunk| chunk.location.is_some_and(|at| self.packs.contains_key(&at.pack));
        for (number, entry) in self.chunks.iter_mut().enumerate() {
            let Some(chunk) = entry.take_if(|chunk| !in_pack(chunk)) else { continue };
            self.free.push(number);
            for (slot, hash) in (number * CHUNK_PAGES..).zip(chunk.hashes) {
                if let Ok(found) = self.slots.find_entry(hash as u64, |other| *other as usize == slot) {
                    found.remove();
                }
            }
        }
    }
}
