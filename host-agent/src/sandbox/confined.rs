//! Folders whose content a user controls. Root reaches into one only through descriptors, never by a name that the
//! user could point elsewhere.

use std::{
    ffi::OsStr,
    fs::{self, File, FileType},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::fchown,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, openat2},
    sys::stat::{Mode, mkdirat},
    unistd::{UnlinkatFlags, symlinkat, unlinkat},
};

/// A user and a group.
pub type Owner = (u32, u32);
pub const ROOT: Owner = (0, 0);

pub struct Confined {
    top: File,
    links: ResolveFlag,
}

/// The name under which this process, and only it, finds what it has open.
pub fn name_of(open: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_raw_fd()).into()
}

/// Joining an empty path would add a slash.
pub fn below(top: &Path, path: &Path) -> PathBuf {
    top.components().chain(path.components()).collect()
}

fn explain(path: &Path) -> impl FnOnce(Errno) -> anyhow::Error {
    move |error| match error {
        Errno::ELOOP => anyhow!("{} is a link, or lies behind one, and that is not followed", path.display()),
        other => anyhow!("{}: {}", path.display(), other.desc()),
    }
}

fn plain_file(opened: OwnedFd, path: &Path) -> Result<File> {
    let file = File::from(opened);
    ensure!(file.metadata()?.is_file(), "{} is not a plain file", path.display());
    Ok(file)
}

impl Confined {
    /// A link leads where it would for a job that has `top` for its root.
    pub fn as_root(top: &Path) -> Result<Self> {
        Self::new(top, ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS)
    }

    /// No link is followed.
    pub fn without_links(top: &Path) -> Result<Self> {
        Self::new(top, ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS)
    }

    fn new(top: &Path, links: ResolveFlag) -> Result<Self> {
        let top = File::open(top).with_context(|| format!("cannot open {}", top.display()))?;
        Ok(Self { top, links })
    }

    pub fn open(&self, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
        let mode = if flags.contains(OFlag::O_CREAT) { Mode::from_bits_truncate(0o644) } else { Mode::empty() };
        let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).mode(mode).resolve(self.links);
        let relative = below(Path::new("."), path.strip_prefix("/").unwrap_or(path));
        loop {
            // Any rename or mount on the machine can make the kernel ask for another try.
            match openat2(&self.top, &relative, how) {
                Err(Errno::EAGAIN) => {}
                other => return other,
            }
        }
    }

    /// None if nothing is there.
    pub fn kind_of(&self, path: &Path) -> Result<Option<FileType>> {
        match self.open(path, OFlag::O_PATH) {
            Err(Errno::ENOENT) => Ok(None),
            opened => Ok(Some(File::from(opened.map_err(explain(path))?).metadata()?.file_type())),
        }
    }

    /// Without blocking, since a FIFO may have taken the file's place.
    pub fn read_file(&self, path: &Path) -> Result<File> {
        plain_file(self.open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK).map_err(explain(path))?, path)
    }

    /// Opens the folder, and first makes what is missing of it.
    pub fn folder(&self, path: &Path, owner: Option<Owner>) -> Result<File> {
        let open = || self.open(path, OFlag::O_RDONLY | OFlag::O_DIRECTORY).map(File::from);
        match open() {
            Err(Errno::ENOENT) => {}
            opened => return opened.map_err(explain(path)),
        }
        let (parent, name) = self.parent_of(path, owner)?;
        mkdirat(parent, name, Mode::from_bits_truncate(0o755)).map_err(explain(path))?;
        let made = open().map_err(explain(path))?;
        if let Some((user, group)) = owner {
            fchown(&made, Some(user), Some(group))?;
        }
        Ok(made)
    }

    fn parent_of<'a>(&self, path: &'a Path, owner: Option<Owner>) -> Result<(File, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).with_context(|| format!("{path:?} names no file"))?;
        Ok((self.folder(parent, owner)?, name))
    }

    /// Makes the folders above the path, and removes whatever file or link has its name.
    fn vacate<'a>(&self, path: &'a Path, owner: Owner) -> Result<(File, &'a OsStr)> {
        let (parent, name) = self.parent_of(path, Some(owner))?;
        match unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok((parent, name)),
            Err(error) => Err(explain(path)(error)),
        }
    }

    /// Replaces whatever has that name, so that nothing is written through a link.
    pub fn create(&self, path: &Path, owner: Owner) -> Result<File> {
        self.vacate(path, owner)?;
        let file =
            File::from(self.open(path, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL).map_err(explain(path))?);
        fchown(&file, Some(owner.0), Some(owner.1))?;
        Ok(file)
    }

    /// Like [`Confined::create`], where one may write but neither delete nor change owners, as in a bucket.
    pub fn overwrite(&self, path: &Path) -> Result<File> {
        self.parent_of(path, None)?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC | OFlag::O_NONBLOCK;
        plain_file(self.open(path, flags).map_err(explain(path))?, path)
    }

    /// It replaces a file of that name.
    pub fn link(&self, path: &Path, target: &Path) -> Result<()> {
        let (parent, name) = self.vacate(path, ROOT)?;
        symlinkat(target, parent, name).map_err(explain(path))
    }

    /// `top` and all that lies below it, by their paths from there. Links below it are listed, and not followed.
    pub fn walk(&self, top: &Path) -> Result<Vec<(PathBuf, FileType)>> {
        let kind = self.kind_of(top)?.with_context(|| format!("there is nothing at {}", top.display()))?;
        let mut found = vec![(PathBuf::new(), kind)];
        let mut folders = Vec::from_iter(kind.is_dir().then(PathBuf::new));
        while let Some(folder) = folders.pop() {
            let path = below(top, &folder);
            let opened = self.open(&path, OFlag::O_PATH | OFlag::O_DIRECTORY).map_err(explain(&path))?;
            for entry in fs::read_dir(name_of(&opened))? {
                let entry = entry?;
                let path = folder.join(entry.file_name());
                let kind = entry.file_type()?;
                if kind.is_dir() {
                    folders.push(path.clone());
                }
                found.push((path, kind));
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// A folder with links to one beside it, which holds the file `marker`.
    fn trap() -> (tempfile::TempDir, tempfile::TempDir) {
        let inside = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        fs::write(outside.path().join("marker"), "private").unwrap();
        symlink(outside.path(), inside.path().join("folder")).unwrap();
        symlink(outside.path().join("marker"), inside.path().join("file")).unwrap();
        symlink(Path::new("..").join(outside.path().file_name().unwrap()), inside.path().join("climb")).unwrap();
        (inside, outside)
    }

    #[test]
    fn no_link_leads_a_read_or_a_write_outside() {
        for confine in [Confined::as_root, Confined::without_links] {
            let (inside, outside) = trap();
            let confined = confine(inside.path()).unwrap();
            for path in ["file", "folder/marker", "climb/marker"].map(Path::new) {
                assert!(confined.read_file(path).is_err(), "{path:?}");
                assert!(confined.overwrite(path).is_err(), "{path:?}");
            }
            assert!(confined.walk(Path::new("folder")).is_err());
            assert!(confined.folder(Path::new("folder/new"), None).is_err());
            assert_eq!(confined.walk(Path::new("")).unwrap().len(), 4);
            assert_eq!(fs::read_to_string(outside.path().join("marker")).unwrap(), "private");
            assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
        }
    }
}
