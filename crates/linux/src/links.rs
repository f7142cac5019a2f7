//! Links, addresses and routes through netlink, where starting `ip` would take too long.

use std::{net::Ipv4Addr, os::fd::AsRawFd};

use anyhow::{Result, bail};
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REPLACE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    address::{AddressAttribute, AddressMessage},
    link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
    route::{RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType},
};
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};
use nix::net::if_::if_nametoindex;

use crate::namespace::Network;

/// In the calling thread's network namespace.
fn request(message: RouteNetlinkMessage, flags: u16) -> Result<()> {
    let mut request = NetlinkMessage::from(message);
    request.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    request.finalize();
    let (socket, mut bytes) = (Socket::new(NETLINK_ROUTE)?, vec![0; request.buffer_len()]);
    request.serialize(&mut bytes);
    socket.send(&bytes, 0)?;
    match NetlinkMessage::<RouteNetlinkMessage>::deserialize(&socket.recv_from_full()?.0)?.payload {
        NetlinkPayload::Error(reply) if reply.code.is_some() => bail!(reply.to_io()),
        _ => Ok(()),
    }
}

fn link(name: &str, more: impl IntoIterator<Item = LinkAttribute>) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.extend([LinkAttribute::IfName(name.into())].into_iter().chain(more));
    link
}

pub fn add_pair(name: &str, peer: &str, peers_network: &Network) -> Result<()> {
    let peer = InfoVeth::Peer(link(peer, [LinkAttribute::NetNsFd(peers_network.as_raw_fd())]));
    let info = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(InfoData::Veth(peer))]);
    request(RouteNetlinkMessage::NewLink(link(name, [info])), NLM_F_CREATE)
}

pub fn raise(name: &str) -> Result<()> {
    let mut link = link(name, []);
    (link.header.flags, link.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
    request(RouteNetlinkMessage::SetLink(link), 0)
}

pub fn add_address(link: &str, address: Ipv4Addr) -> Result<()> {
    let mut message = AddressMessage::default();
    let header = &mut message.header;
    (header.family, header.prefix_len, header.index) = (AddressFamily::Inet, 32, if_nametoindex(link)?);
    message.attributes.push(AddressAttribute::Local(address.into()));
    request(RouteNetlinkMessage::NewAddress(message), NLM_F_CREATE | NLM_F_REPLACE)
}

fn set_route(link: &str, prefix: u8, scope: RouteScope, attribute: RouteAttribute) -> Result<()> {
    let mut route = RouteMessage::default();
    route.header = RouteHeader {
        address_family: AddressFamily::Inet,
        destination_prefix_length: prefix,
        table: RouteHeader::RT_TABLE_MAIN,
        protocol: RouteProtocol::Static,
        scope,
        kind: RouteType::Unicast,
        ..RouteHeader::default()
    };
    route.attributes.extend([attribute, RouteAttribute::Oif(if_nametoindex(link)?)]);
    request(RouteNetlinkMessage::NewRoute(route), NLM_F_CREATE | NLM_F_REPLACE)
}

pub fn set_route_to(link: &str, peer: Ipv4Addr) -> Result<()> {
    set_route(link, 32, RouteScope::Link, RouteAttribute::Destination(peer.into()))
}

pub fn set_default_route(link: &str, gateway: Ipv4Addr) -> Result<()> {
    set_route(link, 0, RouteScope::Universe, RouteAttribute::Gateway(gateway.into()))
}
