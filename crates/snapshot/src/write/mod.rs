//! Writing: a session takes in pages from any number of sources, and ends as a checkpoint or as a copy ahead.

mod uploads;
mod worker;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use uploads::Uploads;
use worker::Worker;

use crate::{
    Engine, Error, Interrupt, PAGE, Result,
    catalog::{Blob, Catalog, Contents, Extent, push_extent, push_zeros},
    hash::object_checksum,
    index::Usage,
    keys,
    manifest::{CatalogReference, Machine, Manifest, Protection, Subject},
};

/// Small enough to stay in a core's own cache between reading and hashing.
pub const PIECE: usize = 256 << 10;

/// Bytes at a page-aligned offset of one of a source's blobs.
pub struct Piece {
    pub blob: usize,
    pub offset: u64,
    pub len: usize,
}

/// All cores call this at once, each with a buffer of [`PIECE`] bytes. Pieces may come in any order, and gaps are zero.
pub trait PageSource: Sync {
    fn read(&self, buffer: &mut [u8]) -> Result<Option<Piece>>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    /// Pages that the store lacked.
    pub new_bytes: u64,
    /// What those and the catalog came to.
    pub stored_bytes: u64,
    /// For how long the store was busy.
    pub store_time: Duration,
}

/// Only one may exist for an engine at a time, which `&mut` ensures.
pub struct Session<'a> {
    engine: &'a Engine,
    workers: Vec<Worker>,
    uploads: Uploads,
}

impl Engine {
    pub fn session(&mut self) -> Result<Session<'_>> {
        let workers = (0..crate::cores()).map(|_| Worker::new()).collect::<Result<Vec<_>>>()?;
        let uploads = Uploads::start(&self.store, workers.len());
        Ok(Session { engine: self, workers, uploads })
    }

    /// Makes the next session write the live pages of the emptiest packs again, so that those packs can go.
    pub fn compact(&mut self) {
        self.index.get_mut().forget_sparse();
    }

    /// Times the write of one pack's worth of bytes.
    pub fn probe_store(&self) -> Result<Written> {
        let mut noise = crate::buffer::Buffer::new(uploads::PACK)?;
        rand::fill(&mut noise[..PAGE]);
        for offset in (PAGE..noise.len()).step_by(PAGE) {
            noise.copy_within(..PAGE, offset);
        }
        let (key, started) = (keys::new_data(self.generation), Instant::now());
        self.store.put(&key, &noise)?;
        self.store.sync()?;
        let (len, store_time) = (noise.len() as u64, started.elapsed());
        self.store.delete(&key)?;
        Ok(Written { new_bytes: len, stored_bytes: len, store_time })
    }
}

impl Session<'_> {
    pub fn engine(&self) -> &Engine {
        self.engine
    }

    /// Prepares for about this much that the store lacks.
    pub fn expect(&mut self, new_bytes: u64) {
        self.engine.index.write().reserve(new_bytes as usize / PAGE);
    }

    /// Reads the source to its end, and returns its blobs by number. New pages go to the store in the background.
    pub fn ingest(&mut self, source: &dyn PageSource, interrupt: Interrupt<'_>) -> Result<Vec<Blob>> {
        let (engine, uploads, failed) = (self.engine, &self.uploads, AtomicBool::new(false));
        let pieces = crate::in_parallel(self.workers.iter_mut(), |worker| {
            let mut pieces = Vec::new();
            while !failed.load(Ordering::Relaxed) && !interrupt() {
                match worker.take_piece(source, engine, uploads) {
                    Ok(Some(piece)) => pieces.push(piece),
                    Ok(None) => return Ok(pieces),
                    Err(error) => {
                        failed.store(true, Ordering::Relaxed);
                        return Err(error);
                    }
                }
            }
            Err(Error::Interrupted)
        })?;
        Ok(assemble(pieces.into_iter().flatten().collect()))
    }

    /// Makes all that was taken in so far durable.
    pub fn flush(&mut self) -> Result<Written> {
        self.workers.iter_mut().try_for_each(|worker| worker.flush(self.engine, &self.uploads))?;
        let (stored_bytes, store_time) = self.uploads.finish(&*self.engine.store)?;
        self.engine.index.write().mark_durable();
        let new_bytes = self.workers.iter().map(|worker| worker.new_bytes).sum();
        Ok(Written { new_bytes, stored_bytes, store_time })
    }

    /// Ends a copy ahead that saw the whole job. Packs that none of `seen` uses are forgotten.
    pub fn keep_only<'b>(mut self, seen: impl Iterator<Item = &'b Blob>) -> Result<Written> {
        let written = self.flush()?;
        self.engine.index.write().measure(&Usage::of(seen));
        Ok(written)
    }

    /// Ends as a checkpoint or a result: first the data is made durable, and then the manifest is written.
    pub fn commit(
        mut self,
        contents: Contents,
        machine: Machine,
        subject: impl FnOnce(&Written) -> Subject,
    ) -> Result<Written> {
        let (engine, store) = (self.engine, &*self.engine.store);
        self.workers.iter_mut().try_for_each(|worker| worker.flush(engine, &self.uploads))?;
        let usage = Usage::of(contents.blobs());
        let (chunks, packs) = engine.index.read().export(&usage);
        let stored = Catalog { secret: engine.secret.clone(), chunks, contents }.encode(&engine.seal)?;
        let catalog = CatalogReference { key: keys::new_data(engine.generation), xxh3_128: object_checksum(&stored) };
        store.put(&catalog.key, &stored)?;
        let mut written = self.flush()?;
        written.stored_bytes += stored.len() as u64;

        let protection = Protection::KeyId(engine.seal.key_id.clone());
        let manifest = Manifest { subject: subject(&written), machine, protection, catalog, packs };
        written.stored_bytes += manifest.write(store, engine.generation)?;
        engine.index.write().measure(&usage);
        Ok(written)
    }
}

impl Drop for Session<'_> {
    /// Whatever ended the session, the index must not go on to promise pages that the store may lack.
    fn drop(&mut self) {
        self.uploads.abandon();
        self.engine.index.write().forget_useless();
    }
}

fn assemble(mut pieces: Vec<(Piece, Vec<Extent>)>) -> Vec<Blob> {
    pieces.sort_unstable_by_key(|(piece, _)| (piece.blob, piece.offset));
    let mut blobs = vec![Blob::default(); pieces.last().map_or(0, |(piece, _)| piece.blob + 1)];
    for (piece, extents) in pieces {
        let blob = &mut blobs[piece.blob];
        push_zeros(&mut blob.extents, (piece.offset / PAGE as u64).saturating_sub(blob.len.div_ceil(PAGE as u64)));
        extents.into_iter().for_each(|extent| push_extent(&mut blob.extents, extent));
        blob.len = piece.offset + piece.len as u64;
    }
    blobs
}
