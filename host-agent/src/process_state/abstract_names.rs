//! The abstract names of connected Unix sockets, such as those that the kernel chooses. CRIU binds no connected socket.

use std::collections::HashMap;

use anyhow::Result;
use rustix::net::{SocketAddrUnix, SocketType, bind, getpeername, getsockname, sockopt::socket_type};
use serde::{Deserialize, Serialize};

use super::{FrozenJob, descriptors::Place};

#[derive(Serialize, Deserialize)]
pub struct AbstractName {
    place: Place,
    #[serde(with = "hex")]
    name: Vec<u8>,
}

/// An accepted socket shares its name with the listener, and no call could give it that.
pub fn note(job: &FrozenJob) -> Result<Vec<AbstractName>> {
    let mut holders: HashMap<Vec<u8>, Vec<Option<Place>>> = HashMap::new();
    for descriptor in job.sockets() {
        let socket = descriptor.borrow()?;
        let address = getsockname(&socket).ok().and_then(|address| SocketAddrUnix::try_from(address).ok());
        if let Some(name) = address.as_ref().and_then(SocketAddrUnix::abstract_name) {
            let loses_it = socket_type(&socket)? != SocketType::DGRAM && getpeername(&socket).is_ok();
            holders.entry(name.into()).or_default().push(loses_it.then_some(descriptor.place));
        }
    }
    let only_holder = |(name, places): (Vec<u8>, Vec<Option<Place>>)| match places[..] {
        [Some(place)] if !name.is_empty() => Some(AbstractName { place, name }),
        _ => None,
    };
    Ok(holders.into_iter().filter_map(only_holder).collect())
}

impl AbstractName {
    pub fn restore(&self, job: &FrozenJob) -> Result<()> {
        let socket = job.borrow(self.place)?;
        let address = SocketAddrUnix::new_abstract_name(&self.name)?;
        if getsockname(&socket)? != address.clone().into() {
            bind(socket, &address)?;
        }
        Ok(())
    }
}
