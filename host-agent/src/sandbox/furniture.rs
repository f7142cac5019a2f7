//! The files that a job starts with.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use afloat_linux::tools;
use afloat_model::spec::InputFile;
use anyhow::{Context, Result};
use nix::{fcntl::OFlag, unistd::symlinkat};

use super::{
    bundle::{Bind, Process},
    confined::{Confined, ROOT},
    host_view,
};

/// The job's first process passes on signals and reaps orphans. It lives among the job's files,
/// so that a checkpoint holds the very program that was running.
pub const INIT: &str = "/.afloat/init";
/// A cooperative job makes this in its state folder once it has saved.
pub const SAVED_MARK: &str = ".saved";

pub fn lay_out(root: &Path, process: &Process, has_image: bool, files: &[InputFile]) -> Result<()> {
    if !has_image {
        make_skeleton(root)?;
    }
    let root = Confined::as_root(root)?;
    if root.kind_of("/tmp".as_ref())?.is_none() {
        root.folder("/tmp".as_ref(), Some(ROOT))?.set_permissions(PermissionsExt::from_mode(0o1777))?;
    }
    // runc would make it at a restore, when the disk may be full.
    root.folder("/sys/fs/cgroup".as_ref(), Some(ROOT))?;
    let mut init = root.create(INIT.as_ref(), ROOT)?;
    io::copy(&mut File::open(tools::find("tini-static")?)?, &mut init)?;
    init.set_permissions(PermissionsExt::from_mode(0o755))?;
    root.folder(process.folder.as_ref(), Some(process.owner()))?;
    for input in files {
        let mut file = root.create(&Path::new(&process.folder).join(&input.name), process.owner())?;
        file.write_all(&input.bytes()?)?;
        file.set_permissions(PermissionsExt::from_mode(if input.executable { 0o755 } else { 0o644 }))?;
    }
    Ok(())
}

/// It replaces a file of that name. Without an image, each of the host's folders is a file system of its own.
pub fn link(root: &Path, binds: &[Bind], path: &str, target: &str) -> Result<()> {
    let in_bind =
        binds.iter().find_map(|bind| Some((bind.source.as_path(), Path::new(path).strip_prefix(&bind.at).ok()?)));
    let (root, inner) = in_bind.unwrap_or((root, path.as_ref()));
    Confined::as_root(root)?.link(inner, target.as_ref()).with_context(|| format!("cannot make the link {path}"))
}

/// In the folders that every loader searches, so that a script which sets `LD_LIBRARY_PATH` anew still finds them.
pub fn link_libraries(root: &Confined, libraries: &[(String, PathBuf)]) -> Result<()> {
    for folder in ["/usr/lib", "/usr/lib64"].into_iter().filter(|_| !libraries.is_empty()) {
        let Ok(folder) = root.open(folder.as_ref(), OFlag::O_PATH | OFlag::O_DIRECTORY) else { continue };
        // The image's own stay.
        for (name, target) in libraries {
            let _ = symlinkat(target, &folder, name.as_str());
        }
    }
    Ok(())
}

/// What lies around the host's system folders.
fn make_skeleton(root: &Path) -> Result<()> {
    let plain = ["home", "mnt", "run", "var", "var/cache", "var/lib", "var/log"];
    let special = [("root", 0o700), ("var/tmp", 0o1777), ("run/lock", 0o1777), ("", 0o755)];
    for (folder, mode) in plain.map(|folder| (folder, 0o755)).into_iter().chain(special) {
        fs::create_dir_all(root.join(folder))?;
        fs::set_permissions(root.join(folder), PermissionsExt::from_mode(mode))?;
    }
    symlink("/run", root.join("var/run"))?;
    symlink("/run/lock", root.join("var/lock"))?;
    host_view::link_system_folders(root)
}
