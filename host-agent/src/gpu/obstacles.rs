//! What a process's entry in `/proc` tells of its use of GPUs, and of state that no checkpoint can hold.

use afloat_linux::{
    cgroup::Cgroup,
    procfs::{self, describe, descriptors, name, threads},
};
use afloat_model::units::MIB;
use nix::unistd::Pid;

pub const ADVICE: &str = "With --cooperative, such a job can float by saving its own state";
/// Every CUDA context maps a few MiB of this device for itself.
const MANAGED_MEMORY: u64 = 32 * MIB;

fn maps(pid: Pid) -> String {
    procfs::read(pid, "maps")
}

pub fn has_loaded(pid: Pid, library: &str) -> bool {
    maps(pid).contains(&format!("/{library}"))
}

pub fn holds_a_gpu(pid: Pid) -> bool {
    descriptors(pid).any(|(_, path)| path.to_string_lossy().starts_with("/dev/nvidia"))
}

fn uses_managed_memory(maps: &str) -> bool {
    let length = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
    };
    maps.lines().filter(|line| line.ends_with("/dev/nvidia-uvm")).filter_map(length).any(|it| it >= MANAGED_MEMORY)
}

/// Something for which the driver would refuse a checkpoint, and might ruin the process in doing so.
pub fn on_gpus(job: &Cgroup) -> Option<String> {
    job.processes().into_iter().find_map(|pid| {
        let maps = maps(pid);
        // PyTorch loads NCCL whether or not it is used, so the library itself says nothing.
        let is_nccls = |thread: Pid| ["pt_nccl", "NCCL"].iter().any(|start| name(thread).starts_with(start));
        let what = if maps.contains("/dev/shm/nccl-") || (maps.contains("/libnccl") && threads(pid).any(is_nccls)) {
            "NCCL"
        } else if uses_managed_memory(&maps) {
            "managed memory (UVM)"
        } else {
            return None;
        };
        Some(format!("{} uses {what}, which NVIDIA's driver cannot save", describe(pid)))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_contexts_own_mapping_is_not_managed_memory() {
        assert!(!super::uses_managed_memory("204c00000-204e00000 rw-s 204c00000 00:05 902    /dev/nvidia-uvm\n"));
        assert!(super::uses_managed_memory("7f00c0000000-7f00c8000000 rw-s 7f00c0000000 00:05 902 /dev/nvidia-uvm"));
    }
}
