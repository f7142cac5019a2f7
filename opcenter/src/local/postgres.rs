//! A private Postgres from the system's binaries, reachable only through a socket in its own folder.

use std::{
    fs,
    os::unix::{
        fs::{DirBuilderExt, chown},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use afloat_linux::{
    files::{SocketFolder, if_found, remove_tree},
    process::{detach, log_tail, run, stop_server},
    sys::run_as_user_in,
    tools,
};
use anyhow::{Context, Result, bail};
use nix::{sys::signal::Signal, unistd::User};
use sqlx::{ConnectOptions, PgPool, postgres::PgConnectOptions};

use crate::db;

const SOCKET: &str = ".s.PGSQL.5432";
const STARTUP: Duration = Duration::from_secs(120);

pub struct Postgres {
    dir: PathBuf,
    sockets: SocketFolder,
    programs: PathBuf,
    /// Postgres refuses to run as root.
    user: User,
}

impl Postgres {
    pub fn new(dir: &Path) -> Result<Self> {
        let major =
            if_found(fs::read_to_string(dir.join("data/PG_VERSION")))?.and_then(|text| text.trim().parse().ok());
        let programs = tools::postgres_folder(major)?;
        let user =
            User::from_name("postgres")?.or(User::from_name("nobody")?).context("there is no user for Postgres")?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        chown(dir, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        Ok(Self { dir: dir.to_owned(), sockets: SocketFolder::open(dir)?, programs, user })
    }

    /// The program sees our folder as `/tmp`.
    fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.programs.join(program));
        run_as_user_in(command.env_clear(), &self.user, &self.dir)?;
        Ok(command)
    }

    /// Starts it, or takes over the one that a killed opcenter left running.
    pub async fn start(&self) -> Result<PgPool> {
        if !self.dir.join("data").exists() {
            // Under another name at first, so that a half-made one is never taken for a database.
            remove_tree(&self.dir.join("new"))?;
            run(self.command("initdb")?.args([
                "-D",
                "/tmp/new",
                "-U",
                "afloat",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--locale=C",
            ]))?;
            fs::rename(self.dir.join("new"), self.dir.join("data"))?;
        }
        let options = PgConnectOptions::new_without_pgpass().socket(self.sockets.path()).port(5432);
        let options = options.username("afloat").database("postgres").ssl_mode(sqlx::postgres::PgSslMode::Disable);
        let (log, started) = (self.dir.join("postgres.log"), Instant::now());
        let (mut server, mut starts) = (None::<tokio::process::Child>, 0);
        while options.connect().await.is_err() {
            let ours_runs = server.as_mut().is_some_and(|server| matches!(server.try_wait(), Ok(None)));
            // A start fails while the processes of an earlier server are still on their way out.
            if !ours_runs && UnixStream::connect(self.sockets.path().join(SOCKET)).is_err() {
                starts += 1;
                let mut command = self.command("postgres")?;
                detach(command.args(["-D", "/tmp/data", "-k", "/tmp", "-c", "listen_addresses="]), &log)?;
                server = Some(tokio::process::Command::from(command).spawn().context("cannot start Postgres")?);
            }
            if started.elapsed() > STARTUP || starts > 50 {
                bail!("Postgres did not start: {}", log_tail(&log));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        db::connect(options).await
    }

    pub fn stop(&self) -> Result<()> {
        stop_server(&self.sockets.path().join(SOCKET), Signal::SIGINT, STARTUP).context("cannot stop Postgres")
    }
}
