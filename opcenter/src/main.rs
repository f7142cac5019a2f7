//! Afloat's control service.

mod api;
mod app;
mod config;
mod db;
mod local;
mod reconcile;
mod secret;
mod service;
mod stores;
mod transitions;
mod wakeups;

use std::{io::IsTerminal, net::SocketAddr, path::PathBuf, process::ExitCode};

use afloat_cloud_local::{CLOUD_SUBCOMMAND, INSTANCE_SUBCOMMAND};
use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::config::Config;

#[derive(Parser)]
#[command(version, about)]
enum Cli {
    /// Run everything on this machine: a private Postgres, the local cloud and the service
    Local {
        /// The folder for all state; it is created if need be
        #[arg(long)]
        dir: PathBuf,
        /// The API's address [default: a free port on 127.0.0.1, which is kept across restarts]
        #[arg(long)]
        listen: Option<SocketAddr>,
        /// A configuration file, for stores and deadlines
        #[arg(long)]
        config: Option<PathBuf>,
    },
    /// Run the service against your own Postgres
    Serve {
        /// The configuration file
        #[arg(long)]
        config: PathBuf,
        #[command(flatten)]
        database: Database,
    },
    /// Manage API tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Print the API's OpenAPI document
    Openapi,
    #[command(name = CLOUD_SUBCOMMAND, hide = true)]
    LocalCloud { dir: PathBuf },
    #[command(name = INSTANCE_SUBCOMMAND, hide = true)]
    LocalInstance { boot_config: PathBuf, cgroup: String },
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Print a new token; only its hash is stored
    Create {
        name: String,
        #[command(flatten)]
        database: Database,
    },
    /// Make a token useless
    Revoke {
        name: String,
        #[command(flatten)]
        database: Database,
    },
}

#[derive(Args)]
struct Database {
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    database_url: String,
}

fn main() -> ExitCode {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info,sqlx=warn,aws=warn"));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logger.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("opcenter: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    // Postgres and the local cloud can outlive us, and must not keep a caller's pipes open.
    afloat_linux::sys::withhold_inherited_descriptors()?;
    match cli {
        Cli::Local { dir, listen, config } => {
            let config = config.map_or_else(|| Ok(Config::default()), |path| Config::read(&path))?;
            block_on(local::run(&dir, listen, config))
        }
        Cli::Serve { config, database } => block_on(service::serve(Config::read(&config)?, &database.database_url)),
        Cli::Token(command) => block_on(manage_token(command)),
        Cli::Openapi => {
            println!("{}", api::document().to_pretty_json()?);
            Ok(())
        }
        Cli::LocalCloud { dir } => afloat_cloud_local::serve(&dir),
        Cli::LocalInstance { boot_config, cgroup } => afloat_cloud_local::run_instance(&boot_config, &cgroup),
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    // A call to a store that hangs must not keep the process. Whatever was cut short is done again.
    runtime.shutdown_background();
    result
}

async fn manage_token(command: TokenCommand) -> Result<()> {
    match command {
        TokenCommand::Create { name, database } => {
            let (pool, token) = (db::connect_to(&database.database_url).await?, secret::generate());
            ensure!(db::tokens::create(&pool, &name, &token).await?, "a token named `{name}` exists; revoke it first");
            println!("{token}");
        }
        TokenCommand::Revoke { name, database } => {
            let pool = db::connect_to(&database.database_url).await?;
            ensure!(db::tokens::revoke(&pool, &name).await?, "there is no token named `{name}`");
        }
    }
    Ok(())
}
