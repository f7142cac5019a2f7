//! The command line.

mod admin;
mod job;

use std::path::PathBuf;

pub use admin::*;
pub use afloat_cli::print::Format;
pub use job::*;

use afloat_model::{Time, cost::Grouping, task::JobState, units::Span};
use clap::{Args, Parser, Subcommand};

/// Run unmodified programs on spot instances
#[derive(Parser)]
#[command(name = "afloat", version)]
pub struct Cli {
    /// opcenter's address, or those of several replicas with commas between them
    #[arg(long, env = "AFLOAT_URL", global = true, help_heading = "Connection")]
    pub url: Option<String>,
    /// Your token
    #[arg(long, env = "AFLOAT_TOKEN", global = true, hide_env_values = true, help_heading = "Connection")]
    pub token: Option<String>,
    /// A file with the output of `opcenter certificate`; no other authority is then trusted
    #[arg(long, env = "AFLOAT_CERTIFICATE", global = true, value_name = "FILE", help_heading = "Connection")]
    pub certificate: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Submit a job, and print its id
    Submit {
        #[command(flatten)]
        job: Box<JobOptions>,
        #[command(flatten)]
        format: Format,
    },
    /// Submit a job, follow its output, and exit with its code
    Run(Box<JobOptions>),
    /// Submit a job again from the start, and print the new id
    Rerun {
        #[command(flatten)]
        job: JobName,
        /// Only the tasks that have failed; they keep their indices
        #[arg(long)]
        failed: bool,
        #[command(flatten)]
        format: Format,
    },
    /// List jobs, newest first
    List {
        /// Only jobs in this state
        #[arg(long)]
        state: Option<JobState>,
        /// Only jobs that have not ended
        #[arg(long)]
        active: bool,
        /// Only jobs with this text in their id, name, tags or command
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// Only this user's jobs
        #[arg(long)]
        user: Option<String>,
        /// Only jobs with this tag
        #[arg(long)]
        tag: Option<String>,
        /// The most jobs to list
        #[arg(long, default_value_t = 100)]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Show a job's state, and the reason for it
    Show {
        #[command(flatten)]
        job: Target,
        #[command(flatten)]
        format: Format,
    },
    /// List a job's tasks
    Tasks {
        #[command(flatten)]
        job: JobName,
        /// Only tasks in this state
        #[arg(long)]
        state: Option<JobState>,
        /// The most tasks to list
        #[arg(long, default_value_t = 1000)]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Save an archive of a job's events and its hosts' logs, without its secrets, and print its path
    Bundle {
        #[command(flatten)]
        job: Target,
        /// Where to save it [default: afloat-ID.tar.gz]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Show a job's timeline
    Events {
        #[command(flatten)]
        job: Target,
        /// Go on until the job ends
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Print a job's output, exactly as it wrote it
    Logs(LogOptions),
    /// Wait for a job to end, and exit with its code
    Wait {
        #[command(flatten)]
        job: JobName,
        /// Give up after this long, with code 124
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Span>,
        #[command(flatten)]
        format: Format,
    },
    /// Take a checkpoint, and return once it is durable
    Checkpoint {
        #[command(flatten)]
        job: Target,
        #[command(flatten)]
        format: Format,
    },
    /// List a job's checkpoints, newest first
    Checkpoints {
        #[command(flatten)]
        job: Target,
        #[command(flatten)]
        format: Format,
    },
    /// Stop a job for good
    Cancel {
        #[command(flatten)]
        job: Target,
        /// Return without waiting for the job to stop
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Checkpoint a job, and free its instance
    Suspend {
        #[command(flatten)]
        job: Target,
        /// Return without waiting for the instance to be freed
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Continue a suspended job
    Resume {
        #[command(flatten)]
        job: Target,
        /// Set its budget first
        #[arg(long, value_name = "USD")]
        budget: Option<f64>,
        /// Wait until the job runs
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Move a running job to another instance
    Migrate {
        #[command(flatten)]
        job: Target,
        /// The CPUs to give it there
        #[arg(long)]
        cpus: Option<f64>,
        /// The memory to give it there
        #[arg(long, value_name = "SIZE")]
        memory: Option<afloat_model::units::Size>,
        /// The type to move to, and to stay on from then on
        #[arg(long, value_name = "TYPE")]
        instance_type: Option<String>,
        /// Wait until the job runs there
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Open a shell beside a running job, or run a command there, and exit with its code
    Exec {
        #[command(flatten)]
        job: Target,
        /// The program and its arguments
        #[arg(trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Open a job's published port in a browser, through a one-time link
    Open {
        #[command(flatten)]
        job: Target,
        /// Print the link, and open nothing
        #[arg(long)]
        print_url: bool,
    },
    /// Manage your secrets
    #[command(subcommand)]
    Secret(SecretCommand),
    /// List rented instances and joined machines
    Hosts {
        /// Include those that are gone
        #[arg(long)]
        all: bool,
        /// Only this pool's
        #[arg(long, value_name = "NAME")]
        pool: Option<String>,
        /// The most hosts to list
        #[arg(long, default_value_t = 100)]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Show what jobs have cost, beside undisturbed on-demand runs
    Cost(CostOptions),
    /// Open the dashboard in a browser, signed in through a one-time link
    Dashboard {
        /// Go to this job's page
        id: Option<String>,
        /// Print the link, and open nothing
        #[arg(long)]
        print_url: bool,
        /// Print a link that signs in this user; for admins
        #[arg(long)]
        user: Option<String>,
    },
    /// Show whose token this is
    Whoami {
        #[command(flatten)]
        format: Format,
    },
    /// Cordon and drain hosts; for admins
    #[command(subcommand)]
    Host(HostCommand),
    /// List pools of hosts, or as an admin manage them
    #[command(subcommand)]
    Pool(PoolCommand),
    /// Manage users; for admins
    #[command(subcommand)]
    User(UserCommand),
    /// Manage tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Check the connection, the token and the service
    Doctor {
        #[command(flatten)]
        format: Format,
    },
    /// Steer the local cloud
    #[command(subcommand)]
    Local(LocalCommand),
    /// Print a script that completes commands in your shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct JobName {
    /// The job's id
    pub id: String,
}

#[derive(Args)]
pub struct Target {
    /// The job's id
    pub id: String,
    /// Only this task of an array
    #[arg(long, value_name = "INDEX")]
    pub task: Option<u32>,
}

#[derive(Args)]
pub struct LogOptions {
    #[command(flatten)]
    pub job: JobName,
    /// Which of the job's tasks
    #[arg(long, default_value_t = 0)]
    pub task: u32,
    /// Print stderr, and not stdout
    #[arg(long)]
    pub stderr: bool,
    /// Go on until the job ends
    #[arg(short, long)]
    pub follow: bool,
    /// Print the output that rollbacks have taken back
    #[arg(long, conflicts_with = "follow")]
    pub superseded: bool,
}

#[derive(Subcommand)]
pub enum LocalCommand {
    /// Take back a job's instance, as a cloud would; returns at once
    Reclaim {
        #[command(flatten)]
        job: JobName,
        /// Which of the job's tasks
        #[arg(long, default_value_t = 0)]
        task: u32,
        /// The warning before the power goes; 0s for none [default: 120s]
        #[arg(long, value_name = "DURATION")]
        notice: Option<Span>,
        /// Also reclaim the next N replacements, each in the middle of its restore
        #[arg(long, value_name = "N", default_value_t = 0)]
        again_while_restoring: u32,
        /// The warning that those replacements get [default: 800ms]
        #[arg(long, value_name = "DURATION", requires = "again_while_restoring")]
        again_notice: Option<Span>,
        #[command(flatten)]
        format: Format,
    },
    /// Recommend that a job's instance be left, which starts a checkpoint
    Rebalance {
        #[command(flatten)]
        job: JobName,
        /// Which of the job's tasks
        #[arg(long, default_value_t = 0)]
        task: u32,
        #[command(flatten)]
        format: Format,
    },
    /// List the instances and volumes that exist
    Resources {
        #[command(flatten)]
        format: Format,
    },
    /// Show the cloud's delays and limits, after changing any that are given
    Settings {
        #[arg(value_name = "NAME=VALUE", value_parser = assignment)]
        changes: Vec<(String, String)>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct CostOptions {
    /// Only this job
    pub id: Option<String>,
    /// Sum by job, user, tag or day
    #[arg(long, default_value = "job")]
    pub by: Grouping,
    /// Count from here: a date in UTC, an RFC 3339 time, or a time ago such as 30d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<Time>,
    /// Count up to here; a date means its beginning
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub until: Option<Time>,
    /// Only this user's jobs
    #[arg(long)]
    pub user: Option<String>,
    /// Only jobs with this tag
    #[arg(long)]
    pub tag: Option<String>,
    /// The most rows to show; CSV has all
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub limit: u32,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub format: Format,
}

fn moment(text: &str) -> Result<Time, &'static str> {
    let text = text.trim();
    let date = || Some(text.parse::<chrono::NaiveDate>().ok()?.and_time(chrono::NaiveTime::MIN).and_utc());
    let ago = || Some(chrono::Utc::now() - text.parse::<Span>().ok()?.0);
    text.parse().ok().or_else(date).or_else(ago).ok_or("write it as 2030-01-31, 2030-01-31T12:00:00Z or 30d")
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}
