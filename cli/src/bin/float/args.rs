//! The command line. Values that may hold keys are taken as plain text, so that no error quotes them.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

use crate::{grammar::Range, output::Format};

/// Run jobs on Afloat with the commands of MMCloud's client
#[derive(Parser)]
#[command(name = "float", version, args_override_self = true, arg_required_else_help = false)]
pub struct Cli {
    #[command(flatten)]
    pub access: Access,
    /// How to print [default: yaml, and table for lists]
    #[arg(short = 'F', long, global = true, ignore_case = true)]
    pub format: Option<Format>,
    #[arg(short, long, global = true, hide = true)]
    verbose: bool,
    #[arg(long = "logLevel", global = true, hide = true)]
    log_level: Option<String>,
    #[arg(long, global = true, hide = true)]
    scroll: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Access {
    /// opcenter's URL, or a bare host for HTTPS. AFLOAT_URL overrides a bare host [default: that of the last login]
    #[arg(short, long, global = true)]
    pub address: Option<String>,
    /// Your name in Afloat
    #[arg(short, long, global = true)]
    pub username: Option<String>,
    /// Your Afloat token [default: AFLOAT_TOKEN, or that of the last login]
    #[arg(short, long, global = true, allow_hyphen_values = true)]
    pub password: Option<String>,
    /// The same as --password
    #[arg(short = 'O', long, global = true, allow_hyphen_values = true)]
    pub token: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check a token, and keep it for later commands
    Login {
        /// Show who is logged in, and fail if nobody is
        #[arg(long)]
        info: bool,
    },
    /// Forget the last login
    Logout,
    /// Submit a job, and print its record
    #[command(visible_alias = "sbatch")]
    Submit(Box<SubmitOptions>),
    /// Print a job's record
    Show(JobChoice),
    /// List jobs, newest first
    #[command(visible_aliases = ["squeue", "ls"])]
    List {
        /// Such as user=lab, or "status=Executing or status=Suspended"; repeat to narrow further
        #[arg(short, long)]
        filter: Vec<String>,
        /// Look at every job that has ended, and not only the newest 1000
        #[arg(short = 'A', long)]
        all: bool,
    },
    /// Stop jobs for good
    #[command(visible_alias = "scancel")]
    Cancel(CancelOptions),
    /// Read a job's output
    Log(LogOptions),
    /// Checkpoint a job and free its instance
    #[command(visible_alias = "hibernate")]
    Suspend(JobChoice),
    /// Continue a suspended job
    #[command(visible_aliases = ["recover", "restore"])]
    Resume(JobChoice),
    /// Submit a job again, under a new id
    #[command(visible_aliases = ["requeue", "resubmit"])]
    Rerun(JobChoice),
    /// Move a job to another instance
    Migrate(MigrateOptions),
    /// Store secrets, and read them inside a job
    #[command(subcommand)]
    Secret(SecretCommand),
    /// List the instances in use
    #[command(visible_alias = "sinfo")]
    Hosts,
    /// Check that opcenter answers
    Status,
    /// `release sync` does nothing, and succeeds
    Release {
        #[arg(value_parser = ["sync"])]
        action: String,
    },
    /// Print the version
    Version,
    #[command(external_subcommand)]
    Other(Vec<String>),
}

#[derive(Args)]
pub struct JobChoice {
    /// The job's id
    #[arg(short = 'j', long = "job")]
    pub id: String,
    #[arg(short, long, hide = true)]
    force: bool,
}

#[derive(Args)]
pub struct CancelOptions {
    /// A job's id; repeat for more
    #[arg(short = 'j', long = "job", required_unless_present = "filter", value_delimiter = ',')]
    pub ids: Vec<String>,
    /// Every job that has not ended and matches, as for list
    #[arg(long, requires = "force", conflicts_with = "ids")]
    pub filter: Vec<String>,
    /// Needed with --filter
    #[arg(short, long)]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogAction {
    #[value(alias = "list")]
    Ls,
    Cat,
    Tail,
}

#[derive(Args)]
pub struct LogOptions {
    /// The job's id
    #[arg(short = 'j', long = "job")]
    pub id: String,
    pub action: LogAction,
    /// One of those that ls lists
    pub file: Option<String>,
    /// Go on until the job ends
    #[arg(short, long)]
    pub follow: bool,
    /// For tail: how many lines
    #[arg(short, long, default_value_t = 100)]
    pub num: usize,
}

#[derive(Args)]
pub struct MigrateOptions {
    #[command(flatten)]
    pub job: JobChoice,
    /// The type to move to. The job gets all of it, unless --cpu or --mem says less
    #[arg(short = 't', long = "instType")]
    pub instance_type: Option<String>,
    /// The CPUs to give it
    #[arg(short, long)]
    pub cpu: Option<f64>,
    /// The memory to give it, in GiB
    #[arg(short, long)]
    pub mem: Option<f64>,
    /// Return once it runs there
    #[arg(long)]
    pub sync: bool,
}

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Store a secret
    Set {
        name: String,
        #[arg(allow_hyphen_values = true, required_unless_present = "file")]
        value: Option<String>,
        /// Read it from this file
        #[arg(long, conflicts_with = "value")]
        file: Option<PathBuf>,
    },
    /// Print a secret; only inside one of your jobs
    Get { name: String },
    /// Delete a secret that no job needs any more
    Unset { name: String },
    /// List the names of your secrets
    #[command(visible_alias = "ls")]
    List,
}

/// Callers write these bare, or as `--flag=false`.
fn switch(argument: clap::Arg) -> clap::Arg {
    if !matches!(argument.get_action(), ArgAction::SetTrue) {
        return argument;
    }
    let argument = argument.action(ArgAction::Set).num_args(0..=1).require_equals(true).required(false);
    argument.default_value("false").default_missing_value("true").ignore_case(true).hide_default_value(true)
}

#[derive(Args)]
#[command(rename_all = "camelCase")]
#[command(mut_args = switch)]
pub struct SubmitOptions {
    /// The image, by Docker's rules [default: the host's programs]
    #[arg(short, long)]
    pub image: Option<String>,
    /// The image's tag
    #[arg(long, requires = "image")]
    pub tag: Option<String>,
    /// The script to run: a file, which is read now, or s3://BUCKET/KEY [default: the image's entry point]
    #[arg(short, long, required_unless_present = "image")]
    pub job: Option<String>,
    /// CPUs, or MIN:MAX [default: 1]
    #[arg(short, long)]
    pub cpu: Option<Range>,
    /// Memory in GiB, or MIN:MAX [default: 1]
    #[arg(short, long)]
    pub mem: Option<Range>,
    /// The only type to run on. The job gets all of it, unless --cpu or --mem says less
    #[arg(short = 't', long)]
    pub inst_type: Option<String>,
    /// The only types to run on, as [r5*,m*]
    #[arg(long)]
    pub allow_list: Option<String>,
    /// The only zone to run in
    #[arg(long)]
    pub zone: Option<String>,
    /// NVIDIA GPUs
    #[arg(long = "gpu-count")]
    pub gpu_count: Option<u32>,
    /// A label for people [default: the image's name]
    #[arg(short, long)]
    pub name: Option<String>,
    /// NAME=VALUE, in which {secret:NAME} stands for a secret; repeat for more
    #[arg(short, long)]
    pub env: Vec<String>,
    /// KEY:VALUE; repeat for more
    #[arg(long)]
    pub custom_tag: Vec<String>,
    /// [size=GB]:/PATH, or [mode=rw,accesskey=K,secret=S]s3://BUCKET:/PATH; repeat for more
    #[arg(long)]
    pub data_volume: Vec<String>,
    /// /HOST/PATH:/PATH; repeat for more
    #[arg(long)]
    pub dir_map: Vec<String>,
    /// Room for the job's own files, in GiB [default: 10]
    #[arg(long)]
    pub image_vol_size: Option<u32>,
    /// [spotFirst=true], [spotOnly=true] or [onDemand=true] [default: spotFirst]
    #[arg(long)]
    pub vm_policy: Option<String>,
    /// Such as [disable=true,evadeOOM=false], or [mem.limit=128]
    #[arg(long)]
    pub migrate_policy: Option<String>,
    /// Of its running time, such as 3600s
    #[arg(long)]
    pub time_limit: Option<afloat_model::units::Span>,
    /// Fail, and do not start over, if it loses its host before it has a checkpoint
    #[arg(long)]
    pub disable_rerun: bool,
    /// Keep its size. It still floats when its instance is reclaimed
    #[arg(long)]
    pub disable_migrate: bool,
    /// Run as root, whatever user the image names
    #[arg(long)]
    pub with_root: bool,
    /// A script to run as root on each host, before the job; for admins
    #[arg(long)]
    pub host_init: Option<PathBuf>,
    /// A script to run as root on each host, after the job; for admins
    #[arg(long)]
    pub host_terminate: Option<PathBuf>,
    /// PORT or OUTER:PORT, on which the job serves HTTP
    #[arg(long)]
    pub publish: Vec<String>,
    /// The same port again, as a gateway needed it
    #[arg(long)]
    pub target_port: Option<u16>,
    #[command(flatten)]
    pub others: OtherOptions,
    /// Nothing is ever asked, so this changes nothing
    #[arg(short, long)]
    force: bool,
    #[arg(hide = true)]
    pub stray_words: Vec<String>,
}

/// Those that are refused, or accepted with a warning.
#[derive(Args)]
#[command(rename_all = "camelCase", next_help_heading = "Refused, or without effect")]
pub struct OtherOptions {
    #[arg(long)]
    pub root_vol_size: Option<u32>,
    #[arg(long, ignore_case = true, value_parser = ["full", "incremental"])]
    pub dump_mode: Option<String>,
    #[arg(long)]
    pub snap_location: Option<String>,
    #[arg(long)]
    pub gateway: Option<String>,
    #[arg(long)]
    pub security_group: Option<String>,
    #[arg(long)]
    pub subnet: Option<String>,
    #[arg(long)]
    pub storage: Option<String>,
    #[arg(long)]
    pub template: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    pub extra_container_opts: Vec<String>,
    #[arg(long, allow_hyphen_values = true)]
    pub extra_options: Vec<String>,
}
