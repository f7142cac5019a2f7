//! Takes pages from a dump in progress. CRIU's page files are FIFOs, so the pages never touch a disk on their way.

use std::{
    fs::{self, File},
    io::{self, PipeReader, PipeWriter, Read},
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use afloat_snapshot::{
    Error,
    write::{PIECE, PageSource, Piece},
};
use anyhow::Result;
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice},
    poll::{PollFd, PollFlags, poll},
    sys::stat::Mode,
    unistd::mkfifo,
};
use parking_lot::Mutex;

/// How long CRIU may go without giving a page. It copies files that are open but deleted in that time.
pub const STALL: Duration = Duration::from_secs(600);
/// FIFOs beyond one for each process, for segments of shared memory. Any more become plain files.
const SPARE_FIFOS: usize = 16;
const PIPE_SIZE: i32 = 1 << 20;

/// A CRIU that is dumping.
pub trait Dump: Send {
    /// Whether it will write no more pages, because it has all or has failed.
    fn has_ended(&mut self) -> bool;
}

pub struct PageStream<D> {
    images: PathBuf,
    fifos: usize,
    state: Mutex<State<D>>,
    /// One for each core that is reading. Pages move into one by reference, and are copied out of it without the lock.
    spare_pipes: Mutex<Vec<(PipeReader, PipeWriter)>>,
}

struct State<D> {
    dump: D,
    /// CRIU writes its page files one after the other, so this many are complete.
    finished: usize,
    current: Option<File>,
    offset: u64,
}

fn name(position: usize) -> String {
    format!("pages-{}.img", position + 1)
}

impl<D: Dump> PageStream<D> {
    pub fn begin(images: &Path, processes: usize, start: impl FnOnce() -> Result<D>) -> Result<Self> {
        let fifos = processes + SPARE_FIFOS;
        (0..fifos).try_for_each(|position| mkfifo(&images.join(name(position)), Mode::S_IRUSR | Mode::S_IWUSR))?;
        let state = State { dump: start()?, finished: 0, current: None, offset: 0 };
        Ok(Self { images: images.into(), fifos, state: Mutex::new(state), spare_pipes: Mutex::default() })
    }

    /// Reads on to the end of the dump. CRIU must get there whatever went wrong, or it leaves the job broken.
    pub fn run_out(&self) -> Result<()> {
        let mut buffer = vec![0; PIECE];
        while self.read(&mut buffer)?.is_some() {}
        Ok(())
    }

    /// Also returns the names of the page files that came through, by blob number.
    pub fn end(self) -> Result<(D, Vec<String>)> {
        let State { dump, finished, .. } = self.state.into_inner();
        (0..self.fifos).try_for_each(|position| fs::remove_file(self.images.join(name(position))))?;
        Ok((dump, (0..finished).map(name).collect()))
    }

    /// The next page file, once CRIU has opened it. None at the end of the dump.
    fn next_file(&self, state: &mut State<D>) -> io::Result<Option<File>> {
        let path = self.images.join(name(state.finished));
        let open = || File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&path);
        let fifo = (state.finished < self.fifos).then(open).transpose()?;
        // Room for a whole batch of CRIU's lets it gather the next meanwhile. That much needs a privilege, and is not vital.
        let _ = fifo.as_ref().map(|fifo| {
            [8 * PIPE_SIZE, PIPE_SIZE].iter().any(|size| fcntl(fifo, FcntlArg::F_SETPIPE_SZ(*size)).is_ok())
        });
        let started = Instant::now();
        while started.elapsed() < STALL {
            // Before the poll, so that a file which was opened and closed just before the end is not missed.
            let ended = state.dump.has_ended();
            let mut waiting: Vec<_> = fifo.iter().map(|fifo| PollFd::new(fifo.as_fd(), PollFlags::POLLIN)).collect();
            if poll(&mut waiting, u8::from(!ended)).is_ok_and(|ready| ready > 0) {
                return Ok(fifo);
            }
            if ended {
                return Ok(None);
            }
        }
        Err(stalled())
    }

    fn next_piece(&self, buffer: &mut [u8]) -> io::Result<Option<Piece>> {
        let spare = self.spare_pipes.lock().pop();
        let (mut reader, writer) = spare.map_or_else(new_pipe, Ok)?;
        let piece = self.claim(&writer, buffer.len())?;
        reader.read_exact(&mut buffer[..piece.as_ref().map_or(0, |piece| piece.len)])?;
        self.spare_pipes.lock().push((reader, writer));
        Ok(piece)
    }

    fn claim(&self, pipe: &PipeWriter, most: usize) -> io::Result<Option<Piece>> {
        let state = &mut *self.state.lock();
        loop {
            if state.current.is_none() {
                (state.current, state.offset) = (self.next_file(state)?, 0);
            }
            let Some(fifo) = &state.current else { return Ok(None) };
            let piece = Piece { blob: state.finished, offset: state.offset, len: fill(fifo, pipe, most)? };
            state.offset += piece.len as u64;
            if piece.len < most {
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

fn new_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&writer, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE))?;
    Ok((reader, writer))
}

/// Moves `most` bytes, unless the file ends first.
fn fill(fifo: &File, pipe: &PipeWriter, most: usize) -> io::Result<usize> {
    let mut filled = 0;
    while filled < most {
        match splice(fifo, None, pipe, None, most - filled, SpliceFFlags::SPLICE_F_NONBLOCK) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(Errno::EAGAIN) => {
                let limit = nix::poll::PollTimeout::try_from(STALL).map_err(io::Error::other)?;
                if poll(&mut [PollFd::new(fifo.as_fd(), PollFlags::POLLIN)], limit) == Ok(0) {
                    return Err(stalled());
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(filled)
}

impl<D: Dump> PageSource for PageStream<D> {
    fn read(&self, buffer: &mut [u8]) -> afloat_snapshot::Result<Option<Piece>> {
        self.next_piece(buffer).map_err(|source| Error::Local { what: "cannot take pages from CRIU".into(), source })
    }
}
