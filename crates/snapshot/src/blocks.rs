//! A disk image, by its blocks: where the store has each, and which have been written since. A block is a page.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    unistd::{Whence, lseek},
};
use parking_lot::Mutex;
use rangemap::RangeSet;

use crate::{
    Engine, Error, Interrupt, PAGE, Result,
    catalog::{Blob, Extent, Source, push_extent, push_zeros},
    read::{Placement, Plan, Snapshot},
    store::bypass_cache,
    write::{PageSource, Piece, Session},
};

/// In blocks. A copy that is cut short keeps each batch that it has finished.
const BATCH: u64 = 32 << 10;

/// The extents of an image that are not zero, by their first blocks.
pub struct BlockMap {
    len: u64,
    extents: BTreeMap<u64, Extent>,
}

impl BlockMap {
    pub fn of(blob: &Blob) -> Self {
        let extents = blob.positioned().filter(|(_, extent)| extent.source != Source::Zero).collect();
        Self { len: blob.len, extents }
    }

    pub fn blob(&self) -> Blob {
        let mut extents = Vec::new();
        let mut end = 0;
        for (start, extent) in &self.extents {
            push_zeros(&mut extents, start - end);
            push_extent(&mut extents, *extent);
            end = start + u64::from(extent.pages);
        }
        Blob { len: self.len, extents }
    }

    /// Makes an extent begin at this block, if one runs across it.
    fn split_at(&mut self, block: u64) {
        let Some((start, extent)) = self.extents.range_mut(..block).next_back() else { return };
        if let Some(before) = u32::try_from(block - start).ok().filter(|before| *before < extent.pages) {
            let rest = extent.skip(before);
            extent.pages = before;
            self.extents.insert(block, rest);
        }
    }

    fn replace(&mut self, blocks: Range<u64>, content: &Blob) {
        self.split_at(blocks.start);
        self.split_at(blocks.end);
        self.extents.extract_if(blocks.clone(), |_, _| true).for_each(drop);
        let with_data = content.positioned().filter(|(_, extent)| extent.source != Source::Zero);
        self.extents.extend(with_data.map(|(offset, extent)| (blocks.start + offset, extent)));
    }

    /// Reads whole blocks from the store, beginning with `first`.
    pub fn read(&self, snapshot: &Snapshot, first: u64, buffer: &mut [u8]) -> Result<()> {
        let end = first + (buffer.len() / PAGE) as u64;
        let earliest = self.extents.range(..=first).next_back().map_or(first, |(start, _)| *start);
        let place = |(start, extent): (&u64, &Extent)| {
            let from = first.max(*start);
            let pages = end.min(start + u64::from(extent.pages)).checked_sub(from).filter(|pages| *pages > 0)?;
            let extent = Extent { pages: pages as u32, ..extent.skip((from - start) as u32) };
            Some(Placement { target: 0, page: from - first, extent })
        };
        let plan = Plan::new(self.extents.range(earliest..end).filter_map(place).collect());
        buffer.fill(0);
        let buffer = Mutex::new(buffer);
        let copy = |_, page: u64, bytes: &[u8]| {
            buffer.lock()[page as usize * PAGE..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        };
        snapshot.fetch(&plan, &copy, &|| false)
    }
}

/// An image file on its way into checkpoints. A block is either in `written`, or in the store as the map says.
pub struct BlockImage {
    path: PathBuf,
    map: BlockMap,
    written: RangeSet<u64>,
}

impl BlockImage {
    /// For an image of which the store has nothing.
    pub fn unsaved(path: &Path) -> Result<Self> {
        let len = std::fs::metadata(path).map_err(Error::at(path))?.len();
        let mut image = Self::restored(path, &Blob { len, extents: Vec::new() });
        let data = data_in(path).map_err(Error::at(path))?;
        image.note_writes(data);
        Ok(image)
    }

    /// For an image that has just been written from this blob.
    pub fn restored(path: &Path, blob: &Blob) -> Self {
        Self { path: path.to_owned(), map: BlockMap::of(blob), written: RangeSet::new() }
    }

    /// Each write must have ended before it is noted here, or be noted again afterwards.
    pub fn note_writes(&mut self, blocks: impl IntoIterator<Item = Range<u64>>) {
        self.written.extend(blocks);
    }

    /// Call before each session: the engine may give the numbers of chunks that it has forgotten to new ones.
    pub fn forget_what_the_store_lacks(&mut self, engine: &Engine) {
        let index = engine.index.read();
        let lacking = self.map.extents.extract_if(.., |_, extent| !index.has(*extent));
        self.written.extend(lacking.map(|(start, extent)| start..start + u64::from(extent.pages)));
    }

    pub fn is_saved(&self) -> bool {
        self.written.is_empty()
    }

    /// What the next copy would read. A range that begins with a hole counts from its first data.
    pub fn unsaved_bytes(&self) -> Result<u64> {
        let file = File::open(&self.path).map_err(Error::at(&self.path))?;
        let with_data = |blocks: &Range<u64>| {
            let is_long = blocks.end - blocks.start > 256;
            let start = blocks.start * PAGE as u64;
            let data = if is_long { next_data(&file, start).ok()?? } else { start };
            (blocks.end * PAGE as u64).checked_sub(data)
        };
        Ok(self.written.iter().filter_map(with_data).sum())
    }

    /// Takes in the blocks that have been written.
    pub fn copy(&mut self, session: &mut Session<'_>, interrupt: Interrupt<'_>) -> Result<()> {
        let file = File::open(&self.path).map_err(Error::at(&self.path))?;
        bypass_cache(&file);
        while !self.is_saved() {
            let source = Batch { file: &file, ranges: self.next_batch(), cursor: Mutex::default() };
            let mut blobs = session.ingest(&source, interrupt)?;
            blobs.resize(source.ranges.len(), Blob::default());
            for (blocks, content) in source.ranges.into_iter().zip(blobs) {
                self.map.replace(blocks.clone(), &content);
                self.written.remove(blocks);
            }
        }
        Ok(())
    }

    fn next_batch(&self) -> Vec<Range<u64>> {
        let mut room = BATCH;
        let fit = |blocks: &Range<u64>| {
            let len = room.min(blocks.end - blocks.start);
            room -= len;
            (len > 0).then_some(blocks.start..blocks.start + len)
        };
        self.written.iter().map_while(fit).collect()
    }

    /// The image as of the last copy.
    pub fn blob(&self) -> Blob {
        self.map.blob()
    }
}

/// None if only a hole follows the offset.
fn next_data(file: &File, offset: u64) -> io::Result<Option<u64>> {
    match lseek(file, offset as i64, Whence::SeekData) {
        Err(Errno::ENXIO) => Ok(None),
        found => Ok(Some(found? as u64)),
    }
}

/// The blocks of a file that are no holes.
pub fn data_in(path: &Path) -> io::Result<Vec<Range<u64>>> {
    let file = File::open(path)?;
    let mut blocks = Vec::new();
    let mut end = 0;
    while let Some(start) = next_data(&file, end)? {
        end = lseek(&file, start as i64, Whence::SeekHole)? as u64;
        blocks.push(start / PAGE as u64..end.div_ceil(PAGE as u64));
    }
    Ok(blocks)
}

/// One blob for each range of blocks.
struct Batch<'a> {
    file: &'a File,
    ranges: Vec<Range<u64>>,
    /// A position among the ranges, and the first block that nobody has claimed.
    cursor: Mutex<(usize, u64)>,
}

impl Batch<'_> {
    /// The next blocks that hold data, and their range's position.
    fn claim(&self, most: u64) -> io::Result<Option<(usize, Range<u64>)>> {
        let (position, unclaimed) = &mut *self.cursor.lock();
        while let Some(range) = self.ranges.get(*position) {
            let Some(data) = next_data(self.file, range.start.max(*unclaimed) * PAGE as u64)? else { break };
            let start = data / PAGE as u64;
            if start < range.end {
                *unclaimed = range.end.min(start + most);
                return Ok(Some((*position, start..*unclaimed)));
            }
            *position += 1;
        }
        Ok(None)
    }

    fn read_piece(&self, buffer: &mut [u8]) -> io::Result<Option<Piece>> {
        let Some((position, blocks)) = self.claim((buffer.len() / PAGE) as u64)? else { return Ok(None) };
        let len = (blocks.end - blocks.start) as usize * PAGE;
        self.file.read_exact_at(&mut buffer[..len], blocks.start * PAGE as u64)?;
        Ok(Some(Piece { blob: position, offset: (blocks.start - self.ranges[position].start) * PAGE as u64, len }))
    }
}

impl PageSource for Batch<'_> {
    fn read(&self, buffer: &mut [u8]) -> Result<Option<Piece>> {
        self.read_piece(buffer).map_err(|source| Error::Local { what: "cannot read the job's disk".into(), source })
    }
}
