//! The job's mounts, and what a checkpoint and a rollback do to the files that it has open on them.

use std::{
    fs::{self, File},
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::{Path, PathBuf},
};

use afloat_linux::namespace::bind;
use afloat_model::spec::{Mount, Source};
use afloat_snapshot::catalog::Section;
use anyhow::{Context, Result, ensure};
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::stat::Mode,
};
use serde::{Deserialize, Serialize};

use super::{
    IN_MEMORY,
    confined::{self, Confined},
    s3fs::{S3Access, S3Mount},
};
use crate::process_state::{Descriptor, FrozenJob};

const ENDING: u64 = 1024;

/// The length, the last bytes and the path of each file that the job was writing.
#[derive(Default, Serialize, Deserialize)]
pub struct Lengths(Vec<(u64, String, PathBuf)>);

impl Section for Lengths {
    const NAME: &str = "lengths";
}

pub struct Mounted {
    pub mount: Mount,
    path: PathBuf,
    _daemon: Option<S3Mount>,
}

/// Those from S3 and from the host. Scratch space is part of the job's own disk.
pub struct DataMounts(Vec<Mounted>);

/// Where the sandbox in that folder has the mount with this position among the job's.
pub fn place_of(dir: &Path, number: usize) -> PathBuf {
    dir.join(IN_MEMORY).join(format!("mount-{number}"))
}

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
    if real.is_dir() {
        fs::create_dir(at)?
    } else {
        fs::write(at, "")?
    }
    bind(confined::name_of(&opened), at)
}

impl DataMounts {
    pub fn open(mounts: &[Mount], access: &S3Access, hidden: &[PathBuf], dir: &Path) -> Result<Self> {
        Self::with(mounts, dir, |_, mount, place| match &mount.source {
            Source::S3(bucket) => {
                let daemon = access.mount(bucket, mount.writable)?;
                fs::create_dir(place)?;
                bind(&daemon.path, place).map(|()| Some(daemon))
            }
            Source::Host(source) => bind_host_path(source, mount.writable, access, hidden, place)
                .map(|()| None)
                .with_context(|| format!("cannot mount {source}")),
            Source::Scratch(_) => Ok(None),
        })
    }

    /// `mount_at` gets each one's position, and its place.
    pub fn with(
        mounts: &[Mount],
        dir: &Path,
        mount_at: impl Fn(usize, &Mount, &Path) -> Result<Option<S3Mount>>,
    ) -> Result<Self> {
        let outside = mounts.iter().enumerate().filter(|(_, mount)| !matches!(mount.source, Source::Scratch(_)));
        let open = |(number, mount): (usize, &Mount)| {
            let path = place_of(dir, number);
            Ok(Mounted { _daemon: mount_at(number, mount, &path)?, mount: mount.clone(), path })
        };
        outside.map(open).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The mount on which a path of the job's lies.
    pub fn holding(&self, path: &Path) -> Option<&Mounted> {
        self.0.iter().filter(|it| path.starts_with(&it.mount.target)).max_by_key(|it| it.mount.target.len())
    }

    pub fn any_is_writable(&self) -> bool {
        self.0.iter().any(|it| it.mount.writable)
    }

    /// The job's own handles, since s3fs flushes only through one that has written.
    fn being_written<'a>(
        &'a self,
        job: &'a FrozenJob,
    ) -> impl Iterator<Item = (&'a Descriptor, &'a Mount, File, OFlag)> {
        job.descriptors.iter().filter_map(|descriptor| {
            let mount = &self.holding(&descriptor.target).filter(|it| it.mount.writable)?.mount;
            // It may just have been closed.
            let file = File::from(descriptor.borrow().ok()?);
            let flags = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL).ok()?);
            let is_written = flags.intersects(OFlag::O_WRONLY | OFlag::O_RDWR) && file.metadata().ok()?.is_file();
            is_written.then_some((descriptor, mount, file, flags))
        })
    }

    /// The most that a flush would upload. s3fs sends a file whole.
    pub fn bytes_to_upload(&self, job: &FrozenJob) -> u64 {
        let objects = self.being_written(job).filter(|(_, mount, ..)| matches!(mount.source, Source::S3(_)));
        let lengths =
            objects.filter_map(|(descriptor, _, file, _)| Some((&descriptor.target, file.metadata().ok()?.len())));
        lengths.collect::<std::collections::HashMap<_, _>>().values().sum()
    }

    /// Makes all that the job has written durable. Returns each file that a rollback may cut back, with its length.
    pub fn flush(&self, job: &FrozenJob) -> Result<Vec<(PathBuf, u64)>> {
        let mut lengths = Vec::new();
        for (descriptor, mount, file, flags) in self.being_written(job) {
            let path = &descriptor.target;
            file.sync_all().with_context(|| format!("cannot flush {}", path.display()))?;
            // Such as a common log or a database, to which others may be writing too.
            let may_be_shared =
                matches!(mount.source, Source::Host(_)) && flags.intersects(OFlag::O_APPEND | OFlag::O_RDWR);
            if !may_be_shared && path.to_str().is_some() {
                lengths.push((path.clone(), file.metadata()?.len()));
            }
        }
        for mounted in self.0.iter().filter(|it| it.mount.writable) {
            nix::unistd::syncfs(File::open(&mounted.path)?)
                .with_context(|| format!("cannot flush {}", mounted.mount.target))?;
        }
        Ok(lengths)
    }

    /// `path` is the job's name for it.
    pub fn reopen(&self, path: &Path, access: OFlag) -> Option<File> {
        let mounted = self.holding(path)?;
        let root = &mounted.path;
        let path = path.strip_prefix(&mounted.mount.target).ok()?;
        let flags = if access == OFlag::O_PATH { access } else { access | OFlag::O_NONBLOCK } | OFlag::O_CLOEXEC;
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

    pub fn flush_and_measure(&self, job: &FrozenJob) -> Result<Lengths> {
        let mark = |(path, length): (PathBuf, u64)| Some((length, self.ending(&path, length)?, path));
        Ok(Lengths(self.flush(job)?.into_iter().filter_map(mark).collect()))
    }

    /// Takes back what was added to those files after the checkpoint.
    /// A file that someone has replaced meanwhile is left alone.
    pub fn roll_back(&self, Lengths(marks): &Lengths) -> Result<()> {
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
