//! One core's share of a session: hash a piece, gather its new pages into chunks, and the chunks into packs.

use super::{
    PIECE, PageSource, Piece,
    uploads::{PACK, Uploads},
};
use crate::{
    CHUNK, CHUNK_PAGES, Engine, PAGE, Result,
    buffer::Buffer,
    catalog::{ChunkLocation, Extent, Slot, Source, chunk_of, push_extent},
    codec::{Encoder, MAX_STORED},
    hash::{chunk_checksum, is_zero},
    keys,
};

/// Its place in the piece, its hash, and the slot reserved for it.
type NewPage = (usize, u128, Slot);

pub struct Worker {
    input: Buffer,
    /// The chunk being filled: its number, the hashes of its pages, and the pages.
    chunk: usize,
    hashes: Vec<u128>,
    staged: Buffer,
    packer: Packer,
    pub new_bytes: u64,
}

#[derive(Default)]
struct Packer {
    encoder: Encoder,
    open: Option<OpenPack>,
}

struct OpenPack {
    number: u32,
    buffer: Buffer,
    len: usize,
}

impl Worker {
    pub fn new() -> Result<Self> {
        let (input, staged) = (Buffer::new(PIECE)?, Buffer::new(CHUNK)?);
        Ok(Self { input, chunk: 0, hashes: Vec::new(), staged, packer: Packer::default(), new_bytes: 0 })
    }

    pub fn take_piece(
        &mut self,
        source: &dyn PageSource,
        engine: &Engine,
        uploads: &Uploads,
    ) -> Result<Option<(Piece, Vec<Extent>)>> {
        let Some(piece) = source.read(&mut self.input)? else { return Ok(None) };
        let padded = piece.len.next_multiple_of(PAGE);
        self.input[piece.len..padded].fill(0);
        let hash = |page: &[u8]| (!is_zero(page)).then(|| engine.secret.hash(page));
        let hashes: Vec<Option<u128>> = self.input[..padded].chunks(PAGE).map(hash).collect();
        let (slots, new_pages) = self.place(&hashes, engine);

        for (page, hash, slot) in new_pages {
            let at = self.hashes.len() * PAGE;
            self.staged[at..at + PAGE].copy_from_slice(&self.input[page * PAGE..][..PAGE]);
            self.chunk = chunk_of(slot);
            self.hashes.push(hash);
            self.new_bytes += PAGE as u64;
            if self.hashes.len() == CHUNK_PAGES {
                self.seal_chunk(engine, uploads)?;
            }
        }
        let mut extents = Vec::new();
        for slot in slots {
            push_extent(&mut extents, Extent { pages: 1, source: slot.map_or(Source::Zero, Source::Run) });
        }
        Ok(Some((piece, extents)))
    }

    /// Finds or reserves each page's slot. Also returns the pages that this worker must now store.
    fn place(&self, hashes: &[Option<u128>], engine: &Engine) -> (Vec<Option<Slot>>, Vec<NewPage>) {
        let mut slots: Vec<Option<Slot>> = Vec::with_capacity(hashes.len());
        let index = engine.index.read();
        for hash in hashes {
            let likely = slots.last().copied().flatten().and_then(|slot| slot.checked_add(1));
            slots.push(hash.and_then(|hash| index.find(hash, likely)));
        }
        drop(index);

        let (mut new_pages, mut chunk, mut index) = (Vec::new(), self.chunk, None);
        for (page, (hash, slot)) in hashes.iter().zip(&mut slots).enumerate() {
            let (Some(hash), None) = (*hash, *slot) else { continue };
            let index = index.get_or_insert_with(|| engine.index.write());
            // Another worker, or an earlier page of this piece, may have brought it since.
            *slot = index.find(hash, None).or_else(|| {
                if (self.hashes.len() + new_pages.len()).is_multiple_of(CHUNK_PAGES) {
                    chunk = index.open_chunk();
                }
                let slot = index.append(chunk, hash);
                new_pages.push((page, hash, slot));
                Some(slot)
            });
        }
        (slots, new_pages)
    }

    fn seal_chunk(&mut self, engine: &Engine, uploads: &Uploads) -> Result<()> {
        let hashes = std::mem::take(&mut self.hashes);
        self.packer.add(self.chunk, &self.staged[..hashes.len() * PAGE], &hashes, engine, uploads)
    }

    pub fn flush(&mut self, engine: &Engine, uploads: &Uploads) -> Result<()> {
        if !self.hashes.is_empty() {
            self.seal_chunk(engine, uploads)?;
        }
        self.packer.close(engine, uploads);
        Ok(())
    }
}

impl Packer {
    fn add(&mut self, chunk: usize, pages: &[u8], hashes: &[u128], engine: &Engine, uploads: &Uploads) -> Result<()> {
        let pack = match &mut self.open {
            Some(pack) => pack,
            none => {
                let buffer = uploads.buffer()?;
                let number = engine.index.write().open_pack(keys::new_data(engine.generation));
                none.insert(OpenPack { number, buffer, len: 0 })
            }
        };
        let room = &mut pack.buffer[pack.len..];
        let (codec, encoded_len) = self.encoder.encode(pages, room, uploads.is_behind());
        let stored_len = engine.seal.close(room, encoded_len);
        let location = ChunkLocation {
            pack: pack.number,
            offset: pack.len as u32,
            stored_len: stored_len as u32,
            pages: hashes.len() as u8,
            codec,
            checksum: chunk_checksum(hashes),
        };
        engine.index.write().seal(chunk, location);
        pack.len += stored_len;
        if pack.len + MAX_STORED > PACK {
            self.close(engine, uploads);
        }
        Ok(())
    }

    fn close(&mut self, engine: &Engine, uploads: &Uploads) {
        let Some(OpenPack { number, mut buffer, len }) = self.open.take() else { return };
        // Direct I/O writes whole pages.
        let padded = len.next_multiple_of(PAGE);
        buffer[len..padded].fill(0);
        let key = engine.index.write().close_pack(number, padded as u64);
        uploads.send(key, buffer, padded);
    }
}
