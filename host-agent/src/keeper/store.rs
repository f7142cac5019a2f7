//! Opens the task's checkpoint store, and mounts it if it is a volume.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use afloat_linux::{loop_device::format_ext4, namespace::mount_at, tools};
use afloat_model::protocol::{AttemptOrder, StoreLocation};
use afloat_snapshot::store::{Store, open_s3, open_shared};
use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, umount, umount2};

pub struct OpenStore {
    pub store: Arc<dyn Store>,
    mount: Option<PathBuf>,
}

impl OpenStore {
    pub fn open(dir: &Path, order: &AttemptOrder) -> Result<Self> {
        let task = &order.id.task_id;
        Ok(match &order.store {
            StoreLocation::Shared { path } => Self { store: open_shared(path, task)?, mount: None },
            StoreLocation::S3(location) => Self { store: open_s3(location, task)?, mount: None },
            StoreLocation::Volume { device, format } => {
                let mount = dir.join("volume");
                mount_volume(Path::new(device), *format, &mount).context("the checkpoint volume cannot be used")?;
                Self { store: open_shared(&mount, task)?, mount: Some(mount) }
            }
        })
    }
}

fn mount_volume(device: &Path, format: bool, at: &Path) -> Result<()> {
    if format {
        // Few and large files.
        format_ext4(device, &["-i", "262144", "-J", "size=32"])?;
    }
    fs::create_dir(at)?;
    let flags = MsFlags::MS_NOATIME | MsFlags::MS_NODEV | MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
    // Mounting replays the journal, which is all that a power cut or a forced detach calls for.
    let mount = || mount_at(device, at, "ext4", flags, "noinit_itable,discard");
    mount().or_else(|_| {
        // Its status tells what it has mended; the second mount tells whether that was enough.
        tools::command("e2fsck")?.arg("-p").arg(device).stdin(std::process::Stdio::null()).status()?;
        mount()
    })
}

impl Drop for OpenStore {
    /// A volume can be detached only once it is unmounted.
    fn drop(&mut self) {
        if let Some(Err(error)) =
            self.mount.as_ref().map(|mount| umount(mount).or_else(|_| umount2(mount, MntFlags::MNT_DETACH)))
        {
            tracing::warn!("cannot unmount the volume: {error}");
        }
    }
}
