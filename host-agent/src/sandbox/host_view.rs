//! The host's system folders as a job sees them: each under a mask that hides secrets, and a private writable layer.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt, chown, symlink},
    path::{Path, PathBuf},
};

use afloat_linux::namespace::{mount_at, on_own_thread};
use afloat_model::{
    host_view::{SYSTEM_FOLDERS, is_in_system_folder},
    protocol::AttemptOrder,
};
use anyhow::Result;
use nix::{
    mount::MsFlags,
    sched::{CloneFlags, unshare},
    sys::{
        stat::{Mode, SFlag, mknod},
        statvfs::statvfs,
    },
};
use walkdir::WalkDir;

use super::{Disk, devices::Numbering, image::Image};

/// Where whatever is not world-readable is hidden, and to what depth. The job is root, so modes alone would not stop it.
const PLACES_OF_SECRETS: [(&str, usize); 3] = [("/etc", usize::MAX), ("/usr/local/etc", usize::MAX), ("/opt", 3)];
/// With `xino`, all of an overlay's files have its one device number, and inode numbers that follow from the layers'.
const OVERLAY: &str = "lowerdir=mask:lower,upperdir=upper,workdir=work,index=off,metacopy=off,redirect_dir=on,xino=on";

pub struct HostView<'a> {
    dir: PathBuf,
    disk: &'a Disk,
}

fn is_real_folder(path: &str) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}

/// Repeats links such as `/bin -> usr/bin` in a new root.
pub fn link_system_folders(root: &Path) -> Result<()> {
    let links = SYSTEM_FOLDERS.iter().filter_map(|folder| Some((fs::read_link(folder).ok()?, root.join(&folder[1..]))));
    Ok(links.into_iter().try_for_each(|(target, link)| symlink(target, link))?)
}

/// The same on hosts that were booted from one image, and so have the same inode numbers.
fn identify(folder: &Path) -> Result<String> {
    Ok(format!("{:x}/{}", statvfs(folder)?.filesystem_id(), folder.metadata()?.ino()))
}

impl<'a> HostView<'a> {
    /// Brings the masks up to date for this host. What is right already stays, with its inode number and its times.
    pub fn prepare(dir: &Path, disk: &'a Disk, order: &AttemptOrder, hidden_paths: &[PathBuf]) -> Result<Self> {
        let view = Self { dir: dir.join(super::IN_MEMORY).join("host"), disk };
        fs::create_dir_all(disk.masks())?;
        let (job, address) = (&order.job_id, order.address);
        let ranks = order.spec.nodes.map(super::ranks::hosts_lines).unwrap_or_default();
        let own = [
            ("/etc/hostname", super::host_name(order) + "\n"),
            ("/etc/hosts", format!("127.0.0.1 localhost\n::1 localhost\n{address} {job}\n{ranks}")),
            ("/etc/resolv.conf", name_servers()),
        ];
        for (path, content) in own {
            let mask = view.place_in_mask(Path::new(path))?;
            if fs::read_to_string(&mask).ok().as_ref() != Some(&content) {
                fs::write(mask, content)?;
            }
        }
        if order.spec.image.is_none() {
            view.hide(hidden_paths.iter().filter_map(|path| path.canonicalize().ok()).chain(secrets()).collect())?;
        }
        Ok(view)
    }

    fn hide(&self, mut hidden: Vec<PathBuf>) -> Result<()> {
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        hidden.retain(|path| is_in_system_folder(path));
        let wanted: HashSet<PathBuf> = hidden.iter().map(|path| self.mask(path)).collect();
        for entry in WalkDir::new(self.disk.masks()).contents_first(true) {
            let entry = entry?;
            if entry.file_type().is_char_device() && !wanted.contains(entry.path()) {
                fs::remove_file(entry.path())?;
            } else if entry.file_type().is_dir()
                && !wanted.iter().any(|mask| mask.parent().is_some_and(|it| it.starts_with(entry.path())))
            {
                // It was above what the last host hid. One with the job's own network files is not empty, and stays.
                let _ = fs::remove_dir(entry.path());
            }
        }
        for path in hidden.iter().filter(|path| !self.mask(path).exists()) {
            // An overlay takes this device for a deleted file.
            mknod(&self.place_in_mask(path)?, SFlag::S_IFCHR, Mode::empty(), 0)?;
        }
        Ok(())
    }

    fn mask(&self, path: &Path) -> PathBuf {
        self.disk.masks().join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Makes the folders above the path, with the host's own modes, since the job sees those of the top layer.
    fn place_in_mask(&self, path: &Path) -> Result<PathBuf> {
        let parents: Vec<&Path> = path.ancestors().skip(1).collect();
        parents.into_iter().rev().try_for_each(|parent| mirror_folder(parent, &self.mask(parent)))?;
        Ok(self.mask(path))
    }

    /// Returns each folder's path in the job, and the mount to bind there.
    pub fn mount(&self, numbering: &mut Numbering) -> Result<Vec<(&'static str, PathBuf)>> {
        let mut binds = Vec::new();
        for folder in SYSTEM_FOLDERS.into_iter().filter(|folder| is_real_folder(folder)) {
            let name = folder[1..].replace('/', "-");
            let lower = Path::new(folder);
            let mask = self.mask(lower);
            if mask.exists() && !mask.is_dir() {
                continue;
            }
            let (upper, work) = self.disk.layer(&name);
            mirror_folder(lower, &upper)?;
            let base = self.link_layers(&name, [lower, &mask, &upper, &work])?;
            numbering.mount_overlay(&name, identify(lower)?, &base.join("merged"), || mount_overlay(&base, OVERLAY))?;
            binds.push((folder, base.join("merged")));
        }
        Ok(binds)
    }

    /// Returns the job's root: the image, under the job's own network files and a private writable layer.
    pub fn mount_image(&self, image: &Image, numbering: &mut Numbering) -> Result<PathBuf> {
        let base =
            self.link_layers("root", [&image.root, &self.disk.masks(), &self.disk.root(), &self.disk.layer("root").1])?;
        numbering.mount_overlay("root", image.config.layout.clone(), &base.join("merged"), || {
            mount_overlay(&base, OVERLAY)
        })?;
        Ok(base.join("merged"))
    }

    fn link_layers(&self, name: &str, layers: [&Path; 4]) -> Result<PathBuf> {
        let base = self.dir.join(name);
        fs::create_dir_all(base.join("merged"))?;
        for (link, target) in ["lower", "mask", "upper", "work"].into_iter().zip(layers) {
            fs::create_dir_all(target)?;
            symlink(target, base.join(link))?;
        }
        Ok(base)
    }
}

/// At `merged` in `base`. Mount options cannot hold every path, so they name the layers by links that lie there too.
pub fn mount_overlay(base: &Path, options: &str) -> Result<()> {
    on_own_thread(|| {
        // So that no other thread's working folder changes.
        unshare(CloneFlags::CLONE_FS)?;
        std::env::set_current_dir(base)?;
        mount_at("overlay", &base.join("merged"), "overlay", MsFlags::MS_NODEV, options)
    })
}

fn mirror_folder(original: &Path, copy: &Path) -> Result<()> {
    if !copy.exists() {
        let metadata = fs::metadata(original)?;
        fs::create_dir_all(copy)?;
        fs::set_permissions(copy, metadata.permissions())?;
        chown(copy, Some(metadata.uid()), Some(metadata.gid()))?;
    }
    Ok(())
}

fn secrets() -> impl Iterator<Item = PathBuf> {
    let entries =
        PLACES_OF_SECRETS.into_iter().flat_map(|(place, depth)| WalkDir::new(place).max_depth(depth)).flatten();
    // A link has no mode of its own, and most of what lies there is links.
    let private = entries
        .filter(|entry| !entry.file_type().is_symlink())
        .filter(|entry| entry.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 == 0));
    private.map(walkdir::DirEntry::into_path)
}

/// A resolver on the host's loopback is out of the job's reach, but systemd's also lists the real ones.
fn name_servers() -> String {
    let files = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"].into_iter();
    let mut settings = files.filter_map(|path| fs::read_to_string(path).ok());
    settings.find(|text| !text.contains("nameserver 127.")).unwrap_or_default()
}
