//! Runs on every instance. The agent talks to opcenter and the cloud; one keeper process per attempt holds the job,
//! so that the agent can be restarted under it.

mod agent;
mod companion;
mod doctor;
mod gpu;
mod gpu_check;
mod job_clock;
mod join;
mod keeper;
mod lease;
mod machine;
mod mailbox;
mod pager;
mod process_state;
mod requirements;
mod sandbox;
mod self_test;
mod tracer;

use std::{path::PathBuf, process::ExitCode};

use afloat_criu::handshake;
use afloat_linux::{cgroup::Cgroup, logging::Logging, tools};
use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(flatten)]
    logging: Logging,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Register with opcenter and run the jobs that it assigns
    Run {
        /// The settings that the provider has written
        #[arg(long)]
        config: PathBuf,
    },
    /// Make this machine a host of a pool, and stay in the foreground. Its jobs run on if only this is restarted
    Join(join::Options),
    /// Prove that this host can checkpoint and restore a job, or say what it lacks
    Doctor {
        /// Print the checks as JSON
        #[arg(long)]
        json: bool,
    },
    /// List the GPUs that this machine can give to jobs
    Gpus {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Checkpoint GPU jobs, kill them, restore them, and compare them with undisturbed runs. `make gpu-check` packs all that it needs
    GpuCheck(gpu_check::Options),
    #[command(hide = true, name = gpu::cuda::SUBCOMMAND)]
    CudaCalls { uuids: Vec<String> },
    #[command(hide = true, name = gpu::inventory::SUBCOMMAND)]
    NvmlCalls { uuids: Vec<String> },
    /// Install what a host needs and this one lacks: CRIU, runc and more
    Setup,
    #[command(hide = true)]
    Keep { mailbox: PathBuf },
    #[command(hide = true, name = tracer::SUBCOMMAND)]
    Trace { cgroup: String },
    #[command(hide = true, name = sandbox::disk_server::SUBCOMMAND)]
    ServeDisk,
    #[command(hide = true, name = keeper::trial::SUBCOMMAND)]
    Trial { assignment: String },
    #[command(hide = true, name = keeper::shared_memory::SUBCOMMAND)]
    RewriteFiles { cgroup: String, folder: PathBuf },
    #[command(hide = true)]
    Watchdog { state_dir: PathBuf, cgroup: String },
}

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| PathBuf::from(name).ends_with(handshake::ACTION_PROGRAM)) {
        return handshake::act();
    }
    let cli = Cli::parse();
    cli.logging.start();
    // A thread that died alone would leave the others waiting for it. A process that dies is noticed and replaced.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::exit(101);
    }));
    run(cli).unwrap_or_else(|error| {
        eprintln!("host-agent: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> Result<ExitCode> {
    match cli.command {
        Command::Run { config } => {
            let found = afloat_linux::files::read_json(&config)?;
            let config = found.with_context(|| format!("{} does not exist", config.display()))?;
            tokio::runtime::Runtime::new()?.block_on(agent::run(config, cli.logging))?;
        }
        Command::Doctor { json } => return doctor::run(json),
        Command::Gpus { json } => match gpu::inventory::Inventory::take(None)?.gpus {
            gpus if json => println!("{}", serde_json::to_string(&gpus)?),
            gpus if gpus.is_empty() => println!("This machine has no NVIDIA GPU that jobs can use."),
            gpus => {
                gpus.iter().for_each(|it| println!("{}  {}  {}  driver {}", it.uuid, it.model, it.memory, it.driver))
            }
        },
        Command::GpuCheck(options) => return gpu_check::run(&options),
        Command::CudaCalls { .. } => gpu::cuda::serve()?,
        Command::NvmlCalls { uuids } => gpu::inventory::serve(&uuids)?,
        Command::Join(options) => join::run(options, cli.logging)?,
        Command::Watchdog { state_dir, cgroup } => lease::watch(&state_dir, &cgroup)?,
        Command::Trace { cgroup } => tracer::serve(Cgroup::new(&cgroup))?,
        Command::ServeDisk => sandbox::disk_server::serve()?,
        Command::Trial { assignment } => keeper::trial::run(&assignment)?,
        Command::RewriteFiles { cgroup, folder } => keeper::shared_memory::rewrite_all(&Cgroup::new(&cgroup), &folder)?,
        Command::Setup => tools::set_up("host")?,
        Command::Keep { mailbox } => keeper::keep(mailbox::Mailbox::at(mailbox))?,
    }
    Ok(ExitCode::SUCCESS)
}
