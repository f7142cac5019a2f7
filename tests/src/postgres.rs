//! A Postgres server for `opcenter serve`, reachable only through a socket.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use afloat_linux::{
    files::remove_tree,
    process::{detach, run},
    tools,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, User},
};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::{scratch_dir, until};

pub struct Postgres {
    server: Mutex<Option<Child>>,
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let postgres = Self { server: None.into(), folder: scratch_dir() };
        chown(postgres.folder.path(), Some(nobody().uid.as_raw()), None).expect("the tests run as root");
        copy_empty_database(&postgres.folder.path().join("data"), &nobody()).expect("Postgres makes its folder");
        postgres.revive();
        postgres
    }

    fn command(&self, name: &str, args: &str) -> Command {
        let mut command = Command::new(tools::postgres_folder(None).expect("set-up installs Postgres").join(name));
        command.uid(nobody().uid.as_raw()).gid(nobody().gid.as_raw());
        command.current_dir(self.folder.path()).args(args.split(' '));
        command
    }

    /// Starts the server unless it runs, and returns once it is ready.
    pub fn revive(&self) {
        let (folder, mut server) = (self.folder.path(), self.command("postgres", "-D data -c listen_addresses= -k"));
        self.server.lock().get_or_insert_with(|| {
            detach(server.arg(folder), &folder.join("log")).and_then(|it| Ok(it.spawn()?)).expect("Postgres starts")
        });
        until("Postgres to be ready", || {
            run(self.command("pg_isready", "-U afloat -d postgres -h").arg(folder)).is_ok()
        });
    }

    /// Without a checkpoint, so that the next start has to recover.
    pub fn crash(&self) {
        if let Some(mut server) = self.server.lock().take() {
            let _ = kill(Pid::from_raw(server.id() as i32), Signal::SIGQUIT).map(|()| server.wait());
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.server.lock().as_ref().map(|server| Pid::from_raw(server.id() as i32))
    }

    /// Such as `psql`, for this server.
    pub fn client(&self, name: &str) -> Command {
        let mut command = Command::new(tools::postgres_folder(None).expect("set-up installs Postgres").join(name));
        command.arg("--dbname").arg(self.url());
        command
    }

    pub fn url(&self) -> String {
        format!("postgres://afloat@localhost/postgres?host={}", self.folder.path().display())
    }
}

/// `initdb` takes longer than many a test, so it runs once for each build of Postgres.
fn empty_database() -> anyhow::Result<PathBuf> {
    let initdb = tools::postgres_folder(None)?.join("initdb");
    let version = run(Command::new(&initdb).arg("--version"))?.replace(|it: char| !it.is_ascii_digit(), "");
    let cache = PathBuf::from(format!("/var/tmp/afloat-test-initdb-{version}"));
    fs::create_dir_all(&cache)?;
    let turn = File::open(&cache)?;
    turn.lock()?;
    if !cache.join("data").exists() {
        chown(&cache, Some(nobody().uid.as_raw()), None)?;
        remove_tree(&cache.join("new"))?;
        let options = "-D new -U afloat -A trust -E UTF8 --locale=C --no-sync --wal-segsize=1";
        run(Command::new(initdb).uid(nobody().uid.as_raw()).current_dir(&cache).args(options.split(' ')))?;
        // Tests kill Postgres, but never the machine under it.
        writeln!(File::options().append(true).open(cache.join("new/postgresql.conf"))?, "fsync = off")?;
        fs::rename(cache.join("new"), cache.join("data"))?;
    }
    Ok(cache.join("data"))
}

pub(crate) fn copy_empty_database(to: &Path, owner: &User) -> anyhow::Result<()> {
    run(Command::new("cp").arg("-a").arg(empty_database()?).arg(to))?;
    run(Command::new("chown").args(["-R", &owner.uid.to_string()]).arg(to)).map(drop)
}

pub(crate) fn nobody() -> User {
    User::from_name("nobody").ok().flatten().expect("there is a user nobody")
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
