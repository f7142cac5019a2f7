//! Unread datagrams. CRIU drops those of UDP, and forgets who sent those of a named Unix socket. So each is sent again,
//! through the socket that first sent it.

use std::{
    io::IoSliceMut,
    net::{SocketAddr, UdpSocket},
    os::fd::{AsFd, OwnedFd},
};

use afloat_linux::sys;
use anyhow::{Context, Result, ensure};
use nix::{
    libc,
    poll::{PollFd, PollFlags, poll},
};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvFlags, ReturnFlags, SendFlags, SocketAddrAny, SocketAddrUnix, SocketType,
    getpeername, getsockname, recv, recvmsg, send, sendto, socket, sockopt::socket_type,
};
use serde::{Deserialize, Serialize};

use super::{FrozenJob, descriptors::Place, obstacles::Obstacle};
use crate::sandbox::{JobNetwork, name_of};

const PEEK_OFFSET: (i32, i32) = (libc::SOL_SOCKET, libc::SO_PEEK_OFF);

/// A datagram, after its source.
type Peeked = (Option<SocketAddrAny>, Vec<u8>);

#[derive(Serialize, Deserialize)]
pub struct Queue {
    receiver: Place,
    datagrams: Vec<Datagram>,
}

#[derive(Serialize, Deserialize)]
struct Datagram {
    /// None if no process of the job has that socket open.
    sender: Option<Place>,
    /// For UDP.
    source: Option<SocketAddr>,
    #[serde(with = "hex")]
    bytes: Vec<u8>,
}

struct Socket {
    place: Place,
    file: OwnedFd,
    address: SocketAddrAny,
}

fn internet(address: &SocketAddrAny) -> Option<SocketAddr> {
    SocketAddr::try_from(address.clone()).ok().map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()))
}

fn has_unix_name(address: &SocketAddrAny) -> bool {
    SocketAddrUnix::try_from(address.clone()).is_ok_and(|it| !it.is_unnamed())
}

impl Socket {
    fn sends_as(&self, source: &SocketAddrAny) -> bool {
        match internet(&self.address).zip(internet(source)) {
            Some((own, source)) => {
                own.port() == source.port() && (own.ip() == source.ip() || own.ip().is_unspecified())
            }
            None => self.address == *source,
        }
    }

    /// None if a Unix one brings more than bytes, which only CRIU can save.
    fn peek_all(&self) -> Result<Option<Vec<Peeked>>> {
        let own_offset = sys::socket_option(self.file.as_fd(), PEEK_OFFSET)?;
        sys::set_socket_option(self.file.as_fd(), PEEK_OFFSET, 0)?;
        let mut buffer = vec![0; 1 << 20];
        let mut found = Vec::new();
        let mut is_plain = true;
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        while let Ok(message) =
            recvmsg(&self.file, &mut [IoSliceMut::new(&mut buffer)], &mut RecvAncillaryBuffer::default(), flags)
        {
            is_plain &= !message.flags.intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC);
            found.push((message.address, buffer[..message.bytes].to_vec()));
        }
        sys::set_socket_option(self.file.as_fd(), PEEK_OFFSET, own_offset)?;
        Ok((is_plain || internet(&self.address).is_some()).then_some(found))
    }

    /// A read would take a pending error away from the job, so this looks first.
    fn has_unread(&self) -> bool {
        let or_shut_down = PollFlags::POLLIN | PollFlags::from_bits_retain(libc::POLLRDHUP);
        let mut watched = [PollFd::new(self.file.as_fd(), or_shut_down)];
        poll(&mut watched, 0u8).is_ok() && watched[0].revents() == Some(PollFlags::POLLIN)
    }

    fn is_connected_unix(&self) -> bool {
        internet(&self.address).is_none() && getpeername(&self.file).is_ok()
    }

    /// None where CRIU's copies will do.
    fn queue(&self, all: &[Self]) -> Result<Option<Queue>> {
        let mut datagrams = Vec::new();
        for (source, bytes) in self.peek_all()?.unwrap_or_default() {
            let mut senders = all.iter().filter(|it| source.as_ref().is_some_and(|source| it.sends_as(source)));
            let sender = senders.next().map(|it| it.place);
            let is_named = source.as_ref().is_some_and(has_unix_name);
            if self.is_connected_unix() && (!is_named || sender.is_none() || senders.next().is_some()) {
                return Ok(None);
            }
            let closed = || Obstacle("a Unix socket has an unread datagram from a named socket that is closed".into());
            ensure!(sender.is_some() || !is_named, closed());
            datagrams.push(Datagram { sender, source: source.as_ref().and_then(internet), bytes });
        }
        let has_senders = datagrams.iter().any(|datagram| datagram.sender.is_some() || datagram.source.is_some());
        Ok(has_senders.then_some(Queue { receiver: self.place, datagrams }))
    }
}

pub fn note(job: &FrozenJob) -> Result<Vec<Queue>> {
    let mut sockets = Vec::new();
    for descriptor in job.sockets() {
        let file = descriptor.borrow()?;
        if matches!(socket_type(&file), Ok(SocketType::DGRAM | SocketType::SEQPACKET)) {
            sockets.push(Socket { place: descriptor.place, address: getsockname(&file)?, file });
        }
    }
    let is_unix_or_udp =
        |it: &&Socket| internet(&it.address).is_some() || it.address.address_family() == AddressFamily::UNIX;
    let receivers = sockets.iter().filter(is_unix_or_udp).filter(|socket| socket.has_unread());
    receivers.filter_map(|receiver| receiver.queue(&sockets).transpose()).collect()
}

impl Queue {
    pub fn restore(&self, job: &FrozenJob, network: &JobNetwork) -> Result<()> {
        let receiver = job.borrow(self.receiver)?;
        let address = getsockname(&receiver)?;
        let send_all = || match internet(&address) {
            Some(address) => self.send_over_udp(job, address),
            None => self.send_to_unix(job, &receiver, address.clone().try_into()?),
        };
        network.run(send_all).context("cannot restore unread datagrams")
    }

    fn send_over_udp(&self, job: &FrozenJob, receiver: SocketAddr) -> Result<()> {
        for datagram in &self.datagrams {
            let source = datagram.source.context("a datagram has no source")?;
            let sender = match (datagram.sender, UdpSocket::bind(source)) {
                (Some(place), _) => job.borrow(place)?,
                (None, Ok(stand_in)) => stand_in.into(),
                // It came from outside, where a float may lose datagrams as any network does.
                (None, Err(_)) => continue,
            };
            let host = if receiver.ip().is_unspecified() { source.ip() } else { receiver.ip() };
            sendto(sender, &datagram.bytes, SendFlags::DONTWAIT, &SocketAddr::new(host, receiver.port()))?;
        }
        Ok(())
    }

    fn send_to_unix(&self, job: &FrozenJob, receiver: &OwnedFd, name: SocketAddrUnix) -> Result<()> {
        // CRIU's own copies have no senders.
        while recv(receiver, &mut [0u8; 1], RecvFlags::DONTWAIT).is_ok() {}
        // Its path means something else to us than to the job.
        let file = sys::file_of_socket(receiver.as_fd()).ok();
        let address = file.as_ref().map_or(Ok(name), |file| SocketAddrUnix::new(name_of(file)))?;
        for datagram in &self.datagrams {
            let sender = match datagram.sender {
                Some(place) => job.borrow(place)?,
                None => socket(AddressFamily::UNIX, SocketType::DGRAM, None)?,
            };
            if getpeername(receiver).is_ok() && getpeername(&sender).is_ok() {
                send(sender, &datagram.bytes, SendFlags::DONTWAIT)?;
            } else {
                sendto(sender, &datagram.bytes, SendFlags::DONTWAIT, &address)?;
            }
        }
        Ok(())
    }
}
