//! The options that describe a job.

use std::path::PathBuf;

use afloat_model::{
    Time,
    placement::{Architecture, Market},
    spec::StoreKind,
    units::{Bounds, Interval, Size, Span},
};
use clap::Args;

use super::assignment;

fn time_ahead(text: &str) -> Result<Time, &'static str> {
    let ahead = || Some(chrono::Utc::now() + text.parse::<Span>().ok()?);
    text.trim().parse().ok().or_else(ahead).ok_or("write it as 2030-01-31T12:00:00Z, or from now as 36h")
}

#[derive(Args)]
pub struct JobOptions {
    /// A job file, in YAML or JSON, or - for standard input. The other options override it
    #[arg(short = 'f', long, value_name = "FILE")]
    pub job_file: Option<PathBuf>,
    /// A label for people
    #[arg(long)]
    pub name: Option<String>,
    /// A label to filter and to sum costs by; repeat for more
    #[arg(long)]
    pub tag: Vec<String>,
    /// CPUs, such as 0.5, or 2..8 for a job that floats to the size it needs [default: 1]
    #[arg(long, allow_negative_numbers = true)]
    pub cpus: Option<Bounds<f64>>,
    /// Memory, such as 512M, or 4G..64G for a job that floats to the size it needs; units are binary [default: 1G]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    pub memory: Option<Bounds<Size>>,
    /// How long a job with a range stays far below its size before it floats down [default: 10m]
    #[arg(long, value_name = "DURATION")]
    pub shrink_after: Option<Span>,
    /// NVIDIA GPUs for each task [default: 0]
    #[arg(long, value_name = "COUNT")]
    pub gpus: Option<u32>,
    /// Words of the GPUs' name, such as A100; implies --gpus 1 [default: the cheapest]
    #[arg(long, value_name = "MODEL")]
    pub gpu_model: Option<String>,
    /// For a program that cannot be captured: on this signal, such as USR1, it saves its own state to $AFLOAT_STATE_DIR
    #[arg(long, value_name = "SIGNAL")]
    pub cooperative: Option<afloat_model::spec::SaveSignal>,
    /// How long a cooperative job has to save [default: 1m]
    #[arg(long, value_name = "DURATION")]
    pub save_timeout: Option<Span>,
    /// Run this many ranks together, each on its own instance. A float moves only the rank that must leave
    #[arg(long, value_name = "COUNT")]
    pub nodes: Option<u32>,
    /// A line of shell that runs beside each rank; repeat for more
    #[arg(long, value_name = "NAME=COMMAND", value_parser = assignment)]
    pub helper: Vec<(String, String)>,
    /// A line of shell that succeeds once that helper is ready. The rank waits for it
    #[arg(long, value_name = "NAME=COMMAND", value_parser = assignment)]
    pub helper_ready: Vec<(String, String)>,
    /// x86_64 or arm64 [default: x86_64, where it is on offer]
    #[arg(long)]
    pub architecture: Option<Architecture>,
    /// Run only on this type, in which * stands for any text; repeat for more
    #[arg(long, value_name = "TYPE")]
    pub instance_type: Vec<String>,
    /// Run only in this zone; repeat for more
    #[arg(long)]
    pub zone: Vec<String>,
    /// spot, spot-first or on-demand [default: spot]
    #[arg(long)]
    pub market: Option<Market>,
    /// Room for the files that the job writes [default: 10G]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    pub disk: Option<Size>,
    /// Set a variable; repeat for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub env: Vec<(String, String)>,
    /// Put a file in the job's working folder; repeat for more
    #[arg(long, value_name = "PATH")]
    pub file: Vec<PathBuf>,
    /// Time between periodic checkpoints, or off [default: 5m]
    #[arg(long, value_name = "DURATION")]
    pub checkpoint_every: Option<Interval>,
    /// Where checkpoints go: volume, s3 or shared [default: opcenter's choice]
    #[arg(long)]
    pub store: Option<StoreKind>,
    /// Fail, and do not start over, if the job loses its host before it has a checkpoint
    #[arg(long)]
    pub no_rerun: bool,
    /// Fail the job when stdout and stderr together pass this [default: 256M]
    #[arg(long, value_name = "SIZE")]
    pub output_limit: Option<Size>,
    /// The most processes and threads at once [default: 4096]
    #[arg(long, value_name = "COUNT")]
    pub process_limit: Option<u32>,
    /// Time between SIGTERM and SIGKILL when the job is cancelled [default: 10s]
    #[arg(long, value_name = "DURATION")]
    pub stop_grace: Option<Span>,
    /// Run this many tasks, each with its own AFLOAT_INDEX from 0
    #[arg(long, value_name = "N", help_heading = "Scheduling")]
    pub array: Option<u32>,
    /// Run a task for each line of this file, or of standard input for -
    #[arg(long, value_name = "FILE", conflicts_with_all = ["array", "command"], help_heading = "Scheduling")]
    pub commands: Option<PathBuf>,
    /// The most tasks at once [default: opcenter's choice, 64 unless it is set]
    #[arg(long, value_name = "N", help_heading = "Scheduling")]
    pub max_parallel: Option<u32>,
    /// The most tasks to start in a second, such as 0.5
    #[arg(long, value_name = "RATE", help_heading = "Scheduling")]
    pub starts_per_second: Option<f64>,
    /// Start a task over this often if it exits with a code other than 0 [default: 0]
    #[arg(long, value_name = "N", help_heading = "Scheduling")]
    pub retries: Option<u32>,
    /// Run on this pool's hosts
    #[arg(long, value_name = "NAME", help_heading = "Scheduling")]
    pub pool: Option<String>,
    /// From -100 to 100; of your jobs that wait, the highest goes first [default: 0]
    #[arg(long, allow_negative_numbers = true, help_heading = "Scheduling")]
    pub priority: Option<i32>,
    /// Start once these jobs have succeeded, and fail if one does not
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = "Scheduling")]
    pub after: Vec<String>,
    /// Start once these jobs have ended, in whatever way
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = "Scheduling")]
    pub after_any: Vec<String>,
    /// Run in this OCI image; the command, if there is one, goes to its entry point
    #[arg(long, value_name = "REF", help_heading = "Image and data")]
    pub image: Option<String>,
    /// A secret with USER:PASSWORD for the image's registry
    #[arg(long, value_name = "NAME", help_heading = "Image and data")]
    pub image_secret: Option<String>,
    /// Run this in place of the image's entry point; '' for none
    #[arg(long, value_name = "PROGRAM", help_heading = "Image and data")]
    pub entrypoint: Option<String>,
    /// Run as root, whatever user the image names
    #[arg(long, help_heading = "Image and data")]
    pub as_root: bool,
    /// Mount s3://BUCKET/PREFIX, a path on the host, or scratch; options: ro, rw, secret=, endpoint=, region=, size=
    #[arg(long, value_name = "SOURCE:PATH[:OPTIONS]", help_heading = "Image and data")]
    pub mount: Vec<String>,
    /// Copy an object, or a folder that ends with /, to the path before the job starts
    #[arg(long, value_name = "s3://BUCKET/KEY:PATH[:OPTIONS]", help_heading = "Image and data")]
    pub input: Vec<String>,
    /// Copy the path to S3 once the job has exited; {index} in the key is the task's
    #[arg(long, value_name = "s3://BUCKET/KEY:PATH[:OPTIONS]", help_heading = "Image and data")]
    pub output: Vec<String>,
    /// Put a secret in the variable of the same name, or in the one given
    #[arg(long, value_name = "[VARIABLE=]NAME", help_heading = "Image and data")]
    pub secret: Vec<String>,
    /// Give this HTTP port an address that needs a token and stays the same across floats
    #[arg(long, value_name = "PORT", help_heading = "Service")]
    pub publish: Option<u16>,
    /// Suspend the job after this long without traffic or work, until the next request
    #[arg(long, value_name = "DURATION", help_heading = "Service")]
    pub idle_suspend: Option<Span>,
    /// The most to pay for an hour of one task's instance
    #[arg(long, value_name = "USD", help_heading = "Money and time")]
    pub max_price: Option<f64>,
    /// Suspend the job once it has cost this
    #[arg(long, value_name = "USD", help_heading = "Money and time")]
    pub budget: Option<f64>,
    /// Fail a task that has run for this long; waits and floats do not count
    #[arg(long, value_name = "DURATION", help_heading = "Money and time")]
    pub time_limit: Option<Span>,
    /// End by this time, or this long from now: on spot while it can, and on-demand when it must
    #[arg(long, value_name = "TIME", value_parser = time_ahead, help_heading = "Money and time")]
    pub deadline: Option<Time>,
    /// How long a task needs to run, for --deadline
    #[arg(long, value_name = "DURATION", help_heading = "Money and time")]
    pub estimate: Option<Span>,
    #[command(flatten)]
    pub hooks: HookOptions,
    /// Run the hooks as root on each host, and not in the sandbox; for admins
    #[arg(long, help_heading = "Hooks")]
    pub hooks_on_host: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct HookOptions {
    /// A script to run before each task; if it fails, the task tries another host
    #[arg(long, value_name = "FILE", help_heading = "Hooks")]
    pub prolog: Option<PathBuf>,
    /// A script to run after each task
    #[arg(long, value_name = "FILE", help_heading = "Hooks")]
    pub epilog: Option<PathBuf>,
    /// The time that each of the two has [default: 5m]
    #[arg(long, value_name = "DURATION", help_heading = "Hooks")]
    pub hook_timeout: Option<Span>,
}
