//! The `float` command: what MMCloud's callers say, translated onto Afloat's client. `docs/guide/from-mmcloud.md` has the contract.

mod args;
mod control;
mod fault;
mod filter;
mod grammar;
mod inspect;
mod output;
mod record;
mod secrets;
mod session;
mod submit;

use std::process::ExitCode;

use afloat_cli::print;
use anyhow::{Result, bail};
use clap::Parser;

use crate::{
    args::{Cli, Command},
    fault::Fault,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = match Cli::try_parse() {
        Ok(cli) => run(cli).await,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => Err(Fault::of_usage(&error).into()),
    };
    match result {
        Err(error) if !print::is_closed_pipe(&error) => {
            fault::report(&error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

async fn run(Cli { access, format, command, .. }: Cli) -> Result<()> {
    let connect = async || session::connect(&access).await;
    match command {
        Command::Login { info: true } => session::describe(&access, format).await,
        Command::Login { info: false } => session::log_in(&access).await,
        Command::Logout => session::log_out(),
        Command::Submit(options) => submit::run(&access, *options, format).await,
        Command::Show(job) => inspect::show(&access, &job.id, format).await,
        Command::List { filter, all } => inspect::list(&connect().await?, &filter, all, format).await,
        Command::Log(options) => inspect::log(&connect().await?, options).await,
        Command::Hosts => inspect::hosts(&connect().await?, format).await,
        Command::Status => inspect::status(&connect().await?, format).await,
        Command::Cancel(options) => control::cancel(&connect().await?, options).await,
        Command::Suspend(job) => control::suspend(&connect().await?, &job.id).await,
        Command::Resume(job) => control::resume(&connect().await?, &job.id).await,
        Command::Rerun(job) => control::rerun(&connect().await?, &job.id, format).await,
        Command::Migrate(options) => control::migrate(&connect().await?, options).await,
        Command::Secret(command) => secrets::manage(&connect().await?, command, format).await,
        Command::Release { .. } => print::line("Nothing to sync. This float is updated along with Afloat."),
        Command::Version => print::line(concat!("float (Afloat) ", env!("CARGO_PKG_VERSION"))),
        Command::Other(words) => bail!(Fault::invalid(match words[0].as_str() {
            "image" => "`image` is not supported, since there is no library. Give --image the full reference".into(),
            "user" => "`user` is not supported. Use `afloat user add` and `afloat token create`".into(),
            "storage" => "`storage` is not supported. Give each job a --dataVolume".into(),
            "gateway" => "`gateway` is not needed. Every job with --publish gets an address".into(),
            other => format!("`{other}` is not supported. `float --help` lists what is, and `afloat` has more"),
        })),
    }
}
