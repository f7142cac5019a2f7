//! A folder that stands for a job, its engine and its store.

use std::{
    collections::BTreeMap,
    fs,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use afloat_model::checkpoint::{CheckpointId, CheckpointInfo, CheckpointKey, Trigger};
use afloat_snapshot::{
    Engine, Error, PAGE, Result,
    blocks::{BlockImage, BlockMap},
    catalog::Contents,
    manifest::{Machine, Subject},
    read::Snapshot,
    store::{FolderStore, Object, Store},
    tree::Tree,
    write::Written,
};
use nix::fcntl::{FallocateFlags, fallocate};
use tempfile::TempDir;

pub const KEY: CheckpointKey = CheckpointKey([7; 32]);
pub const DISK_BLOCKS: usize = 1500;
/// Where [`Rig::restore`] puts the disk, among the files.
pub const DISK: &str = "disk.img";

pub type Files = BTreeMap<String, Vec<u8>>;

/// Fails every write from some point on. What was put and not synced by then is lost.
pub struct FailingStore {
    inner: FolderStore,
    pub writes_left: AtomicI64,
    unsynced: std::sync::Mutex<Vec<String>>,
}

impl FailingStore {
    fn spend(&self) -> Result<()> {
        if self.writes_left.fetch_sub(1, Ordering::Relaxed) > 0 {
            return Ok(());
        }
        self.unsynced.lock().unwrap().drain(..).try_for_each(|key| self.inner.delete(&key))?;
        Err(Error::Store("told to fail".into()))
    }
}

impl Store for FailingStore {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.spend()?;
        self.inner.put(key, bytes).map(|()| self.unsynced.lock().unwrap().push(key.into()))
    }

    fn sync(&self) -> Result<()> {
        self.spend().map(|()| self.unsynced.lock().unwrap().clear())
    }

    fn publish(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.spend().and_then(|()| self.inner.publish(key, bytes))
    }

    fn get(&self, key: &str) -> Result<Vec<u8>> {
        self.inner.get(key)
    }

    fn read<'a>(&self, key: &str, range: Range<u64>, scratch: &'a mut [u8]) -> Result<&'a [u8]> {
        self.inner.read(key, range, scratch)
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.inner.list(folder)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.inner.delete(key)
    }

    fn delete_all(&self) -> Result<()> {
        self.inner.delete_all()
    }

    fn parallelism(&self) -> usize {
        2
    }
}

pub struct Rig {
    pub job: TempDir,
    pub store_dir: TempDir,
    pub store: Arc<FailingStore>,
    pub engine: Engine,
    disk_dir: TempDir,
    disk: BlockImage,
    pub last: CheckpointId,
}

pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rand::fill(&mut bytes[..]);
    bytes
}

pub fn files_in(folder: &Path) -> Files {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
}

impl Rig {
    pub fn new() -> Self {
        let (job, store_dir) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let inner = FolderStore::open(store_dir.path(), "task").unwrap();
        let store = Arc::new(FailingStore { inner, writes_left: i64::MAX.into(), unsynced: Default::default() });
        let engine = Engine::new(store.clone(), 1, &KEY);
        let disk_dir = TempDir::new().unwrap();
        fs::File::create(disk_dir.path().join(DISK)).unwrap().set_len((DISK_BLOCKS * PAGE) as u64).unwrap();
        let disk = BlockImage::unsaved(&disk_dir.path().join(DISK)).unwrap();
        Self { job, store_dir, store, engine, disk_dir, disk, last: CheckpointId { generation: 1, number: 0 } }
    }

    /// The job's files, with its disk among them.
    pub fn state(&self) -> Files {
        files_in(self.job.path()).into_iter().chain(files_in(self.disk_dir.path())).collect()
    }

    /// Without bytes, it discards the blocks.
    pub fn write_blocks(&mut self, blocks: Range<usize>, bytes: Option<&[u8]>) {
        let file = fs::File::options().write(true).open(self.disk_dir.path().join(DISK)).unwrap();
        let offset = blocks.start * PAGE;
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        match bytes {
            Some(bytes) => file.write_all_at(bytes, offset as u64).unwrap(),
            None => fallocate(&file, punch, offset as i64, (blocks.len() * PAGE) as i64).unwrap(),
        }
        self.disk.note_writes(std::iter::once(blocks.start as u64..blocks.end as u64));
    }

    pub fn write(&self, name: &str, page: usize, bytes: &[u8]) {
        let file =
            fs::File::options().create(true).write(true).truncate(false).open(self.job.path().join(name)).unwrap();
        file.write_all_at(bytes, (page * PAGE) as u64).unwrap();
    }

    pub fn checkpoint(&mut self) -> Result<Written> {
        self.engine.compact();
        self.disk.forget_what_the_store_lacks(&self.engine);
        self.last.number += 1;
        let mut session = self.engine.session()?;
        self.disk.copy(&mut session, &|| false)?;
        let files = Tree::new(self.job.path().into()).capture(&mut session, &|| false)?;
        let info = CheckpointInfo {
            id: self.last,
            trigger: Trigger::Periodic,
            taken_at: Default::default(),
            run_seconds: 1.5,
            output: Default::default(),
            size_bytes: 0,
            written_bytes: 0,
            pause_seconds: 0.0,
            duration_seconds: 0.0,
            memory_bytes: 0,
            gpu_bytes: 0,
            gpu_seconds: 0.0,
            cooperative: false,
            memory_limit_bytes: 0,
        };
        session.commit(
            Contents { files, disk: Some(self.disk.blob()), ..Contents::default() },
            Machine::default(),
            |_| Subject::Checkpoint(info),
        )
    }

    pub fn copy_ahead(&mut self) -> Result<Written> {
        self.engine.compact();
        self.disk.forget_what_the_store_lacks(&self.engine);
        let mut session = self.engine.session()?;
        self.disk.copy(&mut session, &|| false)?;
        let seen = Tree::new(self.job.path().into()).files()?.ingest(&mut session, &|| false)?;
        session.keep_only(seen.iter().chain([&self.disk.blob()]))
    }

    /// As on another host.
    pub fn restore(&self, id: CheckpointId) -> Result<(TempDir, Snapshot)> {
        let folder = TempDir::new().unwrap();
        let snapshot = Snapshot::open(self.store.clone(), id, self.last.generation + 1, &KEY)?;
        Tree::new(folder.path().to_owned()).restore(&snapshot, &|| false)?;
        let disk = snapshot.contents().disk.as_ref().unwrap();
        snapshot.write_files(&[(folder.path().join(DISK), disk)], &|| false)?;

        let first = rand::random_range(0..DISK_BLOCKS - 200);
        let mut on_demand = vec![1; 200 * PAGE];
        BlockMap::of(disk).read(&snapshot, first as u64, &mut on_demand)?;
        assert!(fs::read(folder.path().join(DISK)).unwrap()[first * PAGE..].starts_with(&on_demand));
        Ok((folder, snapshot))
    }

    /// Goes on from the checkpoint, with new files and a new engine.
    pub fn float(&mut self, id: CheckpointId) {
        let (folder, snapshot) = self.restore(id).unwrap();
        let image = self.disk_dir.path().join(DISK);
        fs::rename(folder.path().join(DISK), &image).unwrap();
        self.job = folder;
        self.disk = BlockImage::restored(&image, snapshot.contents().disk.as_ref().unwrap());
        self.engine = snapshot.into_engine();
        self.last.generation += 1;
    }

    pub fn stored_bytes(&self) -> u64 {
        self.store.list("").unwrap().iter().map(|object| object.len).sum()
    }
}
