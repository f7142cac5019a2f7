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

/// Runs the set-up, floats the job, and then runs the rest. The job can tell from its cgroup that it has moved.
fn across_a_float(options: &[&str], before: &str, after: &str) -> String {
    let afloat = Deployment::start();
    let script = format!(
        "import mmap, os, time\n{before}
home = open('/proc/self/cgroup').read()
print('ready', flush=True)
while open('/proc/self/cgroup').read() == home: time.sleep(0.05)\n{after}"
    );
    let job = afloat.submit(options, &["python3", "-c", &script]);
    job.await_output("ready");
    job.reclaim(&[]);
    let output = job.await_success();
    assert_eq!((job.count("restore.finished"), job.count("task.warning")), (1, 0));
    afloat.finish();
    output.replace("ready\n", "")
}

#[test]
fn forks_that_share_memory_still_fit_their_limit() {
    let before = "import zlib
data = os.urandom(200 << 20)
checksum, forks = zlib.crc32(data), 0
while forks < 4 and os.fork(): forks += 1";
    let after = "if forks < 4: os._exit(zlib.crc32(data) != checksum)\nprint([os.wait()[1] for _ in range(4)])";
    assert_eq!(across_a_float(&["--memory", "400M"], before, after), "[0, 0, 0, 0]\n");
}

#[test]
fn many_segments_of_shared_memory() {
    let before =
        "segments = [mmap.mmap(-1, 8192) for _ in range(60)]\nfor n, segment in enumerate(segments): segment[n] = n";
    assert_eq!(across_a_float(&[], before, "print(sum(segment[n] for n, segment in enumerate(segments)))"), "1770\n");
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
fn node() {
    floats_unharmed("counter.js", &["node", "counter.js"]);
}

#[test]
fn java() {
    floats_unharmed("Counter.java", &["java", "Counter.java"]);
}

#[test]
fn sqlite() {
    floats_unharmed("database.py", &["python3", "database.py"]);
}

#[test]
fn perl() {
    floats_unharmed("counter.pl", &["perl", "counter.pl"]);
}

#[test]
fn c_that_moves_and_frees_its_memory() {
    floats_unharmed("mappings.c", &["sh", "-c", "cc -O1 -pthread mappings.c -o m && ./m"]);
}

#[test]
fn bwa_piped_into_samtools_sort() {
    floats_unharmed("align.sh", &["./align.sh"]);
}

#[test]
fn an_r_script() {
    floats_unharmed("bootstrap.R", &["Rscript", "bootstrap.R"]);
}

#[test]
fn gnu_parallel() {
    floats_unharmed("fan_out.sh", &["./fan_out.sh"]);
}

#[test]
fn a_job_that_is_mostly_in_vfork_is_checkpointed() {
    // posix_spawn's child opens the FIFO before it runs the program, and its parent waits for that.
    let script = "import os, time
os.mkfifo('gate')
if not os.fork():
    while True:
        time.sleep(0.3)
        os.close(os.open('gate', os.O_RDWR))
print('ready', flush=True)
while True:
    os.waitpid(os.posix_spawn('/bin/sleep', ['sleep', '0.15'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'gate', os.O_RDONLY, 0)]), 0)";
    let afloat = Deployment::start();
    let job = afloat.submit(&[], &["python3", "-c", script]);
    job.await_output("ready");
    (0..8).for_each(|_| drop(job.afloat("checkpoint", &[])));
    assert_eq!((job.count("checkpoint.committed"), job.count("checkpoint.failed")), (8, 0));
    job.afloat("cancel", &[]);
    job.await_end();
    afloat.finish();
}
