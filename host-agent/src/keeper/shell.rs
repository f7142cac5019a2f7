//! Shells beside the job. Each is a container that shares the job's files, processes and network.
//!
//! It has a cgroup and a first process of its own, so CRIU never sees it: it blocks no checkpoint, and is in none.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use afloat_linux::{
    cgroup::{Cgroup, KILL_LIMIT},
    files::{SocketFolder, remove_tree},
    sys::receive_descriptor,
};
use afloat_model::service::{MAX_FRAME, ShellMessage, Terminal};
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;
use parking_lot::Mutex;
use rustix::termios::{Winsize, tcsetwinsize};

use super::{
    START_LIMIT, describe,
    program::{Program, wait_for_exit},
};
use crate::sandbox::{Bundle, IN_MEMORY, Runc};

const MOST_AT_ONCE: usize = 8;
const BEST_SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];

pub struct Shells {
    /// The job's own.
    pub bundle: Bundle,
    pub program: Program,
    pub cgroup: Cgroup,
    pub dir: PathBuf,
    pub open: AtomicUsize,
}

struct Started {
    pid: Pid,
    input: File,
    outputs: Vec<File>,
}

fn receive(mut visitor: &UnixStream) -> Result<ShellMessage> {
    let mut len = [0; 4];
    visitor.read_exact(&mut len)?;
    let mut frame = vec![0; (u32::from_be_bytes(len) as usize).min(MAX_FRAME)];
    visitor.read_exact(&mut frame)?;
    Ok(serde_json::from_slice(&frame)?)
}

fn resize(console: &File, terminal: &Terminal) -> io::Result<()> {
    Ok(tcsetwinsize(console, Winsize { ws_row: terminal.rows, ws_col: terminal.columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}

impl Shells {
    pub fn any_is_open(&self) -> bool {
        self.open.load(Ordering::Relaxed) > 0
    }

    pub fn serve(&self, mut visitor: &UnixStream) {
        let (name, others) = (format!("{:08x}", rand::random::<u32>()), self.open.fetch_add(1, Ordering::Relaxed));
        let (dir, cgroup) = (self.dir.join(&name), self.cgroup.child(&name));
        let serve = || {
            ensure!(others < MOST_AT_ONCE, "the job has {MOST_AT_ONCE} shells open already");
            let ShellMessage::Start { command, terminal } = receive(visitor)? else {
                bail!("the first message must be `start`")
            };
            ensure!(self.program.pid().is_some(), "the job's program has exited");
            Ok(attend(visitor, self.start(&dir, &cgroup, command, terminal)?, &cgroup))
        };
        let last = serve().map_or_else(|error| ShellMessage::Failure(describe(&error)), ShellMessage::Exit);
        let _ = visitor.write_all(&last.frame());
        let _ = cgroup.kill(KILL_LIMIT).and_then(|()| cgroup.remove()).and(remove_tree(&dir));
        self.open.fetch_sub(1, Ordering::Relaxed);
    }

    fn start(&self, dir: &Path, cgroup: &Cgroup, command: Vec<String>, terminal: Option<Terminal>) -> Result<Started> {
        fs::create_dir_all(dir.join(IN_MEMORY))?;
        let mut bundle = Bundle {
            cgroup: cgroup.clone(),
            beside: Some(self.program.pid().context("the job's program has exited")?),
            terminal: terminal.is_some(),
            ..self.bundle.clone()
        };
        bundle.process.command = if command.is_empty() { BEST_SHELL.map(String::from).into() } else { command };
        bundle.process.env.extend(terminal.as_ref().map(|terminal| ("TERM".into(), terminal.kind.clone())));
        bundle.write(dir)?;
        let runc = Runc::new(dir, bundle.process.owner());
        let (input, outputs) = if let Some(terminal) = &terminal {
            let listener = UnixListener::bind(SocketFolder::open(dir)?.path().join("console"))?;
            runc.start_on_terminal("console")?.finish(START_LIMIT, || Ok(()))?;
            let console =
                File::from(receive_descriptor(listener.accept()?.0.as_fd())?.context("runc gave no terminal")?);
            resize(&console, terminal)?;
            (console.try_clone()?, vec![console])
        } else {
            let pipe = || io::pipe().map(|(reader, writer)| [OwnedFd::from(reader), writer.into()].map(File::from));
            let ([stdin, input], [out, stdout], [err, stderr]) = (pipe()?, pipe()?, pipe()?);
            runc.start_with_input(stdin, [stdout, stderr])?.finish(START_LIMIT, || Ok(()))?;
            (input, vec![out, err])
        };
        Ok(Started { pid: runc.init_pid()?, input, outputs })
    }
}

/// Returns the exit code, once all output has been passed on.
fn attend(visitor: &UnixStream, shell: Started, cgroup: &Cgroup) -> i32 {
    let (Started { pid, input, outputs }, writer) = (shell, &Mutex::new(visitor));
    thread::scope(|scope| {
        for (mut output, message) in outputs.into_iter().zip([ShellMessage::Stdout, ShellMessage::Stderr]) {
            scope.spawn(move || {
                let mut bytes = vec![0; 32 << 10];
                while let Ok(len @ 1..) = output.read(&mut bytes) {
                    // After a failure it reads on, so that the shell does not block.
                    let _ = writer.lock().write_all(&message(bytes[..len].into()).frame());
                }
            });
        }
        scope.spawn(move || {
            let mut input = Some(input);
            while let Ok(message) = receive(visitor) {
                match (message, &mut input) {
                    (ShellMessage::Stdin(bytes), _) if bytes.is_empty() => input = None,
                    (ShellMessage::Stdin(bytes), Some(input)) => drop(input.write_all(&bytes)),
                    (ShellMessage::Resize(terminal), Some(console)) => drop(resize(console, &terminal)),
                    _ => {}
                }
            }
            // The user has gone, or the shell has. Either way, nothing that it has started stays.
            cgroup.kill(KILL_LIMIT)
        });
        let code = wait_for_exit(pid);
        let _ = (cgroup.kill(KILL_LIMIT), visitor.shutdown(Shutdown::Read));
        code
    })
}
