//! A network namespace for each job, with a way out and no way to its host but for the relay, to other jobs or to the metadata service.

use std::{fs, net::Ipv4Addr, path::PathBuf};

use afloat_linux::{
    links,
    namespace::Network,
    process::{nft, run},
    tools,
};
use afloat_model::{
    group::{RANK_NETWORK, VXLAN_PORT},
    protocol::{RELAY, TASK_GATEWAY, TASK_NETWORK},
};
use anyhow::{Context, Result};

const LINK_PREFIX: &str = "afloat";
const INNER_LINK: &str = "eth0";

/// A job that could send VXLAN packets of its own could get into another job's network.
pub fn prepare_host() -> Result<()> {
    fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
    // So that the relay can listen there while the host has no job.
    links::add_address("lo", TASK_GATEWAY)?;
    let relay = format!("ip daddr {} tcp dport {}", RELAY.ip(), RELAY.port());
    nft(&format!(
        r#"table inet afloat
        delete table inet afloat
        table inet afloat {{
            chain input {{
                type filter hook input priority -10;
                iifname "{LINK_PREFIX}*" {relay} accept
                iifname != "lo" {relay} reject
                iifname "{LINK_PREFIX}*" reject
            }}
            chain forward {{
                type filter hook forward priority -10;
                iifname "{LINK_PREFIX}*" meta nfproto ipv6 reject
                iifname "{LINK_PREFIX}*" ip daddr 169.254.0.0/16 reject
                iifname "{LINK_PREFIX}*" udp dport {VXLAN_PORT} reject
                iifname "{LINK_PREFIX}*" ip daddr {RANK_NETWORK} reject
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

/// Brings up one end of the pair.
fn connect(link: &str, own: Ipv4Addr, peer: Ipv4Addr) -> Result<()> {
    // The link carries no IPv6, and a kernel may have none.
    let _ = fs::write(format!("/proc/sys/net/ipv6/conf/{link}/disable_ipv6"), "1");
    links::add_address(link, own)?;
    links::raise(link)?;
    links::set_route_to(link, peer)
}

/// Made here and not by runc, because CRIU needs its links to be up before it restores connections.
pub struct JobNetwork {
    network: Network,
    address: Ipv4Addr,
}

impl JobNetwork {
    pub fn create(address: Ipv4Addr) -> Result<Self> {
        let network = Network::create()?;
        network.run(|| links::raise("lo"))?;
        Ok(Self { network, address })
    }

    /// Links it to the caller's network namespace.
    pub(super) fn plug_in(&self) -> Result<()> {
        // Random, since an earlier attempt's link can take a moment to go.
        let link = format!("{LINK_PREFIX}{:08x}", rand::random::<u32>());
        links::add_pair(&link, INNER_LINK, &self.network).context("cannot make the job's link")?;
        connect(&link, TASK_GATEWAY, self.address)?;
        self.run(|| {
            connect(INNER_LINK, self.address, TASK_GATEWAY)?;
            links::set_default_route(INNER_LINK, TASK_GATEWAY)
        })
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.network.run(work)
    }

    pub fn namespace(&self) -> Result<Network> {
        self.network.try_clone()
    }

    pub fn path(&self) -> PathBuf {
        self.network.path()
    }

    /// A restored connection to the outside has lost its peer. This gives the job an error where it would hang.
    /// Returns the peers' addresses.
    pub fn break_outside_connections(&self) -> Result<Vec<String>> {
        let outside =
            format!("not dst 127.0.0.0/8 and not dst [::1] and not dst {} and not dst {RANK_NETWORK}", self.address);
        let mut ss = tools::command("ss")?;
        ss.args(["--kill", "--tcp", "--numeric", "--no-header", "state", "connected"]).args(outside.split(' '));
        let broken = self.run(|| run(&mut ss))?;
        Ok(broken.lines().filter_map(|line| line.split_whitespace().next_back()).map(String::from).collect())
    }
}
