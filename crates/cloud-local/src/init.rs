//! An instance's first process. Like a service manager, it keeps the agent running.

use std::{path::Path, process::Command, thread, time::Duration};

use afloat_linux::{cgroup::Cgroup, namespace::mount_at, tools};
use anyhow::Result;
use nix::{mount::MsFlags, sys::wait::wait, unistd::Pid};

const RESTART_PAUSE: Duration = Duration::from_millis(200);

pub fn run_instance(boot_config: &Path, cgroup: &str) -> Result<()> {
    // Only the cloud holds the other end, and an instance must not outlive its cloud.
    let instance = Cgroup::new(cgroup);
    thread::spawn({
        let instance = instance.clone();
        move || {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            // All at once, so that no job outlives its keeper.
            let _ = instance.kill(Duration::from_millis(100));
            std::process::exit(1)
        }
    });
    instance.child("system").join()?;
    instance.submit_to_write_limits()?;
    mount_at("proc", Path::new("/proc"), "proc", MsFlags::empty(), "")?;

    let agent = tools::sibling("host-agent")?;
    loop {
        let child = Command::new(&agent)
            .arg("run")
            .arg("--config")
            .arg(boot_config)
            .stdin(std::process::Stdio::null())
            .spawn()?;
        let pid = Pid::from_raw(child.id() as i32);
        // Orphans come to the first process, and are reaped here too.
        while wait()?.pid() != Some(pid) {}
        eprintln!("init: the agent has exited, and is started again");
        thread::sleep(RESTART_PAUSE);
    }
}
