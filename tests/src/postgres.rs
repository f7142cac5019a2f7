//! A Postgres server for `opcenter serve`, reachable only through a socket.

use std::{
    os::unix::{fs::chown, process::CommandExt},
    process::{Child, Command},
};

use afloat_linux::{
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
        let mut initdb = postgres.command("initdb", "-D data -U afloat -A trust -E UTF8 --locale=C --no-sync");
        chown(postgres.folder.path(), Some(nobody().uid.as_raw()), None).expect("the tests run as root");
        run(&mut initdb).expect("Postgres makes its folder");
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

fn nobody() -> User {
    User::from_name("nobody").ok().flatten().expect("there is a user nobody")
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
