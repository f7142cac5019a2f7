//! What a rank finds in its sandbox to reach the others: names, variables, a host file and a remote shell.

use std::{fs, io::Write, os::unix::fs::PermissionsExt};

use afloat_linux::tools;
use afloat_model::group::{rank_address, rank_name};
use anyhow::Result;

use super::{
    confined::{Confined, ROOT},
    mesh::LINK,
};

pub const TOOLS: &str = "/.afloat/bin";
const HOST_FILE: &str = "/.afloat/hosts";
const TORCH_PORT: &str = "29500";

pub fn hosts_lines(nodes: u32) -> String {
    (0..nodes).map(|rank| format!("{} {}\n", rank_address(rank), rank_name(rank))).collect()
}

/// For torchrun, Open MPI and MPICH. The job's own settings go on top.
pub fn variables(rank: u32, nodes: u32) -> Vec<(String, String)> {
    let (shell, first, names) =
        (format!("{TOOLS}/afloat-rsh"), rank_name(0), (0..nodes).map(rank_name).collect::<Vec<_>>());
    let settings: [(&str, &str); 12] = [
        ("AFLOAT_RANK PET_NODE_RANK", &rank.to_string()),
        ("AFLOAT_NODES PET_NNODES", &nodes.to_string()),
        ("AFLOAT_HOSTS", &names.join(",")),
        ("AFLOAT_HOST_FILE OMPI_MCA_orte_default_hostfile PRTE_MCA_prte_default_hostfile HYDRA_HOST_FILE", HOST_FILE),
        ("MASTER_ADDR PET_MASTER_ADDR", &first),
        ("MASTER_PORT PET_MASTER_PORT", TORCH_PORT),
        ("GLOO_SOCKET_IFNAME NCCL_SOCKET_IFNAME UCX_NET_DEVICES HYDRA_IFACE", LINK),
        ("OMPI_MCA_btl_tcp_if_include OMPI_MCA_oob_tcp_if_include PRTE_MCA_prte_if_include", LINK),
        ("OMPI_MCA_plm_rsh_agent PRTE_MCA_plm_ssh_agent HYDRA_LAUNCHER_EXEC", &shell),
        ("HYDRA_LAUNCHER", "rsh"),
        ("OMPI_ALLOW_RUN_AS_ROOT OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        // The next host may number its cores in another way.
        ("OMPI_MCA_hwloc_base_binding_policy PRTE_MCA_hwloc_default_binding_policy", "none"),
    ];
    settings.iter().flat_map(|(names, value)| names.split(' ').map(|name| (name.into(), (*value).into()))).collect()
}

/// They rest on a static busybox, and so work in any image.
pub fn lay_out(root: &Confined, nodes: u32) -> Result<()> {
    let hosts: String = (0..nodes).map(|rank| rank_name(rank) + "\n").collect();
    let files: [(String, &[u8]); 4] = [
        (HOST_FILE.into(), hosts.as_bytes()),
        ("/.afloat/busybox".into(), &fs::read(tools::find("busybox")?)?),
        (format!("{TOOLS}/afloat-rsh"), include_bytes!("rank_tools/afloat-rsh")),
        (format!("{TOOLS}/afloat-lead"), include_bytes!("rank_tools/afloat-lead")),
    ];
    files.into_iter().try_for_each(|(path, content)| {
        let mut file = root.create(path.as_ref(), ROOT)?;
        file.write_all(content)?;
        Ok(file.set_permissions(PermissionsExt::from_mode(0o755))?)
    })
}
