//! Edits to a dump's images, for states that CRIU would fail on or restore wrongly. Tags are those of its `.proto` files.

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::{fd::RawFd, unix::ffi::OsStrExt},
    path::Path,
};

use afloat_linux::procfs::signal_bit;
use anyhow::{Context, Result};
use nix::libc;

use crate::image::{Image, Record};

pub(crate) mod file {
    pub const TYPE: u32 = 1;
    pub const ID: u32 = 2;
    pub const REGULAR: u32 = 3;
    pub const EVENTFD: u32 = 8;
    pub const UNIX_SOCKET: u32 = 16;
    pub const TYPE_REGULAR: u64 = 1;
}

pub(crate) mod regular {
    pub const ID: u32 = 1;
    pub const FLAGS: u32 = 2;
    pub const POSITION: u32 = 3;
    pub const OWNER: u32 = 5;
    pub const NAME: u32 = 6;
    pub const SIZE: u32 = 8;
    pub const BUILD_ID: u32 = 11;
}

mod descriptor {
    pub const FILE: u32 = 1;
    pub const TYPE: u32 = 3;
    pub const NUMBER: u32 = 4;
}

mod core {
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 5;
    pub const TIMERS_OF_PROCESS: u32 = 7;
    pub const SIGNALS_OF_PROCESS: u32 = 10;
    pub const SIGNALS_OF_THREAD: u32 = 9;
    pub const REAL_TIMER: u32 = 1;
    pub const POSIX_TIMERS: u32 = 4;
}

mod timer {
    pub const ID: u32 = 1;
    pub const SIGNAL: u32 = 3;
    pub const THREAD: u32 = 11;
    /// Seconds, and their fraction.
    pub const LEFT_OF_REAL: [u32; 2] = [3, 4];
    pub const LEFT_OF_POSIX: [u32; 2] = [9, 10];
}

pub(crate) const FILES: &str = "files.img";
/// The open files that have lost their names.
pub(crate) const REMAPS: &str = "remap-fpath.img";
/// CRIU makes a deleted file again under its name and a suffix, which together must not pass 255 bytes.
const LONGEST_DELETED_NAME: usize = 230;

/// Each process's id in the job, with its parent's.
pub fn processes(images: &Path) -> Result<Vec<(i32, i32)>> {
    let tree = Image::read(images, "pstree.img")?;
    Ok(tree.records.iter().map(|process| (process.number(1) as i32, process.number(2) as i32)).collect())
}

fn edit_regular_files(images: &Path, mut edit: impl FnMut(&mut Record)) -> Result<()> {
    Image::read(images, FILES)?.edit(|entry| entry.edit_children(file::REGULAR, &mut edit))
}

fn edit_timers(images: &Path, pid: i32, mut edit: impl FnMut(&mut Record)) -> Result<()> {
    Image::read(images, &format!("core-{pid}.img"))?
        .edit(|core| core.edit_children(core::PROCESS, |it| it.edit_children(core::TIMERS_OF_PROCESS, &mut edit)))
}

/// Those that need nothing but the images.
pub fn apply_all_before_restore(images: &Path) -> Result<()> {
    shorten_deleted_names(images)?;
    for (pid, _) in processes(images)? {
        // A zombie has no memory.
        if images.join(format!("mm-{pid}.img")).exists() {
            exempt_reservations(images, pid)?;
        }
    }
    Ok(())
}

fn shorten_deleted_names(images: &Path) -> Result<()> {
    if !images.join(REMAPS).exists() {
        return Ok(());
    }
    let deleted: HashSet<u64> = Image::read(images, REMAPS)?.records.iter().map(|remap| remap.number(1)).collect();
    edit_regular_files(images, |file| {
        let path = file.bytes(regular::NAME).to_vec();
        let name_len = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default().len();
        if deleted.contains(&file.number(regular::ID)) && name_len > LONGEST_DELETED_NAME {
            file.set_bytes(regular::NAME, &path[..path.len() - (name_len - LONGEST_DELETED_NAME)]);
        }
    })
}

/// CRIU notes a timer's thread before it has set the main thread's id, and so writes whatever lay in its memory.
pub fn aim_timers_at_main_thread(images: &Path, pid: i32, ids: &[u64]) -> Result<()> {
    edit_timers(images, pid, |timers| {
        timers.edit_children(core::POSIX_TIMERS, |timer| {
            if ids.contains(&timer.number(timer::ID)) {
                timer.set_number(timer::THREAD, pid as u64);
            }
        })
    })
}

/// CRIU maps everything writable at first, and the kernel refuses that for a reservation larger than its memory.
fn exempt_reservations(images: &Path, pid: i32) -> Result<()> {
    const MAPPINGS: u32 = 14;
    const PROTECTION: u32 = 5;
    const FLAGS: u32 = 6;
    Image::read(images, &format!("mm-{pid}.img"))?.edit(|memory| {
        memory.edit_children(MAPPINGS, |mapping| {
            let flags = mapping.number(FLAGS);
            let is_large = mapping.number(2) - mapping.number(1) >= 256 << 20;
            if is_large && mapping.number(PROTECTION) == 0 && flags & libc::MAP_ANONYMOUS as u64 != 0 {
                mapping.set_number(FLAGS, flags | libc::MAP_NORESERVE as u64);
            }
        })
    })
}

fn queued_signals(queue: &Record) -> u64 {
    let number = |entry: Record| Some(i32::from_ne_bytes(*entry.bytes(1).first_chunk()?));
    queue.children(1).filter_map(number).fold(0, |set, signal| set | signal_bit(signal))
}

/// CRIU reads a process's signals before its timers, so a timer that fires in between is in neither. This makes it fire
/// again. `pending` has the signals that wait for the process or its threads now, after the dump.
pub fn rearm_timers_that_fired(images: &Path, pid: i32, threads: &[i32], pending: u64) -> Result<()> {
    let mut missed = pending;
    for thread in threads {
        let core = Image::read(images, &format!("core-{thread}.img"))?.into_record();
        missed &= !queued_signals(&core.child(core::PROCESS).child(core::SIGNALS_OF_PROCESS));
        missed &= !queued_signals(&core.child(core::THREAD).child(core::SIGNALS_OF_THREAD));
    }
    let rearm = |timer: &mut Record, signal: i32, [seconds, fraction]: [u32; 2]| {
        let has_run_out = timer.number(seconds) == 0 && timer.number(fraction) == 0;
        if has_run_out && (1..=64).contains(&signal) && missed & signal_bit(signal) != 0 {
            timer.set_number(fraction, 1);
        }
    };
    edit_timers(images, pid, |timers| {
        timers.edit_children(core::REAL_TIMER, |timer| rearm(timer, libc::SIGALRM, timer::LEFT_OF_REAL));
        timers.edit_children(core::POSIX_TIMERS, |timer| {
            let signal = timer.number(timer::SIGNAL) as i32;
            rearm(timer, signal, timer::LEFT_OF_POSIX)
        });
    })
}

/// Lets these files be opened again whatever they hold now.
pub fn accept_changes(images: &Path, paths: &HashSet<&Path>) -> Result<()> {
    edit_regular_files(images, |file| {
        if paths.contains(Path::new(std::ffi::OsStr::from_bytes(file.bytes(regular::NAME)))) {
            file.remove(regular::SIZE);
            file.remove(regular::BUILD_ID);
        }
    })
}

/// Has CRIU open another file in the place of each.
pub fn redirect_files(images: &Path, substitutes: &HashMap<&str, String>) -> Result<()> {
    edit_regular_files(images, |file| {
        let substitute = str::from_utf8(file.bytes(regular::NAME)).ok().and_then(|path| substitutes.get(path));
        if let Some(substitute) = substitute {
            file.set_bytes(regular::NAME, substitute.as_bytes());
        }
    })
}

/// Has the Unix socket with this inode number bound to the path that it has now, and not to the one that it first had.
pub fn rename_socket(images: &Path, inode: u64, path: &Path) -> Result<()> {
    const INODE: u32 = 2;
    const NAME: u32 = 11;
    const FOLDER_OF_NAME: u32 = 14;
    const IS_DELETED: u32 = 15;
    Image::read(images, FILES)?.edit(|entry| {
        entry.edit_children(file::UNIX_SOCKET, |socket| {
            if socket.number(INODE) == inode {
                socket.set_bytes(NAME, &[path.as_os_str().as_bytes(), b"\0"].concat());
                socket.remove(FOLDER_OF_NAME);
                socket.remove(IS_DELETED);
            }
        })
    })
}

fn descriptor_tables(images: &Path) -> Result<Vec<Image>> {
    let names = fs::read_dir(images)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| name.starts_with("fdinfo-")).map(|name| Image::read(images, &name)).collect()
}

/// CRIU's number for the open file behind a descriptor. All who share that file have the same.
pub fn file_id(images: &Path, pid: i32, fd: RawFd) -> Result<u64> {
    let table = Image::read(images, &format!("ids-{pid}.img"))?.into_record().number(2);
    let descriptors = Image::read(images, &format!("fdinfo-{table}.img"))?.records;
    let found = descriptors.iter().find(|entry| entry.number(descriptor::NUMBER) == fd as u64);
    found.map(|entry| entry.number(descriptor::FILE)).with_context(|| format!("process {pid} has no descriptor {fd}"))
}

/// Has CRIU take the eventfd from its caller. Returns the name for its option `inherit-fd`.
pub fn inherit_eventfd(images: &Path, id: u64) -> Result<String> {
    const OWNER: u32 = 3;
    let name = format!("afloat-eventfd-{id}");
    Image::read(images, FILES)?.edit(|entry| {
        if entry.number(file::ID) == id {
            // Only a file with a name can be inherited.
            let mut named = Record::default();
            named.set_number(regular::ID, id);
            named.set_number(regular::FLAGS, libc::O_RDWR as u64);
            named.set_number(regular::POSITION, 0);
            named.set_child(regular::OWNER, &entry.child(file::EVENTFD).child(OWNER));
            named.set_bytes(regular::NAME, format!("/{name}").as_bytes());
            entry.remove(file::EVENTFD);
            entry.set_number(file::TYPE, file::TYPE_REGULAR);
            entry.set_child(file::REGULAR, &named);
        }
    })?;
    for table in descriptor_tables(images)? {
        table.edit(|entry| {
            if entry.number(descriptor::FILE) == id {
                entry.set_number(descriptor::TYPE, file::TYPE_REGULAR);
            }
        })?;
    }
    Ok(name)
}
