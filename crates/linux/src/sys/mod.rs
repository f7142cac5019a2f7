//! System calls that have no safe wrapper. Each function here is safe to call with any arguments.

pub mod ptrace;

use std::{
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use nix::{
    errno::Errno,
    sys::socket::{ControlMessageOwned, MsgFlags, recvmsg},
};

/// # Safety
/// `request` must read or write no more than `argument`, and the memory that it names.
unsafe fn ioctl<T>(fd: BorrowedFd<'_>, request: libc::Ioctl, argument: *mut T) -> io::Result<i32> {
    // SAFETY: the caller's promise.
    let result = unsafe { libc::ioctl(fd.as_raw_fd(), request, argument) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub(crate) fn free_loop_number(control: BorrowedFd<'_>) -> io::Result<i32> {
    const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4c82;
    // SAFETY: the request takes no argument.
    unsafe { ioctl(control, LOOP_CTL_GET_FREE, std::ptr::null_mut::<()>()) }
}

pub(crate) fn add_loop(control: BorrowedFd<'_>, number: u32) -> io::Result<()> {
    const LOOP_CTL_ADD: libc::Ioctl = 0x4c80;
    // SAFETY: the request takes its argument as a number.
    unsafe { ioctl(control, LOOP_CTL_ADD, std::ptr::without_provenance_mut::<()>(number as usize)) }.map(drop)
}

pub(crate) fn remove_loop(control: BorrowedFd<'_>, number: u32) -> io::Result<()> {
    const LOOP_CTL_REMOVE: libc::Ioctl = 0x4c81;
    // SAFETY: the request takes its argument as a number.
    unsafe { ioctl(control, LOOP_CTL_REMOVE, std::ptr::without_provenance_mut::<()>(number as usize)) }.map(drop)
}

pub(crate) fn configure_loop(device: BorrowedFd<'_>, backing: BorrowedFd<'_>, flags: u32) -> io::Result<()> {
    const LOOP_CONFIGURE: libc::Ioctl = 0x4c0a;
    /// `struct loop_config`, with the fields that stay zero lumped together.
    #[repr(C, align(8))]
    struct Config {
        fd: u32,
        block_size: u32,
        before_flags: [u8; 52],
        flags: u32,
        after_flags: [u8; 240],
    }
    const _: () = assert!(size_of::<Config>() == 304);
    let fd = backing.as_raw_fd() as u32;
    let mut config = Config { fd, block_size: 4096, before_flags: [0; 52], flags, after_flags: [0; 240] };
    // SAFETY: the request reads one `loop_config`, whose size is asserted above.
    unsafe { ioctl(device, LOOP_CONFIGURE, &raw mut config) }.map(drop)
}

/// Stops a mounted ext4 at once, dropping whatever has not reached the disk, as a power cut does.
pub fn shut_down_file_system(inside: BorrowedFd<'_>) -> io::Result<()> {
    const FS_IOC_SHUTDOWN: libc::Ioctl = 0x8004_587d;
    let mut without_flushing: u32 = 2;
    // SAFETY: the request reads one u32.
    unsafe { ioctl(inside, FS_IOC_SHUTDOWN, &raw mut without_flushing) }.map(drop)
}

/// Writes all that a mounted ext4's journal holds to its place, and discards the journal's blocks.
pub fn empty_journal(inside: BorrowedFd<'_>) -> io::Result<()> {
    const EXT4_IOC_CHECKPOINT: libc::Ioctl = 0x4004_662b;
    let mut discard: u32 = 1;
    // SAFETY: the request reads one u32.
    unsafe { ioctl(inside, EXT4_IOC_CHECKPOINT, &raw mut discard) }.map(drop)
}

/// Returns how many bytes were placed, with the error that stopped it short.
pub(crate) fn userfault_copy(fd: BorrowedFd<'_>, address: u64, pages: &[u8]) -> (usize, io::Result<()>) {
    const UFFDIO_COPY: libc::Ioctl = 0xc028_aa03;
    let mut request: [i64; 5] = [address as i64, pages.as_ptr() as i64, pages.len() as i64, 0, 0];
    // SAFETY: the request has the layout of `uffdio_copy`. The kernel reads `pages`, and fills only missing pages.
    let result = unsafe { ioctl(fd, UFFDIO_COPY, &raw mut request) };
    (request[4].max(0) as usize, result.map(drop))
}

pub(crate) fn userfault_zero(fd: BorrowedFd<'_>, address: u64, len: u64) -> io::Result<()> {
    const UFFDIO_ZEROPAGE: libc::Ioctl = 0xc020_aa04;
    let mut request: [u64; 4] = [address, len, 0, 0];
    // SAFETY: the request has the layout of `uffdio_zeropage`, and fills only missing pages.
    unsafe { ioctl(fd, UFFDIO_ZEROPAGE, &raw mut request) }.map(drop)
}

pub(crate) fn userfault_wake(fd: BorrowedFd<'_>, address: u64, len: u64) -> io::Result<()> {
    const UFFDIO_WAKE: libc::Ioctl = 0x8010_aa02;
    let mut range: [u64; 2] = [address, len];
    // SAFETY: the request reads one `uffdio_range`.
    unsafe { ioctl(fd, UFFDIO_WAKE, &raw mut range) }.map(drop)
}

pub(crate) const USERFAULT_FORK: u8 = 0x13;

/// Reads one `uffd_msg`, and takes the descriptor that a fork's message brings.
pub(crate) fn userfault_read(fd: BorrowedFd<'_>) -> io::Result<([u8; 32], Option<OwnedFd>)> {
    let mut message = [0; 32];
    nix::unistd::read(fd, &mut message)?;
    let child = RawFd::from_ne_bytes([message[8], message[9], message[10], message[11]]);
    // SAFETY: reading a fork's message has just installed this descriptor, and nothing else knows of it.
    Ok((message, (message[0] == USERFAULT_FORK).then(|| unsafe { OwnedFd::from_raw_fd(child) })))
}

/// None if the peer has hung up.
pub fn receive_descriptor(socket: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
    let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd));
    let mut data = [io::IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    match message.cmsgs()?.next() {
        Some(ControlMessageOwned::ScmRights(fds)) if fds.len() == 1 => {
            // SAFETY: the kernel has just installed this descriptor, and nothing else knows of it.
            Ok(Some(unsafe { OwnedFd::from_raw_fd(fds[0]) }))
        }
        None if message.bytes == 0 => Ok(None),
        _ => Err(io::Error::other("the message holds no descriptor")),
    }
}

/// Makes the command start as `user`, in a mount namespace where `folder` is at `/tmp`.
/// The user then needs no access to the folders above it.
pub fn run_as_user_in(command: &mut Command, user: &nix::unistd::User, folder: &std::path::Path) -> io::Result<()> {
    use nix::{
        mount::{MsFlags, mount},
        sched::{CloneFlags, unshare},
        unistd::{chdir, setgid, setgroups, setuid},
    };
    let folder = std::ffi::CString::new(folder.as_os_str().as_encoded_bytes())?;
    let (uid, gid) = (user.uid, user.gid);
    let none = None::<&std::ffi::CStr>;
    let enter = move || {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(none, c"/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)?;
        mount(Some(folder.as_c_str()), c"/tmp", none, MsFlags::MS_BIND, none)?;
        chdir(c"/tmp")?;
        setgroups(&[])?;
        setgid(gid)?;
        Ok(setuid(uid)?)
    };
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// Sets how many expirations a timerfd has unread.
pub fn set_timer_ticks(timer: BorrowedFd<'_>, mut ticks: u64) -> io::Result<()> {
    const TFD_IOC_SET_TICKS: libc::Ioctl = 0x4008_5400;
    // SAFETY: the request reads one u64.
    unsafe { ioctl(timer, TFD_IOC_SET_TICKS, &raw mut ticks) }.map(drop)
}

/// The file to which a Unix socket is bound, whatever its name is by now.
pub fn file_of_socket(socket: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    const SIOCUNIXFILE: libc::Ioctl = 0x89e0;
    // SAFETY: the request takes no argument.
    let file = unsafe { ioctl(socket, SIOCUNIXFILE, std::ptr::null_mut::<()>()) }?;
    // SAFETY: the kernel has just installed this descriptor, and nothing else knows of it.
    Ok(unsafe { OwnedFd::from_raw_fd(file) })
}

/// A socket option that is one int, by its level and its name.
pub fn socket_option(socket: BorrowedFd<'_>, (level, name): (i32, i32)) -> io::Result<i32> {
    let mut value = 0i32;
    let mut len = size_of::<i32>() as libc::socklen_t;
    // SAFETY: the call writes `len` bytes at most.
    Errno::result(unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut value).cast(), &raw mut len) })?;
    Ok(value)
}

pub fn set_socket_option(socket: BorrowedFd<'_>, (level, name): (i32, i32), value: i32) -> io::Result<()> {
    let len = size_of::<i32>() as libc::socklen_t;
    // SAFETY: the call reads `len` bytes at most.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), len) };
    Ok(Errno::result(result).map(drop)?)
}

const IOPRIO_WHO_PROCESS: i32 = 1;

pub fn io_priority(thread: nix::unistd::Pid) -> io::Result<i32> {
    // SAFETY: the call takes only numbers.
    Ok(Errno::result(unsafe { libc::syscall(libc::SYS_ioprio_get, IOPRIO_WHO_PROCESS, thread.as_raw()) })? as i32)
}

pub fn set_io_priority(thread: nix::unistd::Pid, priority: i32) -> io::Result<()> {
    // SAFETY: the call takes only numbers.
    let result = unsafe { libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, thread.as_raw(), priority) };
    Ok(Errno::result(result).map(drop)?)
}

/// Has a System V segment go once nobody has it attached.
pub fn mark_segment_removed(id: i32) -> io::Result<()> {
    // SAFETY: this command ignores the pointer.
    Ok(Errno::result(unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) }).map(drop)?)
}

/// Lets the command inherit these descriptors, under the numbers that they have here.
pub fn pass_on(command: &mut Command, descriptors: Vec<OwnedFd>) {
    use nix::fcntl::{FcntlArg, FdFlag, fcntl};
    let keep_open =
        move || Ok(descriptors.iter().try_for_each(|fd| fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty())).map(drop))?);
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(keep_open) };
}

/// Keeps whatever this process has inherited, beyond its standard streams, from passing on to its children.
pub fn withhold_inherited_descriptors() -> io::Result<()> {
    // SAFETY: the call takes only numbers, and closes nothing before an exec.
    let result = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Ok(Errno::result(result).map(drop)?)
}
