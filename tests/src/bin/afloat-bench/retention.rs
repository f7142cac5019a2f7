//! How large the store grows when the changes keep moving.

use std::path::PathBuf;

use afloat_model::ids::JobId;
use afloat_snapshot::store::{open_mounted, open_s3};
use afloat_tests::JobHandle;

use crate::{
    Options,
    report::{Cell, Report},
    rig::{Rig, await_step, checkpoint, start_heap},
};

const CHECKPOINTS: usize = 50;

fn stored_bytes(rig: &Rig, store: &str, job: &JobHandle<'_>) -> u64 {
    let task = JobId(job.id.clone()).task(0);
    let opened = match store {
        "s3" => open_s3(&rig.minio.location(rig.minio.port), &task, afloat_snapshot::store::ambient_keys()),
        "shared" => open_mounted(&rig.afloat.dir.join("shared"), &task),
        _ => {
            // The volume is mounted only in its keeper's namespace.
            let instance = rig.afloat.cloud().instances().join(&rig.afloat.resources().instances[0].id);
            let inside =
                format!("/proc/{}/root{}/disk/attempts/{task}.1/volume", rig.afloat.keepers()[0], instance.display());
            open_mounted(&PathBuf::from(inside), &task)
        }
    };
    // An object can be deleted while it is being listed.
    let store = opened.expect("the store opens");
    afloat_tests::eventually("a listing", || store.list("").ok()).iter().map(|object| object.len).sum()
}

pub fn measure(rig: &Rig, options: &Options, report: &mut Report) {
    // Long enough for a checkpoint, so that exactly one step falls between two.
    let shape = format!("--pattern moving --pause {}", (options.mib as f64 / 768.0).max(1.0));
    let run = |store: &String| {
        let job = start_heap(&rig.afloat, store, options.mib, &shape);
        let (full, mut peak, mut written) = (checkpoint(&job).info.size_bytes as f64, 0, 0);
        await_step(&job);
        let steps_before = job.logs().lines().count();
        for _ in 1..CHECKPOINTS {
            written += checkpoint(&job).info.written_bytes;
            await_step(&job);
            peak = peak.max(stored_bytes(rig, store, &job));
        }
        let (last, steps) = (stored_bytes(rig, store, &job) as f64 / full, job.logs().lines().count() - steps_before);
        rig.discard(&job);
        let each = written as f64 / full / (CHECKPOINTS - 1) as f64 * 100.0;
        Cell(
            format!("{last:.2}x (peak {:.2}x; {steps} steps; {each:.1}% written each)", peak as f64 / full),
            last <= 2.5,
        )
    };
    let cells: Vec<Cell> = options.stores.iter().map(run).collect();
    report.row("Store after 50 checkpoints, moving", "at most 2.5x one full", None, cells);
}
