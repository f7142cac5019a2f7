//! What opcenter and the agent both know about a checkpoint.

use std::{
    fmt,
    ops::{Index, IndexMut},
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

/// A byte offset in each of the job's output streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OutputPosition {
    pub stdout: u64,
    pub stderr: u64,
}

impl OutputPosition {
    pub fn reaches(self, other: Self) -> bool {
        self.stdout >= other.stdout && self.stderr >= other.stderr
    }
}

impl Index<Stream> for OutputPosition {
    type Output = u64;

    fn index(&self, stream: Stream) -> &u64 {
        match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        }
    }
}

impl IndexMut<Stream> for OutputPosition {
    fn index_mut(&mut self, stream: Stream) -> &mut u64 {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }
}

/// Seals one task's checkpoints.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckpointKey(#[serde(with = "hex")] pub [u8; 32]);

impl fmt::Debug for CheckpointKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CheckpointKey(..)")
    }
}

/// Locates a checkpoint within its task's part of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct CheckpointId {
    /// The generation of the attempt that wrote it.
    pub generation: u32,
    /// Counts from 1 within the task.
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Periodic,
    Requested,
    Notice,
    Rebalance,
    /// The last on its host: the job never ran past it.
    Final,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CheckpointInfo {
    #[serde(flatten)]
    pub id: CheckpointId,
    pub trigger: Trigger,
    #[schema(value_type = String, format = DateTime)]
    pub taken_at: Time,
    /// How long the job had run, over all its hosts.
    pub run_seconds: f64,
    pub output: OutputPosition,
    /// The job's memory and files.
    pub size_bytes: u64,
    /// What the store took since the checkpoint before, copying ahead included.
    pub written_bytes: u64,
    pub pause_seconds: f64,
    pub duration_seconds: f64,
    /// What the job had in use, and its limit then.
    #[serde(default)]
    pub memory_bytes: u64,
    #[serde(default)]
    pub memory_limit_bytes: u64,
    /// The part of `size_bytes` that was on GPUs, and the part of the pause that moving it took.
    #[serde(default)]
    pub gpu_bytes: u64,
    #[serde(default)]
    pub gpu_seconds: f64,
    /// It holds the job's files, with the state that the job saved itself, and no memory.
    #[serde(default)]
    pub cooperative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckpointState {
    Kept,
    /// Made needless by newer ones, or by the job's end.
    Expired,
    /// Damaged, or refused by CRIU on several hosts.
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    #[serde(flatten)]
    pub info: CheckpointInfo,
    pub state: CheckpointState,
    pub failed_restores: u32,
    #[serde(default)]
    pub proof: Proof,
}

/// What a trial restore has shown of a checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    #[default]
    Untried,
    Proven,
    Failed,
}

/// Whether a last checkpoint would fit in a notice, from the agent's measurements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Forecast {
    /// What has changed and is not yet in the store.
    pub pending_bytes: u64,
    pub store_bytes_per_second: u64,
    pub needed_seconds: f64,
    pub notice_seconds: f64,
    /// What takes most of the time, unless that is storing `pending_bytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub main_cause: Option<String>,
}

impl CheckpointInfo {
    pub fn fits_in(&self, memory: crate::units::Size) -> bool {
        memory.0 >= self.memory_limit_bytes || self.memory_bytes <= memory.0 / 10 * 9
    }
}
