//! The commands for users, tokens, secrets, pools and hosts.

use afloat_model::{
    placement::{Architecture, Market},
    units::{Size, Span},
    users::Role,
};
use clap::{Args, Subcommand};

use super::{Format, HookOptions};

#[derive(Subcommand)]
pub enum UserCommand {
    /// List users
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Add a user; `token create --user` or `dashboard --user` then lets them in
    Add {
        name: String,
        /// admin or member
        #[arg(long, default_value = "member")]
        role: Role,
        #[command(flatten)]
        format: Format,
    },
    /// Change a user's role
    Role {
        name: String,
        /// admin or member
        role: Role,
        #[command(flatten)]
        format: Format,
    },
    /// Limit what a user runs at once; 0 removes a limit
    Limit {
        name: String,
        /// The most tasks [default: opcenter's choice, 1000 unless it is set]
        #[arg(long, value_name = "N", required_unless_present = "max_cpus")]
        max_tasks: Option<u32>,
        /// The most CPUs
        #[arg(long, value_name = "N")]
        max_cpus: Option<u32>,
        #[command(flatten)]
        format: Format,
    },
    /// Refuse a user's tokens and sign-ins; their jobs run on
    Disable {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Let a disabled user in again
    Enable {
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// List your tokens, or as an admin everyone's
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Print a new token; only your jobs can read it
    Create {
        /// What it is for
        #[arg(long, default_value = "")]
        label: String,
        /// Make it for this user; for admins
        #[arg(long)]
        user: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Make a token useless, with every sign-in that was made with it
    Revoke {
        /// The id that `token list` shows
        id: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub enum PoolCommand {
    /// List pools
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Create a pool, or change the settings that are given
    Set(Box<PoolOptions>),
    /// Delete a pool that no job needs any more
    Delete {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Print a new token for `host-agent join`; it replaces the last
    Token {
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct PoolOptions {
    pub name: String,
    /// Instances that are kept even when idle [default: 0]
    #[arg(long, value_name = "N")]
    pub min_size: Option<u32>,
    /// The most instances; 0 for a pool of joined machines only [default: 0]
    #[arg(long, value_name = "N")]
    pub max_size: Option<u32>,
    /// How long an idle instance is kept [default: 5m]
    #[arg(long, value_name = "DURATION")]
    pub idle_timeout: Option<Span>,
    /// The CPUs that each instance gives to tasks [default: 4]
    #[arg(long)]
    pub cpus: Option<f64>,
    /// The memory that each instance gives to tasks [default: 4G]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// The disk that each instance gives to tasks [default: 64G]
    #[arg(long, value_name = "SIZE")]
    pub disk: Option<Size>,
    /// The GPUs that each instance gives to tasks [default: 0]
    #[arg(long, value_name = "COUNT")]
    pub gpus: Option<u32>,
    /// Words of their name, such as A100 [default: the cheapest]
    #[arg(long, value_name = "MODEL")]
    pub gpu_model: Option<String>,
    /// x86_64 or arm64
    #[arg(long)]
    pub architecture: Option<Architecture>,
    /// spot or on-demand [default: spot]
    #[arg(long)]
    pub market: Option<Market>,
    /// How long a joined machine runs on without opcenter, and so how long a dead one's tasks wait [default: 2m]
    #[arg(long, value_name = "DURATION")]
    pub lease: Option<Span>,
    #[command(flatten)]
    pub hooks: HookOptions,
    /// Remove the prolog and the epilog, before any that are given are set
    #[arg(long, help_heading = "Hooks")]
    pub no_hooks: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum HostCommand {
    /// Give a host no new tasks
    Cordon(CordonOptions),
    /// Give a host no new tasks, and move its tasks away as others have room
    Drain {
        #[command(flatten)]
        host: CordonOptions,
        /// Wait until it has no task
        #[arg(long)]
        wait: bool,
    },
    /// Let a host take tasks again
    Uncordon {
        id: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct CordonOptions {
    /// The host's id
    pub id: String,
    /// Why, for its tasks' timelines and for other admins
    #[arg(long)]
    pub reason: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum SecretCommand {
    /// List the names of your secrets
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Store a secret from standard input, without the line ends at its end; it is never shown again
    Set {
        name: String,
        /// Read it from this file
        #[arg(long, default_value = "-", hide_default_value = true)]
        file: std::path::PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Print a secret; only inside one of your jobs
    Get { name: String },
    /// Delete a secret that no job needs any more
    Delete {
        name: String,
        #[command(flatten)]
        format: Format,
    },
}
