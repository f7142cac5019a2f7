//! The running part of an instance: its namespaces, cgroup and disk.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    path::Path,
    process::{Child, Command, Stdio},
};

use afloat_linux::{
    cgroup::KILL_LIMIT,
    files::{remove_tree, write_json},
    namespace::{bind, isolate_mounts, isolate_network, on_own_thread},
    nvidia,
    process::detach,
};
use afloat_model::{
    protocol::BootConfig,
    units::{MIB, Span},
};
use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};

use crate::{INSTANCE_SUBCOMMAND, cloud::Cloud, instance::Instance, router::NAME_SERVER};

/// Memory beyond the job's, for the agent and CRIU.
const SYSTEM_MEMORY: u64 = 768 * MIB;

pub struct Machine {
    pub init: Child,
}

/// Sockets on the instance's loopback, which the cloud serves from outside. Jobs have a loopback of their own.
pub struct Listeners {
    pub metadata: TcpListener,
    pub opcenter: TcpListener,
    pub restore_gate: TcpListener,
    pub forwarded: Vec<(u16, TcpListener)>,
}

impl Listeners {
    fn bind(forwarded: &[u16]) -> Result<Self> {
        let listen = |port: u16| -> Result<TcpListener> {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
            listener.set_nonblocking(true)?;
            Ok(listener)
        };
        let forwarded = forwarded.iter().map(|port| Ok((*port, listen(*port)?))).collect::<Result<_>>()?;
        Ok(Self { forwarded, metadata: listen(0)?, opcenter: listen(0)?, restore_gate: listen(0)? })
    }
}

impl Machine {
    pub fn boot(cloud: &Cloud, instance: &Instance) -> Result<(Self, Listeners)> {
        let folder = &instance.folder;
        instance.cgroup.create()?;
        instance.cgroup.limit_memory(instance.offering.memory.0 + SYSTEM_MEMORY)?;
        on_own_thread(|| {
            isolate_network()?;
            cloud.router.connect(instance.port)?;
            let listeners = Listeners::bind(&instance.access.loopback_ports)?;
            let config = BootConfig {
                opcenter_url: format!("http://{}", listeners.opcenter.local_addr()?),
                opcenter_authority: None,
                host_id: instance.request.host_id.clone(),
                join_token: instance.request.join_token.clone(),
                metadata_url: Some(format!("http://{}", listeners.metadata.local_addr()?)),
                metadata_poll: Span::millis(100),
                state_dir: folder.join("disk"),
                cgroup: instance.cgroup.path().to_owned(),
                hidden_paths: instance.access.hidden_paths.iter().chain([&cloud.layout.root]).cloned().collect(),
                restore_gate: Some(listeners.restore_gate.local_addr()?),
                gpus: Some(instance.gpus.clone()),
            };
            write_json(&folder.join("boot.json"), &config)?;

            isolate_mounts()?;
            fs::write(folder.join("resolv.conf"), format!("nameserver {NAME_SERVER}\n"))?;
            if Path::new("/etc/resolv.conf").exists() {
                bind(folder.join("resolv.conf"), Path::new("/etc/resolv.conf"))?;
            }
            // This thread's next child is the first process of the new PID namespace.
            unshare(CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC)?;
            // Like its address, an instance's name soon goes to another.
            nix::unistd::sethostname(format!("node-{}", instance.port))?;
            let mut init = Command::new(&cloud.program);
            init.arg(INSTANCE_SUBCOMMAND).arg(folder.join("boot.json")).arg(instance.cgroup.path()).current_dir("/");
            let passed_on = ["PATH", "AFLOAT_TOOLS", nvidia::ROOT_VARIABLE, "LD_LIBRARY_PATH", "RUST_LOG"]
                .map(|name| Some((name, std::env::var_os(name)?)));
            init.env_clear().envs(passed_on.into_iter().flatten()).envs(&instance.access.env);
            init.env("AWS_EC2_METADATA_DISABLED", "true");
            let console = cloud.layout.logs().join(format!("{}.log", instance.request.host_id));
            let init =
                detach(&mut init, &console)?.stdin(Stdio::piped()).spawn().context("cannot start the instance")?;
            Ok((Self { init }, listeners))
        })
    }
}

/// A power cut: nothing gets to say or save anything more, and the disk is wiped. Safe to repeat.
pub fn cut_power(cloud: &Cloud, instance: &Instance, machine: &mut Option<Machine>) -> Result<()> {
    // First of all, or a job could fail of its last moments, and have that stored as its result.
    instance.cgroup.halt();
    // There is no link if the boot failed early.
    let _ = cloud.router.disconnect(instance.port);
    cloud.volumes.lock().cut_power(instance);
    if let Some(machine) = machine {
        machine.init.kill()?;
    }
    instance.cgroup.kill(KILL_LIMIT)?;
    if let Some(machine) = machine {
        machine.init.wait()?;
    }
    instance.cgroup.remove()?;
    // The devices are this machine's, and would outlive the instance.
    std::thread::spawn(afloat_linux::loop_device::remove_unused);
    remove_tree(&instance.folder)
}
