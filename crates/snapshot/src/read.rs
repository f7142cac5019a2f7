//! Reading: every chunk is verified before any of its pages is handed out.

use std::{
    collections::HashSet,
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use afloat_model::checkpoint::{CheckpointId, CheckpointKey};
use parking_lot::{Mutex, RwLock};

use crate::{
    CHUNK, CHUNK_PAGES, Engine, Error, Interrupt, PAGE, Result,
    buffer::Buffer,
    catalog::{Blob, Catalog, ChunkLocation, Contents, Extent, Source, chunk_of, format1},
    codec,
    hash::{chunk_checksum, object_checksum},
    index::Index,
    keys,
    manifest::{Manifest, Protection},
    seal::Seal,
    store::Store,
};

/// The most that one request reads.
const SPAN: usize = 4 << 20;
/// Unwanted bytes that are cheaper to read than to skip with another request.
const GAP: u32 = CHUNK as u32;

pub struct Snapshot {
    pub manifest: Manifest,
    catalog: Catalog,
    engine: Engine,
}

/// Says that an extent's pages belong at `page` of one of the caller's targets.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub target: u32,
    pub page: u64,
    pub extent: Extent,
}

/// Takes a target's number, a first page and the bytes of consecutive pages. Many threads call it at once.
pub type Sink<'a> = &'a (dyn Fn(u32, u64, &[u8]) -> Result<()> + Sync);

/// Placements grouped by chunk, so that each chunk is read once.
pub struct Plan {
    placements: Vec<Placement>,
    delivered: Vec<AtomicBool>,
}

impl Placement {
    pub fn chunk(&self) -> Option<usize> {
        self.extent.slots().map(|(slot, _)| chunk_of(slot))
    }

    fn deliver(&self, chunk: &[u8], sink: Sink<'_>) -> Result<()> {
        let Some((slot, len)) = self.extent.slots() else { return Ok(()) };
        let pages = &chunk[slot as usize % CHUNK_PAGES * PAGE..][..len as usize * PAGE];
        if !matches!(self.extent.source, Source::Repeat(_)) {
            return sink(self.target, self.page, pages);
        }
        let total = self.extent.pages as usize;
        let run = pages.repeat(total.min(CHUNK_PAGES));
        let mut starts = (0..total).step_by(CHUNK_PAGES);
        starts.try_for_each(|at| sink(self.target, self.page + at as u64, &run[..(total - at).min(CHUNK_PAGES) * PAGE]))
    }
}

impl Plan {
    pub fn new(mut placements: Vec<Placement>) -> Self {
        placements.retain(|placement| placement.chunk().is_some());
        placements.sort_by_key(Placement::chunk);
        let chunks = placements.last().and_then(Placement::chunk).map_or(0, |last| last + 1);
        Self { placements, delivered: (0..chunks).map(|_| AtomicBool::new(false)).collect() }
    }

    pub fn is_delivered(&self, chunk: usize) -> bool {
        self.delivered[chunk].load(Ordering::Acquire)
    }

    fn deliver(&self, chunk: usize, pages: &[u8], sink: Sink<'_>) -> Result<()> {
        let first = self.placements.partition_point(|placement| placement.chunk() < Some(chunk));
        let mut placements = self.placements[first..].iter().take_while(|placement| placement.chunk() == Some(chunk));
        placements.try_for_each(|placement| placement.deliver(pages, sink))?;
        self.delivered[chunk].store(true, Ordering::Release);
        Ok(())
    }
}

/// One thread's buffers for reading.
pub struct Scratch {
    stored: Buffer,
    unsealed: Buffer,
    decoded: Buffer,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        Ok(Self {
            stored: Buffer::new(SPAN + 2 * PAGE)?,
            unsealed: Buffer::new(codec::MAX_STORED)?,
            decoded: Buffer::new(2 * codec::MAX_ENCODED)?,
        })
    }
}

impl Snapshot {
    /// `generation` is the reader's own, under which its engine goes on to write.
    pub fn open(store: Arc<dyn Store>, id: CheckpointId, generation: u32, key: &CheckpointKey) -> Result<Self> {
        Self::open_manifest(store, &keys::checkpoint(id), generation, key)
    }

    pub fn open_result(store: Arc<dyn Store>, written_by: u32, key: &CheckpointKey) -> Result<Self> {
        Self::open_manifest(store, &keys::result(written_by), written_by, key)
    }

    fn open_manifest(store: Arc<dyn Store>, name: &str, generation: u32, key: &CheckpointKey) -> Result<Self> {
        let manifest = Manifest::read(&*store, name)?;
        let stored = store.get(&manifest.catalog.key)?;
        let damaged = || Error::Damaged(format!("the catalog {} is damaged", manifest.catalog.key));
        if object_checksum(&stored) != manifest.catalog.xxh3_128 {
            return Err(damaged());
        }
        let seal = Seal::new(key);
        let catalog = Catalog::decode(&stored, &manifest, &seal)?.ok_or_else(damaged)?;
        let index = RwLock::new(Index::adopt(&catalog, &manifest.packs));
        let engine = Engine { store, generation, seal, secret: catalog.secret.clone(), index };
        let mut snapshot = Self { engine, manifest, catalog };
        if !snapshot.is_sealed() {
            snapshot.move_files_to_sections()?;
        }
        Ok(snapshot)
    }

    fn is_sealed(&self) -> bool {
        matches!(self.manifest.protection, Protection::KeyId(_))
    }

    /// Gives a checkpoint of format 1 the sections that a later one has.
    fn move_files_to_sections(&mut self) -> Result<()> {
        for (file, section) in format1::SECTION_FILES {
            let images = &mut self.catalog.contents.images;
            if let Some(position) = images.iter().position(|(name, _)| name == file) {
                let (_, blob) = images.remove(position);
                let json = self.read_blob(&blob)?;
                self.catalog.contents.sections.0.insert(section.into(), json);
            }
        }
        Ok(())
    }

    fn read_blob(&self, blob: &Blob) -> Result<Vec<u8>> {
        let bytes = Mutex::new(vec![0; (blob.len as usize).next_multiple_of(PAGE)]);
        let copy = |_, page: u64, pages: &[u8]| {
            bytes.lock()[page as usize * PAGE..][..pages.len()].copy_from_slice(pages);
            Ok(())
        };
        let placements = blob.positioned().map(|(page, extent)| Placement { target: 0, page, extent });
        self.fetch(&Plan::new(placements.collect()), &copy, &|| false)?;
        let mut bytes = bytes.into_inner();
        bytes.truncate(blob.len as usize);
        Ok(bytes)
    }

    pub fn contents(&self) -> &Contents {
        &self.catalog.contents
    }

    /// An engine that knows the pages of every sealed chunk that was read, and of no other.
    pub fn into_engine(self) -> Engine {
        if self.is_sealed() { self.engine } else { Engine { index: RwLock::default(), ..self.engine } }
    }

    /// Each chunk's number, with its pack and offset.
    fn places(&self) -> impl Iterator<Item = (usize, (&str, u32))> {
        let used = self.catalog.chunks.iter().enumerate().filter_map(|(number, chunk)| Some((number, (*chunk)?)));
        used.map(|(number, at)| (number, (self.manifest.packs[at.pack as usize].key.as_str(), at.offset)))
    }

    /// Checks that the store has every pack, and reads every chunk that `verified` does not share with this one.
    pub fn verify(&self, verified: Option<&Snapshot>) -> Result<()> {
        let listed: HashSet<(String, u64)> =
            self.engine.store.list("")?.into_iter().map(|it| (it.key, it.len)).collect();
        if let Some(lost) = self.manifest.packs.iter().find(|pack| !listed.contains(&(pack.key.clone(), pack.len))) {
            return Err(Error::Damaged(format!("the pack {} is missing from the store, or cut short", lost.key)));
        }
        let known: HashSet<(&str, u32)> = verified.into_iter().flat_map(Self::places).map(|(_, place)| place).collect();
        let first_page = |(number, _): (usize, _)| {
            let extent = Extent { pages: 1, source: Source::Run((number * CHUNK_PAGES) as u32) };
            Placement { target: 0, page: 0, extent }
        };
        let unread = self.places().filter(|(_, place)| !known.contains(place));
        self.fetch(&Plan::new(unread.map(first_page).collect()), &|_, _, _| Ok(()), &|| false)
    }

    fn location(&self, chunk: usize) -> ChunkLocation {
        self.catalog.chunks[chunk].expect("decoding checked that every extent has its chunk")
    }

    /// Delivers the whole plan, reading in large requests from many threads.
    pub fn fetch(&self, plan: &Plan, sink: Sink<'_>, interrupt: Interrupt<'_>) -> Result<()> {
        let mut chunks: Vec<usize> = plan.placements.iter().filter_map(Placement::chunk).collect();
        chunks.dedup();
        chunks.sort_by_key(|chunk| (self.location(*chunk).pack, self.location(*chunk).offset));
        let spans = self.spans(&chunks);
        let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let threads = self.engine.store.parallelism().max(crate::cores()).min(spans.len());
        let work = |_| {
            let mut scratch = Scratch::new()?;
            while let Some(span) = spans.get(next.fetch_add(1, Ordering::Relaxed)) {
                if failed.load(Ordering::Relaxed) || interrupt() {
                    return Err(Error::Interrupted);
                }
                self.load(&chunks[span.clone()], plan, sink, &mut scratch)
                    .inspect_err(|_| failed.store(true, Ordering::Relaxed))?;
            }
            Ok(())
        };
        crate::in_parallel(0..threads, work).map(drop)
    }

    /// Delivers one chunk's part of the plan, ahead of its turn.
    pub fn fetch_chunk(&self, chunk: usize, plan: &Plan, sink: Sink<'_>, scratch: &mut Scratch) -> Result<()> {
        self.load(&[chunk], plan, sink, scratch)
    }

    fn spans(&self, chunks: &[usize]) -> Vec<Range<usize>> {
        let mut spans: Vec<Range<usize>> = Vec::new();
        for (position, chunk) in chunks.iter().enumerate() {
            let this = self.location(*chunk);
            let continues = |span: &&mut Range<usize>| {
                let (first, last) = (self.location(chunks[span.start]), self.location(chunks[span.end - 1]));
                first.pack == this.pack
                    && this.offset.saturating_sub(last.offset + last.stored_len) <= GAP
                    && (this.offset + this.stored_len - first.offset) as usize <= SPAN
            };
            match spans.last_mut().filter(continues) {
                Some(span) => span.end += 1,
                None => spans.push(position..position + 1),
            }
        }
        spans
    }

    /// `chunks` lie in one pack, in order.
    fn load(&self, chunks: &[usize], plan: &Plan, sink: Sink<'_>, scratch: &mut Scratch) -> Result<()> {
        let due: Vec<usize> = chunks.iter().copied().filter(|chunk| !plan.is_delivered(*chunk)).collect();
        let (Some(first), Some(last)) = (due.first(), due.last()) else { return Ok(()) };
        let (first, last) = (self.location(*first), self.location(*last));
        let key = &self.manifest.packs[first.pack as usize].key;
        let range = u64::from(first.offset)..u64::from(last.offset + last.stored_len);
        let span = self.engine.store.read(key, range, &mut scratch.stored)?;
        for chunk in due {
            let at = self.location(chunk);
            let damaged = || Error::Damaged(format!("the pack {key} is damaged at byte {}", at.offset));
            let stored = &span[(at.offset - first.offset) as usize..][..at.stored_len as usize];
            let encoded = if self.is_sealed() {
                self.engine.seal.open(stored, &mut scratch.unsealed).ok_or_else(damaged)?
            } else {
                stored
            };
            let pages = codec::decode(at.codec, encoded, usize::from(at.pages) * PAGE, &mut scratch.decoded)
                .ok_or_else(damaged)?;
            let hashes: Vec<u128> = pages.chunks(PAGE).map(|page| self.engine.secret.hash(page)).collect();
            if chunk_checksum(&hashes) != at.checksum {
                return Err(damaged());
            }
            plan.deliver(chunk, pages, sink)?;
            self.engine.index.write().learn(chunk, &hashes);
        }
        Ok(())
    }

    /// Writes each blob to a file, with holes for its zero pages.
    pub fn write_files(&self, files: &[(impl AsRef<Path> + Sync, &Blob)], interrupt: Interrupt<'_>) -> Result<()> {
        let mut placements = Vec::new();
        for (target, (path, blob)) in (0..).zip(files) {
            File::create(path).and_then(|file| file.set_len(blob.len)).map_err(Error::at(path.as_ref()))?;
            placements.extend(blob.positioned().map(|(page, extent)| Placement { target, page, extent }));
        }
        let write = |target: u32, page: u64, bytes: &[u8]| {
            let (path, blob) = &files[target as usize];
            let offset = page * PAGE as u64;
            let bytes = &bytes[..bytes.len().min(blob.len.saturating_sub(offset) as usize)];
            let file = File::options().write(true).open(path);
            file.and_then(|file| file.write_all_at(bytes, offset)).map_err(Error::at(path.as_ref()))
        };
        self.fetch(&Plan::new(placements), &write, interrupt)
    }
}
