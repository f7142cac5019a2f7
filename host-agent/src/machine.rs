//! What this host is, and whether a job or a checkpoint can run on it.

use std::fs;

use afloat_model::gpu::{self, Gpu};
use afloat_snapshot::manifest::Machine;
use anyhow::{Result, bail, ensure};

/// Beginnings of the x86 flags that a program can detect and then use. The rest concern only the kernel.
const X86_EXTENSIONS: [&str; 28] = [
    "3dnowprefetch",
    "abm",
    "adx",
    "aes",
    "amx",
    "avx",
    "bmi",
    "clflushopt",
    "clwb",
    "cx16",
    "f16c",
    "fma",
    "fsgsbase",
    "gfni",
    "movbe",
    "movdir",
    "pclmul",
    "pni",
    "popcnt",
    "rdpid",
    "rdrand",
    "rdseed",
    "rtm",
    "sha_ni",
    "sse",
    "ssse3",
    "vaes",
    "vpclmul",
];

/// Asking CRIU for its version takes longer than a short task does, so `criu` is what the agent was once told.
pub fn describe(criu: &str, image: Option<String>, gpus: Vec<Gpu>) -> Result<Machine> {
    let system = nix::sys::utsname::uname()?;
    Ok(Machine {
        architecture: std::env::consts::ARCH.into(),
        cpu_features: own_cpu_features()?,
        kernel: system.release().to_string_lossy().into_owned(),
        criu: criu.into(),
        image,
        gpus,
    })
}

pub fn own_cpu_features() -> Result<Vec<String>> {
    Ok(cpu_features(&fs::read_to_string("/proc/cpuinfo")?).into_iter().chain(register_area()).collect())
}

/// The C library and signal stacks size their room for the registers once, at the start, and would overrun it on a CPU
/// that has more. As a feature that only the very same area has, it rules out larger ones as well as smaller.
fn register_area() -> Option<String> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("xsave") {
        return Some(format!("xsave_area_{}", std::arch::x86_64::__cpuid_count(0xD, 0).ebx));
    }
    None
}

fn cpu_features(cpuinfo: &str) -> Vec<String> {
    let list = |key: &str| cpuinfo.lines().find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix(':'));
    let x86 = list("flags").unwrap_or_default().split_whitespace();
    let x86 = x86.filter(|flag| X86_EXTENSIONS.iter().any(|start| flag.starts_with(start)));
    x86.chain(list("Features").unwrap_or_default().split_whitespace()).map(String::from).collect()
}

/// On a lesser CPU the restore itself would succeed, and the job die later of an illegal instruction.
pub fn check_compatible(checkpoint: &Machine, host: &Machine) -> Result<()> {
    let (taken_on, here) = (&checkpoint.architecture, &host.architecture);
    ensure!(taken_on == here, "it was taken on {taken_on}, and this host is {here}");
    let lacking = checkpoint.cpu_features.iter().filter(|feature| !host.cpu_features.contains(feature));
    let lacking: Vec<&str> = lacking.map(String::as_str).collect();
    ensure!(lacking.is_empty(), "this host's CPU lacks {}, which the job may be using", lacking.join(", "));
    ensure!(
        checkpoint.gpus.len() == host.gpus.len(),
        "the job has run with {}",
        gpu::describe(checkpoint.gpus.len() as u32, None)
    );
    checkpoint
        .gpus
        .iter()
        .zip(&host.gpus)
        .find_map(|(old, new)| gpu::mismatch(old, new))
        .map_or(Ok(()), |cause| bail!(cause))
}

/// The one from which it would reach the world. Connecting a UDP socket sends nothing.
pub fn address() -> Option<std::net::Ipv4Addr> {
    let socket = std::net::UdpSocket::bind("0.0.0.0:0").ok()?;
    socket.connect((afloat_model::group::rank_address(0), 9)).ok()?;
    socket.local_addr().ok()?.ip().to_string().parse().ok()
}

/// Differs after every reboot.
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(flags: &str) -> Machine {
        let cpuinfo = format!("processor\t: 0\nflags\t\t: {flags}\nvmx flags\t: ept\n");
        Machine { architecture: "x86_64".into(), cpu_features: cpu_features(&cpuinfo), ..Machine::default() }
    }

    #[test]
    fn a_lesser_cpu_is_refused_with_what_it_lacks() {
        let error = check_compatible(&machine("sse2 avx2 avx512f avx512bw"), &machine("sse2 avx2")).unwrap_err();
        assert!(error.to_string().contains("lacks avx512f, avx512bw"), "{error}");
    }

    #[test]
    fn more_instructions_and_flags_of_the_kernel_do_not_matter() {
        check_compatible(&machine("sse2 avx2 ibrs md_clear"), &machine("sse2 avx2 sha_ni")).unwrap();
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_cpu_with_more_registers_is_refused() {
        let here = Machine { cpu_features: own_cpu_features().unwrap(), ..machine("") };
        let mut smaller = here.clone();
        *smaller.cpu_features.last_mut().filter(|it| it.starts_with("xsave_area_")).unwrap() = "xsave_area_576".into();
        assert!(check_compatible(&smaller, &here).unwrap_err().to_string().contains("xsave_area_576"));
    }
}
