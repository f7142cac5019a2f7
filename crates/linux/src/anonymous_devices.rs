//! Chooses the device numbers of file systems that have no device, such as overlays.
//!
//! The kernel gives each the lowest number that is free, so all below the wanted one are filled for a moment.

use std::{
    fs::{self, File},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
};

use anyhow::{Result, bail};
use nix::{mount::umount, sys::stat::minor};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

/// Any other mount on the machine can take the number first, and any unmount can free a lower one.
const TRIES: usize = 64;

/// An empty file system that is mounted nowhere, and only takes up a number.
struct Filler {
    context: OwnedFd,
    /// Learning the number costs more than taking it, so most never do.
    number: Option<(u32, File)>,
}

impl Filler {
    fn new() -> Result<Self> {
        let context = fsopen("ramfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        Ok(Self { context, number: None })
    }

    fn number(&mut self) -> Result<u32> {
        if let Some((number, _)) = self.number {
            return Ok(number);
        }
        let root = File::from(fsmount(&self.context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?);
        Ok(self.number.insert((minor(root.metadata()?.dev()) as u32, root)).0)
    }
}

#[derive(Default)]
pub struct AnonymousDevices {
    fillers: Vec<Filler>,
    /// Dropped after the fillers. Two that filled at once would take each other's numbers.
    turn: Option<File>,
}

impl AnonymousDevices {
    fn add_filler(&mut self) -> Result<&mut Filler> {
        if self.turn.is_none() {
            // The one file that every keeper on a kernel has in common.
            self.turn.insert(File::open("/dev/loop-control")?).lock()?;
        }
        Ok(self.fillers.push_mut(Filler::new()?))
    }

    /// Fills numbers until the lowest free one is `least` or more, and is acceptable.
    fn skip_to(&mut self, least: u32, is_acceptable: &impl Fn(u32) -> bool) -> Result<()> {
        let mut next = self.add_filler()?.number()?;
        while next < least {
            // Half of the way, since numbers that are in use make the steps longer.
            for _ in 0..(least - next) / 2 {
                self.add_filler()?;
            }
            next = self.add_filler()?.number()?;
        }
        while self.fillers.last_mut().map(Filler::number).transpose()?.is_some_and(|last| last >= least) {
            self.fillers.pop();
        }
        while !is_acceptable(self.add_filler()?.number()?) {}
        self.fillers.pop();
        Ok(())
    }

    /// Has `mount` mount at `target` with the lowest acceptable number from `least` on. Returns that number.
    pub fn mount_from(
        &mut self,
        least: u32,
        is_acceptable: impl Fn(u32) -> bool,
        target: &Path,
        mount: impl Fn() -> Result<()>,
    ) -> Result<u32> {
        for tries in 0..TRIES {
            if least > 0 || tries > 0 {
                self.skip_to(least, &is_acceptable)?;
            }
            mount()?;
            let number = minor(fs::metadata(target)?.dev()) as u32;
            if number >= least && is_acceptable(number) {
                return Ok(number);
            }
            umount(target)?;
        }
        bail!("other mounts keep taking the device number for {}", target.display())
    }
}
