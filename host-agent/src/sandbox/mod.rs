//! One job's container: its disk, its root, its data, its network and runc.

mod bundle;
mod confined;
mod deleted_files;
mod devices;
mod disk;
mod furniture;
mod host_view;
mod image;
pub mod inodes;
mod mesh;
mod mounted_files;
mod mounts;
mod network;
mod outside;
mod plan;
mod private;
mod ranks;
mod runc;
mod s3fs;
mod staging;
pub mod toolbox;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use afloat_linux::{cgroup::Cgroup, files::remove_tree};
use afloat_model::{
    protocol::AttemptOrder,
    spec::{InputFile, STATE_DIR, Source},
};
use afloat_snapshot::Interrupt;
use anyhow::{Context, Result};
pub use bundle::Bundle;
pub use confined::{Confined, name_of};
pub use deleted_files::{DeletedFiles, Placeholders};
pub use devices::{DeviceNumbers, Numbering};
pub use disk::{Disk, DiskSite, server as disk_server};
pub use furniture::SAVED_MARK;
pub use mounted_files::MountedFiles;
pub use network::{JobNetwork, prepare_host};
pub use outside::Outside;
pub use plan::SandboxPlan;
pub use private::PrivateState;
pub use runc::{Invocation, Loading, Runc, may_read_any_limits};

use self::{bundle::Bind, mesh::Mesh};

/// A private state that is attached to the outside, and that runc can run.
pub struct Sandbox<'a> {
    pub outside: &'a Outside,
    pub disk: Arc<Disk>,
    pub devices: DeviceNumbers,
    pub network: JobNetwork,
    pub runc: Runc,
    pub bundle: Bundle,
    plan: &'a SandboxPlan,
    mesh: OnceLock<Mesh>,
}

/// Under `/dev`, which is made anew for each container, so that it leaves no trace among the job's files.
const SCRIPT: &str = "/dev/afloat-hook";

/// The most that a cgroup takes for its limit.
const MOST_PROCESSES: u32 = 1 << 22;

/// For the many small files and folders that only this sandbox needs.
pub const IN_MEMORY: &str = "memory";

/// The variables that tell a job, and its hooks, which one it is.
pub fn identity(order: &AttemptOrder) -> Vec<(String, String)> {
    let index = order.index.map(|index| ("AFLOAT_INDEX".into(), index.to_string()));
    [("AFLOAT_JOB_ID".into(), order.job_id.to_string())].into_iter().chain(index).collect()
}

fn make_scratch(folder: PathBuf) -> Result<PathBuf> {
    if !folder.exists() {
        fs::create_dir_all(&folder)?;
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o1777))?;
    }
    Ok(folder)
}

fn host_name(order: &AttemptOrder) -> String {
    order.spec.nodes.and(order.index).map_or_else(|| order.job_id.to_string(), afloat_model::group::rank_name)
}

impl<'a> Sandbox<'a> {
    /// From now on the job's address is routed to it, in the caller's network namespace.
    pub fn attach(plan: &'a SandboxPlan, private: PrivateState, outside: &'a Outside, cgroup: &Cgroup) -> Result<Self> {
        let PrivateState { disk, network, devices, root, mut binds } = private;
        network.plug_in()?;
        let driver = outside.gpus.mounts(plan.dir.join(IN_MEMORY).join("gpu"))?;
        binds.extend(driver.into_iter().map(|(at, source)| Bind { at: at.into(), source, writable: false }));
        binds.extend(plan.toolbox.clone().map(|source| Bind { at: toolbox::PLACE.into(), source, writable: false }));
        for (number, mount) in plan.order.spec.mounts.iter().enumerate() {
            let source = match mount.source {
                Source::Scratch(_) => make_scratch(disk.scratch(number))?,
                Source::S3(_) | Source::Host(_) => mounts::place_of(&plan.dir, number),
            };
            binds.push(Bind { at: mount.target.clone(), source, writable: mount.writable });
        }
        let bundle = Bundle {
            order: plan.order.clone(),
            root,
            binds,
            network: network.path(),
            cgroup: cgroup.clone(),
            process: plan.process.clone(),
            devices: outside.gpus.devices.clone(),
            gpu_memory: outside.gpus.memory_of_each(),
            beside: None,
            terminal: false,
        };
        bundle.write(&plan.dir)?;
        let runc = plan.runc();
        Ok(Self { outside, disk, devices, network, runc, bundle, plan, mesh: OnceLock::new() })
    }

    /// CRIU counts against the job's limit while it restores, and so do the helpers that it forks.
    pub fn lift_process_limit(&self) -> Result<()> {
        let mut bundle = self.bundle.clone();
        bundle.order.spec.process_limit =
            bundle.order.spec.process_limit.saturating_mul(3).saturating_add(64).min(MOST_PROCESSES);
        bundle.write(&self.plan.dir)
    }

    pub fn create_mesh(&self, id: u32) -> Result<()> {
        let order = &self.plan.order;
        let (rank, nodes) = order.index.zip(order.spec.nodes).context("the job has no ranks")?;
        let mesh = Mesh::create(self.network.namespace()?, id, rank, nodes)?;
        self.mesh.get_or_init(|| mesh);
        Ok(())
    }

    pub fn mesh(&self) -> Result<&Mesh> {
        self.mesh.get().context("the rank has no network yet")
    }

    /// Before a rank is killed, or the others would be told that its connections have closed.
    pub fn cut_link(&self) -> Result<()> {
        self.mesh.get().map_or(Ok(()), Mesh::cut)
    }

    /// Makes the container run a script of the host's next, with one more variable if given, or else the job.
    pub fn set_script(&self, script: Option<&Path>, variable: Option<(String, String)>) -> Result<()> {
        let mut bundle = self.bundle.clone();
        if let Some(script) = script {
            bundle.binds.push(Bind { at: SCRIPT.into(), source: script.into(), writable: false });
            bundle.process.command = vec![SCRIPT.into()];
            bundle.process.env.extend(variable);
        }
        bundle.write(&self.plan.dir)
    }

    pub fn root(&self) -> Result<Confined> {
        Confined::as_root(&self.bundle.root)
    }

    /// The files that a job starts with.
    pub fn furnish(&self, files: &[InputFile]) -> Result<()> {
        let Bundle { root, order, binds, .. } = &self.bundle;
        furniture::lay_out(root, &self.plan.process, self.plan.image.is_some(), files)?;
        let confined = self.root()?;
        toolbox::make_room(&confined)?;
        order.spec.links.iter().try_for_each(|(path, target)| furniture::link(root, binds, path, target))?;
        order.spec.nodes.map_or(Ok(()), |nodes| ranks::lay_out(&confined, nodes))?;
        if order.spec.cooperative.is_some() {
            confined.folder(STATE_DIR.as_ref(), Some(self.plan.process.owner()))?;
        }
        self.plan
            .image
            .as_ref()
            .map_or(Ok(()), |_| furniture::link_libraries(&confined, &self.outside.gpus.libraries()))
    }

    /// Clears what a reboot would, for a cooperative job that is started again. None of its processes may be left.
    pub fn reset(&self) -> Result<()> {
        fs::read_dir(self.disk.shared_memory())?.try_for_each(|entry| -> Result<()> {
            let entry = entry?;
            if entry.file_type()?.is_dir() { remove_tree(&entry.path()) } else { Ok(fs::remove_file(entry.path())?) }
        })?;
        self.runc.forget()
    }

    pub fn fetch_inputs(&self, interrupt: Interrupt<'_>) -> Result<()> {
        let order = &self.plan.order;
        let root = &self.root()?;
        order
            .spec
            .inputs
            .iter()
            .try_for_each(|input| staging::fetch(input, order.index.unwrap_or(0), &self.outside.s3, root, interrupt))
    }

    pub fn link_among_outputs(&self) -> Option<PathBuf> {
        let root = self.root().ok()?;
        self.plan.order.spec.outputs.iter().find_map(|output| staging::link_in(output, &root))
    }

    /// Returns the paths at which the job has left nothing.
    pub fn store_outputs(&self, interrupt: Interrupt<'_>) -> Result<Vec<String>> {
        let order = &self.plan.order;
        let root = &self.root()?;
        let mut missing = Vec::new();
        for output in &order.spec.outputs {
            if !staging::store(output, order.index.unwrap_or(0), &self.outside.s3, root, interrupt)? {
                missing.push(output.path.clone());
            }
        }
        Ok(missing)
    }
}
