//! A file as a block device.

use std::{
    fs::{self, File},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use crate::{process, sys, tools};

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

impl LoopDevice {
    pub fn attach(backing: &Path) -> Result<Self> {
        let open = |path: &Path| {
            File::options().read(true).write(true).open(path).with_context(|| format!("cannot open {}", path.display()))
        };
        let (control, file) = (open(Path::new("/dev/loop-control"))?, open(backing)?);
        for _ in 0..1000 {
            let name = format!("loop{}", sys::free_loop_number(control.as_fd())?);
            let configured = open(&Path::new("/dev").join(&name)).and_then(|handle| {
                sys::configure_loop(handle.as_fd(), file.as_fd(), AUTOCLEAR | DIRECT_IO)?;
                Ok(handle)
            });
            let lost_race = |error: &std::io::Error| matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ENXIO));
            match configured {
                Ok(handle) => return Ok(Self { handle, name, backing: backing.to_owned() }),
                Err(error) if error.downcast_ref().is_some_and(lost_race) => {}
                Err(error) => return Err(error.context("cannot set up a loop device")),
            }
        }
        bail!("no loop device is free")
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
