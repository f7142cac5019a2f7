//! Opens the task's checkpoint store, and mounts it if it is a volume.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use afloat_linux::{loop_device::format_ext4, namespace::mount_at, process::wait_until, tools};
use afloat_model::{
    checkpoint::CheckpointId,
    protocol::{AttemptOrder, StoreLocation},
};
use afloat_snapshot::{
    read::Snapshot,
    store::{Store, ambient_keys, keys_from_file, open_mounted, open_s3, open_shared},
};
use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, umount, umount2};

use crate::mailbox::Mailbox;

/// The kernel sees a disk a moment after the cloud calls it attached.
const HOTPLUG: Duration = Duration::from_secs(60);

pub struct OpenStore {
    pub store: Arc<dyn Store>,
    mount: Option<PathBuf>,
}

fn volume_folder(mailbox: &Mailbox) -> PathBuf {
    mailbox.dir.join("volume")
}

/// A volume must be mounted already.
fn connect(mailbox: &Mailbox, order: &AttemptOrder) -> Result<Arc<dyn Store>> {
    let task = &order.id.task_id;
    Ok(match &order.store {
        StoreLocation::Shared { path } => open_shared(path, &order.deployment, task)?,
        StoreLocation::S3(location) => {
            let keys =
                Some(mailbox.store_keys()).filter(|file| file.exists()).map_or_else(ambient_keys, keys_from_file);
            open_s3(location, task, keys)?
        }
        StoreLocation::Volume { .. } => open_mounted(&volume_folder(mailbox), task)?,
    })
}

/// For a process beside a keeper that has its store open.
pub fn open_checkpoint(mailbox: &Mailbox, checkpoint: CheckpointId) -> Result<Snapshot> {
    let order = mailbox.orders()?.attempt;
    Ok(Snapshot::open(connect(mailbox, &order)?, checkpoint, order.id.generation, &order.checkpoint_key)?)
}

impl OpenStore {
    pub fn open(mailbox: &Mailbox, order: &AttemptOrder) -> Result<Self> {
        let mut mount = None;
        if let StoreLocation::Volume { device, format } = &order.store {
            find_device(device)
                .and_then(|device| mount_volume(&device, *format, mount.insert(volume_folder(mailbox))))
                .context("the checkpoint volume cannot be used")?;
        }
        Ok(Self { store: connect(mailbox, order)?, mount })
    }
}

/// NVMe disks are numbered in the order in which they answer, so only the serial number tells them apart.
fn find_device(name: &str) -> Result<PathBuf> {
    if name.starts_with('/') {
        return Ok(name.into());
    }
    let plain = |serial: &str| serial.trim().replace('-', "");
    let is_it = |disk: &fs::DirEntry| {
        fs::read_to_string(disk.path().join("device/serial")).is_ok_and(|it| plain(&it) == plain(name))
    };
    let mut found = None;
    wait_until(HOTPLUG, || {
        let devices =
            fs::read_dir("/sys/block")?.flatten().filter(is_it).map(|disk| Path::new("/dev").join(disk.file_name()));
        found = devices.into_iter().find(|device| device.exists());
        Ok(found.is_some())
    })?;
    found.with_context(|| format!("no disk with the serial number {name} has appeared within {HOTPLUG:?}"))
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
