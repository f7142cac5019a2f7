//! Watches for what can hold the keeper up without limit: a store or a mount that hangs, and a host with no room.
//!
//! The keeper's own thread is stuck just then, so this one says that the job is at risk, and carries out a cancel.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use afloat_linux::process::wait_until;
use afloat_model::{protocol::Fact, units::about};
use afloat_snapshot::store::{Object, Store};
use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use parking_lot::Mutex;

use super::Keeper;
use crate::sandbox::Disk;

const LOOK: Duration = Duration::from_millis(500);
/// For a store to answer, however short the notice. A cancel waits no longer either.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Service {
    Store,
    Mounts,
}

#[derive(Default)]
pub struct Sentinel {
    /// How many requests are under way, and when one last ended or the first began.
    requests: Mutex<HashMap<Service, (usize, Instant)>>,
    disks: Mutex<Vec<Weak<Disk>>>,
    is_dismissed: AtomicBool,
}

impl Sentinel {
    pub fn watch<T>(&self, service: Service, request: impl FnOnce() -> T) -> T {
        self.requests.lock().entry(service).or_insert((0, Instant::now())).0 += 1;
        let answer = request();
        let mut requests = self.requests.lock();
        if let Some((others @ 2.., _)) = requests.remove(&service) {
            requests.insert(service, (others - 1, Instant::now()));
        }
        answer
    }

    pub fn watch_disk(&self, disk: &Arc<Disk>) {
        self.disks.lock().push(Arc::downgrade(disk));
    }

    fn disks(&self) -> Vec<Arc<Disk>> {
        self.disks.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Fails once one of the job's disks has.
    pub fn is_out_of_room(&self) -> Result<bool> {
        self.disks().iter().try_fold(false, |any, disk| Ok(disk.is_waiting_for_room()? || any))
    }

    fn stall(&self, patience: Duration) -> Option<String> {
        if self.is_out_of_room().unwrap_or(false) {
            return Some("The host's disk is full, so the job's writes wait until there is room.".into());
        }
        let requests = self.requests.lock();
        let (service, _) = requests.iter().find(|(_, (_, since))| since.elapsed() > patience)?;
        let waited = about(patience.as_secs_f64());
        Some(match service {
            Service::Store => format!("The checkpoint store has not answered for over {waited}."),
            Service::Mounts => format!("What the job has written to its mounts is taking over {waited} to get there."),
        })
    }

    /// Until [`Sentinel::dismiss`], and then the thread must be unparked.
    pub(super) fn stand(&self, keeper: &Keeper) {
        let patience = (keeper.orders.attempt.expected_notice.0 / 8).max(LEAST_PATIENCE);
        let mut told = None;
        loop {
            thread::park_timeout(LOOK);
            if self.is_dismissed.load(Ordering::Relaxed) {
                return;
            }
            let cause = self.stall(patience);
            // A full host may take no fact either.
            if cause != told && keeper.journal.record(&Fact::Stalled { cause: cause.clone() }).is_ok() {
                told = cause;
            }
            if keeper.is_stopped() && self.stall(LEAST_PATIENCE).is_some() {
                let ended =
                    self.end_attempt(keeper).inspect_err(|error| tracing::warn!("cannot stop the job: {error:#}"));
                std::process::exit(ended.is_err().into());
            }
        }
    }

    pub fn dismiss(&self) {
        self.is_dismissed.store(true, Ordering::Relaxed);
    }

    fn end_attempt(&self, keeper: &Keeper) -> Result<()> {
        let job = &keeper.cgroups.job;
        for init in job.processes().into_iter().filter(|pid| afloat_linux::procfs::inner_id(*pid) == Some(1)) {
            let _ = kill(init, Signal::SIGTERM);
        }
        wait_until(keeper.orders.attempt.spec.stop_grace.0, || Ok(job.processes().is_empty() || job.is_frozen()))?;
        job.begin_killing()?;
        self.disks().iter().for_each(|disk| disk.give_up());
        keeper.kill_job()?;
        keeper.journal.record(&Fact::Stopped { failure: None })
    }
}

/// A store whose requests the sentinel sees.
pub struct WatchedStore {
    pub inner: Arc<dyn Store>,
    pub sentinel: Arc<Sentinel>,
}

type Answer<T> = afloat_snapshot::Result<T>;

impl Store for WatchedStore {
    fn put(&self, key: &str, bytes: &[u8]) -> Answer<()> {
        self.sentinel.watch(Service::Store, || self.inner.put(key, bytes))
    }

    fn sync(&self) -> Answer<()> {
        self.sentinel.watch(Service::Store, || self.inner.sync())
    }

    fn publish(&self, key: &str, bytes: &[u8]) -> Answer<()> {
        self.sentinel.watch(Service::Store, || self.inner.publish(key, bytes))
    }

    fn get(&self, key: &str) -> Answer<Vec<u8>> {
        self.sentinel.watch(Service::Store, || self.inner.get(key))
    }

    fn read<'a>(&self, key: &str, range: Range<u64>, scratch: &'a mut [u8]) -> Answer<&'a [u8]> {
        self.sentinel.watch(Service::Store, || self.inner.read(key, range, scratch))
    }

    fn list(&self, folder: &str) -> Answer<Vec<Object>> {
        self.sentinel.watch(Service::Store, || self.inner.list(folder))
    }

    fn delete(&self, key: &str) -> Answer<()> {
        self.sentinel.watch(Service::Store, || self.inner.delete(key))
    }

    fn delete_all(&self) -> Answer<()> {
        self.sentinel.watch(Service::Store, || self.inner.delete_all())
    }

    fn parallelism(&self) -> usize {
        self.inner.parallelism()
    }
}
