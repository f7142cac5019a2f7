//! What opcenter needs from a cloud. Every call may be repeated, and is, until it has a definite result.

use std::time::Duration;

use afloat_model::{
    api::Check,
    host::{EndCause, HostOrder},
    ids::{HostId, TaskId, VolumeId},
    placement::{Catalog, Pool},
    protocol::{CloudSignals, S3Location, StoreKeys},
    spec::{Invalid, JobSpec},
    units::Size,
};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum CloudError {
    /// Nothing was made: the pool is empty or a quota is used up.
    #[error("{0}")]
    Unavailable(String),
    /// Nothing was made, and the same request will fail again.
    #[error("{0}")]
    Refused(String),
    /// It may or may not have happened. Repeat the same request.
    #[error("{0}")]
    Unknown(String),
}

pub type Result<T> = std::result::Result<T, CloudError>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress<T> {
    Pending,
    Done(T),
}

/// `host_id` is the idempotency token and a tag.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchRequest {
    pub host_id: HostId,
    /// Whose it is, for people.
    pub owner: String,
    pub order: HostOrder,
    pub join_token: String,
    /// Set on a repeat: how long ago the first was sent.
    pub repeated_after: Option<Duration>,
}

/// A cloud can give an instance from one pool and, in the same reply, say that others are empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub instance: Option<NewInstance>,
    pub shortages: Vec<Shortage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewInstance {
    pub id: String,
    pub pool: Pool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shortage {
    pub pools: Vec<Pool>,
    /// So it holds for every instance that is no smaller, in every zone.
    pub is_quota: bool,
    pub cause: String,
    /// How long to stay away. None leaves that to the operator's policy.
    pub lasts: Option<Duration>,
}

impl LaunchRequest {
    pub fn pools(&self) -> Vec<Pool> {
        self.order.choices.iter().map(|choice| choice.pool.clone()).collect()
    }
}

/// Names one volume or snapshot among those that a row has in its life. It is the idempotency token and a tag.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeToken {
    pub volume_id: VolumeId,
    pub moves: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeRequest {
    pub token: VolumeToken,
    pub zone: String,
    pub size: Size,
    /// In bytes per second.
    pub throughput: Size,
    pub snapshot: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudInstance {
    pub id: String,
    pub host_id: HostId,
    /// Set only once nothing runs on it any more.
    pub ended: Option<EndCause>,
}

/// A volume or a snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudVolume {
    pub id: String,
    pub volume_id: VolumeId,
}

/// One message from the cloud's own event feed. It can come twice, late, or for a stranger's instance.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub receipt: String,
    pub instances: Vec<String>,
    pub signals: CloudSignals,
    /// The instances are said to be gone, which a listing can now confirm.
    pub ended: bool,
}

/// How often a cloud can be asked.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Between repeats of a pending call.
    pub poll: Duration,
    /// Between repeats of a failed call.
    pub retry: Duration,
    pub sweep: Duration,
    /// How long a new resource may be missing from listings.
    pub visibility: Duration,
}

#[async_trait]
pub trait Provider: Send + Sync {
    fn name(&self) -> &'static str;

    fn pace(&self) -> Pace;

    /// Refuses a job that this cloud's hosts are known to be unable to start.
    fn check(&self, _spec: &JobSpec) -> std::result::Result<(), Invalid> {
        Ok(())
    }

    async fn catalog(&self) -> Result<Catalog>;

    async fn launch(&self, request: &LaunchRequest) -> Result<Launch>;

    /// Done only once nothing runs on the instance any more. `Vanished` proves that only after [`Pace::visibility`].
    async fn terminate(&self, instance: &str) -> Result<Progress<EndCause>>;

    /// This deployment's instances, with those that have lately ended.
    async fn instances(&self) -> Result<Vec<CloudInstance>>;

    /// Returns the volume's id.
    async fn create_volume(&self, request: &VolumeRequest) -> Result<String>;

    /// Done with the device's path on the instance, or an NVMe disk's serial number.
    async fn attach(&self, volume: &str, instance: &str) -> Result<Progress<String>>;

    /// Done once the volume is not with that instance, also if it never was.
    async fn detach(&self, volume: &str, instance: &str, force: bool) -> Result<Progress<()>>;

    async fn delete_volume(&self, volume: &str) -> Result<Progress<()>>;

    /// This deployment's volumes.
    async fn volumes(&self) -> Result<Vec<CloudVolume>>;

    /// Done with the snapshot's id, once it no longer depends on the volume.
    async fn snapshot(&self, volume: &str, token: &VolumeToken) -> Result<Progress<String>>;

    async fn delete_snapshot(&self, snapshot: &str) -> Result<()>;

    /// This deployment's snapshots.
    async fn snapshots(&self) -> Result<Vec<CloudVolume>>;

    /// Waits a while for some. They come again unless they are acknowledged.
    async fn notices(&self) -> Result<Vec<Notice>> {
        std::future::pending().await
    }

    async fn acknowledge(&self, _notices: &[Notice]) -> Result<()> {
        Ok(())
    }

    /// None where agents have credentials of their own.
    async fn store_keys(&self, _store: &S3Location, _task: &TaskId) -> Result<Option<StoreKeys>> {
        Ok(None)
    }

    /// Checks the account's set-up without making anything. A failed check says how to mend it.
    async fn diagnose(&self, _store: Option<&S3Location>) -> Vec<Check> {
        Vec::new()
    }
}
