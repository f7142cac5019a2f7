//! What a job's sandbox is to be, whether the job starts, is restored or is only tried.

use std::{
    fs,
    path::{Path, PathBuf},
};

use afloat_linux::namespace::mount_at;
use afloat_model::protocol::AttemptOrder;
use afloat_snapshot::Interrupt;
use anyhow::{Context, Result};
use nix::mount::MsFlags;

use super::{DeviceNumbers, IN_MEMORY, Runc, bundle::Process, devices::Numbering, image::Image, toolbox};
use crate::{
    gpu::Allotment,
    mailbox::{Mailbox, Orders, Secrets},
};

pub struct SandboxPlan {
    /// For the sandbox's own files. Its mounts go with the caller's namespace.
    pub dir: PathBuf,
    pub order: AttemptOrder,
    pub(super) hidden_paths: Vec<PathBuf>,
    pub(super) secrets: Secrets,
    pub(super) image: Option<Image>,
    pub(super) toolbox: Option<PathBuf>,
    pub(super) process: Process,
}

impl SandboxPlan {
    /// Fetches the job's image if the host lacks it.
    pub fn new(
        dir: &Path,
        mailbox: &Mailbox,
        orders: &Orders,
        gpus: &Allotment,
        interrupt: Interrupt<'_>,
    ) -> Result<Self> {
        let order = &orders.attempt;
        let secrets = mailbox.secrets()?;
        fs::create_dir(dir.join(IN_MEMORY))?;
        mount_at("afloat", &dir.join(IN_MEMORY), "tmpfs", MsFlags::empty(), "mode=755")?;
        let fetch = |name| {
            Image::fetch(
                &mailbox.cache().join("images"),
                &dir.join(IN_MEMORY).join("image"),
                order,
                &secrets,
                interrupt,
            )
            .with_context(|| format!("cannot fetch the image {name}"))
        };
        let image = order.spec.image.as_ref().map(fetch).transpose()?;
        Ok(Self {
            dir: dir.into(),
            order: order.clone(),
            hidden_paths: orders.host.hidden_paths.clone(),
            process: Process::new(order, image.as_ref().map(|it| &it.config), &secrets, gpus),
            secrets,
            image,
            toolbox: orders.host.has_tools.then(|| toolbox::prepare(&mailbox.cache())).transpose()?,
        })
    }

    pub fn runc(&self) -> Runc {
        Runc::new(&self.dir, self.process.owner())
    }

    /// An array may have a great many short tasks. Without an image, only the host's folders would gain from the cost.
    pub fn numbering(&self, earlier: DeviceNumbers) -> Numbering {
        if self.order.spec.array.is_some() && self.image.is_none() {
            Numbering::quick(earlier)
        } else {
            Numbering::lasting(earlier)
        }
    }
}
