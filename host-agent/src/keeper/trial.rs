//! A trial restore: a process that rebuilds a checkpoint beside the running job, and throws it away before it can run.
//!
//! It has mounts, a network and a cgroup of its own, and only reads the store. CRIU rebuilds everything but the content
//! of memory, for which a host has no room twice. That is read back and checked apart.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use afloat_criu::{Refusal, fixes, handshake::Stage, page_stream::STALL, pages};
use afloat_linux::{
    cgroup::Cgroup,
    links,
    namespace::{Mounts, isolate_mounts, isolate_network},
    process::{nft, wait_until},
};
use afloat_model::{checkpoint::CheckpointId, units::Size};
use afloat_snapshot::{
    CHUNK_PAGES, Error, PAGE,
    catalog::{Blob, Source},
    read::Snapshot,
    tree::Tree,
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    describe, open_checkpoint, raise_limit_of_open_files,
    restore::{survey_restored, write_small_images},
};
use crate::{
    gpu::Allotment,
    mailbox::{Mailbox, Orders},
    process_state::ProcessState,
    sandbox::{
        DeletedFiles, Disk, DiskSite, Loading, MountedFiles, Numbering, Outside, PrivateState, Sandbox, SandboxPlan,
    },
};

pub const SUBCOMMAND: &str = "trial";
/// The groups within a trial's.
const JOB: &str = "job";
const KEEPER: &str = "keeper";

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    /// The running job's.
    pub mailbox: PathBuf,
    pub checkpoint: CheckpointId,
    /// What this one has in common with it need not be read again.
    pub verified: Option<CheckpointId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Verdict {
    Proven,
    Unrestorable(String),
    Damaged(String),
    /// The host or the store is at fault, which says nothing about the checkpoint.
    Inconclusive(String),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "it would need {needed}, and the job's limit is {limit}. Its forks share memory that their parent no longer has, and \
     each would get a copy. Give it more with `afloat migrate --memory`"
)]
struct TooLarge {
    needed: Size,
    limit: Size,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Incomplete(String);

pub fn folder(mailbox: &Mailbox) -> PathBuf {
    mailbox.dir.join("trial")
}

pub fn run(assignment: &str) -> Result<()> {
    let assignment: Assignment = serde_json::from_str(assignment)?;
    let verdict = match attempt(&assignment) {
        Ok(()) => Verdict::Proven,
        Err(error) if error.is::<Refusal>() || error.is::<TooLarge>() || error.is::<Incomplete>() => {
            Verdict::Unrestorable(describe(&error))
        }
        Err(error) if matches!(error.downcast_ref(), Some(Error::Damaged(_))) => Verdict::Damaged(describe(&error)),
        Err(error) => Verdict::Inconclusive(describe(&error)),
    };
    Ok(serde_json::to_writer(io::stdout(), &verdict)?)
}

fn attempt(assignment: &Assignment) -> Result<()> {
    let mailbox = Mailbox::at(assignment.mailbox.clone());
    let orders = mailbox.orders()?;
    let cgroup = mailbox.cgroups(&orders.host).trial;
    cgroup.child(KEEPER).join_without_limits()?;
    raise_limit_of_open_files()?;
    let snapshot = open_checkpoint(&mailbox, assignment.checkpoint)?;
    let verified = assignment.verified.and_then(|checkpoint| open_checkpoint(&mailbox, checkpoint).ok());
    snapshot.verify(verified.as_ref())?;
    let spec = &orders.attempt.spec;
    // Only the job itself, or the driver on its own GPUs, could tell more.
    if spec.cooperative.is_some() || spec.gpus > 0 {
        return Ok(());
    }
    let outer_mounts = Mounts::current()?;
    isolate_mounts()?;
    rebuild(&mailbox, &orders, &snapshot, assignment.checkpoint, &outer_mounts, &cgroup)
}

fn rebuild(
    mailbox: &Mailbox,
    orders: &Orders,
    snapshot: &Snapshot,
    checkpoint: CheckpointId,
    outer_mounts: &Mounts,
    cgroup: &Cgroup,
) -> Result<()> {
    let dir = folder(mailbox);
    fs::create_dir(&dir)?;
    let contents = snapshot.contents();
    let plan = SandboxPlan::new(&dir, mailbox, orders, &Allotment::default(), &|| false)?;
    let runc = plan.runc();
    runc.clear()?;
    let images = runc.images();
    let page_files = write_small_images(snapshot, &images, &|| false)?;
    check_that_it_fits(&images, &page_files, orders.attempt.next_memory)?;
    let vital = pages::drop_all_but_vital(&images)?;
    let kept: Vec<(PathBuf, Blob)> = page_files
        .iter()
        .map(|(name, blob)| (images.join(name), blob.joined(vital.get(*name).map_or(&[], Vec::as_slice))))
        .collect();
    snapshot.write_files(&kept.iter().map(|(path, blob)| (path, blob)).collect::<Vec<_>>(), &|| false)?;

    let len = contents.disk.as_ref().context("the checkpoint has no disk")?.len;
    let disk = DiskSite { dir: &dir, name: "disk", outer_mounts }.on_demand(len, &mailbox.dir, checkpoint)?;
    let mut placeholders = contents.sections.get::<DeletedFiles>()?.unwrap_or_default().hold_places(&disk)?;
    let empty_shared_memory = |disk: &Disk| Ok(Tree::new(disk.shared_memory()).restore_without_data(snapshot)?);
    let private = PrivateState::create(&plan, disk, Numbering::quick(Default::default()), empty_shared_memory)?;
    let mounted_files: MountedFiles = contents.sections.get()?.unwrap_or_default();
    let outside = Outside::stand_in(&plan, mailbox, &mounted_files)?;
    fixes::accept_changes(&images, &mounted_files.paths())?;
    let state: ProcessState = contents.sections.get()?.unwrap_or_default();
    let inherited = state.prepare_images(&images)?;

    // Nothing more is read from the store in this process, and from here on there is no way out.
    isolate_network()?;
    links::raise("lo")?;
    let sandbox = Sandbox::attach(&plan, private, &outside, &cgroup.child(JOB))?;
    placeholders.give_way(&sandbox)?;
    if let Some(rank) = &orders.attempt.rank {
        sandbox.create_mesh(rank.network)?;
    }
    sandbox.lift_process_limit()?;
    let (_unread, unused) = io::pipe()?;
    let output = File::from(OwnedFd::from(unused));
    let mut criu = runc.restore([output.try_clone()?, output], Loading::Eager, inherited, Stage::PostRestore)?;
    ensure!(wait_until(STALL, || Ok(criu.is_waiting() || criu.has_exited()))?, "CRIU did not finish within {STALL:?}");
    if criu.is_waiting() {
        let job = survey_restored(&cgroup.child(JOB), &cgroup.child(KEEPER))?;
        // CRIU's lock would drop the datagrams that are sent again.
        sandbox.network.run(|| nft("flush ruleset"))?;
        let restored = state.restore(&job, &sandbox.network).map_err(|error| Incomplete(describe(&error)));
        criu.abort(STALL)?;
        return Ok(restored.map(drop)?);
    }
    let failure = criu.finish(STALL, || Ok(())).err().context("CRIU did not wait to be told to stop")?;
    // CRIU would blame the checkpoint for a store that has failed under the disk.
    sandbox.disk.is_waiting_for_room().and(Err(failure))
}

/// CRIU has a fork share only those pages that its parent has too.
fn check_that_it_fits(images: &Path, page_files: &HashMap<&str, &Blob>, limit: Size) -> Result<()> {
    let processes = fixes::processes(images)?;
    let blob_of = |pid: i32| page_files.get(pages::read_process(images, pid).ok()?.pages_file.as_str()).copied();
    let blobs: HashMap<i32, &Blob> = processes.iter().filter_map(|(pid, _)| Some((*pid, blob_of(*pid)?))).collect();
    // By the chunk, which is close enough and costs next to nothing.
    let chunk_of = |source: Source| match source {
        Source::Zero => None,
        Source::Run(slot) | Source::Repeat(slot) => Some(slot as usize / CHUNK_PAGES),
    };
    let mut chunks_of_parents: HashMap<i32, HashSet<usize>> = HashMap::new();
    let mut pages = 0;
    for (pid, parent) in processes {
        let chunks_of_parent = || {
            blobs.get(&parent).into_iter().flat_map(|blob| &blob.extents).filter_map(|it| chunk_of(it.source)).collect()
        };
        let shared = chunks_of_parents.entry(parent).or_insert_with(chunks_of_parent);
        let extents = blobs.get(&pid).into_iter().flat_map(|blob| &blob.extents);
        let own = extents.filter(|extent| chunk_of(extent.source).is_some_and(|chunk| !shared.contains(&chunk)));
        pages += own.map(|extent| u64::from(extent.pages)).sum::<u64>();
    }
    let needed = Size(pages * PAGE as u64);
    ensure!(needed <= limit, TooLarge { needed, limit });
    Ok(())
}
