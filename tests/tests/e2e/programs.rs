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
fn a_stopped_child_stays_stopped() {
    let afloat = Deployment::start();
    let script = "sleep 1000 & kill -STOP $!; home=$(cat /proc/self/cgroup); echo ready
    while [ \"$(cat /proc/self/cgroup)\" = \"$home\" ]; do sleep 0.05; done; cut -d' ' -f3 /proc/$!/stat";
    let job = afloat.submit(&[], &["sh", "-c", script]);
    job.await_output("ready");
    job.afloat("checkpoint", &[]);
    job.reclaim(&[]);
    assert_eq!(job.await_success(), "ready\nT\n");
    afloat.finish();
}

#[test]
fn what_criu_would_restore_wrongly_is_warned_of() {
    let afloat = Deployment::start();
    let zombie = "import os, time\nif not (child := os.fork()): os._exit(200)\nos.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)";
    let listing = "import os, time\nopen('/dev/shm/a', 'w')\nnext(scan := os.scandir('/dev/shm'))";
    for (script, warning) in [(zombie, "exit code above 127"), (listing, "listing of a folder in /dev/shm")] {
        let job =
            afloat.submit(&[], &["python3", "-c", &format!("{script}\nprint('ready', flush=True)\ntime.sleep(1000)")]);
        job.await_output("ready");
        job.afloat("checkpoint", &[]);
        assert!(job.await_event("task.warning", 1).message.contains(warning));
        job.afloat("cancel", &[]);
    }
    afloat.finish();
}

#[test]
fn a_connection_that_is_never_accepted_does_not_block_checkpoints() {
    let afloat = Deployment::start();
    let script = "import socket, time
server = socket.create_server(('127.0.0.1', 0))
client = socket.create_connection(server.getsockname())
print('ready', flush=True)
time.sleep(1000)";
    let job = afloat.submit(&[], &["python3", "-c", script]);
    job.await_output("ready");
    job.afloat("migrate", &["--wait"]);
    assert_eq!((job.count("restore.finished"), job.count("checkpoint.failed")), (1, 0));
    job.afloat("cancel", &[]);
    afloat.finish();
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
