//! A job that runs into a limit harms nobody else, and its reason says which.

use afloat_model::task::JobState;
use afloat_tests::{Deployment, JobHandle};

fn fails_with<'a>(afloat: &'a Deployment, options: &[&str], script: &str, reason: &str) -> JobHandle<'a> {
    let job = afloat.submit(options, &["bash", "-c", script]);
    let ended = job.await_end();
    assert_eq!(ended.state, JobState::Failed);
    assert!(ended.reason.as_ref().unwrap().contains(reason), "{:?}", ended.reason);
    assert_eq!((job.count("host.launched"), job.count("attempt.failed")), (1, 0));
    let console = std::fs::read_to_string(
        afloat.cloud().logs().join(format!("{}.log", job.await_event("host.ready", 1).host_id.unwrap())),
    );
    assert!(!console.unwrap().contains("the agent has exited"));
    job
}

#[test]
fn a_flood_of_output() {
    let afloat = Deployment::start();
    let job = fails_with(&afloat, &["--output-limit", "24M"], "yes", "more output than its limit of 24 MiB");
    assert!(job.logs() == "y\n".repeat(12 << 20));
    afloat.finish();
}

#[test]
fn a_full_disk() {
    let afloat = Deployment::start();
    fails_with(&afloat, &["--disk", "64M"], "cat /dev/zero >big", "filled its disk of 64 MiB");
    fails_with(&afloat, &["--disk", "32M"], "cat /dev/zero >/usr/big", "filled its disk");
    fails_with(&afloat, &["--disk", "32M"], "seq 100000 | xargs touch 2>/dev/null", "filled its disk");
    afloat.finish();
}

#[test]
fn forking_without_end() {
    let afloat = Deployment::start();
    let script = "exec perl -e 'while (1) { fork; select undef, undef, undef, 0.01 }'";
    fails_with(&afloat, &["--process-limit", "200", "--cpus", "0.5"], script, "limit of 200 processes");
    afloat.finish();
}

#[test]
fn running_out_of_memory() {
    let afloat = Deployment::start();
    let job = fails_with(&afloat, &["--memory", "64M"], "tail /dev/zero", "ran out of memory, at its limit of 64 MiB");
    assert_eq!(job.show().exit_code, Some(137));
    afloat.finish();
}

#[test]
fn the_limits_hold_after_a_float() {
    let afloat = Deployment::start();
    let limits = "cat /sys/fs/cgroup/{cpu/cpu.cfs_quota_us,pids/pids.max} || cat /sys/fs/cgroup/{cpu,pids}.max";
    let script = format!(
        "home=$(</proc/self/cgroup); echo ready; while [[ $(</proc/self/cgroup) == $home ]]; do sleep 0.05; done; {limits}; tail /dev/zero"
    );
    let job = afloat.submit(&["--memory", "64M", "--cpus", "0.5", "--process-limit", "99"], &["bash", "-c", &script]);
    job.await_output("ready");
    job.reclaim(&[]);
    assert!(job.await_end().reason.unwrap().contains("ran out of memory"));
    assert_eq!(job.logs().replace(" 100000", ""), "ready\n50000\n99\n");
    afloat.finish();
}

#[test]
fn shared_memory_still_counts_after_a_float() {
    let afloat = Deployment::start();
    let script = "head -c 80M /dev/urandom >/dev/shm/data; echo ready; until test -e go; do sleep 0.05; done
        python3 -c 'import os; data = os.urandom(80 << 20)'";
    let job = afloat.submit(&["--memory", "128M"], &["sh", "-c", script]);
    job.await_output("ready");
    job.afloat("migrate", &["--wait"]);
    job.try_afloat("exec", &["touch", "go"]);
    assert_eq!(job.await_end().exit_code, Some(137));
    afloat.finish();
}
