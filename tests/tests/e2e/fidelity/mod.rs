//! No program can tell that it was checkpointed.

mod generated;
mod states;
mod tools;
mod waits;

use afloat_tests::JobHandle;

const OFTEN: [&str; 2] = ["--checkpoint-every", "2s"];

/// The job went on from its checkpoints, and none of them was refused or was found wanting.
#[track_caller]
fn assert_smooth(job: &JobHandle<'_>) {
    let troubles = ["checkpoint.failed", "checkpoint.unrestorable", "restore.failed"];
    let events = job.events();
    let found: Vec<&str> = events.iter().filter(|it| troubles.contains(&&*it.kind)).map(|it| &*it.message).collect();
    assert_eq!((found, job.count("task.started")), (vec![], 1));
}
