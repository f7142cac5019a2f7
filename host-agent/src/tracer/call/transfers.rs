//! The calls that block until they have moved all their bytes, and come back short only when they are interrupted.

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::unix::fs::{FileTypeExt, MetadataExt},
};

use afloat_linux::procfs::borrow_descriptor;
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    libc,
    sys::stat::major,
};
use rustix::net::{SocketType, sockopt::socket_type};

use super::{Call, Patch};
use crate::tracer::thread::Thread;

/// The kernel moves no more in one call.
const LONGEST: u64 = 0x7fff_f000;
/// That of `/dev/zero` and `/dev/urandom`.
const MEMORY_DEVICES: u64 = 1;
/// In `msghdr`: where the pointer to the vectors and their count are, and the length of the control data.
const VECTORS_IN_MESSAGE: u64 = 16;
const CONTROL_LEN_IN_MESSAGE: u64 = 40;

enum Buffers {
    /// The position of its pointer among the arguments. Its length comes next.
    One(usize),
    Vectors,
    Message,
}

fn buffers_of(call: &Call) -> Option<Buffers> {
    let has_flag = |position: usize, flag: i32| call.arguments[position] as i32 & flag != 0;
    match call.number {
        libc::SYS_read | libc::SYS_write => Some(Buffers::One(1)),
        libc::SYS_sendto if !has_flag(3, libc::MSG_DONTWAIT) => Some(Buffers::One(1)),
        libc::SYS_recvfrom if has_flag(3, libc::MSG_WAITALL) && !has_flag(3, libc::MSG_DONTWAIT | libc::MSG_PEEK) => {
            Some(Buffers::One(1))
        }
        libc::SYS_getrandom => Some(Buffers::One(0)),
        libc::SYS_writev => Some(Buffers::Vectors),
        libc::SYS_sendmsg if !has_flag(2, libc::MSG_DONTWAIT) => Some(Buffers::Message),
        _ => None,
    }
}

/// The address of the `iovec`s, and each one's pointer and length.
fn vectors(call: &Call, thread: &Thread, buffers: &Buffers) -> io::Result<(u64, Vec<[u64; 2]>)> {
    let place = match buffers {
        Buffers::Message => thread.read_words(call.arguments[1] + VECTORS_IN_MESSAGE, 2)?,
        _ => call.arguments[1..3].into(),
    };
    let count = place[1].min(libc::UIO_MAXIOV as u64) as usize;
    Ok((place[0], thread.read_words(place[0], 2 * count)?.as_chunks().0.into()))
}

fn would_move_all(call: &Call, thread: &Thread) -> io::Result<bool> {
    if call.number == libc::SYS_getrandom {
        return Ok(true);
    }
    let file = File::from(borrow_descriptor(thread.process, call.arguments[0] as i32)?);
    let metadata = file.metadata()?;
    let kind = metadata.file_type();
    let is_endless = kind.is_char_device() && major(metadata.rdev()) == MEMORY_DEVICES;
    if call.number == libc::SYS_read {
        return Ok(is_endless);
    }
    let is_stream = kind.is_fifo() || file.is_terminal() || socket_type(&file) == Ok(SocketType::STREAM);
    Ok(is_stream && fcntl(&file, FcntlArg::F_GETFL)? & OFlag::O_NONBLOCK.bits() == 0)
}

pub fn is_cut_short(call: &Call, thread: &Thread, transferred: u64) -> bool {
    let whole = match buffers_of(call) {
        None => 0,
        Some(Buffers::One(position)) => call.arguments[position + 1],
        Some(several) => vectors(call, thread, &several)
            .map_or(0, |(_, all)| all.iter().fold(0, |sum: u64, [_, len]| sum.saturating_add(*len))),
    };
    transferred < whole.min(LONGEST) && would_move_all(call, thread).unwrap_or(false)
}

pub fn skip_what_is_done(call: &Call, thread: &Thread, patch: &mut Patch) -> io::Result<()> {
    let buffers = buffers_of(call).ok_or(io::ErrorKind::InvalidInput)?;
    if let Buffers::One(position) = buffers {
        patch.arguments[position] += call.transferred;
        patch.arguments[position + 1] -= call.transferred;
        return Ok(());
    }
    let (address, all) = vectors(call, thread, &buffers)?;
    let mut done = call.transferred;
    let mut first = 0;
    while let Some(rest) = all.get(first).and_then(|[_, len]| done.checked_sub(*len)) {
        done = rest;
        first += 1;
    }
    let [pointer, len] = all.get(first).ok_or(io::ErrorKind::InvalidInput)?;
    let remaining = [address + (first * size_of::<libc::iovec>()) as u64, (all.len() - first) as u64];
    patch.overwrite(thread, remaining[0], &[pointer + done, len - done])?;
    if let Buffers::Message = buffers {
        patch.overwrite(thread, call.arguments[1] + VECTORS_IN_MESSAGE, &remaining)?;
        // The control data went with the first bytes.
        return patch.overwrite(thread, call.arguments[1] + CONTROL_LEN_IN_MESSAGE, &[0]);
    }
    patch.arguments[1..3].copy_from_slice(&remaining);
    Ok(())
}
