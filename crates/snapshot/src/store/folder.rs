//! The `volume` and `shared` stores: one file for each object.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    ops::Range,
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl},
};
use parking_lot::Mutex;
use walkdir::WalkDir;

use super::{Object, Store, cut_short, missing};
use crate::{Error, PAGE, Result};

pub struct FolderStore {
    mount: PathBuf,
    /// While this exists, the store is mounted.
    marker: PathBuf,
    root: PathBuf,
    unsynced: Mutex<Vec<PathBuf>>,
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Store(format!("{}: {error}", path.display()))
}

/// Keeps packs out of the page cache, which belongs to the job. A file system without direct I/O works without.
pub fn bypass_cache(file: &File) {
    let _ = fcntl(file, FcntlArg::F_SETFL(OFlag::O_DIRECT));
}

impl FolderStore {
    /// For a folder that the caller has mounted itself.
    pub fn open(mount: &Path, name: &str) -> Result<Self> {
        Self::marked_by(mount.to_owned(), mount, name)
    }

    pub(super) fn marked_by(marker: PathBuf, mount: &Path, name: &str) -> Result<Self> {
        let store = Self { mount: mount.to_owned(), marker, root: mount.join(name), unsynced: Mutex::default() };
        store.check_mount().map(|()| store)
    }

    /// An empty mount point would take writes too, which would go to the host's own disk and die with it.
    fn check_mount(&self) -> Result<()> {
        fs::metadata(&self.mount).map_err(failed(&self.mount))?;
        if self.marker.try_exists().map_err(failed(&self.marker))? {
            return Ok(());
        }
        Err(Error::Store(format!(
            "{} is not mounted here, since it lacks {}",
            self.mount.display(),
            self.marker.display()
        )))
    }

    fn create(&self, path: &Path) -> Result<File> {
        self.check_mount()?;
        let folder = path.parent().unwrap_or(&self.root);
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed(folder))?;
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path).map_err(failed(path))
    }

    fn open_object(&self, key: &str) -> Result<File> {
        let path = self.root.join(key);
        match File::open(&path) {
            // Without the task's folder it is more likely the mount that is missing.
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.root.is_dir() => Err(missing(key)),
            other => other.map_err(failed(&path)),
        }
    }

    fn sync_with_folders(&self, files: &[PathBuf]) -> Result<()> {
        let parents = files.iter().flat_map(|file| file.ancestors().skip(1));
        let folders: BTreeSet<&Path> = parents.filter(|folder| folder.starts_with(&self.mount)).collect();
        let mut paths = files.iter().map(PathBuf::as_path).chain(folders);
        paths.try_for_each(|path| File::open(path).and_then(|file| file.sync_all()).map_err(failed(path)))
    }
}

impl Store for FolderStore {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let path = self.root.join(key);
        let mut file = self.create(&path)?;
        if bytes.as_ptr().addr().is_multiple_of(PAGE) && bytes.len().is_multiple_of(PAGE) {
            bypass_cache(&file);
            if let Err(Errno::ENOSPC) = fallocate(&file, FallocateFlags::empty(), 0, bytes.len() as i64) {
                return Err(failed(&path)(Errno::ENOSPC.into()));
            }
        }
        file.write_all(bytes).map_err(failed(&path))?;
        self.unsynced.lock().push(path);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.sync_with_folders(&std::mem::take(&mut *self.unsynced.lock()))
    }

    fn publish(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let path = self.root.join(key);
        let draft = path.with_extension("draft");
        let mut file = self.create(&draft)?;
        file.write_all(bytes).and_then(|()| file.sync_all()).map_err(failed(&draft))?;
        fs::rename(&draft, &path).map_err(failed(&path))?;
        self.sync_with_folders(&[path])?;
        self.check_mount()
    }

    fn get(&self, key: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut self.open_object(key)?, &mut bytes).map_err(failed(&self.root.join(key)))?;
        Ok(bytes)
    }

    fn read<'a>(&self, key: &str, range: Range<u64>, scratch: &'a mut [u8]) -> Result<&'a [u8]> {
        let file = self.open_object(key)?;
        bypass_cache(&file);
        let lead = range.start as usize % PAGE;
        let needed = lead + (range.end - range.start) as usize;
        let mut filled = 0;
        while filled < needed {
            let room = &mut scratch[filled..needed.next_multiple_of(PAGE)];
            let read = file.read_at(room, range.start - lead as u64 + filled as u64);
            let read = read.map_err(failed(&self.root.join(key)))?;
            filled += read;
            if filled < needed && (read == 0 || !filled.is_multiple_of(PAGE)) {
                return Err(cut_short(key));
            }
        }
        Ok(&scratch[lead..needed])
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.check_mount()?;
        let top = self.root.join(folder);
        if !top.try_exists().map_err(failed(&top))? {
            return Ok(Vec::new());
        }
        let mut objects = Vec::new();
        for entry in WalkDir::new(&top) {
            let entry = entry.map_err(|error| failed(&top)(error.into()))?;
            if let (true, Ok(key)) = (entry.file_type().is_file(), entry.path().strip_prefix(&self.root)) {
                match entry.metadata().map_err(io::Error::from) {
                    Ok(metadata) => {
                        objects.push(Object { key: key.to_string_lossy().into_owned(), len: metadata.len() })
                    }
                    // The keeper may be deleting while a trial lists.
                    Err(error) => ignore_missing(Err(error)).map_err(failed(entry.path()))?,
                }
            }
        }
        Ok(objects)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.root.join(key);
        self.unsynced.lock().retain(|other| *other != path);
        ignore_missing(fs::remove_file(&path)).map_err(failed(&path))
    }

    fn delete_all(&self) -> Result<()> {
        ignore_missing(fs::remove_dir_all(&self.root)).map_err(failed(&self.root))
    }

    fn parallelism(&self) -> usize {
        8
    }
}

fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
