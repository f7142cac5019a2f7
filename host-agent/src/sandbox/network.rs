//! A network namespace for each job, with a way out and no way to its host, to other jobs or to the metadata service.

use std::{fs, net::Ipv4Addr, path::PathBuf};

use afloat_linux::{
    namespace::Network,
    process::{ip, nft, run},
    tools,
};
use afloat_model::protocol::{TASK_GATEWAY, TASK_NETWORK};
use anyhow::Result;

const LINK_PREFIX: &str = "afloat";

pub fn prepare_host() -> Result<()> {
    fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
    nft(&format!(
        r#"table inet afloat
        delete table inet afloat
        table inet afloat {{
            chain input {{
                type filter hook input priority -10;
                iifname "{LINK_PREFIX}*" reject
            }}
            chain forward {{
                type filter hook forward priority -10;
                iifname "{LINK_PREFIX}*" meta nfproto ipv6 reject
                iifname "{LINK_PREFIX}*" ip daddr 169.254.0.0/16 reject
                iifname "{LINK_PREFIX}*" oifname "{LINK_PREFIX}*" reject
                oifname "{LINK_PREFIX}*" ct state new reject
            }}
            chain postrouting {{
                type nat hook postrouting priority 100;
                iifname "{LINK_PREFIX}*" ip saddr {TASK_NETWORK} masquerade
            }}
        }}"#
    ))
}

/// Made here and not by runc, because CRIU needs its links to be up before it restores connections.
pub struct JobNetwork {
    network: Network,
    address: Ipv4Addr,
}

impl JobNetwork {
    pub fn create(address: Ipv4Addr) -> Result<Self> {
        let network = Network::create()?;
        // Random, since an earlier attempt's link can take a moment to go.
        let link = format!("{LINK_PREFIX}{:08x}", rand::random::<u32>());
        ip(&format!(
            "link add {link} up type veth peer name eth0 netns {peer}
             address add {TASK_GATEWAY}/32 dev {link}
             route replace {address}/32 dev {link}\n",
            peer = network.path().display()
        ))?;
        network.run(|| {
            ip(&format!(
                "link set lo up
                 address add {address} peer {TASK_GATEWAY} dev eth0
                 link set eth0 up
                 route add default via {TASK_GATEWAY}\n"
            ))
        })?;
        Ok(Self { network, address })
    }

    pub fn path(&self) -> PathBuf {
        self.network.path()
    }

    /// A restored connection to the outside has lost its peer. This gives the job an error where it would hang.
    pub fn break_outside_connections(&self) -> Result<()> {
        let outside = format!("not dst 127.0.0.0/8 and not dst [::1] and not dst {}", self.address);
        let mut ss = tools::command("ss")?;
        ss.args(["--kill", "--tcp", "--numeric", "state", "connected"]).args(outside.split(' '));
        self.network.run(|| run(&mut ss).map(drop))
    }
}
