//! OCI images: fetched with skopeo, unpacked with umoci, and kept on the host by their digests.
//!
//! Each is packed as EROFS, which numbers files by their names alone, so that they have the same inode numbers on every host.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};

use afloat_linux::{
    files::{read_json, remove_tree, try_lock, write_json},
    loop_device::LoopDevice,
    namespace::mount_at,
    process::{run, wait_until},
    registry::Registry,
    tools,
};
use afloat_model::{
    placement::Architecture,
    protocol::AttemptOrder,
    spec::{ImageName, JobSpec},
};
use afloat_snapshot::{Error, Interrupt};
use anyhow::{Context, Result, bail, ensure};
use nix::mount::MsFlags;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use walkdir::{DirEntryExt, WalkDir};

use crate::mailbox::Secrets;

/// Besides those in use.
const KEPT: usize = 3;
const FETCH_LIMIT: Duration = Duration::from_secs(3600);
const CONFIG: &str = "image.json";
const PACKED: &str = "root.erofs";

pub struct Image {
    pub root: PathBuf,
    pub config: Config,
    _in_use: File,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Config {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    pub working_dir: Option<String>,
    /// From here on as umoci gives them, with the user's name looked up in the image.
    #[serde(rename = "variables")]
    pub variables: Vec<String>,
    #[serde(rename = "ids")]
    pub ids: Value,
    /// Equal on two hosts only if the files have the same inode numbers on both.
    #[serde(rename = "layout")]
    pub layout: String,
}

impl Config {
    /// By Docker's rules.
    pub fn command_for(&self, spec: &JobSpec) -> Vec<String> {
        let entrypoint = match &spec.entrypoint {
            Some(own) => Vec::from_iter(Some(own.clone()).filter(|own| !own.is_empty())),
            None => self.entrypoint.clone().unwrap_or_default(),
        };
        let usual = self.cmd.as_ref().filter(|_| spec.command.is_empty() && spec.entrypoint.is_none());
        [&entrypoint[..], usual.unwrap_or(&spec.command)].concat()
    }
}

impl Image {
    /// Mounts it at `root`.
    pub fn fetch(
        cache: &Path,
        root: &Path,
        order: &AttemptOrder,
        secrets: &Secrets,
        interrupt: Interrupt<'_>,
    ) -> Result<Self> {
        let digest = order.spec.image_digest.as_deref().context("it has no digest")?;
        let folder = cache.join(digest.replace(':', "-"));
        fs::create_dir_all(cache)?;
        let in_use = File::create(folder.with_extension("use"))?;
        in_use.lock_shared()?;
        in_use.set_modified(SystemTime::now())?;
        // Tasks that start together fetch it once.
        let mut turn = None;
        wait_until(
            FETCH_LIMIT,
            || Ok(interrupt() || turn.insert(try_lock(&folder.with_extension("lock"))?).is_some()),
        )?;
        ensure!(turn.as_ref().is_some_and(Option::is_some), Error::Interrupted);
        if !folder.join(CONFIG).exists() {
            evict(cache)?;
            remove_tree(&folder)?;
            fs::create_dir(&folder)?;
            unpack(&folder, order, digest, secrets, interrupt).inspect_err(|_| drop(remove_tree(&folder)))?;
        }
        fs::create_dir(root)?;
        mount_at(LoopDevice::attach_read_only(&folder.join(PACKED))?.path(), root, "erofs", MsFlags::MS_RDONLY, "")?;
        Ok(Self { root: root.into(), config: read_json(&folder.join(CONFIG))?.unwrap_or_default(), _in_use: in_use })
    }
}

fn unpack(
    folder: &Path,
    order: &AttemptOrder,
    digest: &str,
    secrets: &Secrets,
    interrupt: Interrupt<'_>,
) -> Result<()> {
    let name = ImageName::of(order.spec.image.as_deref().unwrap_or_default());
    let login = order.spec.image_secret.as_ref().and_then(|secret| secrets.get(secret));
    let is_insecure = order.data_rules.insecure_registries.iter().any(|listed| listed == name.registry);
    let registry = Registry::new(name.registry, login.map(String::as_str), is_insecure, Architecture::OWN.oci_name())?;
    finish(registry.pull(&format!("{}@{digest}", name.repository), folder)?, folder, interrupt)?;
    for arguments in
        ["unpack --image layout:image rootfs", "runtime-config --image layout:image --rootfs rootfs runtime.json"]
    {
        let mut umoci = tools::command("umoci")?;
        umoci.arg("raw").args(arguments.split(' '));
        finish(umoci, folder, interrupt)?;
    }
    let stored = run(tools::command("skopeo")?.args(["inspect", "--config", "oci:layout:image"]).current_dir(folder))?;
    let mut config: Config = serde_json::from_value(serde_json::from_str::<Value>(&stored)?["config"].take())?;
    let mut runtime: Value = read_json(&folder.join("runtime.json"))?.unwrap_or_default();
    (config.variables, config.ids) =
        (serde_json::from_value(runtime["process"]["env"].take())?, runtime["process"]["user"].take());
    remove_tree(&folder.join("layout"))?;
    config.layout = pack(folder, digest, interrupt)?;
    // The mark of a whole image comes last, and must not outlive a power cut without the files.
    nix::unistd::syncfs(File::open(folder)?)?;
    write_json(&folder.join(CONFIG), &config)
}

/// Returns a digest of every file's path and inode number, since another version of the tool may number them otherwise.
fn pack(folder: &Path, digest: &str, interrupt: Interrupt<'_>) -> Result<String> {
    // An overlay remembers by this id where each changed file came from.
    let id = digest.split_once(':').and_then(|(_, hex)| hex.get(..32)).context("its digest is too short")?;
    let id = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
    let mut mkfs = tools::command("mkfs.erofs")?;
    // Extended inodes have each file's own time, and a size that does not depend on it.
    mkfs.args(["--quiet", "-Eforce-inode-extended", "-U", &id, PACKED, "rootfs"]);
    finish(mkfs, folder, interrupt)?;
    let root = folder.join("rootfs");
    remove_tree(&root)?;
    fs::create_dir(&root)?;
    mount_at(LoopDevice::attach_read_only(&folder.join(PACKED))?.path(), &root, "erofs", MsFlags::MS_RDONLY, "")?;
    let mut hash = Sha256::new();
    for entry in WalkDir::new(&root).min_depth(1) {
        let entry = entry?;
        hash.update(entry.path().strip_prefix(&root)?.as_os_str().as_encoded_bytes());
        hash.update(entry.ino().to_le_bytes());
    }
    nix::mount::umount(&root)?;
    Ok(hex::encode(hash.finalize()))
}

fn finish(mut command: Command, folder: &Path, interrupt: Interrupt<'_>) -> Result<()> {
    let log = folder.join("log");
    let mut child =
        command.current_dir(folder).stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
    wait_until(FETCH_LIMIT, || Ok(child.try_wait()?.is_some() || interrupt()))?;
    match child.try_wait()? {
        Some(status) if status.success() => Ok(()),
        Some(_) => bail!(Registry::cause(&fs::read_to_string(log)?)),
        None => {
            child.kill().and_then(|()| child.wait())?;
            ensure!(interrupt(), "it has taken longer than {FETCH_LIMIT:?}");
            bail!(Error::Interrupted)
        }
    }
}

/// Those that have lain unused for longest.
fn evict(cache: &Path) -> Result<()> {
    let marks = fs::read_dir(cache)?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|it| it == "use"));
    let mut unused: Vec<_> = marks.filter_map(|mark| Some((try_lock(&mark).ok()??, mark.with_extension("")))).collect();
    unused.retain(|(_, folder)| folder.exists());
    unused.sort_by_cached_key(|(mark, _)| std::cmp::Reverse(mark.metadata().and_then(|it| it.modified()).ok()));
    for (_, folder) in unused.iter().skip(KEPT) {
        let _ = fs::remove_file(folder.join(CONFIG));
        remove_tree(folder)?;
    }
    Ok(())
}
