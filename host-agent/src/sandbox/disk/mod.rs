//! The job's own disk: a file system in a sparse file, so that filling it harms nobody else.
//!
//! A checkpoint holds its blocks, and it comes back on a device of the same number. So every file keeps its identity.

mod blank;
pub mod server;

use std::{
    fs::{self, File},
    ops::Range,
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use afloat_linux::{
    files::remove_tree,
    loop_device::{LoopDevice, choosable_numbers},
    namespace::{Mounts, mount_at},
    sys::{empty_journal, shut_down_file_system},
    tools,
};
use afloat_model::{
    checkpoint::CheckpointId,
    units::{MIB, Size},
};
use anyhow::{Context, Result, bail};
use nix::{
    fcntl::{FallocateFlags, fallocate},
    mount::MsFlags,
    sys::statvfs::statvfs,
    unistd::syncfs,
};
use parking_lot::Mutex;

use self::server::{Question, Setup};
use super::IN_MEMORY;
use crate::companion::Companion;

/// Kept from the job, so that a disk which it has filled can still be mounted with its overlays.
const RESERVED_BYTES: u64 = MIB;
const RESERVED_FILES: u64 = 32;
const MOST_TRIES: usize = 100;
/// Where hosts share a kernel, the task's last one may take a moment to let go of its device.
const DEVICE_PATIENCE: Duration = Duration::from_secs(10);

fn attach(file: &Path, wanted_number: Option<u32>) -> Result<(u32, LoopDevice)> {
    let wanted = wanted_number.map(|number| (number, DEVICE_PATIENCE));
    let others = std::iter::repeat_with(|| (rand::random_range(choosable_numbers()), Duration::ZERO));
    for (number, patience) in wanted.into_iter().chain(others.take(MOST_TRIES)) {
        if let Some(device) = LoopDevice::attach_as(number, file, patience)? {
            return Ok((number, device));
        }
    }
    bail!("no loop device is free")
}

/// Where a disk is to be made.
pub struct DiskSite<'a> {
    pub dir: &'a Path,
    pub name: &'a str,
    /// For the server, which must keep no mount alive that it serves.
    pub outer_mounts: &'a Mounts,
}

impl DiskSite<'_> {
    pub fn image(&self) -> PathBuf {
        self.dir.join(self.name).with_extension("img")
    }

    pub fn blank(&self, cache: &Path, room: Size) -> Result<Disk> {
        blank::write(&self.image(), cache, room)?;
        self.mount(None, None)
    }

    /// For an image that has been written from a checkpoint. It gets another device only if that one stays in use.
    pub fn restored(&self, device_number: u32) -> Result<Disk> {
        self.mount(Some(device_number), None)
    }

    /// For a trial. It reads the checkpoint's blocks from the store as they are needed.
    pub fn on_demand(&self, len: u64, mailbox: &Path, checkpoint: CheckpointId) -> Result<Disk> {
        File::create(self.image())?.set_len(len)?;
        self.mount(None, Some((mailbox.into(), checkpoint)))
    }

    /// Returns the server, and the file that it serves.
    fn serve(&self, base: Option<(PathBuf, CheckpointId)>) -> Result<(Companion, PathBuf)> {
        let served = self.dir.join(IN_MEMORY).join(self.name).with_extension("served");
        fs::write(&served, "")?;
        let fuse = File::options().read(true).write(true).open("/dev/fuse").context("cannot open /dev/fuse")?;
        let options = format!("fd={},rootmode=100600,user_id=0,group_id=0,allow_other", fuse.as_raw_fd());
        mount_at("afloat-disk", &served, "fuse", MsFlags::MS_NOATIME, &options)?;
        let mut command = Command::new(tools::sibling("host-agent")?);
        command.arg(server::SUBCOMMAND).stdout(fuse);
        let mut server = self.outer_mounts.run(|| Companion::spawn(&mut command))?;
        server.ask::<()>(&Setup { image: self.image(), base }).context("cannot start the disk's server")?;
        Ok((server, served))
    }

    fn mount(&self, wanted_number: Option<u32>, base: Option<(PathBuf, CheckpointId)>) -> Result<Disk> {
        let (server, served) = self.serve(base)?;
        let (number, device) = attach(&served, wanted_number)?;
        let mount = self.dir.join(self.name);
        fs::create_dir(&mount)?;
        // Without `discard`, checkpoints and the host would keep what the job has deleted.
        mount_at(device.path(), &mount, "ext4", MsFlags::MS_NODEV, "noinit_itable,nobarrier,discard")?;
        Ok(Disk { mount, image: self.image(), device_number: number, server: Mutex::new(server) })
    }
}

pub struct Disk {
    mount: PathBuf,
    pub image: PathBuf,
    /// The N of `/dev/loopN`.
    pub device_number: u32,
    server: Mutex<Companion>,
}

impl Disk {
    fn ask<T: serde::de::DeserializeOwned>(&self, question: Question) -> Result<T> {
        self.server.lock().ask(&question).context("the job's disk has failed on this host")
    }

    /// Since the last call.
    pub fn take_written_blocks(&self) -> Result<Vec<Range<u64>>> {
        self.ask(Question::WrittenBlocks)
    }

    /// Fails once the disk has, after which nothing that the job does counts.
    pub fn is_waiting_for_room(&self) -> Result<bool> {
        self.ask(Question::IsWaitingForRoom)
    }

    /// Makes every write fail, the waiting ones too. The job must be dead or about to be.
    pub fn give_up(&self) {
        self.server.lock().kill();
    }

    /// Brings all that the job has written into the image.
    ///
    /// It is not frozen for that: a frozen file system would outlive a keeper that died, and its job could never exit.
    pub fn sync(&self) -> Result<()> {
        let top = File::open(&self.mount)?;
        syncfs(&top).context("cannot write out the job's disk")?;
        empty_journal(top.as_fd()).context("cannot write out the journal of the job's disk")
    }

    /// Frees the reserve for as long as `work` takes.
    pub fn with_reserve<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let reserve = self.mount.join("reserve");
        if reserve.exists() {
            remove_tree(&reserve)?;
            // Only then does ext4 hand the blocks out again.
            syncfs(File::open(&self.mount)?)?;
        }
        let result = work()?;
        let refill = || {
            fs::create_dir(&reserve)?;
            (0..RESERVED_FILES).try_for_each(|number| fs::write(reserve.join(number.to_string()), ""))?;
            anyhow::Ok(fallocate(File::create(reserve.join("0"))?, FallocateFlags::empty(), 0, RESERVED_BYTES as i64)?)
        };
        // On a full disk there is less of it from now on.
        let _ = refill();
        Ok(result)
    }

    /// The file that `create` makes gets this inode number, if it is free and `/sys` is writable.
    pub fn with_next_inode<T>(&self, number: u64, create: impl FnOnce() -> T) -> T {
        let goal = format!("/sys/fs/ext4/loop{}/inode_goal", self.device_number);
        let _ = fs::write(&goal, number.to_string());
        let created = create();
        let _ = fs::write(&goal, "0");
        created
    }

    pub fn top(&self) -> &Path {
        &self.mount
    }

    /// All that the job can write. The names below it are part of the format.
    pub fn files(&self) -> PathBuf {
        self.mount.join("files")
    }

    pub fn root(&self) -> PathBuf {
        self.files().join("root")
    }

    /// Where a tmpfs is mounted.
    pub fn shared_memory(&self) -> PathBuf {
        self.files().join("shm")
    }

    /// On this disk, so that the folders which it has in common with the host keep their inode numbers.
    pub fn masks(&self) -> PathBuf {
        self.mount.join("masks")
    }

    /// An overlay's upper folder and its work folder.
    pub fn layer(&self, name: &str) -> (PathBuf, PathBuf) {
        (self.files().join("layers").join(name), self.mount.join("overlay-work").join(name))
    }

    pub fn scratch(&self, number: usize) -> PathBuf {
        self.files().join("scratch").join(number.to_string())
    }

    pub fn is_full(&self) -> bool {
        statvfs(&self.mount).is_ok_and(|room| {
            room.blocks_available() * room.fragment_size() < MIB || room.files_available() < RESERVED_FILES
        })
    }
}

impl Drop for Disk {
    /// Spares the unmount from writing back gigabytes that nobody will read.
    fn drop(&mut self) {
        let _ = File::open(&self.mount).and_then(|mount| shut_down_file_system(mount.as_fd()));
    }
}
