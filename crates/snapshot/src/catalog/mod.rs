//! What a checkpoint holds, and in which chunk each page lies.

pub(crate) mod format1;
mod format2;
mod sections;

pub use sections::{Section, Sections};
use serde::Deserialize;

use crate::{
    CHUNK_PAGES, Error, PAGE, Result, Secret,
    codec::{Codec, MAX_STORED},
    manifest::{Manifest, Protection},
    seal::{self, Seal},
};

/// A chunk's number times [`CHUNK_PAGES`], plus a page's place in it.
pub type Slot = u32;

pub(crate) fn chunk_of(slot: Slot) -> usize {
    slot as usize / CHUNK_PAGES
}

pub(crate) struct Catalog {
    pub secret: Secret,
    /// By chunk number. None where this checkpoint uses no page of the chunk.
    pub chunks: Vec<Option<ChunkLocation>>,
    pub contents: Contents,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// CRIU's images, by file name.
    pub images: Vec<(String, Blob)>,
    /// The image of the job's disk. Format 1 has none.
    pub disk: Option<Blob>,
    /// The job's files that are not in `disk`. A folder comes before what is in it.
    pub files: Vec<Entry>,
    /// The ends of stdout and stderr that opcenter had not acknowledged.
    pub output_tails: [Blob; 2],
    pub sections: Sections,
}

impl Contents {
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        let files = self.files.iter().filter_map(Entry::blob);
        self.images.iter().map(|(_, blob)| blob).chain(&self.disk).chain(files).chain(&self.output_tails)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct ChunkLocation {
    /// A position in the manifest's list of packs.
    pub pack: u32,
    pub offset: u32,
    pub stored_len: u32,
    pub pages: u8,
    pub codec: Codec,
    pub checksum: u128,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Entry {
    pub path: Vec<u8>,
    pub kind: EntryKind,
    /// With the bits that give the type of file.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
    pub accessed: (i64, i64),
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Entry {
    pub fn blob(&self) -> Option<&Blob> {
        match &self.kind {
            EntryKind::File(blob) => Some(blob),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub enum EntryKind {
    Folder,
    File(Blob),
    Symlink {
        target: Vec<u8>,
    },
    /// Another name for an earlier entry.
    HardLink {
        to: Vec<u8>,
    },
    /// A FIFO, a socket, a device or an overlay's whiteout.
    Special {
        device: u64,
    },
}

/// A run of bytes. Pages past the last extent are zero.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Blob {
    pub len: u64,
    pub extents: Vec<Extent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Extent {
    pub pages: u32,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Source {
    Zero,
    /// Consecutive slots, all in one chunk.
    Run(Slot),
    /// The same slot for every page.
    Repeat(Slot),
}

impl Extent {
    /// The extent without its first pages.
    pub fn skip(self, pages: u32) -> Self {
        let source = if let Source::Run(slot) = self.source { Source::Run(slot + pages) } else { self.source };
        Self { pages: self.pages - pages, source }
    }

    /// The first slot, and how many it uses.
    pub fn slots(self) -> Option<(Slot, u32)> {
        match self.source {
            Source::Zero => None,
            Source::Run(slot) => Some((slot, self.pages)),
            Source::Repeat(slot) => Some((slot, 1)),
        }
    }
}

/// Appends an extent, joined to the last where it continues it.
pub(crate) fn push_extent(extents: &mut Vec<Extent>, next: Extent) {
    let Some(last) = extents.last_mut() else { return extents.push(next) };
    let joined = match (last.slots(), next.slots()) {
        (None, None) => Some(Source::Zero),
        (Some((a, 1)), Some((b, 1))) if a == b => Some(Source::Repeat(a)),
        (Some((a, len)), Some((b, next_len))) if len == last.pages && next_len == next.pages => {
            (a.checked_add(len) == Some(b) && chunk_of(a) == chunk_of(b)).then_some(Source::Run(a))
        }
        _ => None,
    };
    match (joined, last.pages.checked_add(next.pages)) {
        (Some(source), Some(pages)) => *last = Extent { pages, source },
        _ => extents.push(next),
    }
}

pub(crate) fn push_zeros(extents: &mut Vec<Extent>, mut pages: u64) {
    while pages > 0 {
        let some = pages.min(u32::MAX.into());
        push_extent(extents, Extent { pages: some as u32, source: Source::Zero });
        pages -= some;
    }
}

impl Blob {
    /// Each extent with the number of its first page.
    pub fn positioned(&self) -> impl Iterator<Item = (u64, Extent)> {
        self.extents.iter().scan(0, |page, extent| {
            let first = *page;
            *page += u64::from(extent.pages);
            Some((first, *extent))
        })
    }

    /// The extents that make up these pages, cut to fit, each with the number of its first page.
    /// `ranges` must rise and not overlap; each extent comes with its range's position among them.
    pub fn cut(&self, ranges: &[std::ops::Range<u64>]) -> Vec<(usize, u64, Extent)> {
        let (mut pieces, mut first_range) = (Vec::new(), 0);
        for (start, extent) in self.positioned() {
            let end = start + u64::from(extent.pages);
            first_range += ranges[first_range..].iter().take_while(|range| range.end <= start).count();
            for (position, range) in
                (first_range..).zip(&ranges[first_range..]).take_while(|(_, range)| range.start < end)
            {
                let (from, to) = (range.start.max(start), range.end.min(end));
                pieces.push((
                    position,
                    from,
                    Extent { pages: (to - from) as u32, ..extent.skip((from - start) as u32) },
                ));
            }
        }
        pieces
    }

    /// The same blob with all but these pages zero.
    pub fn only(&self, ranges: &[std::ops::Range<u64>]) -> Self {
        let (mut extents, mut end) = (Vec::new(), 0);
        for (_, start, extent) in self.cut(ranges) {
            push_zeros(&mut extents, start - end);
            extents.push(extent);
            end = start + u64::from(extent.pages);
        }
        Self { len: self.len, extents }
    }

    /// Only these pages, one after the other.
    pub fn joined(&self, ranges: &[std::ops::Range<u64>]) -> Self {
        let len = ranges.iter().map(|range| (range.end - range.start) * PAGE as u64).sum();
        Self { len, extents: self.cut(ranges).into_iter().map(|(_, _, extent)| extent).collect() }
    }

    /// Its size without holes and zero pages.
    pub fn data_len(&self) -> u64 {
        let pages: u64 = self.extents.iter().filter(|e| e.source != Source::Zero).map(|e| u64::from(e.pages)).sum();
        (pages * PAGE as u64).min(self.len)
    }
}

impl Catalog {
    pub(crate) fn encode(&self, seal: &Seal) -> Result<Vec<u8>> {
        let failed = |source| Error::Local { what: "cannot encode the catalog".into(), source };
        let mut stored = lz4::block::compress(&format2::encode(self), None, true).map_err(failed)?;
        let len = stored.len();
        stored.resize(len + seal::OVERHEAD, 0);
        seal.close(&mut stored, len);
        Ok(stored)
    }

    /// None if the bytes are not the manifest's catalog.
    pub(crate) fn decode(stored: &[u8], manifest: &Manifest, seal: &Seal) -> Result<Option<Self>> {
        let expand = |compressed: &[u8]| lz4::block::decompress(compressed, None).ok();
        let catalog = match &manifest.protection {
            Protection::Secret(secret) => expand(stored).and_then(|plain| format1::decode(&plain, *secret.clone())),
            Protection::KeyId(id) if *id != seal.key_id => {
                return Err(Error::Store(
                    "it holds a checkpoint that is sealed with another key than the task's".into(),
                ));
            }
            Protection::KeyId(_) => {
                let plain = seal.open(stored, &mut vec![0; stored.len()]).and_then(expand);
                plain.map(|plain| format2::decode(&plain)).transpose()?.flatten()
            }
        };
        Ok(catalog.filter(|catalog| catalog.is_sound(manifest.packs.len())))
    }

    /// Whether every extent lies in a chunk of one of so many packs.
    fn is_sound(&self, packs: usize) -> bool {
        let fits = |(slot, len): (Slot, u32)| {
            let chunk = self.chunks.get(chunk_of(slot)).copied().flatten();
            chunk.is_some_and(|chunk| slot as usize % CHUNK_PAGES + len as usize <= usize::from(chunk.pages))
        };
        let possible = |chunk: &ChunkLocation| {
            let len = chunk.stored_len as usize;
            (chunk.pack as usize) < packs && usize::from(chunk.pages) <= CHUNK_PAGES && len <= MAX_STORED
        };
        self.chunks.iter().flatten().all(possible)
            && self.contents.blobs().flat_map(|blob| &blob.extents).filter_map(|e| e.slots()).all(fits)
    }
}
