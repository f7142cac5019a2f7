//! A deployment with all three stores, and the steps that every case takes on it.

use std::{fs::File, path::Path, time::Instant};

use afloat_model::{checkpoint::CheckpointInfo, event::Event, seconds_between};
use afloat_tests::{Deployment, JobHandle, Minio};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use walkdir::WalkDir;

pub struct Rig {
    pub afloat: Deployment,
    pub minio: Minio,
}

/// With the wall time of `afloat checkpoint`.
pub struct Timed {
    pub seconds: f64,
    pub info: CheckpointInfo,
}

/// Both from `restore.started`.
pub struct Restore {
    pub until_running: f64,
    pub until_loaded: f64,
}

pub fn heap_arguments(mib: u64, shape: &str) -> Vec<String> {
    format!("heap.py --mib {mib} --steps 1000000 {shape}").split_whitespace().map(String::from).collect()
}

/// Returns once the heap is filled.
pub fn start_heap<'a>(afloat: &'a Deployment, store: &str, mib: u64, shape: &str) -> JobHandle<'a> {
    let (memory, arguments) = (format!("{}M", mib + mib / 16 + 256), heap_arguments(mib, shape));
    let command: Vec<&str> = ["python3"].into_iter().chain(arguments.iter().map(String::as_str)).collect();
    let job =
        afloat.submit_file("heap.py", &["--store", store, "--memory", &memory, "--checkpoint-every", "off"], &command);
    job.await_output("step 0");
    job
}

pub fn await_step(job: &JobHandle<'_>) {
    let printed = job.logs().len();
    job.await_with("another step", |_| (job.logs().len() > printed).then_some(()));
}

pub fn checkpoint(job: &JobHandle<'_>) -> Timed {
    let started = Instant::now();
    let info = job.deployment.json(&["checkpoint", &job.id]);
    Timed { seconds: started.elapsed().as_secs_f64(), info }
}

pub fn evict(folder: &Path) {
    nix::unistd::sync();
    for entry in WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        // A file can go while this walks.
        let _ = File::open(entry.path()).map(|file| posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED));
    }
}

pub fn between(start: &Event, end: &Event) -> f64 {
    seconds_between(start.at, end.at)
}

impl Rig {
    pub fn start() -> Self {
        let minio = Minio::start();
        // With so long a notice the agent copies nothing ahead of its own accord, which would flatter a first checkpoint.
        let config = minio.config(minio.port) + "policy: {expected_notice: 24h}";
        Self { afloat: Deployment::with_config(&config), minio }
    }

    /// Suspends the job, and resumes it with nothing of its checkpoint in the page cache.
    pub fn restore_cold(&self, job: &JobHandle<'_>) -> Restore {
        let nth = job.count("restore.finished") + 1;
        job.afloat("suspend", &[]);
        for folder in [self.afloat.cloud().volumes(), self.afloat.dir.join("shared"), self.minio.data().to_owned()] {
            evict(&folder);
        }
        job.afloat("resume", &["--wait"]);
        let [started, resumed, finished] =
            ["started", "resumed", "finished"].map(|kind| job.await_event(&format!("restore.{kind}"), nth));
        assert_eq!(job.count("restore.failed"), 0);
        Restore { until_running: between(&started, &resumed), until_loaded: between(&started, &finished) }
    }

    /// Waits until its data is gone too, so that the next measurement has the disk to itself.
    pub fn discard(&self, job: &JobHandle<'_>) {
        job.afloat("cancel", &[]);
        let shared = self.afloat.dir.join("shared").join(format!("{}-0", job.id));
        afloat_tests::until("the store to be purged", || !shared.exists() && self.minio.is_empty());
        nix::unistd::sync();
    }
}
