//! Ordinary programs float, and give what they give undisturbed.

use afloat_tests::Deployment;

/// Twice, so that the second checkpoint is of a restored job, and builds on the first.
fn floats_unharmed(file: &str, command: &[&str]) {
    let afloat = Deployment::start();
    let undisturbed = afloat.submit_file(file, &[], command);
    let job = afloat.submit_file(file, &[], command);
    let token = job.token_at_step(3);
    job.reclaim(&[]);
    job.await_event("restore.finished", 1);
    job.reclaim(&[]);
    job.await_event("restore.finished", 2);

    job.assert_same_as(&undisturbed, &token);
    assert_eq!(job.afloat("logs", &["--stderr"]), undisturbed.afloat("logs", &["--stderr"]));
    assert_eq!((job.count("task.started"), job.count("checkpoint.failed")), (1, 0));
    afloat.finish();
}

#[test]
fn a_busy_heap() {
    floats_unharmed("heap.py", &["python3", "heap.py"]);
}

#[test]
fn files_locks_and_sqlite() {
    floats_unharmed("files.py", &["python3", "files.py"]);
}

#[test]
fn a_process_pool() {
    floats_unharmed("pool.py", &["python3", "pool.py"]);
}

#[test]
fn a_shell_pipeline() {
    floats_unharmed("pipeline.sh", &["./pipeline.sh"]);
}

#[test]
fn every_kind_of_file() {
    floats_unharmed("every_file.py", &["python3", "every_file.py"]);
}

#[test]
fn node() {
    floats_unharmed("counter.js", &["node", "counter.js"]);
}

#[test]
fn java() {
    floats_unharmed("Counter.java", &["java", "Counter.java"]);
}

#[test]
fn perl() {
    floats_unharmed("counter.pl", &["perl", "counter.pl"]);
}

#[test]
fn c_that_moves_and_frees_its_memory() {
    floats_unharmed("mappings.c", &["sh", "-c", "cc -O1 -pthread mappings.c -o m && ./m"]);
}
