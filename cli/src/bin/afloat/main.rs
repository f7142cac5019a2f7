//! The `afloat` command. Results go to stdout; progress and advice go to stderr.

mod args;
mod control;
mod cost;
mod follow;
mod inspect;
mod local;
mod pools;
mod secrets;
mod shell;
mod submit;
mod tasks;
mod users;

use std::{io, process::ExitCode};

use afloat_cli::{input::read_certificate, print, requests};
use afloat_client::Client;
use afloat_model::api::{Budget, HostQuery, JobQuery, MigrateQuery, RerunQuery};
use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use crate::args::{Cli, Command};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Cli::parse()).await {
        Ok(code) => code,
        Err(error) if print::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("afloat: {}", print::plain(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { url, token, certificate, command }: Cli) -> Result<ExitCode> {
    let connect = || -> Result<Client> {
        let advice = |name| format!("{name} is not set; for a local opcenter, run `source DIR/env`");
        let url = url.as_deref().with_context(|| advice("AFLOAT_URL"))?;
        let authority = certificate.as_deref().map(read_certificate).transpose()?;
        Ok(Client::new(url, token.as_deref().with_context(|| advice("AFLOAT_TOKEN"))?, authority.as_deref())?)
    };
    match command {
        Command::Submit { job, format } => {
            let spec = submit::spec(*job)?;
            let job = requests::submit(&connect()?, &spec).await?;
            print::either(format, &job, || job.id.to_string())?;
        }
        Command::Rerun { job, failed, format } => {
            let job = connect()?.rerun(&job.id, RerunQuery { failed }, &requests::idempotency_key()).await?;
            print::either(format, &job, || job.id.to_string())?;
        }
        Command::Run(job) => {
            let spec = submit::spec(*job)?;
            return follow::run(&connect()?, &spec).await;
        }
        Command::Wait { job, timeout, format } => return follow::wait(&connect()?, &job.id, timeout, format).await,
        Command::Logs(options) => follow::logs(&connect()?, options).await?,
        Command::Events { job, follow, format } => follow::events(&connect()?, &job, follow, format).await?,
        Command::Show { job, format } => match job.task {
            Some(index) => tasks::show(&connect()?, &job.id, index, format).await?,
            None => inspect::show(&connect()?, &job.id, format).await?,
        },
        Command::Tasks { job, state, limit, format } => tasks::list(&connect()?, &job.id, state, limit, format).await?,
        Command::Bundle { job, output } => inspect::bundle(&connect()?, &job, output).await?,
        Command::Host(command) => pools::steer_host(&connect()?, command).await?,
        Command::Pool(command) => pools::manage(&connect()?, command).await?,
        Command::List { state, active, search, user, tag, limit, format } => {
            let filter = JobQuery { state, active: active.then_some(true), search, user, tag, ..JobQuery::default() };
            inspect::jobs(&connect()?, filter, limit, format).await?;
        }
        Command::Cost(options) => cost::report(&connect()?, options).await?,
        Command::Dashboard { id, print_url, user } => users::dashboard(&connect()?, id, user, print_url).await?,
        Command::Whoami { format } => users::whoami(&connect()?, format).await?,
        Command::User(command) => users::manage(&connect()?, command).await?,
        Command::Token(command) => users::manage_tokens(&connect()?, command).await?,
        Command::Checkpoints { job, format } => inspect::checkpoints(&connect()?, &job, format).await?,
        Command::Hosts { all, pool, limit, format } => {
            inspect::hosts(&connect()?, HostQuery { all, pool, ..HostQuery::default() }, limit, format).await?
        }
        Command::Doctor { format } => return inspect::doctor(connect(), format).await,
        Command::Checkpoint { job, format } => control::checkpoint(&connect()?, &job, format).await?,
        Command::Cancel { job, no_wait, format } => control::cancel(&connect()?, &job, !no_wait, format).await?,
        Command::Suspend { job, no_wait, format } => control::suspend(&connect()?, &job, !no_wait, format).await?,
        Command::Resume { job, budget, wait, format } => {
            if budget.is_some() {
                connect()?.set_budget(&job.id, Budget { usd: budget }).await?;
            }
            control::resume(&connect()?, &job, wait, format).await?
        }
        Command::Migrate { job, cpus, memory, instance_type, wait, format } => {
            let query = MigrateQuery { task: job.task, cpus, memory, instance_type };
            control::migrate(&connect()?, &job.id, query, wait, format).await?
        }
        Command::Exec { job, command } => return shell::run(&connect()?, &job, command).await,
        Command::Open { job, print_url } => {
            users::open_link(&connect()?.service_link(&job.id, job.task).await?.link, !print_url)?
        }
        Command::Secret(command) => secrets::manage(&connect()?, command).await?,
        Command::Local(command) => local::run(&connect()?, command).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "afloat", &mut script);
            io::Write::write_all(&mut io::stdout(), &script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
