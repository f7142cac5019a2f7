//! One job's container: its disk, its view of the host, its network and runc.

mod bundle;
mod disk;
mod host_view;
mod network;
mod runc;

use std::path::{Path, PathBuf};

use afloat_linux::cgroup::Cgroup;
use afloat_model::protocol::AttemptOrder;
use anyhow::Result;
pub use disk::Disk;
pub use network::prepare_host;
pub use runc::{Invocation, Refusal, Runc};

use self::{host_view::HostView, network::JobNetwork};

pub struct Sandbox {
    pub disk: Disk,
    pub network: JobNetwork,
    pub runc: Runc,
    view: HostView,
    dir: PathBuf,
}

impl Sandbox {
    /// Makes all that does not depend on whether the job starts or is restored. The mounts go with the caller's namespace.
    pub fn prepare(dir: &Path, order: &AttemptOrder, hidden_paths: &[PathBuf]) -> Result<Self> {
        let disk = Disk::create(dir, &order.spec)?;
        Ok(Self {
            view: HostView::prepare(dir, &disk, order, hidden_paths)?,
            disk,
            network: JobNetwork::create(order.address)?,
            runc: Runc::new(dir),
            dir: dir.to_owned(),
        })
    }

    /// Call once the job's files are in place, since an overlay must not have its layers changed under it.
    pub fn assemble(&self, order: &AttemptOrder, cgroup: &Cgroup) -> Result<()> {
        let mut binds = self.view.mount(&self.disk)?;
        binds.push(("/dev/shm", self.disk.shared_memory()));
        bundle::write(&self.dir, order, &self.disk.root(), &binds, &self.network.path(), cgroup)
    }
}
