//! What a job says of its GPUs, and of how its state is saved.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Invalid, JobSpec, invalid, validate_label, within};
use crate::{
    lenient::words,
    units::{Size, Span},
};

pub const MOST_GPUS: u32 = 64;
/// Where a cooperative job keeps its state.
pub const STATE_DIR: &str = "/.afloat/state";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum SaveSignal {
    SigUsr1,
    SigUsr2,
    SigTerm,
    SigInt,
    SigHup,
    SigQuit,
    SigXcpu,
}

words!(
    SaveSignal,
    "a signal to save on",
    SigUsr1 = "SIGUSR1" | "USR1",
    SigUsr2 = "SIGUSR2" | "USR2",
    SigTerm = "SIGTERM" | "TERM",
    SigInt = "SIGINT" | "INT",
    SigHup = "SIGHUP" | "HUP",
    SigQuit = "SIGQUIT" | "QUIT",
    SigXcpu = "SIGXCPU" | "XCPU"
);

pub(crate) fn validate_gpus(count: u32, model: Option<&str>) -> Result<(), Invalid> {
    within("gpus", count, 0, MOST_GPUS)?;
    match model {
        Some(_) if count == 0 => Err(invalid("gpu_model", "needs a number of GPUs too (--gpus)")),
        Some(model) if !model.contains(char::is_alphanumeric) => Err(invalid("gpu_model", "names no model")),
        _ => model.map_or(Ok(()), |model| validate_label("gpu_model", model)),
    }
}

impl JobSpec {
    pub(super) fn validate_capture(&self) -> Result<(), Invalid> {
        validate_gpus(self.gpus, self.gpu_model.as_deref())?;
        within("save_timeout", self.save_timeout, Span::seconds(1), Span::seconds(3600))
    }

    /// The host memory into which a checkpoint moves its GPUs' own, where each has this much.
    pub fn room_for_gpus(&self, each: Size) -> Size {
        Size(if self.cooperative.is_some() { 0 } else { each.0 * u64::from(self.gpus) })
    }

    /// As large as it is while its GPUs' memory is on the host.
    pub fn with_gpu_memory(&self, each: Size) -> Self {
        let add = |memory: Size| Size(memory.0 + self.room_for_gpus(each).0);
        Self { memory: add(self.memory), max_memory: self.max_memory.map(add), ..self.clone() }
    }

    /// Saving its own state, its GPUs' or that of other ranks needs the job to run, so it cannot wait frozen for a larger host.
    pub fn can_be_held(&self) -> bool {
        self.gpus == 0 && self.cooperative.is_none() && self.nodes.is_none()
    }
}
