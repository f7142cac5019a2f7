//! What a job's files add to its pause, and what it costs to seal its data.

use std::time::Instant;

use afloat_model::checkpoint::CheckpointKey;
use afloat_snapshot::{CHUNK_PAGES, PAGE, seal};

use crate::{
    Options,
    report::{Cell, Report, median},
    rig::{Rig, checkpoint},
};

/// Each of the runs takes this many pauses, since one is too short to say much.
const PAUSES: usize = 3;
const MANY_FILES: &str =
    "for folder in $(seq 200); do mkdir $folder; for file in $(seq 1000); do echo $file >$folder/$file; done; done";
const LARGE_FILE: &str = "head -c 2G /dev/urandom >large";

/// Of the checkpoints after the first. Before each, the file `large` grows by a byte if it exists.
fn later_pause(rig: &Rig, options: &Options, store: &str, set_up: &str) -> f64 {
    let script = format!("{set_up}; echo ready; exec sleep 100000");
    let job = rig.afloat.submit(&["--store", store, "--checkpoint-every", "off"], &["sh", "-c", &script]);
    job.await_output("ready");
    checkpoint(&job);
    job.await_event("checkpoint.proven", 1);
    let pause = |_| {
        job.afloat("exec", &["--", "sh", "-c", "if test -e large; then echo >>large; fi"]);
        checkpoint(&job).info.pause_seconds
    };
    let seconds = median((0..usize::from(options.runs) * PAUSES).map(pause));
    rig.discard(&job);
    seconds
}

fn sealing_seconds_per_gib() -> f64 {
    const CHUNK: usize = CHUNK_PAGES * PAGE;
    let seal = seal::Seal::new(&CheckpointKey(rand::random()));
    let mut chunk = vec![1; CHUNK + seal::OVERHEAD];
    let started = Instant::now();
    for _ in 0..(1 << 30) / CHUNK {
        seal.close(std::hint::black_box(&mut chunk), CHUNK);
    }
    started.elapsed().as_secs_f64()
}

pub fn measure(rig: &Rig, options: &Options, report: &mut Report) {
    let pauses = |set_up| options.stores.iter().map(move |store| later_pause(rig, options, store, set_up));
    let empty: Vec<f64> = pauses("true").collect();
    report.row("Pause, no files", "", None, empty.iter().map(|seconds| Cell(format!("{seconds:.3} s"), true)));
    for (case, set_up) in [("200,000 untouched files", MANY_FILES), ("2 GiB file grown by a byte", LARGE_FILE)] {
        let compare = |(seconds, empty): (f64, &f64)| {
            Cell(format!("{seconds:.3} s, {:.2}x", seconds / empty), seconds <= 1.5 * empty)
        };
        report.row(&format!("Pause, {case}"), "at most 1.5x no files", None, pauses(set_up).zip(&empty).map(compare));
    }
    let sealing = median((0..options.runs).map(|_| sealing_seconds_per_gib()));
    report.row("Sealing, one core", "", None, [Cell(format!("{sealing:.3} s per GiB"), true)]);
}
