//! Reads many files at once, and skips their holes.

use std::{
    fs::File,
    io,
    ops::Range,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, openat2},
    unistd::{Whence, lseek},
};
use parking_lot::Mutex;

use crate::{
    Error, Interrupt, PAGE, Result,
    catalog::Blob,
    write::{PageSource, Piece, Session},
};

pub struct FileRange {
    /// Below the root of the [`Files`].
    pub path: PathBuf,
    pub range: Range<u64>,
}

impl FileRange {
    pub fn whole(path: impl Into<PathBuf>, len: u64) -> Self {
        Self { path: path.into(), range: 0..len }
    }

    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

pub struct Files {
    root: OwnedFd,
    files: Vec<FileRange>,
    changing: bool,
    cursor: Mutex<Cursor>,
}

#[derive(Default)]
struct Cursor {
    file: usize,
    open: Option<Arc<File>>,
    /// From the start of the file's range.
    offset: u64,
}

impl Files {
    pub fn new(root: &Path, files: Vec<FileRange>) -> Result<Self> {
        let root = File::open(root).map_err(Error::at(root))?.into();
        Ok(Self { root, files, changing: false, cursor: Mutex::default() })
    }

    pub(super) fn while_changing(self) -> Self {
        Self { changing: true, ..self }
    }

    /// One blob for each file, in order.
    pub fn ingest(&self, session: &mut Session<'_>, interrupt: Interrupt<'_>) -> Result<Vec<Blob>> {
        let mut blobs = session.ingest(self, interrupt)?;
        blobs.resize(self.files.len(), Blob::default());
        blobs.iter_mut().zip(&self.files).for_each(|(blob, file)| blob.len = file.len());
        Ok(blobs)
    }

    pub fn pages(&self) -> u64 {
        self.files.iter().map(|file| file.len().div_ceil(PAGE as u64)).sum()
    }

    /// Passes the pages with these rising numbers to `look`.
    pub fn sample(&self, numbers: &[u64], mut look: impl FnMut(&[u8])) {
        let (mut numbers, mut first) = (numbers.iter().peekable(), 0);
        for file in &self.files {
            let end = first + file.len().div_ceil(PAGE as u64);
            while let Some(number) = numbers.next_if(|number| **number < end) {
                let mut page = [0; PAGE];
                let offset = file.range.start + (number - first) * PAGE as u64;
                if self.open(file).and_then(|open| open.read_at(&mut page, offset)).is_ok() {
                    look(&page);
                }
            }
            first = end;
        }
    }

    /// A running job could swap a name for a link or a FIFO, to make the agent read elsewhere or wait for ever.
    fn open(&self, file: &FileRange) -> io::Result<File> {
        let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOATIME;
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
        Ok(openat2(&self.root, &file.path, how)?.into())
    }

    /// Claims the next stretch of the cursor's file that holds data.
    fn claim(&self, cursor: &mut Cursor, most: usize) -> io::Result<Option<(Arc<File>, Piece)>> {
        let file = &self.files[cursor.file];
        if cursor.offset >= file.len() {
            return Ok(None);
        }
        let open = match &cursor.open {
            Some(open) => open.clone(),
            None => cursor.open.insert(Arc::new(self.open(file)?)).clone(),
        };
        let data = match lseek(&*open, (file.range.start + cursor.offset) as i64, Whence::SeekData) {
            Err(Errno::ENXIO) => return Ok(None),
            other => other? as u64 - file.range.start,
        };
        let offset = data - data % PAGE as u64;
        let len = file.len().saturating_sub(offset).min(most as u64) as usize;
        cursor.offset = offset + len as u64;
        Ok((len > 0).then_some((open, Piece { blob: cursor.file, offset, len })))
    }
}

impl PageSource for Files {
    fn read(&self, buffer: &mut [u8]) -> Result<Option<Piece>> {
        loop {
            let mut cursor = self.cursor.lock();
            let Some(file) = self.files.get(cursor.file) else { return Ok(None) };
            let claimed = self.claim(&mut cursor, buffer.len());
            if !matches!(claimed, Ok(Some(_))) {
                *cursor = Cursor { file: cursor.file + 1, ..Cursor::default() };
            }
            drop(cursor);
            let read = |(open, piece): (Arc<File>, Piece)| {
                open.read_exact_at(&mut buffer[..piece.len], file.range.start + piece.offset).map(|()| piece)
            };
            match claimed.and_then(|claimed| claimed.map(read).transpose()) {
                Ok(Some(piece)) => return Ok(Some(piece)),
                Err(error) if !self.changing => return Err(Error::at(&file.path)(error)),
                _ => {}
            }
        }
    }
}
