//! The job's own files on their way into checkpoints: its disk by blocks, and `/dev/shm` as a tree.

use std::sync::Arc;

use afloat_snapshot::{
    Engine, Interrupt, PAGE,
    blocks::BlockImage,
    catalog::{Blob, Contents},
    tree::Tree,
    write::Session,
};
use anyhow::{Result, bail};

use crate::sandbox::Disk;

const SAMPLES: u64 = 400;
/// The kernel goes on writing for a moment after a sync, such as to discard what was freed.
const MOST_PASSES: usize = 32;

pub struct JobFiles {
    disk: Arc<Disk>,
    image: BlockImage,
    shared_memory: Tree,
}

/// What a checkpoint would read, and the part of it that the store lacks.
pub struct FileBacklog {
    pub read_bytes: u64,
    pub pending_bytes: u64,
}

impl JobFiles {
    /// `stored` is what the disk was restored from, if the engine knows that.
    pub fn new(disk: &Arc<Disk>, stored: Option<&Blob>) -> Result<Self> {
        let image = stored
            .map_or_else(|| BlockImage::unsaved(&disk.image), |blob| Ok(BlockImage::restored(&disk.image, blob)))?;
        Ok(Self { disk: disk.clone(), image, shared_memory: Tree::new(disk.shared_memory()) })
    }

    /// Call before each session.
    pub fn forget_what_the_store_lacks(&mut self, engine: &Engine) {
        self.image.forget_what_the_store_lacks(engine);
    }

    fn note_writes(&mut self) -> Result<()> {
        self.image.note_writes(self.disk.take_written_blocks()?);
        Ok(())
    }

    /// `/dev/shm` is judged by a sample of its pages.
    pub fn backlog(&mut self, engine: &Engine) -> Result<FileBacklog> {
        self.note_writes()?;
        let files = self.shared_memory.files()?;
        let pages = files.pages();
        let mut draws: Vec<u64> = (0..pages.min(SAMPLES)).map(|_| rand::random_range(0..pages)).collect();
        draws.sort_unstable();
        let mut with_data = 0;
        let mut lacking = 0;
        files.sample(&draws, |page| {
            with_data += u64::from(page.iter().any(|byte| *byte != 0));
            lacking += u64::from(engine.lacks(page));
        });
        let scale = |count: u64| (pages * count).checked_div(draws.len() as u64).unwrap_or(0) * PAGE as u64;
        let on_disk = self.image.unsaved_bytes()?;
        Ok(FileBacklog { read_bytes: on_disk + scale(with_data), pending_bytes: on_disk + scale(lacking) })
    }

    /// Takes in the files of a running job, whatever state they are in. Returns the blobs of all.
    pub fn copy_ahead(&mut self, session: &mut Session<'_>, interrupt: Interrupt<'_>) -> Result<Vec<Blob>> {
        self.disk.sync()?;
        self.note_writes()?;
        self.image.copy(session, interrupt)?;
        let mut blobs = self.shared_memory.files()?.ingest(session, interrupt)?;
        blobs.push(self.image.blob());
        Ok(blobs)
    }

    /// The job must be frozen. Once a pass finds nothing written, the blocks are those of one instant, and the file
    /// system's journal makes any instant a sound one.
    pub fn capture(&mut self, session: &mut Session<'_>, interrupt: Interrupt<'_>) -> Result<Contents> {
        let files = self.shared_memory.capture(session, interrupt)?;
        self.disk.sync()?;
        for _ in 0..MOST_PASSES {
            self.note_writes()?;
            if self.image.is_saved() {
                return Ok(Contents { disk: Some(self.image.blob()), files, ..Contents::default() });
            }
            self.image.copy(session, interrupt)?;
        }
        bail!("the job's disk goes on changing while the job is frozen")
    }
}
