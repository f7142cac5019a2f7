//! What opcenter needs from a cloud. Every call may be repeated, and is, until it has a definite result.

use std::time::Duration;

use afloat_model::{
    host::EndCause,
    ids::{HostId, TaskId, VolumeId},
    placement::{Offering, Pool},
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
    pub task_id: TaskId,
    pub pool: Pool,
    pub join_token: String,
}

/// `volume_id` is the idempotency token and a tag.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeRequest {
    pub volume_id: VolumeId,
    pub zone: String,
    pub size: Size,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudInstance {
    pub id: String,
    pub host_id: HostId,
    /// Set only once nothing runs on it any more.
    pub ended: Option<EndCause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudVolume {
    pub id: String,
    pub volume_id: VolumeId,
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
    fn pace(&self) -> Pace;

    /// Refuses a job that this cloud's hosts are known to be unable to start.
    fn check(&self, spec: &JobSpec) -> std::result::Result<(), Invalid>;

    async fn offerings(&self) -> Result<Vec<Offering>>;

    /// Returns the instance's id.
    async fn launch(&self, request: &LaunchRequest) -> Result<String>;

    /// Done only once nothing runs on the instance any more.
    async fn terminate(&self, instance: &str) -> Result<Progress<EndCause>>;

    /// This deployment's instances, with those that have lately ended.
    async fn instances(&self) -> Result<Vec<CloudInstance>>;

    /// Returns the volume's id.
    async fn create_volume(&self, request: &VolumeRequest) -> Result<String>;

    /// Done with the device's path on the instance.
    async fn attach(&self, volume: &str, instance: &str) -> Result<Progress<String>>;

    /// Done once the volume is not with that instance, also if it never was.
    async fn detach(&self, volume: &str, instance: &str, force: bool) -> Result<Progress<()>>;

    async fn delete_volume(&self, volume: &str) -> Result<Progress<()>>;

    /// This deployment's volumes.
    async fn volumes(&self) -> Result<Vec<CloudVolume>>;
}
