//! The folder through which every job has `afloat` and `float`, whatever its image.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use afloat_linux::{process::run, tools};
use afloat_model::protocol::{JOB_TOKEN, RELAY};
use anyhow::Result;

use super::confined::{Confined, ROOT};

pub const PLACE: &str = "/.afloat/tools";
const COPIES: &str = "/.afloat/programs";
const LAUNCHER: &str = include_str!("launcher.sh");
const PROGRAMS: [&str; 2] = ["afloat", "float"];

pub fn programs() -> Result<Vec<PathBuf>> {
    PROGRAMS.into_iter().map(tools::sibling).collect()
}

/// Made once for each version that the host has had, since running jobs keep the one that they came to.
pub fn prepare(cache: &Path) -> Result<PathBuf> {
    let programs = programs()?;
    let stamp = |path: &PathBuf| fs::metadata(path).map(|it| format!("-{}-{}", it.len(), it.mtime()));
    let folder = cache.join(format!("tools{}", programs.iter().map(stamp).collect::<Result<String, _>>()?));
    if !folder.exists() {
        fs::create_dir_all(cache)?;
        let draft = tempfile::tempdir_in(cache)?;
        fill(draft.path(), &programs)?;
        // Another keeper may have got there first.
        fs::rename(&draft, &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(folder)
}

fn fill(folder: &Path, programs: &[PathBuf]) -> Result<()> {
    let place = |from: &Path, to: String| -> Result<()> {
        let (from, to) = (from.canonicalize()?, folder.join(to));
        if !to.exists() && fs::hard_link(&from, &to).is_err() {
            fs::copy(from, to)?;
        }
        Ok(())
    };
    ["bin", "lib", "libexec"].iter().try_for_each(|name| fs::create_dir(folder.join(name)))?;
    place(&tools::find("busybox")?, "busybox".into())?;
    for (name, program) in PROGRAMS.iter().zip(programs) {
        place(program, format!("libexec/{name}"))?;
        // The loader then lists what it would load, as for `ldd`.
        for line in run(Command::new(program).arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1"))?.lines() {
            match line.trim().rsplit_once(" (").map(|(it, _)| it.split_once(" => ").unwrap_or(("loader", it))) {
                Some((library, path)) if path.starts_with('/') => place(path.as_ref(), format!("lib/{library}"))?,
                _ => {}
            }
        }
        let script = LAUNCHER.replace("@NAME@", name).replace("@URL@", &format!("http://{RELAY}"));
        let launcher = folder.join("bin").join(name);
        fs::write(&launcher, script.replace("@TOKEN@", JOB_TOKEN))?;
        fs::set_permissions(launcher, Permissions::from_mode(0o755))?;
    }
    Ok(fs::set_permissions(folder, Permissions::from_mode(0o755))?)
}

/// For the copies that the launchers make, as whatever user runs them.
pub fn make_room(root: &Confined) -> Result<()> {
    Ok(root.folder(COPIES.as_ref(), Some(ROOT))?.set_permissions(Permissions::from_mode(0o1777))?)
}
