//! What a machine must have to be a host.

use std::fs;

use afloat_linux::{process::run, tools};
use afloat_snapshot::PAGE;
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{SysconfVar, geteuid, sysconf};

use crate::machine::criu_version;

const OLDEST_CRIU: (u32, u32) = (4, 2);

type Requirement = (&'static str, fn() -> Result<String>);

/// Quick enough to check at every boot.
pub const OF_MACHINE: [Requirement; 4] = [("root", root), ("programs", programs), ("kernel", kernel), ("criu", criu)];

/// A trial does without these.
pub const TOOLS_FOR_JOBS: Requirement = ("tools for jobs", tools_for_jobs);

pub fn check() -> Result<()> {
    OF_MACHINE.iter().chain([&TOOLS_FOR_JOBS]).try_for_each(|(_, check)| check().map(drop))
}

fn tools_for_jobs() -> Result<String> {
    crate::sandbox::toolbox::programs().map(|_| "afloat, float".into())
}

fn root() -> Result<String> {
    ensure!(geteuid().is_root(), "the agent must run as root");
    Ok("running as root".into())
}

fn programs() -> Result<String> {
    tools::HOST_PROGRAMS.iter().try_for_each(|name| tools::find(name).map(drop))?;
    Ok(tools::HOST_PROGRAMS.join(", "))
}

fn kernel() -> Result<String> {
    let page = sysconf(SysconfVar::PAGE_SIZE)?.unwrap_or_default();
    ensure!(page as usize == PAGE, "the kernel's pages have {page} bytes, and only {PAGE} is supported");
    fs::metadata("/dev/loop-control").context("the kernel has no loop devices")?;
    let cgroups = if afloat_linux::cgroup::Cgroup::is_unified() { "v2" } else { "v1" };
    Ok(format!("{}, with cgroup {cgroups}", nix::sys::utsname::uname()?.release().to_string_lossy()))
}

fn criu() -> Result<String> {
    let version = criu_version()?;
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_CRIU {
        bail!("CRIU {version} is too old; `host-agent setup` installs {}.{} or newer", OLDEST_CRIU.0, OLDEST_CRIU.1);
    }
    // Also fills CRIU's cache of what the kernel can do, which the first restore would otherwise wait for.
    run(tools::command("criu")?.args(["check", "--feature", "uffd-noncoop"]))
        .context("CRIU cannot restore lazily here")?;
    Ok(format!("version {version}"))
}
