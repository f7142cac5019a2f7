//! Finds the programs that Afloat runs, where set-up put them or on `PATH`.

use std::{env, ffi::OsString, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};

const ADVICE: &str = "`sudo opcenter setup` installs it, or on a host `sudo host-agent setup`";
/// Built in, so that an installed copy needs no checkout.
const SETUP_SCRIPT: &str = include_str!("../../../scripts/setup.sh");

/// What an agent runs.
pub const HOST_PROGRAMS: [&str; 15] = [
    "skopeo",
    "umoci",
    "s3fs",
    "runc",
    "criu",
    "tini-static",
    "busybox",
    "ip",
    "bridge",
    "ss",
    "nft",
    "mkfs.ext4",
    "mkfs.erofs",
    "tar",
    "sleep",
];

/// Installs what is missing for one of the script's purposes.
pub fn set_up(purpose: &str) -> Result<()> {
    let status = Command::new(find("bash")?).args(["-c", SETUP_SCRIPT, "setup.sh", purpose]).status()?;
    anyhow::ensure!(status.success(), "set-up has failed");
    Ok(())
}

fn prefix() -> PathBuf {
    env::var_os("AFLOAT_TOOLS").map_or("/opt/afloat".into(), PathBuf::from)
}

/// Where set-up for the tests puts `cuda.h` and `nvml.h`.
pub fn nvidia_headers() -> PathBuf {
    prefix().join("nvidia/nvidia/cu13/include")
}

fn folders() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let system = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    [prefix().join("bin")].into_iter().chain(env::split_paths(&path)).chain(system).collect()
}

/// A `PATH` on which a helper finds the same programs, as runc must find CRIU.
pub fn search_path() -> OsString {
    env::join_paths(folders()).unwrap_or_default()
}

pub fn find(name: &str) -> Result<PathBuf> {
    let found = folders().into_iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    found.with_context(|| format!("{name} is not installed; {ADVICE}"))
}

pub fn command(name: &str) -> Result<Command> {
    let mut command = Command::new(find(name)?);
    command.env("PATH", search_path()).env("LC_ALL", "C");
    Ok(command)
}

/// The folder of Postgres's server programs, in the major version given or else the newest.
pub fn postgres_folder(major: Option<u32>) -> Result<PathBuf> {
    let installed = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let versions = installed.filter_map(|entry| Some((entry.file_name().to_str()?.parse::<u32>().ok()?, entry.path())));
    let usable =
        versions.filter(|(found, path)| major.is_none_or(|m| m == *found) && path.join("bin/initdb").is_file());
    match usable.max() {
        Some((_, path)) => Ok(path.join("bin")),
        None => {
            let initdb = find("initdb").context("Postgres's server is needed")?.canonicalize()?;
            Ok(initdb.parent().context("initdb has no folder")?.to_owned())
        }
    }
}

/// Another of Afloat's programs, which are installed side by side.
pub fn sibling(name: &str) -> Result<PathBuf> {
    let path = env::current_exe()?.with_file_name(name);
    anyhow::ensure!(path.is_file(), "{} is missing; build or install it into the same folder", path.display());
    Ok(path)
}
