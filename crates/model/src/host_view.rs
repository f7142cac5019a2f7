//! What a job without an image sees of its host.

use std::path::{Path, PathBuf};

/// Each is overlaid with a private writable layer. All else is absent: home folders, `/run`, and most of `/var`.
pub const SYSTEM_FOLDERS: [&str; 15] = [
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/var/cache/fontconfig",
    "/var/lib/apt",
    "/var/lib/dpkg",
    "/var/lib/ghostscript",
    "/var/lib/texmf",
    "/var/lib/ucf",
];

pub fn is_in_system_folder(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Where a job's program may be, in the order in which they are tried.
pub fn program_candidates(spec: &crate::spec::JobSpec) -> Vec<PathBuf> {
    let program = spec.command.first().map_or("", String::as_str);
    let folders = if program.contains('/') { "" } else { spec.search_path() };
    folders.split(':').map(|folder| Path::new(crate::spec::WORK_DIR).join(folder).join(program)).collect()
}
