//! What a sandbox is given beyond its private state: GPUs, and data that others see too.

use std::{fs, os::unix::fs::symlink, path::Path, sync::Arc};

use afloat_linux::namespace::{Mounts, bind};
use afloat_model::spec::Source;
use anyhow::Result;

use super::{
    Disk, DiskSite, IN_MEMORY, MountedFiles, SandboxPlan,
    host_view::mount_overlay,
    mounts::{DataMounts, place_of},
    s3fs::S3Access,
};
use crate::{gpu::Allotment, mailbox::Mailbox};

/// The fields are dropped in this order: s3fs keeps files on that disk.
pub struct Outside {
    pub mounts: DataMounts,
    pub gpus: Allotment,
    pub(super) s3: S3Access,
    /// For what s3fs holds back until a file is closed. It is in no checkpoint.
    pub s3_disk: Option<Arc<Disk>>,
}

fn access(plan: &SandboxPlan, folder: &Path) -> S3Access {
    S3Access {
        rules: plan.order.data_rules.clone(),
        secrets: plan.secrets.clone(),
        folder: folder.into(),
        owner: plan.process.owner(),
    }
}

impl Outside {
    pub fn open(plan: &SandboxPlan, gpus: Allotment, mailbox: &Mailbox, outer_mounts: &Mounts) -> Result<Self> {
        let spec = &plan.order.spec;
        let mounts_s3 = spec.mounts.iter().any(|mount| matches!(mount.source, Source::S3(_)));
        let uses_s3 = mounts_s3 || !spec.inputs.is_empty() || !spec.outputs.is_empty();
        let site = DiskSite { dir: &plan.dir, name: "s3", outer_mounts };
        let s3_disk = uses_s3.then(|| site.blank(&mailbox.cache(), spec.whole_disk())).transpose()?;
        let s3 = access(plan, s3_disk.as_ref().map_or(&plan.dir, |disk| disk.top()));
        let mounts = DataMounts::open(&spec.mounts, &s3, &plan.hidden_paths, &plan.dir)?;
        Ok(Self { mounts, gpus, s3, s3_disk: s3_disk.map(Arc::new) })
    }

    /// For a trial: the running job's mounts, each under a layer that takes all writes and has the job's open files as they were.
    pub fn stand_in(plan: &SandboxPlan, running_job: &Mailbox, files: &MountedFiles) -> Result<Self> {
        let mounts = DataMounts::with(&plan.order.spec.mounts, &plan.dir, |number, mount, place| {
            let real = place_of(&running_job.dir, number);
            if !real.is_dir() {
                fs::write(place, "")?;
                return files.make_stand_ins(mount.target.as_ref(), place).map(|()| None);
            }
            let base = plan.dir.join(IN_MEMORY).join(format!("stand-in-{number}"));
            ["upper", "work", "merged"].iter().try_for_each(|name| fs::create_dir_all(base.join(name)))?;
            symlink(real, base.join("lower"))?;
            files.make_stand_ins(mount.target.as_ref(), &base.join("upper"))?;
            mount_overlay(&base, "lowerdir=lower,upperdir=upper,workdir=work,index=off")?;
            fs::create_dir(place)?;
            bind(base.join("merged"), place).map(|()| None)
        })?;
        Ok(Self { mounts, gpus: Allotment::default(), s3: access(plan, &plan.dir), s3_disk: None })
    }
}
