//! Connections within the job of which one end is only the kernel's. CRIU saves no socket that nobody has open.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    os::fd::AsFd,
    time::Duration,
};

use afloat_linux::{process::wait_until, procfs, sys};
use anyhow::{Result, ensure};
use nix::{libc, unistd::Pid};
use rustix::net::{RecvFlags, recv};

use super::{Descriptor, FrozenJob, obstacles::Obstacle};

const DRAINING: Duration = Duration::from_secs(1);
/// As `/proc/net/tcp` numbers them: ESTABLISHED, SYN_RECV and CLOSE_WAIT.
const BEFORE_ACCEPT: [u8; 3] = [1, 3, 8];
const BUFFER: (i32, i32) = (libc::SOL_SOCKET, libc::SO_RCVBUF);
const FORCED_BUFFER: (i32, i32) = (libc::SOL_SOCKET, libc::SO_RCVBUFFORCE);
const BUFFER_LOCKS: (i32, i32) = (libc::SOL_SOCKET, 72);
const WINDOW_CLAMP: (i32, i32) = (libc::IPPROTO_TCP, libc::TCP_WINDOW_CLAMP);

struct End {
    own: SocketAddr,
    peer: SocketAddr,
    state: u8,
    unacknowledged: u32,
    /// Zero if no process has it open.
    inode: u64,
}

/// The kernel prints an address as words in the machine's own byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |digits: &[u8]| Some(u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?.to_ne_bytes());
    let bytes = host.as_bytes().chunks(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let host = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from).or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some(SocketAddr::new(host.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn parse_end(line: &str) -> Option<End> {
    let [_, own, peer, state, queues, _, _, _, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(End {
        own: parse_address(own)?,
        peer: parse_address(peer)?,
        state: u8::from_str_radix(state, 16).ok()?,
        unacknowledged: u32::from_str_radix(queues.split_once(':')?.0, 16).ok()?,
        inode: inode.parse().ok()?,
    })
}

/// By their own and their peers' addresses.
fn ends(init: Pid) -> HashMap<(SocketAddr, SocketAddr), End> {
    let tables = procfs::read(init, "net/tcp") + &procfs::read(init, "net/tcp6");
    tables.lines().filter_map(parse_end).map(|end| ((end.own, end.peer), end)).collect()
}

/// Makes room at the receiver for all that a closed sender still has.
fn drain(init: Pid, sender: &End, receiver: &Descriptor) -> Result<bool> {
    let socket = receiver.borrow()?;
    let option = |name| sys::socket_option(socket.as_fd(), name);
    let set = |name, value| sys::set_socket_option(socket.as_fd(), name, value);
    let buffer = option(BUFFER)?;
    let locks = option(BUFFER_LOCKS)?;
    let roomy = buffer.saturating_add(sender.unacknowledged.saturating_mul(2).try_into().unwrap_or(i32::MAX));
    set(FORCED_BUFFER, roomy)?;
    set(WINDOW_CLAMP, roomy)?;
    let drained = wait_until(DRAINING, || {
        // Any read has the receiver announce its room.
        let _ = recv(&socket, &mut [0u8; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        Ok(ends(init).get(&(sender.own, sender.peer)).is_none_or(|end| end.unacknowledged == 0))
    });
    // The kernel doubles what it is given.
    set(FORCED_BUFFER, buffer / 2)?;
    set(BUFFER_LOCKS, locks)?;
    drained
}

/// Visitors to the published port are outside the job, though the keeper connects for them from within.
pub fn settle(job: &FrozenJob, published_port: Option<u16>) -> Result<()> {
    let sockets: HashMap<u64, &Descriptor> = job.sockets().filter_map(|it| Some((it.socket_inode()?, it))).collect();
    if sockets.is_empty() {
        return Ok(());
    }
    let init = job.init()?;
    let all = ends(init);
    for end in all.values().filter(|end| end.inode == 0) {
        let Some(peer) = all.get(&(end.peer, end.own)) else { continue };
        let port = end.own.port();
        if BEFORE_ACCEPT.contains(&end.state) {
            let is_within = sockets.contains_key(&peer.inode) || (peer.inode == 0 && Some(port) != published_port);
            ensure!(!is_within, Obstacle(format!("a connection to its own TCP port {port} has not been accepted yet")));
        } else if let Some(receiver) = sockets.get(&peer.inode).filter(|_| end.unacknowledged > 0) {
            let stuck = || Obstacle(format!("a closed TCP socket on its port {port} still has data to send"));
            ensure!(drain(init, end, receiver)?, stuck());
        }
    }
    Ok(())
}
