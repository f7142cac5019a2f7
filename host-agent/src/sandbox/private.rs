//! The part of a sandbox that is the job's alone: its disk, its root and a network that leads nowhere yet.
//!
//! Making it has no effect on anything outside, so a trial can make a second one beside the running job.

use std::{fs, path::PathBuf};

use afloat_linux::namespace::mount_at;
use anyhow::Result;
use nix::mount::MsFlags;

use super::{DeviceNumbers, Disk, JobNetwork, SandboxPlan, bundle::Bind, devices::Numbering, host_view::HostView};

pub struct PrivateState {
    pub disk: std::sync::Arc<Disk>,
    pub network: JobNetwork,
    pub devices: DeviceNumbers,
    pub root: PathBuf,
    pub binds: Vec<Bind>,
}

impl PrivateState {
    /// `load_files` comes before the overlays, which must not have their layers changed under them.
    pub fn create(
        plan: &SandboxPlan,
        disk: Disk,
        mut numbering: Numbering,
        load_files: impl FnOnce(&Disk) -> Result<()>,
    ) -> Result<Self> {
        let order = &plan.order;
        fs::create_dir_all(disk.root())?;
        let shared_memory = disk.shared_memory();
        fs::create_dir_all(&shared_memory)?;
        let options = format!("mode=1777,size={}", order.spec.at_most().memory.0);
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        numbering.mount_unseen(&shared_memory, || mount_at("shm", &shared_memory, "tmpfs", flags, &options))?;
        load_files(&disk)?;

        let (root, mut folders, numbers) = disk.with_reserve(|| {
            let view = HostView::prepare(&plan.dir, &disk, order, &plan.hidden_paths)?;
            let (root, folders) = match &plan.image {
                Some(image) => (view.mount_image(image, &mut numbering)?, Vec::new()),
                None => (disk.root(), view.mount(&mut numbering)?),
            };
            Ok((root, folders, numbering.finish()))
        })?;
        folders.push(("/dev/shm", shared_memory));
        Ok(Self {
            network: JobNetwork::create(order.address)?,
            devices: numbers.with_disk(disk.device_number),
            root,
            binds: folders.into_iter().map(|(at, source)| Bind { at: at.into(), source, writable: true }).collect(),
            disk: disk.into(),
        })
    }
}
