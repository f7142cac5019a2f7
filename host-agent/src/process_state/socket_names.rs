//! Unix sockets whose file has another name than they were bound to. CRIU would leave nobody listening there.

use std::{
    ffi::OsString,
    fs::{self, File},
    os::{
        fd::AsFd,
        unix::fs::{DirEntryExt, MetadataExt},
    },
    path::Path,
};

use afloat_criu::fixes;
use afloat_linux::sys;
use anyhow::Result;
use nix::fcntl::OFlag;
use rustix::net::{SocketAddrUnix, getpeername, getsockname};
use serde::{Deserialize, Serialize};

use super::{Descriptor, FrozenJob};
use crate::sandbox::name_of;

#[derive(Serialize, Deserialize)]
pub struct SocketName {
    inode: u64,
    path: OsString,
}

pub fn note(job: &FrozenJob) -> Vec<SocketName> {
    let renamed = |descriptor: &Descriptor| {
        let socket = descriptor.borrow().ok().filter(|socket| getpeername(socket).is_err())?;
        let file = File::from(sys::file_of_socket(socket.as_fd()).ok()?);
        let inode = file.metadata().ok().filter(|metadata| metadata.nlink() > 0)?.ino();
        // Where it was linked and then unlinked, as ssh does, only its folder is still known.
        let last_path = fs::read_link(name_of(&file)).ok()?;
        let folder = job.root().ok()?.open(last_path.parent()?, OFlag::O_PATH | OFlag::O_DIRECTORY).ok()?;
        let entry = fs::read_dir(name_of(&folder)).ok()?.flatten().find(|entry| entry.ino() == inode)?;
        let path = last_path.with_file_name(entry.file_name());

        let bound = SocketAddrUnix::try_from(getsockname(&socket).ok()?).ok()?;
        let is_as_bound = path.ends_with(str::from_utf8(bound.path_bytes()?).ok()?.trim_start_matches("./"));
        let fits = SocketAddrUnix::new(&path).is_ok();
        (fits && !is_as_bound).then_some(SocketName { inode: descriptor.socket_inode()?, path: path.into() })
    };
    job.sockets().filter_map(renamed).collect()
}

impl SocketName {
    pub fn put_in(&self, images: &Path) -> Result<()> {
        fixes::rename_socket(images, self.inode, self.path.as_ref())
    }
}
