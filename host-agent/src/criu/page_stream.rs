//! Takes pages from a dump in progress. CRIU's page files are FIFOs, so the pages never touch a disk on their way.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::PathBuf,
    time::{Duration, Instant},
};

use afloat_linux::cgroup::Cgroup;
use afloat_snapshot::{
    Error,
    write::{PIECE, PageSource, Piece},
};
use anyhow::Result;
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, poll},
    sys::stat::Mode,
    unistd::mkfifo,
};
use parking_lot::Mutex;

use crate::sandbox::{Invocation, Runc};

/// How long CRIU may go without giving a page. It copies files that are open but deleted in that time.
pub const STALL: Duration = Duration::from_secs(600);
/// FIFOs beyond one for each process, for segments of shared memory. Any more become plain files.
const SPARE_FIFOS: usize = 16;
const PIPE_SIZE: i32 = 1 << 20;

/// CRIU thaws the job as soon as it holds every process. Under cgroup v1 it cannot get hold of one that is both
/// stopped and frozen, and waits for ever; so after this long the job is thawed for it.
const SEIZING: Duration = Duration::from_secs(1);

pub struct PageStream {
    job: Cgroup,
    images: PathBuf,
    fifos: usize,
    state: Mutex<State>,
}

struct State {
    runc: Invocation,
    /// CRIU writes its page files one after the other, so this many are complete.
    finished: usize,
    current: Option<File>,
    offset: u64,
}

fn name(position: usize) -> String {
    format!("pages-{}.img", position + 1)
}

impl PageStream {
    pub fn begin(runc: &Runc, job: &Cgroup, drop_waiting_connections: bool) -> Result<Self> {
        let (images, fifos) = (runc.images(), job.processes().len() + SPARE_FIFOS);
        (0..fifos).try_for_each(|position| mkfifo(&images.join(name(position)), Mode::S_IRUSR | Mode::S_IWUSR))?;
        let state = State { runc: runc.dump(drop_waiting_connections)?, finished: 0, current: None, offset: 0 };
        Ok(Self { job: job.clone(), images, fifos, state: Mutex::new(state) })
    }

    /// Reads on to the end of the dump. CRIU must get there whatever went wrong, or it leaves the job broken.
    pub fn run_out(&self) -> Result<()> {
        let mut buffer = vec![0; PIECE];
        while self.read(&mut buffer)?.is_some() {}
        Ok(())
    }

    /// Whether the dump has succeeded so far, and CRIU now waits.
    pub fn is_held(&self) -> bool {
        self.state.lock().runc.is_held()
    }

    /// Lets CRIU end, and leaves the job frozen. Returns the names of the page files that came through, by blob number.
    pub fn release(self) -> Result<Vec<String>> {
        let State { mut runc, finished, .. } = self.state.into_inner();
        if runc.is_held() {
            self.job.freeze()?;
        }
        runc.finish(STALL, || Ok(()))?;
        (0..self.fifos).try_for_each(|position| fs::remove_file(self.images.join(name(position))))?;
        Ok((0..finished).map(name).collect())
    }

    /// The next page file, once CRIU has opened it. None at the end of the dump.
    fn next_file(&self, state: &mut State) -> io::Result<Option<File>> {
        let path = self.images.join(name(state.finished));
        let open = || File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&path);
        let fifo = (state.finished < self.fifos).then(open).transpose()?;
        // Only a matter of speed.
        let _ = fifo.as_ref().map(|fifo| fcntl(fifo, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE)));
        let started = Instant::now();
        while started.elapsed() < STALL {
            // Before the poll, so that a file which was opened and closed just before the end is not missed.
            let ended = state.runc.is_held() || state.runc.has_exited();
            let mut waiting: Vec<_> = fifo.iter().map(|fifo| PollFd::new(fifo.as_fd(), PollFlags::POLLIN)).collect();
            if poll(&mut waiting, u8::from(!ended)).is_ok_and(|ready| ready > 0) {
                return Ok(fifo);
            }
            if ended {
                return Ok(None);
            }
            if state.finished == 0 && started.elapsed() > SEIZING && !Cgroup::is_unified() {
                self.job.thaw().map_err(io::Error::other)?;
            }
        }
        Err(stalled())
    }

    fn next_piece(&self, buffer: &mut [u8]) -> io::Result<Option<Piece>> {
        let state = &mut *self.state.lock();
        loop {
            if state.current.is_none() {
                (state.current, state.offset) = (self.next_file(state)?, 0);
            }
            let Some(fifo) = &state.current else { return Ok(None) };
            let piece = Piece { blob: state.finished, offset: state.offset, len: fill(fifo, buffer)? };
            state.offset += piece.len as u64;
            if piece.len < buffer.len() {
                (state.current, state.finished) = (None, state.finished + 1);
            }
            if piece.len > 0 {
                return Ok(Some(piece));
            }
        }
    }
}

fn stalled() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("CRIU has given nothing for {STALL:?}"))
}

/// Fills the buffer, unless the file ends first.
fn fill(mut fifo: &File, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match fifo.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let limit = nix::poll::PollTimeout::try_from(STALL).map_err(io::Error::other)?;
                if poll(&mut [PollFd::new(fifo.as_fd(), PollFlags::POLLIN)], limit) == Ok(0) {
                    return Err(stalled());
                }
            }
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

impl PageSource for PageStream {
    fn read(&self, buffer: &mut [u8]) -> afloat_snapshot::Result<Option<Piece>> {
        self.next_piece(buffer).map_err(|source| Error::Local { what: "cannot take pages from CRIU".into(), source })
    }
}
