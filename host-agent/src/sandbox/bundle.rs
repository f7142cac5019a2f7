//! The container's `config.json`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use afloat_linux::cgroup::Cgroup;
use afloat_model::{
    protocol::AttemptOrder,
    spec::{DEFAULT_PATH, STATE_DIR, TOOLS_DIR, WORK_DIR},
    units::Size,
};
use anyhow::Result;
use nix::{
    sys::stat::{major, minor},
    unistd::Pid,
};
use serde_json::{Value, json};

use super::{
    furniture::{INIT, SAVED_MARK},
    image, ranks,
    runc::CRIU_CONFIG,
};
use crate::{gpu::Allotment, mailbox::Secrets};

const CPU_PERIOD_MICROS: f64 = 100_000.0;
/// Out of what the host keeps for itself.
const OVERSHOOT: u64 = 256 << 20;
const MOST_SHELL_MEMORY: u64 = 256 << 20;
/// They name the host's paths, and with those the other jobs.
const LOOP_DEVICES: &str = "/sys/devices/virtual/block";
const ENOSYS: i32 = nix::errno::Errno::ENOSYS as i32;

/// Enough to own files and change users. Without MKNOD and NET_RAW: no devices, and no forged packets.
const CAPABILITIES: [&str; 12] = [
    "CAP_AUDIT_WRITE",
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETFCAP",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];

/// These make state that CRIU cannot dump, or reach past the sandbox. Told that they do not exist, programs do without.
const ABSENT_CALLS: [&str; 8] =
    ["userfaultfd", "perf_event_open", "bpf", "add_key", "keyctl", "request_key", "setns", "clone3"];

/// CRIU cannot dump these either. A cooperative job gets them, unless it shares its kernel with other users' jobs.
const IO_URING: [&str; 3] = ["io_uring_setup", "io_uring_enter", "io_uring_register"];

/// These make state that CRIU would lose without a word. Programs do without each, as on a machine that lacks it.
fn unsaved_features() -> [Value; 4] {
    use nix::libc::{EINVAL, EOPNOTSUPP, O_EXCL, O_TMPFILE};
    const ARCH_REQ_XCOMP_PERM: u32 = 0x1023;
    let fail = |name: &str, errno: i32, args: Value| json!({"names": [name], "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": args});
    // With O_EXCL it can never be given a name, and comes back as it was.
    let nameable = |index: u32| json!([{"index": index, "value": O_TMPFILE | O_EXCL, "valueTwo": O_TMPFILE, "op": "SCMP_CMP_MASKED_EQ"}]);
    [
        fail("landlock_create_ruleset", ENOSYS, json!([])),
        // Intel AMX.
        fail("arch_prctl", EINVAL, json!([{"index": 0, "value": ARCH_REQ_XCOMP_PERM, "op": "SCMP_CMP_EQ"}])),
        fail("open", EOPNOTSUPP, nameable(1)),
        fail("openat", EOPNOTSUPP, nameable(2)),
    ]
}

#[derive(Clone)]
pub struct Bind {
    pub at: String,
    pub source: PathBuf,
    pub writable: bool,
}

#[derive(Clone)]
pub struct Process {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub folder: String,
    user: Value,
}

impl Process {
    pub fn new(order: &AttemptOrder, image: Option<&image::Config>, secrets: &Secrets, gpus: &Allotment) -> Self {
        let spec = &order.spec;
        let usual =
            [("PATH", DEFAULT_PATH), ("HOME", "/root"), ("LANG", "C.UTF-8")].into_iter().filter(|_| image.is_none());
        let of_image = image.iter().flat_map(|image| &image.variables).filter_map(|pair| pair.split_once('='));
        let mut env: BTreeMap<_, _> = usual.chain(of_image).map(|(name, value)| (name.into(), value.into())).collect();
        env.extend(order.index.zip(spec.nodes).into_iter().flat_map(|(rank, nodes)| ranks::variables(rank, nodes)));
        let user = image.filter(|_| !spec.as_root).map(|image| image.ids.clone());
        env.extend(spec.as_root.then(|| ("HOME".into(), "/root".into())));
        env.extend(spec.variables(secrets, super::identity(order)));
        let tools = spec.nodes.map(|_| ranks::TOOLS).into_iter().chain([TOOLS_DIR]).map(|folder| ("PATH", folder));
        for (variable, folder) in gpus.search_paths().chain(tools) {
            let usual = if variable == "PATH" { DEFAULT_PATH } else { "" };
            let before = env.remove(variable).unwrap_or(usual.into());
            env.insert(variable.into(), if before.is_empty() { folder.into() } else { format!("{before}:{folder}") });
        }
        if spec.cooperative.is_some() {
            env.extend([
                ("AFLOAT_STATE_DIR".into(), STATE_DIR.into()),
                ("AFLOAT_SAVED".into(), format!("{STATE_DIR}/{SAVED_MARK}")),
            ]);
        }
        let folder = image.and_then(|image| image.working_dir.as_deref()).filter(|folder| !folder.is_empty());
        Self {
            command: image.map_or_else(|| spec.command.clone(), |image| image.command_for(spec)),
            env,
            folder: Path::new("/").join(folder.unwrap_or(WORK_DIR)).to_string_lossy().into(),
            user: user.unwrap_or_else(|| json!({"uid": 0, "gid": 0})),
        }
    }

    pub fn owner(&self) -> (u32, u32) {
        ["uid", "gid"].map(|id| self.user[id].as_u64().unwrap_or(0) as u32).into()
    }
}

#[derive(Clone)]
pub struct Bundle {
    pub order: AttemptOrder,
    pub root: PathBuf,
    pub binds: Vec<Bind>,
    pub network: PathBuf,
    pub cgroup: Cgroup,
    pub process: Process,
    /// Each by its name in `/dev`, and its number.
    pub devices: Vec<(String, u64)>,
    pub gpu_memory: Size,
    /// For a shell: the job's first process, whose namespaces it shares.
    pub beside: Option<Pid>,
    pub terminal: bool,
}

impl Bundle {
    pub fn write(&self, dir: &Path) -> Result<()> {
        // It holds the job's secrets.
        afloat_linux::files::write_json(&dir.join("config.json"), &config(dir, self)?)
    }

    /// With room for its GPUs' memory, which a checkpoint moves into it.
    pub fn memory_limit(&self) -> Size {
        self.order.spec.with_gpu_memory(self.gpu_memory).memory
    }

    fn devices(&self) -> impl Iterator<Item = Value> {
        self.devices.iter().map(|(name, number)| {
            json!({
                "path": format!("/dev/{name}"), "type": "c", "major": major(*number), "minor": minor(*number),
                "fileMode": 0o666, "allow": true, "access": "rw",
            })
        })
    }

    fn resources(&self) -> Value {
        let (spec, is_shell) = (&self.order.spec, self.beside.is_some());
        let stalls = self.order.leeway.hold_at().is_some() && !is_shell;
        // A job that can grow is frozen before it reaches its size. Should that come late, it stalls and is not killed.
        let limit = match stalls {
            true => spec.memory.0 + OVERSHOOT,
            false if is_shell => spec.memory.0.min(MOST_SHELL_MEMORY),
            false => self.memory_limit().0,
        };
        let devices: Vec<Value> =
            [json!({"allow": false, "access": "rwm"})].into_iter().chain(self.devices()).collect();
        let mut resources = json!({
            "devices": devices,
            "memory": {"limit": limit, "swap": has_swap_limit().then_some(limit)},
            "cpu": {"quota": (spec.cpus * CPU_PERIOD_MICROS) as i64, "period": CPU_PERIOD_MICROS as u64},
            "pids": {"limit": spec.process_limit},
        });
        match (stalls, Cgroup::is_unified()) {
            (true, true) => resources["unified"] = json!({"memory.high": (limit - OVERSHOOT / 2).to_string()}),
            (true, false) => resources["memory"]["disableOOMKiller"] = true.into(),
            _ => {}
        }
        resources
    }

    fn namespaces(&self) -> Value {
        let of = |kind: &str| json!({"type": kind, "path": self.beside.map(|init| format!("/proc/{init}/ns/{kind}"))});
        json!([of("pid"), of("ipc"), of("uts"), {"type": "mount"}, {"type": "network", "path": self.network}])
    }
}

fn config(dir: &Path, bundle: &Bundle) -> Result<Value> {
    let Bundle { order, root, binds, cgroup, process, beside, terminal, .. } = bundle;
    let env: Vec<String> = process.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    // A shell's orphans must not fall to the job's first process, where CRIU would find them.
    let init = [INIT, if beside.is_some() { "-s" } else { "-g" }, "--"];
    let args: Vec<&str> = init.into_iter().chain(process.command.iter().map(String::as_str)).collect();

    let mount = |at: &str, kind: &str, options: &[&str]| json!({"destination": at, "type": kind, "source": kind, "options": options});
    let mut mounts = vec![
        mount("/proc", "proc", &["nosuid", "noexec", "nodev"]),
        mount("/dev", "tmpfs", &["nosuid", "mode=755", "size=1m"]),
        mount("/dev/pts", "devpts", &["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"]),
        mount("/sys", "sysfs", &["nosuid", "noexec", "nodev", "ro"]),
    ];
    let bind = |at: &str, source: &Path, access| json!({"destination": at, "type": "bind", "source": source, "options": ["bind", access]});
    mounts.extend(binds.iter().map(|it| bind(&it.at, &it.source, if it.writable { "rw" } else { "ro" })));
    mounts
        .extend(view_of_limits(&dir.join(super::IN_MEMORY), cgroup)?.iter().map(|(at, source)| bind(at, source, "ro")));

    // A user namespace would give the job every capability in it. clone3 hides its flags from this filter, so it is absent.
    let new_user = nix::libc::CLONE_NEWUSER;
    let asks_for_user_namespace =
        json!([{"index": 0, "value": new_user, "valueTwo": new_user, "op": "SCMP_CMP_MASKED_EQ"}]);
    let has_io_uring = order.spec.cooperative.is_some() && order.spec.pool.is_none();
    let absent: Vec<&str> = ABSENT_CALLS.into_iter().chain(IO_URING.into_iter().filter(|_| !has_io_uring)).collect();
    let mut refused_calls = vec![
        json!({"names": absent, "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS}),
        json!({"names": ["clone", "unshare"], "action": "SCMP_ACT_ERRNO", "args": asks_for_user_namespace}),
    ];
    if order.spec.cooperative.is_none() && beside.is_none() {
        refused_calls.extend(unsaved_features());
    }
    Ok(json!({
        "ociVersion": "1.0.2",
        "hostname": beside.is_none().then(|| super::host_name(order)),
        "root": {"path": root},
        "mounts": mounts,
        "annotations": {"org.criu.config": dir.join(CRIU_CONFIG)},
        "process": {
            "args": args,
            "env": env,
            "terminal": terminal,
            "cwd": process.folder,
            "user": process.user,
            "capabilities": {"bounding": CAPABILITIES, "effective": CAPABILITIES, "permitted": CAPABILITIES},
            "noNewPrivileges": true,
            // When the host itself runs short, the job goes before the agent does.
            "oomScoreAdj": 500,
        },
        "linux": {
            "cgroupsPath": cgroup.path(),
            "resources": bundle.resources(),
            "devices": bundle.devices().collect::<Vec<_>>(),
            "namespaces": bundle.namespaces(),
            "maskedPaths": ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/scsi", "/sys/firmware", LOOP_DEVICES],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
            "seccomp": {
                "defaultAction": "SCMP_ACT_ALLOW",
                "syscalls": refused_calls,
            },
        },
    }))
}

/// Runtimes size their heaps and thread pools by what they read here. After a restore, runc's own cgroup mount
/// would show its caller's group.
fn view_of_limits(dir: &Path, cgroup: &Cgroup) -> Result<Vec<(String, PathBuf)>> {
    const PLACE: &str = "/sys/fs/cgroup";
    cgroup.create()?;
    if Cgroup::is_unified() {
        return Ok(vec![(PLACE.into(), cgroup.folder(""))]);
    }
    let mut binds = vec![(PLACE.to_owned(), dir.join("cgroup"))];
    for controller in ["memory", "cpu", "cpuacct", "cpuset", "pids"] {
        if Path::new(PLACE).join(controller).exists() {
            [cgroup.folder(controller), dir.join("cgroup").join(controller)].iter().try_for_each(fs::create_dir_all)?;
            binds.push((format!("{PLACE}/{controller}"), cgroup.folder(controller)));
        }
    }
    Ok(binds)
}

fn has_swap_limit() -> bool {
    Cgroup::is_unified() || Path::new("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes").exists()
}
