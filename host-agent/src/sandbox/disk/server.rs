//! The process behind a job's disk. It serves the image file through FUSE to a loop device, and so sees every write.
//!
//! That tells a checkpoint which blocks have changed. It also lets a write wait while the host is full, where the kernel
//! would drop it and damage the file system. It is not a thread of the keeper, whose exit unmounts the disk and so
//! would wait for itself.

use std::{
    cell::RefCell,
    fs::File,
    io,
    ops::Range,
    os::{fd::AsFd, unix::fs::FileExt},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, SystemTime},
};

use afloat_linux::cgroup::Cgroup;
use afloat_model::checkpoint::CheckpointId;
use afloat_snapshot::{Buffer, PAGE, blocks::BlockMap, read::Snapshot, store::bypass_cache};
use anyhow::{Context, Result};
use fuser::{
    Config, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, INodeNo, InitFlags, KernelConfig, LockOwner,
    OpenFlags, ReplyAttr, ReplyData, ReplyEmpty, ReplyOpen, ReplyStatfs, ReplyWrite, Request, Session, SessionACL,
    WriteFlags,
};
use nix::fcntl::{FallocateFlags, fallocate};
use parking_lot::Mutex;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::{companion::Channel, mailbox::Mailbox};

pub const SUBCOMMAND: &str = "serve-disk";
const THREADS: usize = 4;
const LARGEST_REQUEST: usize = 1 << 20;
const LOOK_FOR_ROOM: Duration = Duration::from_millis(200);

/// The keeper's first message.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub image: PathBuf,
    /// For a trial: an attempt's mailbox, and the checkpoint from which come the blocks that are not written here.
    pub base: Option<(PathBuf, CheckpointId)>,
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Those written since it was last asked.
    WrittenBlocks,
    IsWaitingForRoom,
}

struct Image {
    file: File,
    len: u64,
    base: Option<(Snapshot, BlockMap)>,
    written: Mutex<RangeSet<u64>>,
    waiting_for_room: AtomicUsize,
}

thread_local! {
    /// Aligned, as direct I/O needs. A second page cache would only take memory from the job.
    static BUFFER: RefCell<Buffer> = RefCell::new(or_exit(Buffer::new(LARGEST_REQUEST).map_err(Into::into)));
}

/// The job must never act on an error of its host. Without this process its attempt fails, and it goes back to a checkpoint.
fn or_exit<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        tracing::error!("the job's disk has failed: {error:#}");
        std::process::exit(1)
    })
}

fn blocks_of(offset: u64, len: u64) -> Range<u64> {
    offset / PAGE as u64..(offset + len).div_ceil(PAGE as u64)
}

impl Image {
    fn open(setup: Setup) -> Result<Self> {
        let file = File::options().read(true).write(true).open(&setup.image)?;
        bypass_cache(&file);
        let open_base = |(mailbox, checkpoint)| -> Result<_> {
            let snapshot = crate::keeper::open_checkpoint(&Mailbox::at(mailbox), checkpoint)?;
            let map = BlockMap::of(snapshot.contents().disk.as_ref().context("the checkpoint has no disk")?);
            Ok((snapshot, map))
        };
        let base = setup.base.map(open_base).transpose()?;
        Ok(Self { len: file.metadata()?.len(), file, base, written: Mutex::default(), waiting_for_room: 0.into() })
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(buffer, offset)?;
        let Some((snapshot, map)) = &self.base else { return Ok(()) };
        let wanted = blocks_of(offset, buffer.len() as u64);
        let unwritten: Vec<Range<u64>> = self.written.lock().gaps(&wanted).collect();
        for blocks in unwritten {
            let place = |block: u64| (block - wanted.start) as usize * PAGE;
            map.read(snapshot, blocks.start, &mut buffer[place(blocks.start)..place(blocks.end)])?;
        }
        Ok(())
    }

    fn change(&self, blocks: Range<u64>, write: impl Fn() -> io::Result<()>) -> Result<()> {
        let is_full =
            |error: &io::Error| matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let mut result = write();
        if result.as_ref().is_err_and(is_full) {
            self.waiting_for_room.fetch_add(1, Ordering::Relaxed);
            while result.as_ref().is_err_and(is_full) {
                thread::sleep(LOOK_FOR_ROOM);
                result = write();
            }
            self.waiting_for_room.fetch_sub(1, Ordering::Relaxed);
        }
        // Only now, or a copy that began meanwhile would take the old content for the new.
        self.written.lock().insert(blocks);
        Ok(result?)
    }
}

/// A file system whose root is that one file.
struct Served(Arc<Image>);

impl Filesystem for Served {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        config.set_max_write(LARGEST_REQUEST as u32).map_err(|_| io::ErrorKind::Unsupported)?;
        config.add_capabilities(InitFlags::FUSE_ASYNC_DIO).map_err(|_| io::ErrorKind::Unsupported.into())
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let never = SystemTime::UNIX_EPOCH;
        let attributes = FileAttr {
            ino,
            size: self.0.len,
            blocks: 0,
            atime: never,
            mtime: never,
            ctime: never,
            crtime: never,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: PAGE as u32,
            flags: 0,
        };
        reply.attr(&Duration::from_secs(u32::MAX.into()), &attributes);
    }

    /// The loop device discards in units of the block size that this gives.
    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        reply.statfs(0, 0, 0, 0, 0, PAGE as u32, 255, PAGE as u32);
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_PARALLEL_DIRECT_WRITES);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        len: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        BUFFER.with_borrow_mut(|buffer| {
            let bytes = &mut buffer[..len as usize];
            or_exit(self.0.read(offset, bytes));
            reply.data(bytes);
        });
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        BUFFER.with_borrow_mut(|buffer| {
            let bytes = &mut buffer[..data.len()];
            bytes.copy_from_slice(data);
            or_exit(self.0.change(blocks_of(offset, data.len() as u64), || self.0.file.write_all_at(bytes, offset)));
        });
        reply.written(data.len() as u32);
    }

    /// The loop device asks only to discard or to zero, and a hole does for both.
    fn fallocate(&self, _: &Request, _: INodeNo, _: FileHandle, offset: u64, len: u64, _: i32, reply: ReplyEmpty) {
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        or_exit(
            self.0.change(blocks_of(offset, len), || Ok(fallocate(&self.0.file, hole, offset as i64, len as i64)?)),
        );
        reply.ok();
    }

    /// Nothing on it outlives the host but through a checkpoint.
    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        reply.ok();
    }

    fn flush(&self, _: &Request, _: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        reply.ok();
    }
}

fn answer(mut keeper: Channel, image: &Image) -> Result<()> {
    keeper.send(&())?;
    Cgroup::escape_v1_memory_limits()?;
    while let Some(question) = keeper.receive()? {
        match question {
            Question::WrittenBlocks => keeper.send(&Vec::from_iter(std::mem::take(&mut *image.written.lock())))?,
            Question::IsWaitingForRoom => keeper.send(&(image.waiting_for_room.load(Ordering::Relaxed) > 0))?,
        }
    }
    Ok(())
}

/// Its stdout is the FUSE device. It outlasts a keeper that dies, until the disk is unmounted or the job is killed.
pub fn serve() -> Result<()> {
    let mut keeper = Channel::from_stdin()?;
    let image = Arc::new(Image::open(keeper.receive()?.context("the keeper has gone")?)?);
    let mut config = Config::default();
    config.n_threads = Some(THREADS);
    let session =
        Session::from_fd(Served(image.clone()), io::stdout().as_fd().try_clone_to_owned()?, SessionACL::All, config)?;
    thread::spawn(move || {
        answer(keeper, &image).inspect_err(|error| tracing::warn!("cannot answer the keeper: {error:#}"))
    });
    Ok(session.run()?)
}
