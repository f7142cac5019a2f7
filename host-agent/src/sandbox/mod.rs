//! One job's container: its disk, its root, its data, its network and runc.

mod bundle;
mod confined;
mod disk;
mod furniture;
mod host_view;
mod image;
pub mod inodes;
mod mesh;
mod mounts;
mod network;
mod ranks;
mod runc;
mod s3fs;
mod staging;
pub mod toolbox;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::SystemTime,
};

use afloat_linux::{cgroup::Cgroup, files::remove_tree, namespace::mount_at};
use afloat_model::{
    protocol::AttemptOrder,
    spec::{InputFile, STATE_DIR},
};
use afloat_snapshot::Interrupt;
use anyhow::{Context, Result};
pub use bundle::Bundle;
pub use disk::Disk;
pub use network::prepare_host;
use nix::{
    fcntl::OFlag,
    mount::MsFlags,
    unistd::{UnlinkatFlags, unlinkat},
};
pub use runc::{Invocation, Refusal, Runc};

use self::{
    bundle::{Bind, Process},
    confined::Confined,
    host_view::HostView,
    image::Image,
    mesh::Mesh,
    mounts::DataMounts,
    network::JobNetwork,
    s3fs::S3Access,
};
use crate::{
    gpu::Allotment,
    mailbox::{Mailbox, Orders},
};

/// The fields are dropped in this order: the mounts keep their files on the disk.
pub struct Sandbox {
    pub mounts: DataMounts,
    pub disk: Disk,
    pub network: JobNetwork,
    pub runc: Runc,
    pub gpus: Allotment,
    mesh: OnceLock<Mesh>,
    view: HostView,
    image: Option<Image>,
    toolbox: Option<PathBuf>,
    s3: S3Access,
    process: Process,
    bundle: OnceLock<Bundle>,
    dir: PathBuf,
}

pub struct MemoryGauge {
    pub job: Cgroup,
    shared_memory: PathBuf,
}

impl MemoryGauge {
    /// What the keeper has restored to `/dev/shm` is the job's, though its cgroup does not count it.
    pub fn read(&self) -> u64 {
        let files = nix::sys::statvfs::statvfs(&self.shared_memory)
            .map_or(0, |it| (it.blocks() - it.blocks_free()) * it.fragment_size());
        let [anonymous, shared] = self.job.memory_by_kind();
        anonymous + shared.max(files)
    }
}

/// Under `/dev`, which is made anew for each container, so that it leaves no trace among the job's files.
const SCRIPT: &str = "/dev/afloat-hook";

/// For the many small files and folders that only this sandbox needs.
pub const IN_MEMORY: &str = "memory";

/// The variables that tell a job, and its hooks, which one it is.
pub fn identity(order: &AttemptOrder) -> Vec<(String, String)> {
    let index = order.index.map(|index| ("AFLOAT_INDEX".into(), index.to_string()));
    [("AFLOAT_JOB_ID".into(), order.job_id.to_string())].into_iter().chain(index).collect()
}

fn host_name(order: &AttemptOrder) -> String {
    order.spec.nodes.and(order.index).map_or_else(|| order.job_id.to_string(), afloat_model::group::rank_name)
}

impl Sandbox {
    /// Makes all that does not depend on whether the job starts or is restored. The mounts go with the caller's namespace.
    pub fn prepare(mailbox: &Mailbox, orders: &Orders, interrupt: Interrupt<'_>) -> Result<Self> {
        let (dir, order, secrets) = (&mailbox.dir, &orders.attempt, mailbox.secrets()?);
        fs::create_dir(dir.join(IN_MEMORY))?;
        mount_at("afloat", &dir.join(IN_MEMORY), "tmpfs", MsFlags::empty(), "mode=755")?;
        let fetch = |name| {
            Image::fetch(&mailbox.cache().join("images"), order, &secrets, interrupt)
                .with_context(|| format!("cannot fetch the image {name}"))
        };
        let image = order.spec.image.as_ref().map(fetch).transpose()?;
        let gpus = Allotment::claim(order.spec.gpus, &orders.host.gpus, mailbox)?;
        gpus.meter(mailbox);
        let (disk, process) = (
            Disk::create(dir, &mailbox.cache(), &order.spec)?,
            Process::new(order, image.as_ref().map(|it| &it.config), &secrets, &gpus),
        );
        let s3 =
            S3Access { rules: order.data_rules.clone(), secrets, folder: disk.for_mounts(), owner: process.owner() };
        Ok(Self {
            view: HostView::prepare(dir, &disk, order, &orders.host.hidden_paths)?,
            mounts: DataMounts::open(&order.spec.mounts, &s3, &orders.host.hidden_paths, &disk)?,
            disk,
            network: JobNetwork::create(order.address)?,
            runc: Runc::new(dir, process.owner()),
            gpus,
            mesh: OnceLock::new(),
            image,
            toolbox: orders.host.has_tools.then(|| toolbox::prepare(&mailbox.cache())).transpose()?,
            s3,
            process,
            bundle: OnceLock::new(),
            dir: dir.to_owned(),
        })
    }

    /// Call once the job's stored files are in place, since an overlay must not have its layers changed under it.
    pub fn assemble(&self, order: &AttemptOrder, cgroup: &Cgroup) -> Result<()> {
        self.disk.hand_to_job();
        let (root, mut folders) = match &self.image {
            Some(image) => (self.view.mount_image(&self.disk, &image.root)?, Vec::new()),
            None => (self.disk.root(), self.view.mount(&self.disk)?),
        };
        folders.push(("/dev/shm", self.disk.shared_memory()));
        let own = folders.into_iter().map(|(at, source)| Bind { at: at.into(), source, writable: true });
        let data = self.mounts.0.iter().map(|it| Bind {
            at: it.mount.target.clone(),
            source: it.path.clone(),
            writable: it.mount.writable,
        });
        let driver = self.gpus.mounts(self.dir.join(IN_MEMORY).join("gpu"))?.into_iter();
        let driver = driver.map(|(at, source)| Bind { at: at.into(), source, writable: false });
        let toolbox = self.toolbox.clone().map(|source| Bind { at: toolbox::PLACE.into(), source, writable: false });
        let (binds, network, process) =
            (own.chain(driver).chain(toolbox).chain(data).collect(), self.network.path(), self.process.clone());
        let bundle = Bundle {
            order: order.clone(),
            root,
            binds,
            network,
            cgroup: cgroup.clone(),
            process,
            devices: self.gpus.devices.clone(),
            gpu_memory: self.gpus.memory_of_each(),
            beside: None,
            terminal: false,
        };
        self.bundle.get_or_init(|| bundle).write(&self.dir)
    }

    pub fn create_mesh(&self, id: u32) -> Result<()> {
        let order = &self.bundle()?.order;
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

    pub fn memory_gauge(&self, job: &Cgroup) -> MemoryGauge {
        MemoryGauge { job: job.clone(), shared_memory: self.disk.shared_memory() }
    }

    pub fn bundle(&self) -> Result<&Bundle> {
        self.bundle.get().context("the sandbox is not assembled")
    }

    /// Makes the container run a script of the host's next, with one more variable if given, or else the job.
    pub fn set_script(&self, script: Option<&Path>, variable: Option<(String, String)>) -> Result<()> {
        let mut bundle = self.bundle()?.clone();
        if let Some(script) = script {
            bundle.binds.push(Bind { at: SCRIPT.into(), source: script.into(), writable: false });
            bundle.process.command = vec![SCRIPT.into()];
            bundle.process.env.extend(variable);
        }
        bundle.write(&self.dir)
    }

    fn root(&self) -> Result<Confined> {
        Confined::as_root(&self.bundle()?.root)
    }

    /// The files that a job starts with.
    pub fn furnish(&self, files: &[InputFile]) -> Result<()> {
        let Bundle { root, order, binds, .. } = self.bundle()?;
        furniture::lay_out(root, &self.process, self.image.is_some(), files)?;
        let confined = self.root()?;
        toolbox::make_room(&confined)?;
        order.spec.links.iter().try_for_each(|(path, target)| furniture::link(root, binds, path, target))?;
        order.spec.nodes.map_or(Ok(()), |nodes| ranks::lay_out(&confined, nodes))?;
        if order.spec.cooperative.is_some() {
            confined.folder(STATE_DIR.as_ref(), Some(self.process.owner()))?;
        }
        self.image.as_ref().map_or(Ok(()), |_| furniture::link_libraries(&confined, &self.gpus.libraries()))
    }

    /// Whether a cooperative job has said that its state is saved, since the last time that this was asked.
    pub fn take_saved_mark(&self) -> Result<bool> {
        let folder = self.root()?.open(STATE_DIR.as_ref(), OFlag::O_PATH | OFlag::O_DIRECTORY);
        Ok(folder.and_then(|folder| unlinkat(folder, furniture::SAVED_MARK, UnlinkatFlags::NoRemoveDir)).is_ok())
    }

    /// Of anything in a cooperative job's state folder.
    pub fn state_changed_at(&self) -> Option<SystemTime> {
        let root = self.root().ok()?;
        let changed_at = |(path, _): (PathBuf, _)| {
            let entry = root.open(&Path::new(STATE_DIR).join(path), OFlag::O_PATH | OFlag::O_NOFOLLOW).ok()?;
            fs::File::from(entry).metadata().ok()?.modified().ok()
        };
        root.walk(STATE_DIR.as_ref()).ok()?.into_iter().filter_map(changed_at).max()
    }

    /// Clears what a reboot would, for a cooperative job that is started again. None of its processes may be left.
    pub fn reset(&self) -> Result<()> {
        self.take_saved_mark()?;
        fs::read_dir(self.disk.shared_memory())?.try_for_each(|entry| -> Result<()> {
            let entry = entry?;
            if entry.file_type()?.is_dir() { remove_tree(&entry.path()) } else { Ok(fs::remove_file(entry.path())?) }
        })?;
        self.runc.forget()
    }

    pub fn fetch_inputs(&self, interrupt: Interrupt<'_>) -> Result<()> {
        let order = &self.bundle()?.order;
        let root = &self.root()?;
        order
            .spec
            .inputs
            .iter()
            .try_for_each(|input| staging::fetch(input, order.index.unwrap_or(0), &self.s3, root, interrupt))
    }

    pub fn link_among_outputs(&self) -> Option<PathBuf> {
        let root = self.root().ok()?;
        self.bundle.get()?.order.spec.outputs.iter().find_map(|output| staging::link_in(output, &root))
    }

    /// Returns the paths at which the job has left nothing.
    pub fn store_outputs(&self, interrupt: Interrupt<'_>) -> Result<Vec<String>> {
        let order = &self.bundle()?.order;
        let root = &self.root()?;
        let mut missing = Vec::new();
        for output in &order.spec.outputs {
            if !staging::store(output, order.index.unwrap_or(0), &self.s3, root, interrupt)? {
                missing.push(output.path.clone());
            }
        }
        Ok(missing)
    }
}
