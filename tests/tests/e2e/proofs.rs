//! A checkpoint that is called safe restores, and a trial restore harms nothing.

use std::{collections::BTreeSet, fs};

use afloat_model::{
    checkpoint::{Checkpoint, CheckpointState, Proof},
    task::JobState,
};
use afloat_tests::{Deployment, JobHandle, Witness, eventually, processes, scratch_dir, until};
use nix::sys::signal::{Signal, kill};

/// On each cue it does the next of these: makes a state that CRIU dumps and cannot restore, ends that state, and exits.
const PLANTED: &str = "import ctypes, os, time
def cue(name):
    print('before', name, flush=True)
    while not os.path.exists(name): time.sleep(0.05)
cue('plant')
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
if not os.fork():
    os.setsid()
    if not os.fork():
        while not os.path.exists('mend'): time.sleep(0.05)
    os._exit(0)
os.wait()
cue('mend')
os.wait()
cue('end')";

fn kept(job: &JobHandle<'_>) -> Vec<(u32, Proof)> {
    let all: Vec<Checkpoint> = job.deployment.json(&["checkpoints", &job.id]);
    all.iter().filter(|it| it.state == CheckpointState::Kept).map(|it| (it.info.id.number, it.proof)).collect()
}

fn give_cue(job: &JobHandle<'_>, cue: &str, next: &str) {
    job.afloat("exec", &["touch", cue]);
    job.await_output(&format!("before {next}"));
}

/// Its first checkpoint is proven, and no later one can be restored.
fn planted_job(afloat: &Deployment) -> JobHandle<'_> {
    let job = afloat.submit(&["--checkpoint-every", "off"], &["python3", "-c", PLANTED]);
    job.await_output("before plant");
    job.afloat("checkpoint", &[]);
    job.await_event("checkpoint.proven", 1);
    give_cue(&job, "plant", "mend");
    job
}

#[test]
fn a_checkpoint_that_cannot_be_restored_is_reported_and_no_unforced_move_relies_on_it() {
    let afloat = Deployment::start();
    let job = planted_job(&afloat);
    for _ in 0..4 {
        job.afloat("checkpoint", &[]);
    }
    assert!(job.await_event("checkpoint.unrestorable", 1).message.contains("session leader"));
    assert!(job.show().at_risk.is_some_and(|risk| risk.reason.contains("session leader")));
    assert_eq!(kept(&job).last(), Some(&(1, Proof::Proven)));

    assert!(afloat.refusal(&["migrate", &job.id, "--wait"]).contains("cannot be restored"));
    assert!(afloat.refusal(&["suspend", &job.id]).contains("cannot be restored"));
    give_cue(&job, "mend", "end");
    job.afloat("migrate", &["--wait"]);
    assert_eq!(job.show().at_risk, None);
    job.try_afloat("exec", &["touch", "end"]);
    assert_eq!(job.await_success(), "before plant\nbefore mend\nbefore end\n");
    assert_eq!((job.count("restore.started"), job.count("work.lost")), (1, 0));
    afloat.finish();
}

#[test]
fn after_a_notice_a_job_falls_back_to_its_last_proven_checkpoint() {
    let afloat = Deployment::start();
    let job = planted_job(&afloat);
    for _ in 0..3 {
        job.afloat("checkpoint", &[]);
    }
    job.reclaim(&[]);
    job.await_event("restore.finished", 1);
    assert_eq!(
        (job.events_of("restore.started").pop().unwrap().number("checkpoint"), job.count("task.started")),
        (1.0, 1)
    );
    job.afloat("cancel", &[]);
    afloat.finish();
}

/// The mounts, links and routes of the job's host.
fn surroundings(afloat: &Deployment) -> BTreeSet<String> {
    let holders = afloat.agents().into_iter().chain(afloat.keepers());
    let tables = holders.flat_map(|pid| ["mountinfo", "net/route"].map(|table| processes::read(pid, table)));
    tables.flat_map(|table| table.lines().map(String::from).collect::<Vec<_>>()).collect()
}

fn trials(afloat: &Deployment) -> usize {
    afloat.processes(|command| command.contains("host-agent trial")).len()
}

#[test]
fn a_trial_leaves_the_host_the_mounts_and_the_job_as_they_were() {
    let shared = scratch_dir();
    let afloat = Deployment::with_config(&format!("data: {{writable_paths: [{}]}}", shared.path().display()));
    let mount = format!("--mount={}:/nfs:rw", shared.path().display());
    let script = "exec 3>/nfs/log; for word in one two; do echo $word; echo $word >&3; until test -e $word; do sleep 0.05; done; done";
    let job = afloat.submit(&[&mount, "--checkpoint-every=off"], &["sh", "-c", script]);
    job.await_output("one");
    let before = surroundings(&afloat);
    job.afloat("checkpoint", &[]);
    job.afloat("exec", &["touch", "one"]);
    job.await_event("checkpoint.proven", 1);
    assert_eq!((surroundings(&afloat), trials(&afloat)), (before, 0));

    job.try_afloat("exec", &["touch", "two"]);
    assert_eq!(job.await_success(), "one\ntwo\n");
    assert_eq!(fs::read_to_string(shared.path().join("log")).unwrap(), "one\ntwo\n");
    afloat.finish();
}

#[test]
fn a_trial_whose_keeper_is_killed_never_runs() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &["--checkpoint-every", "off"], 8);
    let keeper = afloat.keepers()[0];
    std::thread::scope(|scope| {
        scope.spawn(|| job.try_afloat("checkpoint", &[]));
        // Without a rest, since CRIU takes only a moment.
        let began = std::time::Instant::now();
        while afloat.processes(|command| command.contains("runc") && command.contains(" restore ")).is_empty() {
            assert!(began.elapsed().as_secs() < 180, "no trial has begun");
        }
        kill(keeper, Signal::SIGKILL).unwrap();
    });
    job.await_event("restore.finished", 1);
    until("the trial to be gone", || trials(&afloat) == 0);
    eventually("one copy of the job", || (afloat.processes(|it| it.starts_with("python3")).len() == 1).then_some(()));
    witness.conclude(&job);
    assert!(witness.runs() == 1 && witness.rollbacks() <= 1, "{:?}", witness.steps());
    afloat.finish();
}

#[test]
fn files_that_changed_in_place_on_a_mount_do_not_fail_the_restore() {
    let shared = scratch_dir();
    let afloat = Deployment::with_config(&format!("data: {{writable_paths: [{}]}}", shared.path().display()));
    let script = "exec 3<>/nfs/log; for word in one two; do echo $word >&3; echo $word; until test -e $word; do sleep 0.05; done; done; exit\n";
    fs::write(shared.path().join("job.sh"), script).unwrap();
    let mount = format!("--mount={}:/nfs:rw", shared.path().display());
    let job = afloat.submit(&[&mount, "--checkpoint-every=off"], &["sh", "/nfs/job.sh"]);
    job.await_output("one");
    job.afloat("checkpoint", &[]);
    job.afloat("exec", &["touch", "one"]);
    job.await_output("two");
    fs::write(shared.path().join("job.sh"), format!("{script}# edited\n")).unwrap();
    job.reclaim(&["--notice", "0s"]);

    job.await_event("restore.finished", 1);
    job.try_afloat("exec", &["touch", "one", "two"]);
    assert_eq!((job.await_success().as_str(), job.count("restore.failed")), ("one\ntwo\n", 0));
    assert_eq!(fs::read_to_string(shared.path().join("log")).unwrap(), "one\ntwo\n");
    afloat.finish();
}

#[test]
fn a_mapped_file_that_was_replaced_is_named_and_the_job_waits_for_the_old_one() {
    let shared = scratch_dir();
    let afloat = Deployment::with_config(&format!("data: {{readable_paths: [{}]}}", shared.path().display()));
    fs::write(shared.path().join("table"), "first").unwrap();
    let script = "import mmap, os, time
table = mmap.mmap(os.open('/nfs/table', os.O_RDONLY), 0, prot=mmap.PROT_READ)
print('ready', flush=True)
while not os.path.exists('go'): time.sleep(0.05)
print(table[:].decode())";
    let job = afloat.submit(&[&format!("--mount={}:/nfs", shared.path().display())], &["python3", "-c", script]);
    job.await_output("ready");
    job.afloat("suspend", &[]);
    let (table, old) = (shared.path().join("table"), shared.path().join("old"));
    fs::rename(&table, &old).unwrap();
    fs::write(&table, "other").unwrap();
    job.afloat("resume", &[]);
    assert!(job.await_event("attempt.failed", 1).message.contains("/nfs/table has been replaced"));
    job.await_state(JobState::Suspended);

    fs::rename(&old, &table).unwrap();
    job.afloat("resume", &["--wait"]);
    job.try_afloat("exec", &["touch", "go"]);
    assert_eq!((job.await_success().as_str(), job.count("task.started")), ("ready\nfirst\n", 1));
    afloat.finish();
}

#[test]
fn a_disk_that_is_full_of_small_files_is_restored() {
    let afloat = Deployment::start();
    let script =
        "mkdir many; while echo small >many/$((count += 1)); do :; done 2>/dev/null; before=$(ls -i many | cksum)
        echo full; while [ ! -e /dev/shm/go ]; do sleep 0.05; done; test \"$(ls -i many | cksum)\" = \"$before\"";
    let job = afloat.submit(&["--disk", "64M"], &["sh", "-c", script]);
    job.await_output("full");
    job.afloat("migrate", &["--wait"]);
    job.try_afloat("exec", &["touch", "/dev/shm/go"]);
    job.await_success();
    assert_eq!(job.count("host.launched"), 2);
    afloat.finish();
}
