//! Afloat's control service.

mod agents;
mod api;
mod app;
mod bundle;
mod cloud;
mod config;
mod db;
mod doctor;
mod local;
mod log_search;
mod metrics;
mod preflight;
mod reconcile;
mod secret;
mod service;
mod steering;
mod stores;
mod submission;
mod tls;
mod transitions;
mod tunnels;
mod vault;
mod wakeups;

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use afloat_cloud_local::{CLOUD_SUBCOMMAND, INSTANCE_SUBCOMMAND};
use afloat_linux::{logging::Logging, tools};
use afloat_model::{
    api::Check,
    users::{Role, UserChange, user_name},
};
use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand};

use crate::config::Config;

/// Under a large fleet, the system's allocator takes a quarter of opcenter's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    /// Check the configuration, the database, the cloud account and the stores, and say how to mend each fault
    Doctor {
        /// The configuration file
        #[arg(long)]
        config: PathBuf,
        #[command(flatten)]
        database: Database,
        /// Print the checks as JSON
        #[arg(long)]
        json: bool,
    },
    /// Install what `opcenter local` needs and this machine lacks: CRIU, runc, Postgres and more
    Setup,
    /// Print the authority behind the generated certificate, for AFLOAT_CERTIFICATE and browsers
    Certificate {
        #[command(flatten)]
        database: Database,
    },
    /// Manage tokens without having one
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
    /// Print a new token for a user, who is added if need be; only its hash is stored
    Create {
        user: String,
        /// Make the user an admin, and enable them
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        database: Database,
    },
    /// Make all of a user's tokens and sign-ins useless
    Revoke {
        user: String,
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
    let Cli { logging, command } = Cli::parse();
    logging.start();
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("opcenter: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    // Postgres and the local cloud can outlive us, and must not keep a caller's pipes open.
    afloat_linux::sys::withhold_inherited_descriptors()?;
    match command {
        Command::Local { dir, listen, config } => {
            let config = config.map_or_else(|| Ok(Config::default()), |path| Config::read(&path))?;
            block_on(local::run(&dir, listen, config))
        }
        Command::Serve { config, database } => block_on(service::serve(Config::read(&config)?, &database.database_url)),
        Command::Doctor { config, database, json } => block_on(async {
            let checks = doctor::run(&config, &database.database_url).await;
            println!("{}", Check::report(&checks, json));
            ensure!(checks.iter().all(|check| check.ok), "not every check has passed");
            Ok(())
        }),
        Command::Setup => tools::set_up("local"),
        Command::Certificate { database } => block_on(async {
            print!("{}", tls::stored_authority(&db::connect_to(&database.database_url).await?).await?.0);
            Ok(())
        }),
        Command::Token(command) => block_on(manage_token(command)),
        Command::Openapi => {
            println!("{}", api::document().to_pretty_json()?);
            Ok(())
        }
        Command::LocalCloud { dir } => afloat_cloud_local::serve(&dir),
        Command::LocalInstance { boot_config, cgroup } => afloat_cloud_local::run_instance(&boot_config, &cgroup),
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
        TokenCommand::Create { user, admin, database } => {
            let (user, pool, token) =
                (user_name(&user)?, db::connect_to(&database.database_url).await?, secret::generate());
            db::users::create(&pool, &user, Role::Member).await?;
            if admin {
                db::users::change(
                    &pool,
                    &user,
                    &UserChange { role: Some(Role::Admin), disabled: Some(false), ..UserChange::default() },
                )
                .await?;
            }
            let made = db::tokens::create(&pool, &secret::token_id(), &user, "opcenter token create", &token).await?;
            ensure!(made.is_some(), "`{user}` is disabled; `afloat user enable` or --admin lets them in again");
            println!("{token}");
        }
        TokenCommand::Revoke { user, database } => {
            let (user, pool) = (user_name(&user)?, db::connect_to(&database.database_url).await?);
            ensure!(db::tokens::revoke_all_of(&pool, &user).await? > 0, "`{user}` has no token");
        }
    }
    Ok(())
}
