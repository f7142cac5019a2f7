//! Runs on every instance. The agent talks to opcenter and the cloud; one keeper process per attempt holds the job,
//! so that the agent can be restarted under it.

mod agent;
mod criu;
mod doctor;
mod keeper;
mod machine;
mod mailbox;
mod pager;
mod sandbox;

use std::{io::IsTerminal, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
#[command(version, about)]
enum Cli {
    /// Register with opcenter and run the jobs that it assigns
    Run {
        /// The settings that the provider has written
        #[arg(long)]
        config: PathBuf,
    },
    /// Prove that this host can checkpoint and restore a job, or say what it lacks
    Doctor {
        /// Print the checks as JSON
        #[arg(long)]
        json: bool,
    },
    #[command(hide = true)]
    Keep { mailbox: PathBuf },
}

fn main() -> ExitCode {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info,aws=warn"));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logger.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
    // A thread that died alone would leave the others waiting for it. A process that dies is noticed and replaced.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::exit(101);
    }));
    run(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("host-agent: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> Result<ExitCode> {
    match cli {
        Cli::Run { config } => {
            let found = afloat_linux::files::read_json(&config)?;
            let config = found.with_context(|| format!("{} does not exist", config.display()))?;
            tokio::runtime::Runtime::new()?.block_on(agent::run(config))?;
        }
        Cli::Doctor { json } => return doctor::run(json),
        Cli::Keep { mailbox } => keeper::keep(mailbox::Mailbox::at(mailbox))?,
    }
    Ok(ExitCode::SUCCESS)
}
