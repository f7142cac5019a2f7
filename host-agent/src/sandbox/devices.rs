//! The device numbers under which the job knows its file systems.
//!
//! Programs know a file by its device and inode numbers. So a file system keeps its device number wherever its inode
//! numbers stay too, and otherwise gets one that the job has never seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::Path,
};

use afloat_linux::anonymous_devices::AnonymousDevices;
use afloat_snapshot::catalog::Section;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// Above what a host's own mounts take, and so likely to be free on the next. Reaching the top takes about 70 ms.
const SELDOM_USED: Range<u32> = 512..4096;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceNumbers {
    /// The N of `/dev/loopN`.
    pub disk: u32,
    overlays: BTreeMap<String, Overlay>,
    /// Minor numbers, of file systems without a device.
    seen: BTreeSet<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Overlay {
    minor: u32,
    /// Equal only for lower layers whose files have the same inode numbers.
    lower: String,
}

impl Section for DeviceNumbers {
    const NAME: &str = "devices";
}

impl DeviceNumbers {
    pub fn with_disk(self, disk: u32) -> Self {
        Self { disk, ..self }
    }
}

/// Mounts one sandbox's file systems, in the same order on every host.
pub struct Numbering {
    numbers: DeviceNumbers,
    /// From where a new overlay gets its number.
    first_choice: u32,
    devices: AnonymousDevices,
}

impl Numbering {
    /// `earlier` is what the job had at its checkpoint.
    pub fn lasting(earlier: DeviceNumbers) -> Self {
        Self { numbers: earlier, first_choice: rand::random_range(SELDOM_USED), devices: Default::default() }
    }

    /// It costs nothing at the start, and is less likely to get the same numbers again.
    pub fn quick(earlier: DeviceNumbers) -> Self {
        Self { first_choice: 0, ..Self::lasting(earlier) }
    }

    pub fn finish(self) -> DeviceNumbers {
        self.numbers
    }

    pub fn mount_overlay(
        &mut self,
        name: &str,
        lower: String,
        target: &Path,
        mount: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let DeviceNumbers { overlays, seen, .. } = &mut self.numbers;
        let own = overlays.get(name).filter(|earlier| earlier.lower == lower).map(|earlier| earlier.minor);
        let is_acceptable = |minor| Some(minor) == own || !seen.contains(&minor);
        let minor = self.devices.mount_from(own.unwrap_or(self.first_choice), is_acceptable, target, mount)?;
        seen.insert(minor);
        overlays.insert(name.into(), Overlay { minor, lower });
        Ok(())
    }

    /// For a file system that is made anew on each host.
    pub fn mount_unseen(&mut self, target: &Path, mount: impl Fn() -> Result<()>) -> Result<()> {
        let seen = &mut self.numbers.seen;
        // With fillers of its own, so that none is kept while its files are loaded.
        let minor = AnonymousDevices::default().mount_from(0, |minor| !seen.contains(&minor), target, mount)?;
        seen.insert(minor);
        Ok(())
    }
}
