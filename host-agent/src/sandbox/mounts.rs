//! The job's mounts, and what a checkpoint and a rollback do to the files that it has open on them.

use std::{
    fs::{self, File},
    os::{
        fd::OwnedFd,
        unix::fs::{FileExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use afloat_linux::{
    cgroup::Cgroup,
    files::{read_json, write_json},
    namespace::bind,
    procfs::borrow_descriptor,
};
use afloat_model::spec::{Mount, Source};
use anyhow::{Context, Result, ensure};
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::stat::Mode,
};

use super::{
    Disk,
    confined::{self, Confined},
    s3fs::{S3Access, S3Mount},
};
use crate::criu::quirks::descriptors;

/// Among CRIU's images: the length and the last bytes of each file that the job was writing.
const LENGTHS: &str = "afloat-lengths.json";

const ENDING: u64 = 1024;

pub struct Mounted {
    pub mount: Mount,
    pub path: PathBuf,
    _daemon: Option<S3Mount>,
}

pub struct DataMounts(pub Vec<Mounted>);

/// Through a descriptor, so that no link can be swapped in between the check and the mount.
fn bind_host_path(path: &str, writable: bool, access: &S3Access, hidden: &[PathBuf], at: &Path) -> Result<()> {
    let opened: OwnedFd = nix::fcntl::open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    let mut rules = access.rules.clone();
    for allowed in rules.readable_paths.iter_mut().chain(&mut rules.writable_paths) {
        *allowed = allowed.canonicalize().unwrap_or(allowed.clone());
    }
    let real = fs::read_link(confined::name_of(&opened))?;
    ensure!(rules.allows(&real, writable), "a link leads out of the paths that an admin has opened");
    let overlaps = |own: PathBuf| own.starts_with(&real) || real.starts_with(own);
    ensure!(
        !hidden.iter().flat_map(fs::canonicalize).any(overlaps),
        "it overlaps Afloat's own files; mount a folder beside them"
    );
    fs::create_dir_all(&access.folder)?;
    if real.is_dir() {
        fs::create_dir(at)?
    } else {
        fs::write(at, "")?
    }
    bind(confined::name_of(&opened), at)
}

impl DataMounts {
    pub fn open(mounts: &[Mount], access: &S3Access, hidden: &[PathBuf], disk: &Disk) -> Result<Self> {
        let open = |(number, mount): (usize, &Mount)| {
            let (mut path, mut daemon) = (access.folder.join(number.to_string()), None);
            match &mount.source {
                Source::S3(place) => path = daemon.insert(access.mount(place, mount.writable)?).path.clone(),
                Source::Host(source) => bind_host_path(source, mount.writable, access, hidden, &path)
                    .with_context(|| format!("cannot mount {source}"))?,
                Source::Scratch(_) => {
                    path = disk.scratch(number);
                    fs::create_dir_all(&path)?;
                    fs::set_permissions(&path, PermissionsExt::from_mode(0o1777))?;
                }
            }
            Ok(Mounted { mount: mount.clone(), path, _daemon: daemon })
        };
        mounts.iter().enumerate().map(open).collect::<Result<_>>().map(Self)
    }

    /// Scratch space is part of the checkpoint itself.
    fn outside(&self) -> impl Iterator<Item = &Mounted> {
        self.0.iter().filter(|it| it.mount.writable && !matches!(it.mount.source, Source::Scratch(_)))
    }

    /// Makes all that the job has written durable. Returns each file that a rollback may cut back, with its length.
    pub fn flush(&self, job: &Cgroup) -> Result<Vec<(PathBuf, u64)>> {
        let mut lengths = Vec::new();
        for mounted in self.outside() {
            for pid in job.processes() {
                for (fd, path) in descriptors(pid).filter(|(_, path)| path.starts_with(&mounted.mount.target)) {
                    // The job's own handle, since s3fs flushes only through one that has written. It may just have been closed.
                    let Ok(file) = borrow_descriptor(pid.as_raw(), fd).map(File::from) else { continue };
                    let flags = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?);
                    if flags.intersects(OFlag::O_WRONLY | OFlag::O_RDWR) && file.metadata()?.is_file() {
                        file.sync_all().with_context(|| format!("cannot flush {}", path.display()))?;
                        // Such as a common log or a database, to which others may be writing too.
                        let may_be_shared = matches!(mounted.mount.source, Source::Host(_))
                            && flags.intersects(OFlag::O_APPEND | OFlag::O_RDWR);
                        if !may_be_shared && path.to_str().is_some() {
                            lengths.push((path, file.metadata()?.len()));
                        }
                    }
                }
            }
            nix::unistd::syncfs(File::open(&mounted.path)?)
                .with_context(|| format!("cannot flush {}", mounted.mount.target))?;
        }
        Ok(lengths)
    }

    /// `path` is the job's name for it.
    fn reopen(&self, path: &Path, access: OFlag) -> Option<File> {
        let (root, path) = self.outside().find_map(|it| Some((&it.path, path.strip_prefix(&it.mount.target).ok()?)))?;
        let flags = access | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let opened = if root.is_file() {
            nix::fcntl::open(root, flags, Mode::empty())
        } else {
            Confined::as_root(root).ok()?.open(path, flags)
        };
        opened.ok().map(File::from)
    }

    /// The bytes just before that length, by which the file is known again.
    fn ending(&self, path: &Path, length: u64) -> Option<String> {
        let mut bytes = vec![0; length.min(ENDING) as usize];
        self.reopen(path, OFlag::O_RDONLY)?.read_exact_at(&mut bytes, length.saturating_sub(ENDING)).ok()?;
        Some(hex::encode(bytes))
    }

    /// The job must be frozen.
    pub fn checkpoint(&self, job: &Cgroup, images: &Path) -> Result<()> {
        let mark = |(path, length): (PathBuf, u64)| Some((length, self.ending(&path, length)?, path));
        let marks: Vec<_> = self.flush(job)?.into_iter().filter_map(mark).collect();
        if marks.is_empty() { Ok(()) } else { write_json(&images.join(LENGTHS), &marks) }
    }

    /// Takes back what was added to those files after the checkpoint, since CRIU refuses one of another length.
    /// A file that someone has replaced meanwhile is left alone.
    pub fn roll_back(&self, images: &Path) -> Result<()> {
        let marks: Vec<(u64, String, PathBuf)> = read_json(&images.join(LENGTHS))?.unwrap_or_default();
        for (length, _, path) in
            marks.iter().filter(|(length, ending, path)| self.ending(path, *length).as_ref() == Some(ending))
        {
            if let Some(file) =
                self.reopen(path, OFlag::O_WRONLY).filter(|file| file.metadata().is_ok_and(|it| it.len() > *length))
            {
                file.set_len(*length)
                    .and_then(|()| file.sync_all())
                    .with_context(|| format!("cannot roll back {}", path.display()))?;
            }
        }
        Ok(())
    }
}
