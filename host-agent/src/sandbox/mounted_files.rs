//! The files on mounts that a job has open or mapped. No checkpoint holds them, so they may be others by the restore.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    fs::{self, File, Metadata},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use afloat_linux::procfs::{self, Mapping};
use afloat_model::spec::Source;
use afloat_snapshot::catalog::Section;
use anyhow::{Result, bail};
use nix::{fcntl::OFlag, libc};
use serde::{Deserialize, Serialize};

use super::{Confined, mounts::DataMounts};
use crate::process_state::FrozenJob;

#[derive(Default, Serialize, Deserialize)]
pub struct MountedFiles(Vec<MountedFile>);

impl Section for MountedFiles {
    const NAME: &str = "mounted-files";
}

#[derive(Serialize, Deserialize)]
struct MountedFile {
    /// In the job.
    path: OsString,
    access: Access,
    mode: u32,
    version: Version,
    /// Its inode number and birth time, where the file system keeps both.
    identity: Option<(u64, SystemTime)>,
}

/// Of several ways in which the job has it, the last counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Access {
    Read,
    Append,
    Write,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Version {
    len: u64,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
}

impl MountedFile {
    fn look(mounts: &DataMounts, path: &Path, access: Access) -> Option<Self> {
        let metadata = mounts.reopen(path, OFlag::O_PATH)?.metadata().ok().filter(Metadata::is_file)?;
        // A bucket has only whole seconds, and each mount of it numbers its files anew.
        let is_object = matches!(mounts.holding(path)?.mount.source, Source::S3(_));
        let modified = (metadata.mtime(), if is_object { 0 } else { metadata.mtime_nsec() });
        let born = metadata.created().ok().filter(|born| !is_object && *born >= SystemTime::UNIX_EPOCH);
        let version = Version { len: metadata.len(), modified };
        Some(Self {
            path: path.into(),
            access,
            mode: metadata.mode(),
            version,
            identity: born.map(|born| (metadata.ino(), born)),
        })
    }
}

impl MountedFiles {
    pub fn note(mounts: &DataMounts, job: &FrozenJob) -> Self {
        let mut accesses: BTreeMap<PathBuf, Access> = BTreeMap::new();
        let mut add = |path: &Path, access: Access| {
            let known = accesses.entry(path.into()).or_insert(access);
            *known = access.max(*known);
        };
        for descriptor in job.descriptors.iter().filter(|it| mounts.holding(&it.target).is_some()) {
            let access = match descriptor.flags() {
                flags if flags & libc::O_ACCMODE == libc::O_RDONLY => Access::Read,
                flags if flags & libc::O_APPEND != 0 => Access::Append,
                _ => Access::Write,
            };
            add(&descriptor.target, access);
        }
        for (_, process) in job.processes().filter(|_| !mounts.is_empty()) {
            let maps = procfs::read(process, "maps");
            for mapping in
                maps.lines().filter_map(Mapping::parse).filter(|it| mounts.holding(it.name.as_ref()).is_some())
            {
                let writes = mapping.is_shared() && mapping.permissions.contains('w');
                add(mapping.name.as_ref(), if writes { Access::Write } else { Access::Read });
            }
        }
        Self(accesses.into_iter().filter_map(|(path, access)| MountedFile::look(mounts, &path, access)).collect())
    }

    pub fn paths(&self) -> HashSet<&Path> {
        self.0.iter().map(|file| file.path.as_ref()).collect()
    }

    /// Fails if a file that the job only reads has been replaced, since it would go on with other data. One that was
    /// changed in place would have changed under an undisturbed job too. Returns a warning for each that has another length.
    pub fn compare_with(&self, mounts: &DataMounts) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for then in &self.0 {
            let path = Path::new(&then.path);
            let Some(now) = MountedFile::look(mounts, path, then.access) else { continue };
            let is_same_file = then.identity.is_some() && now.identity == then.identity;
            let Version { len, modified: (seconds, nanoseconds) } = then.version;
            if then.access == Access::Read && !is_same_file && now.version != then.version {
                bail!(
                    "{} has been replaced since the checkpoint, and the job has it open or mapped. Put the old file back: \
                     it had {len} bytes and the modification time @{seconds}.{nanoseconds:09}",
                    path.display()
                );
            }
            if now.version.len != len && then.access != Access::Append {
                warnings.push(format!(
                    "{} had {len} bytes at the checkpoint, and has {} now. The job goes on with it as it is.",
                    path.display(),
                    now.version.len
                ));
            }
        }
        Ok(warnings)
    }

    /// For a trial: makes an empty file of the same length for each below `target`. `place` stands for that.
    pub fn make_stand_ins(&self, target: &Path, place: &Path) -> Result<()> {
        for file in &self.0 {
            let Ok(inner) = Path::new(&file.path).strip_prefix(target) else { continue };
            let stand_in =
                if place.is_dir() { Confined::without_links(place)?.overwrite(inner)? } else { File::create(place)? };
            stand_in.set_len(file.version.len)?;
            stand_in.set_permissions(fs::Permissions::from_mode(file.mode))?;
        }
        Ok(())
    }
}
