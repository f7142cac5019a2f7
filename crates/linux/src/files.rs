//! Small state files that another process may read at any moment.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

/// Replaces the file in one step. Only its owner can read it.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes, false)
}

/// Like [`replace`], for a file that must outlive a crash of the machine.
pub fn replace_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes, true)
}

fn write(path: &Path, bytes: &[u8], durable: bool) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        if durable {
            file.as_file().sync_all()?;
        }
        file.persist(path)?;
        if durable { File::open(folder)?.sync_all() } else { Ok(()) }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec(value)?)
}

/// None if the file does not exist.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read =
        || -> Result<_> { Ok(if_found(fs::read(path))?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?) };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn remove_tree(path: &Path) -> Result<()> {
    if_found(fs::remove_dir_all(path)).map(drop).with_context(|| format!("cannot remove {}", path.display()))
}

/// None while another process holds the lock. It is free again once the returned file is closed.
pub fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = File::options().create(true).append(true).open(path);
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

/// Like [`try_lock`], and gives a holder that is about to let go a moment to do so.
pub fn lock_soon(path: &Path) -> Result<Option<File>> {
    let mut lock = None;
    crate::process::wait_until(std::time::Duration::from_secs(1), || Ok(lock.insert(try_lock(path)?).is_some()))?;
    Ok(lock.flatten())
}

/// A short name for a folder, since the path of a Unix socket may have only 107 bytes.
#[derive(Debug)]
pub struct SocketFolder(File);

impl SocketFolder {
    pub fn open(folder: &Path) -> Result<Self> {
        File::open(folder).map(Self).with_context(|| format!("cannot open {}", folder.display()))
    }

    /// Valid in this process, for as long as `self` lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// The path for a new socket, with any leftover of an earlier one removed.
    pub fn vacate(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.path().join(name);
        if_found(fs::remove_file(&path))?;
        Ok(path)
    }
}
