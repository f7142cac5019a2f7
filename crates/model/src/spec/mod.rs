//! What a user asks for.

mod capture;
mod data;
mod needs;
mod nodes;
mod reading;
mod surroundings;
mod validation;

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
pub(crate) use capture::validate_gpus;
pub use capture::{MOST_GPUS, STATE_DIR, SaveSignal};
pub use data::{INDEX, Mount, S3Keys, S3Place, Source, Transfer, plain_path};
pub use needs::{ImageName, secret_name, validate_budget};
pub use nodes::Helper;
pub use reading::{Ranges, command_lines, shell_command};
use serde::{Deserialize, Serialize};
pub use surroundings::TOOLS_DIR;
use utoipa::ToSchema;
pub(crate) use validation::within;
pub use validation::{Invalid, invalid, validate_label};

use crate::{
    Time,
    document::section,
    hook::Hooks,
    ids::JobId,
    lenient::{optional_value, plain_value, words},
    placement::{Architecture, Market, Resources},
    units::{GIB, Interval, MIB, Size, Span},
};

pub const MAX_TASKS: u32 = 100_000;
pub const MAX_COMMANDS_BYTES: Size = Size(16 * MIB);
pub const MAX_FILES: usize = 100;
pub const MAX_FILE_BYTES: Size = Size(16 * MIB);
/// Room for the files in base64, and the rest of the spec.
pub const MAX_REQUEST_BYTES: Size = Size(24 * MIB);
pub const WORK_DIR: &str = "/work";
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A job as it is submitted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    /// A label for people. It need not be unique.
    pub name: Option<String>,
    /// Labels to filter jobs and to sum costs by, such as `project=atlas`.
    #[serde(deserialize_with = "reading::tags")]
    pub tags: Vec<String>,
    /// The program and its arguments. One string, in place of the list, is run by `/bin/sh -c`.
    #[serde(deserialize_with = "reading::command")]
    pub command: Vec<String>,
    /// An OCI image to run in, in place of the host's programs. `command` then replaces its default arguments.
    pub image: Option<String>,
    /// What `image` named at submission. Every start uses this.
    pub image_digest: Option<String>,
    /// A secret with `USER:PASSWORD` for the registry.
    pub image_secret: Option<String>,
    /// Replaces the image's entry point and default arguments. Empty for none.
    pub entrypoint: Option<String>,
    /// Run as root, whatever user the image names.
    #[serde(deserialize_with = "plain_value")]
    pub as_root: bool,
    /// What it starts with. `"2..8"` also sets `max_cpus`.
    #[serde(deserialize_with = "reading::least")]
    pub cpus: f64,
    /// It floats to larger instances, up to this, when it keeps its CPUs busy.
    #[serde(deserialize_with = "optional_value")]
    pub max_cpus: Option<f64>,
    /// What it starts with. `4G..64G` also sets `max_memory`.
    #[serde(deserialize_with = "reading::least")]
    pub memory: Size,
    /// It floats to larger instances, up to this, when it nears its limit.
    pub max_memory: Option<Size>,
    /// How long it stays far below its size before it floats down.
    pub shrink_after: Span,
    #[serde(deserialize_with = "plain_value")]
    pub gpus: u32,
    /// Words of the GPUs' name, such as `A100`. By default the cheapest will do.
    pub gpu_model: Option<String>,
    /// The job saves its own state when it gets this signal, and is started again after a float. Its memory is not saved.
    pub cooperative: Option<SaveSignal>,
    /// How long a cooperative job has to save.
    pub save_timeout: Span,
    /// The default is `x86_64`, where the cloud offers that.
    pub architecture: Option<Architecture>,
    /// The only types to run on. A `*` stands for any text, as in `r6*`.
    #[serde(deserialize_with = "reading::names")]
    pub instance_types: Vec<String>,
    /// The only zones to run in, in the same form.
    #[serde(deserialize_with = "reading::names")]
    pub zones: Vec<String>,
    pub market: Market,
    /// In USD an hour, for one task's instance.
    #[serde(deserialize_with = "optional_value")]
    pub max_price: Option<f64>,
    /// In USD. Once the job has cost this, it is suspended.
    #[serde(deserialize_with = "optional_value")]
    pub budget: Option<f64>,
    /// Of each task's running time.
    pub time_limit: Option<Span>,
    /// Use spot while that leaves time to end by then, and on-demand when it does not.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deadline: Option<Time>,
    /// Of each task's running time.
    pub estimate: Option<Span>,
    /// Room for the files that the job writes.
    pub disk: Size,
    pub env: BTreeMap<String, String>,
    /// For each variable, the name of the secret that it gets.
    pub secrets: BTreeMap<String, String>,
    /// Variables in which `${NAME}` stands for one of `env` or `secrets`, or for `AFLOAT_JOB_ID` or `AFLOAT_INDEX`. `$$` is `$`.
    pub env_templates: BTreeMap<String, String>,
    /// Symbolic links to make among the job's files: for each path, its target.
    pub links: BTreeMap<String, String>,
    /// Each is `SOURCE:PATH[:OPTIONS]`. The source is `s3://bucket/prefix`, a path on the host, or `scratch`.
    #[schema(value_type = Vec<String>)]
    #[serde(deserialize_with = "reading::each")]
    pub mounts: Vec<Mount>,
    /// Each is `s3://bucket/key:PATH[:OPTIONS]`, and is copied to the path before the job starts.
    #[schema(value_type = Vec<String>)]
    #[serde(deserialize_with = "reading::each")]
    pub inputs: Vec<Transfer>,
    /// In the same form. Each is copied from the path once the job has exited.
    #[schema(value_type = Vec<String>)]
    #[serde(deserialize_with = "reading::each")]
    pub outputs: Vec<Transfer>,
    /// A port on which the job serves HTTP. It gets an address that stays the same across floats.
    #[serde(deserialize_with = "optional_value")]
    pub publish: Option<u16>,
    /// Suspend it after this long without traffic or work. The next request wakes it.
    pub idle_suspend: Option<Span>,
    /// Files to put in the job's working folder.
    #[serde(deserialize_with = "reading::files")]
    pub files: Vec<InputFile>,
    pub checkpoint_every: Interval,
    /// Where checkpoints go. The default is the deployment's.
    pub store: Option<StoreKind>,
    /// Whether the job may start over when it loses its host and has no checkpoint.
    #[serde(deserialize_with = "plain_value")]
    pub rerun: bool,
    /// The job fails when stdout and stderr together pass this.
    pub output_limit: Size,
    /// The most processes and threads at once.
    #[serde(deserialize_with = "plain_value")]
    pub process_limit: u32,
    /// How long a cancelled job has between SIGTERM and SIGKILL.
    pub stop_grace: Span,
    /// Run this many tasks, each with its own `AFLOAT_INDEX` from 0.
    #[serde(deserialize_with = "optional_value")]
    pub array: Option<u32>,
    /// Run this many ranks together, each on an instance of its own, and with its own `AFLOAT_RANK` from 0.
    #[serde(deserialize_with = "optional_value")]
    pub nodes: Option<u32>,
    /// Processes beside each rank.
    #[serde(deserialize_with = "nodes::list")]
    pub helpers: Vec<Helper>,
    /// In place of `command`: an array with a task for each of these lines of shell. Left out of replies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    /// The most tasks at once. The default is the deployment's.
    #[serde(deserialize_with = "optional_value")]
    pub max_parallel: Option<u32>,
    #[serde(deserialize_with = "optional_value")]
    pub starts_per_second: Option<f64>,
    /// How often a task that exits with a code other than 0 is started over.
    #[serde(deserialize_with = "plain_value")]
    pub retries: u32,
    /// Run on the hosts of this pool.
    pub pool: Option<String>,
    /// From -100 to 100. Of one user's jobs that wait, the highest goes first.
    #[serde(deserialize_with = "plain_value")]
    pub priority: i32,
    /// Start once these jobs have succeeded, and fail if one does not.
    #[serde(deserialize_with = "reading::job_ids")]
    pub after: Vec<JobId>,
    /// Start once these jobs have ended, in whatever way.
    #[serde(deserialize_with = "reading::job_ids")]
    pub after_any: Vec<JobId>,
    #[serde(deserialize_with = "section")]
    pub hooks: Hooks,
}

impl Default for JobSpec {
    fn default() -> Self {
        Self {
            name: None,
            tags: Vec::new(),
            command: Vec::new(),
            cpus: 1.0,
            memory: Size(GIB),
            image: None,
            image_digest: None,
            image_secret: None,
            entrypoint: None,
            as_root: false,
            max_cpus: None,
            max_memory: None,
            shrink_after: Span::seconds(600),
            max_price: None,
            budget: None,
            time_limit: None,
            deadline: None,
            estimate: None,
            secrets: BTreeMap::new(),
            env_templates: BTreeMap::new(),
            links: BTreeMap::new(),
            mounts: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            publish: None,
            idle_suspend: None,
            gpus: 0,
            gpu_model: None,
            cooperative: None,
            save_timeout: Span::seconds(60),
            architecture: None,
            instance_types: Vec::new(),
            zones: Vec::new(),
            market: Market::Spot,
            disk: Size(10 * GIB),
            env: BTreeMap::new(),
            files: Vec::new(),
            checkpoint_every: Interval(Some(Span::seconds(300))),
            store: None,
            rerun: true,
            output_limit: Size(256 * MIB),
            process_limit: 4096,
            stop_grace: Span::seconds(10),
            array: None,
            nodes: None,
            helpers: Vec::new(),
            commands: Vec::new(),
            max_parallel: None,
            starts_per_second: None,
            retries: 0,
            pool: None,
            priority: 0,
            after: Vec::new(),
            after_any: Vec::new(),
            hooks: Hooks::default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InputFile {
    /// In the working folder, unless it is an absolute path.
    pub name: String,
    /// The bytes, in base64. Required at submission, and left out of replies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    #[serde(default)]
    pub executable: bool,
}

impl InputFile {
    pub fn new(name: String, bytes: &[u8], executable: bool) -> Self {
        Self { name, content: Some(BASE64_STANDARD.encode(bytes)), executable }
    }

    pub fn bytes(&self) -> Result<Vec<u8>, Invalid> {
        let name = &self.name;
        let content = self.content.as_ref().ok_or_else(|| invalid("files", format!("`{name}` has no content")))?;
        BASE64_STANDARD.decode(content).map_err(|_| invalid("files", format!("the content of `{name}` is not base64")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum StoreKind {
    Volume,
    S3,
    Shared,
}

words!(StoreKind, "a store", Volume = "volume", S3 = "s3", Shared = "shared");

impl JobSpec {
    /// What one task takes of its host.
    pub fn need(&self) -> Resources {
        // Its files, the copies of those that it writes on S3 mounts, its output, and its memory during an eager restore.
        let writes_s3 = self.mounts.iter().any(|mount| mount.writable && matches!(mount.source, Source::S3(_)));
        let disks = if writes_s3 { 2 } else { 1 };
        Resources {
            cpus: self.cpus,
            memory: self.memory,
            gpus: self.gpus,
            disk: Size(disks * self.whole_disk().0 + self.output_limit.0 + self.memory.0),
        }
    }

    /// The bytes per second that write all of its memory in half a notice.
    pub fn throughput_for(&self, notice: Span) -> Size {
        Size((self.memory.0 as f64 / (notice.0.as_secs_f64() / 2.0)) as u64)
    }

    /// The program's path below the working folder, when it is to come from the job's own files.
    pub fn program_in_work_dir(&self) -> Option<&str> {
        let program = self.command.first()?;
        let relative = !program.starts_with('/') && program.contains('/') && !program.starts_with("../");
        if relative { Some(program.trim_start_matches("./")) } else { program.strip_prefix("/work/") }
    }

    pub fn search_path(&self) -> &str {
        self.env.get("PATH").map_or(DEFAULT_PATH, String::as_str)
    }
}
