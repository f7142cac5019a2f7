//! Keeps CRIU in step. At each stage it runs our action program, which names the stage over a socket and fails unless
//! it is told to go on. So whatever happens to the keeper, CRIU gets no further than it was let.

use std::{
    env,
    io::{BufRead, BufReader, Read, Write},
    os::unix::{
        fs::symlink,
        net::{UnixListener, UnixStream},
    },
    path::Path,
    process::ExitCode,
    thread,
};

use afloat_linux::files::SocketFolder;
use anyhow::Result;
use crossbeam_channel::Receiver;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// The name under which a program must call [`act`]. It lies in CRIU's working folder, and so does the socket.
pub const ACTION_PROGRAM: &str = "afloat-criu-action";
const SOCKET: &str = "action.socket";
const GO_ON: [u8; 1] = *b"!";

/// Those at which CRIU can be made to wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The links that CRIU makes to deleted files still exist.
    PostDump,
    /// Everything is rebuilt, and the network is still locked. A failure here makes CRIU kill it all.
    PostRestore,
    /// Only letting go of the threads is left.
    PreResume,
}

impl Stage {
    fn name(self) -> &'static str {
        match self {
            Self::PostDump => "post-dump",
            Self::PostRestore => "post-restore",
            Self::PreResume => "pre-resume",
        }
    }
}

/// Lets CRIU pass every stage but one. Once it is dropped, CRIU passes none.
pub struct Handshake {
    folder: SocketFolder,
    arrivals: Receiver<UnixStream>,
    waiting: Option<UnixStream>,
}

impl Handshake {
    pub fn listen(work: &Path, program: &Path, stop_at: Stage) -> Result<Self> {
        symlink(program, work.join(ACTION_PROGRAM))?;
        let folder = SocketFolder::open(work)?;
        let listener = UnixListener::bind(folder.vacate(SOCKET)?)?;
        let (arrived, arrivals) = crossbeam_channel::bounded(1);
        thread::spawn(move || {
            for mut action in listener.incoming().map_while(Result::ok) {
                let mut stage = String::new();
                // Only `drop` says nothing.
                if !BufReader::new(&action).read_line(&mut stage).is_ok_and(|read| read > 0) {
                    return;
                }
                if stage.trim_end() == stop_at.name() {
                    let _ = arrived.try_send(action);
                } else {
                    let _ = action.write_all(&GO_ON);
                }
            }
        });
        Ok(Self { folder, arrivals, waiting: None })
    }

    /// Whether CRIU has reached the stage, and waits there.
    pub fn is_waiting(&mut self) -> bool {
        if let Ok(action) = self.arrivals.try_recv() {
            self.waiting = Some(action);
        }
        self.waiting.is_some()
    }

    pub fn go_on(&mut self) {
        if let Some(mut action) = self.waiting.take() {
            // If the action has died, CRIU says so.
            let _ = action.write_all(&GO_ON);
        }
    }

    /// Makes the stage fail.
    pub fn abort(&mut self) {
        self.waiting = None;
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        let _ = UnixStream::connect(self.folder.path().join(SOCKET));
    }
}

fn may_pass(socket: &Path, stage: &str) -> bool {
    let ask = || {
        let mut keeper = UnixStream::connect(socket)?;
        keeper.write_all(format!("{stage}\n").as_bytes())?;
        keeper.read_exact(&mut [0])
    };
    ask().is_ok()
}

/// The action program. It prints nothing, since in a restore its streams are the job's.
pub fn act() -> ExitCode {
    let stage = env::var("CRTOOLS_SCRIPT_ACTION").unwrap_or_default();
    if may_pass(SOCKET.as_ref(), &stage) {
        return ExitCode::SUCCESS;
    }
    // CRIU would ignore the failure, and let the job run.
    if stage == Stage::PreResume.name()
        && let Some(init) = env::var("CRTOOLS_INIT_PID").ok().and_then(|pid| pid.parse().ok())
    {
        let _ = kill(Pid::from_raw(init), Signal::SIGKILL);
    }
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome_of(answer: fn(Handshake)) -> bool {
        let work = tempfile::tempdir().unwrap();
        let socket = work.path().join(SOCKET);
        let mut handshake = Handshake::listen(work.path(), "/bin/true".as_ref(), Stage::PostRestore).unwrap();
        assert!(may_pass(&socket, "pre-restore"));
        let action = thread::spawn(move || may_pass(&socket, "post-restore"));
        while !handshake.is_waiting() {
            thread::yield_now();
        }
        answer(handshake);
        action.join().unwrap()
    }

    #[test]
    fn a_stage_passes_only_when_it_is_told_to() {
        assert!(outcome_of(|mut handshake| handshake.go_on()));
        assert!(!outcome_of(|mut handshake| handshake.abort()));
        assert!(!outcome_of(drop));
        assert!(!may_pass("/nonexistent".as_ref(), "pre-restore"));
    }
}
