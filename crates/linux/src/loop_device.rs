//! A file as a block device.

use std::{
    fs::{self, File},
    ops::Range,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};

use crate::{process, sys, tools};

const CONTROL: &str = "/dev/loop-control";
/// Frees the device when its last user lets go, so that a crash leaks none.
const AUTOCLEAR: u32 = 4;
/// Keeps the data out of a second page cache. The kernel drops the flag where the file system cannot do it.
const DIRECT_IO: u32 = 16;

/// A position in a folder's listing is a hash of a name. With one seed for all, it means the same on the next host.
const HASH_SEED: &str = "af10a700-0000-4000-8000-000000000001";

pub struct LoopDevice {
    handle: File,
    name: String,
    backing: PathBuf,
}

fn open(path: impl AsRef<Path>) -> Result<File> {
    let path = path.as_ref();
    File::options().read(true).write(true).open(path).with_context(|| format!("cannot open {}", path.display()))
}

/// The numbers that are chosen, and not handed out by the kernel. With room for partitions, there are fewer.
pub fn choosable_numbers() -> Range<u32> {
    let partitions = fs::read_to_string("/sys/module/loop/parameters/max_part").unwrap_or_default();
    4096..(1 << 20) / (partitions.trim().parse().unwrap_or(0) + 1)
}

/// Removes the devices with chosen numbers that nobody uses. The kernel keeps a device even when its file is gone.
pub fn remove_unused() -> Result<()> {
    let control = open(CONTROL)?;
    let number = |device: fs::DirEntry| device.file_name().to_str()?.strip_prefix("loop")?.parse().ok();
    let chosen = choosable_numbers();
    for number in fs::read_dir("/sys/block")?.flatten().filter_map(number).filter(|number| chosen.contains(number)) {
        // One that is in use refuses.
        let _ = sys::remove_loop(control.as_fd(), number);
    }
    Ok(())
}

impl LoopDevice {
    pub fn attach(backing: &Path) -> Result<Self> {
        Self::attach_to_any(&open(backing)?, backing)
    }

    pub fn attach_read_only(backing: &Path) -> Result<Self> {
        Self::attach_to_any(&File::open(backing)?, backing)
    }

    fn attach_to_any(file: &File, backing: &Path) -> Result<Self> {
        let control = open(CONTROL)?;
        for _ in 0..1000 {
            let number = sys::free_loop_number(control.as_fd())? as u32;
            // It was made for a task, which may be about to come back to it.
            let number =
                if choosable_numbers().contains(&number) { rand::random_range(choosable_numbers()) } else { number };
            if let Some(device) = Self::configure(&control, number, file, backing)? {
                return Ok(device);
            }
        }
        bail!("no loop device is free")
    }

    /// None if the number stays in use for that long.
    pub fn attach_as(number: u32, backing: &Path, patience: Duration) -> Result<Option<Self>> {
        let control = open(CONTROL)?;
        let file = open(backing)?;
        let mut device = None;
        process::wait_until(patience, || {
            device = Self::configure(&control, number, &file, backing)?;
            Ok(device.is_some())
        })?;
        Ok(device)
    }

    /// None if someone else has the device, or has just removed it.
    fn configure(control: &File, number: u32, file: &File, backing: &Path) -> Result<Option<Self>> {
        // It may exist already. Any other fault shows when it is opened.
        let _ = sys::add_loop(control.as_fd(), number);
        let name = format!("loop{number}");
        let configured = open(Path::new("/dev").join(&name)).and_then(|handle| {
            sys::configure_loop(handle.as_fd(), file.as_fd(), AUTOCLEAR | DIRECT_IO)?;
            Ok(handle)
        });
        let lost_race =
            |error: &std::io::Error| matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ENXIO | libc::ENOENT));
        match configured {
            Ok(handle) => Ok(Some(Self { handle, name, backing: backing.to_owned() })),
            Err(error) if error.downcast_ref().is_some_and(lost_race) => Ok(None),
            Err(error) => Err(error.context("cannot set up a loop device")),
        }
    }

    pub fn path(&self) -> PathBuf {
        Path::new("/dev").join(&self.name)
    }

    pub fn device_number(&self) -> Result<u64> {
        Ok(self.handle.metadata()?.rdev())
    }

    /// Whether a file system is mounted from it, in any namespace.
    pub fn is_mounted(&self) -> bool {
        Path::new("/sys/fs/ext4").join(&self.name).exists()
    }

    /// Lets go of the device. The result tells when everyone else has too.
    pub fn release(self) -> impl Fn() -> bool + Send {
        let record = Path::new("/sys/block").join(&self.name).join("loop/backing_file");
        let file_name = self.backing.file_name().unwrap_or_default().to_string_lossy().into_owned();
        move || !fs::read_to_string(&record).is_ok_and(|backing| backing.contains(&file_name))
    }
}

/// Formats a blank device or file as ext4, writing as little as possible. Mount it with `noinit_itable`.
pub fn format_ext4(device: &Path, options: &[&str]) -> Result<()> {
    let mut mkfs = tools::command("mkfs.ext4")?;
    mkfs.args(["-q", "-F", "-b", "4096", "-I", "256", "-m", "0", "-O", "^resize_inode,sparse_super2"]);
    mkfs.args([
        "-E",
        &format!("nodiscard,lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=1,hash_seed={HASH_SEED}"),
    ]);
    process::run(mkfs.args(options).arg(device)).map(drop)
}
