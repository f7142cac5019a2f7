//! Several opcenters on one Postgres.

use std::process::Stdio;

use afloat_tests::{Cluster, Ledger, Work};
use serde_json::json;

#[test]
fn agents_and_the_command_line_ride_out_each_replica_and_a_crash_of_postgres() {
    let cluster = Cluster::start(2, json!({"policy": {"heartbeat_timeout": "12s"}}));
    let (afloat, ledger) = (&cluster.afloat, Ledger::holding(&cluster.afloat));
    let job = ledger.submit(afloat, "", Work::LIGHT);
    ledger.await_started(&job, 1);
    let in_background = |args: &[&str]| afloat.command(args).stdout(Stdio::piped()).spawn().unwrap();
    let followers = [in_background(&["logs", &job.id, "--follow"]), in_background(&["wait", &job.id])];
    for replica in 0..2 {
        job.reclaim(&[]);
        cluster.kill(replica);
        job.await_event("restore.finished", replica + 1);
        cluster.revive(replica);
    }

    cluster.postgres.crash();
    let submit = in_background(&["submit", "true"]);
    // Longer than the heartbeat's timeout.
    ledger.await_messages(&job, 0, 130);
    cluster.postgres.revive();
    let submitted = String::from_utf8(submit.wait_with_output().unwrap().stdout).unwrap();
    afloat.job(submitted.trim().into()).await_success();
    job.afloat("checkpoint", &[]);
    ledger.conclude(&job);

    let [logs, wait] = followers.map(|follower| follower.wait_with_output().unwrap());
    assert!(logs.status.success() && wait.status.success());
    assert_eq!(String::from_utf8(logs.stdout).unwrap(), job.logs());
    assert_eq!(
        (job.show().floats, job.count("work.lost"), afloat.json::<Vec<serde_json::Value>>(&["list"]).len()),
        (2, 0, 2)
    );
    cluster.finish();
}

#[test]
fn a_replica_starts_for_the_jobs_that_run_though_a_store_is_away() {
    let cluster = Cluster::start(1, json!({}));
    let (afloat, ledger) = (&cluster.afloat, Ledger::holding(&cluster.afloat));
    let (job, shared) = (ledger.submit(afloat, "--store volume", Work::LIGHT), afloat.dir.join("shared"));
    cluster.kill(0);
    std::fs::remove_dir_all(&shared).unwrap();
    cluster.revive(0);
    ledger.conclude(&job);
    cluster.finish();
}
