//! What a machine must have to be a host.

use std::fs;

use afloat_linux::{cgroup::Cgroup, process::run, tools};
use afloat_snapshot::PAGE;
use anyhow::{Context, Result, ensure};
use nix::unistd::{SysconfVar, geteuid, sysconf};

use crate::sandbox::may_read_any_limits;

type Requirement = (&'static str, fn() -> Result<String>);

/// Quick enough to check at every boot.
pub const OF_MACHINE: [Requirement; 4] = [("root", root), ("programs", programs), ("kernel", kernel), ("criu", criu)];

/// A self-test does without these.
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
    fs::metadata("/dev/fuse").context("the kernel has no FUSE")?;
    Cgroup::check_layout()?;
    let cgroups = if Cgroup::is_unified() { "v2" } else { "v1 (hybrid)" };
    let limits = if may_read_any_limits() {
        ""
    } else {
        ". Without CAP_SYS_RESOURCE, no job with processes of several users can be checkpointed"
    };
    Ok(format!("{}, with cgroup {cgroups}{limits}", nix::sys::utsname::uname()?.release().to_string_lossy()))
}

fn criu() -> Result<String> {
    let version = afloat_criu::version::installed()?;
    afloat_criu::version::check(&version)?;
    // Also fills CRIU's cache of what the kernel can do, which the first restore would otherwise wait for.
    run(tools::command("criu")?.args(["check", "--feature", "uffd-noncoop"]))
        .context("CRIU cannot restore lazily here")?;
    Ok(format!("version {version}"))
}
