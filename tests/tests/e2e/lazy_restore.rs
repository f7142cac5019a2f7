//! While a job runs with part of its memory still in the store, it never sees a wrong page, whatever fails.

use afloat_model::task::JobState;
use afloat_tests::{Deployment, JobHandle, Minio, Relay, Witness, processes, until};
use nix::sys::signal::{Signal, kill};

/// With eight connections, 256 MiB then take half a minute.
const SLOW: Option<u64> = Some(1 << 20);

struct SlowStore {
    afloat: Deployment,
    relay: Relay,
    _minio: Minio,
}

impl SlowStore {
    fn start() -> Self {
        let minio = Minio::start();
        let relay = Relay::to(minio.port);
        Self { afloat: Deployment::with_config(&minio.config(relay.port)), relay, _minio: minio }
    }

    /// Returns while the job runs on its second host, with most of its memory yet to load.
    fn half_restored(&self) -> (Witness, JobHandle<'_>) {
        let (witness, job) = Witness::watch(&self.afloat, &["--store", "s3", "--checkpoint-every", "off"], 256);
        job.afloat("suspend", &[]);
        self.relay.limit_replies(SLOW);
        job.afloat("resume", &[]);
        job.await_event("restore.resumed", 1);
        until("the source to go", || self.afloat.resources().instances.len() == 1);
        witness.await_progress();
        assert_eq!((job.show().state, job.count("restore.finished")), (JobState::Starting, 0));
        (witness, job)
    }

    /// Checks that the job went back to the same checkpoint once, and was right throughout.
    fn falls_back(&self, witness: &Witness, job: &JobHandle<'_>) {
        self.relay.limit_replies(None);
        job.await_event("restore.finished", 1);
        witness.conclude(job);
        assert!(job.events_of("restore.started").iter().all(|event| event.data["checkpoint"] == 1));
        assert_eq!((witness.runs(), witness.rollbacks(), job.count("checkpoint.committed")), (1, 1, 1));
    }
}

#[test]
fn a_notice_takes_no_dump_and_falls_back_to_the_checkpoint() {
    let setup = SlowStore::start();
    let (witness, job) = setup.half_restored();
    assert!(setup.afloat.refusal(&["checkpoint", &job.id]).contains("only a running job"));
    job.reclaim(&[]);
    job.await_event("restore.interrupted", 1);
    setup.falls_back(&witness, &job);
    setup.afloat.finish();
}

#[test]
fn a_restart_of_the_agent_or_of_opcenter_does_not_disturb_it() {
    let setup = SlowStore::start();
    let (witness, job) = setup.half_restored();
    setup.afloat.crash_and_restart();
    let agent = setup.afloat.agents()[0];
    kill(agent, Signal::SIGKILL).unwrap();
    until("a new agent", || setup.afloat.agents().iter().any(|other| *other != agent));
    witness.await_progress();
    setup.relay.limit_replies(None);
    job.await_event("restore.finished", 1);
    witness.conclude_without_loss(&job);
    setup.afloat.finish();
}

#[test]
fn a_restore_that_has_ended_unreported_keeps_its_work_when_suspended() {
    let setup = SlowStore::start();
    let (witness, job) = setup.half_restored();
    let agent = setup.afloat.agents()[0];
    kill(agent, Signal::SIGSTOP).unwrap();
    setup.relay.limit_replies(None);
    // The process that guards the page faults goes when the restore ends.
    until("the restore to end", || setup.afloat.processes(|command| command.contains("sleep infinity")).is_empty());
    witness.await_progress();
    job.afloat("suspend", &["--no-wait"]);
    kill(agent, Signal::SIGCONT).unwrap();
    job.await_state(JobState::Suspended);
    job.afloat("resume", &["--wait"]);
    witness.conclude_without_loss(&job);
    setup.afloat.finish();
}

#[test]
fn when_the_pager_dies_the_job_stalls_and_never_reads_zeros() {
    let setup = SlowStore::start();
    let (witness, job) = setup.half_restored();
    // With the agent and the tracer held, nobody stops the job, and it has all the time to touch a missing page.
    let agent = setup.afloat.agents()[0];
    // Its command line is in its memory, and may not have loaded.
    let mut all = setup.afloat.processes(|_| true).into_iter();
    let python = all.find(|pid| processes::read(*pid, "comm").starts_with("python3")).unwrap();
    let keeper = setup.afloat.keepers()[0];
    kill(agent, Signal::SIGSTOP).unwrap();
    kill(setup.afloat.processes(|command| command.contains("host-agent trace"))[0], Signal::SIGSTOP).unwrap();
    kill(keeper, Signal::SIGKILL).unwrap();
    until("the keeper to die", || setup.afloat.keepers().is_empty());
    until("the job to wait for a page, or to end", || {
        ["handle_userfault", ""].contains(&processes::read(python, "wchan").as_str())
    });
    assert_eq!(processes::read(python, "wchan"), "handle_userfault");
    kill(agent, Signal::SIGCONT).unwrap();

    assert!(job.await_event("restore.failed", 1).message.contains("has died"));
    setup.falls_back(&witness, &job);
    setup.afloat.finish();
}

#[test]
fn a_store_that_fails_costs_no_checkpoint() {
    let setup = SlowStore::start();
    let (witness, job) = setup.half_restored();
    setup.relay.cut(true);
    assert!(job.await_event("restore.failed", 1).message.contains("the checkpoint store failed"));
    // More failures than any budget allows.
    job.await_event("attempt.failed", 3);
    setup.relay.cut(false);
    setup.falls_back(&witness, &job);
    assert_eq!(job.count("checkpoint.abandoned"), 0);
    setup.afloat.finish();
}

#[test]
fn a_checkpoint_that_the_store_fails_leaves_the_job_running() {
    let setup = SlowStore::start();
    let (witness, job) = Witness::watch(&setup.afloat, &["--store", "s3", "--checkpoint-every", "off"], 48);
    setup.relay.cut(true);
    assert!(setup.afloat.refusal(&["checkpoint", &job.id]).contains("the checkpoint store failed"));
    witness.await_progress();
    setup.relay.cut(false);
    // The pages of the failed one must not be taken for stored.
    job.afloat("migrate", &["--wait"]);
    witness.conclude_without_loss(&job);
    setup.afloat.finish();
}

#[test]
fn cancel_works_while_it_restores() {
    let setup = SlowStore::start();
    let (_witness, job) = setup.half_restored();
    job.afloat("cancel", &[]);
    assert_eq!((job.show().state, job.count("restore.finished")), (JobState::Cancelled, 0));
    setup.afloat.finish();
}

#[test]
fn memory_that_is_moved_freed_and_forked_while_it_loads_stays_right() {
    let setup = SlowStore::start();
    let command = ["sh", "-c", "cc -O1 -pthread mappings.c -o m && ./m"];
    let undisturbed = setup.afloat.submit_file("mappings.c", &[], &command);
    let job = setup.afloat.submit_file("mappings.c", &["--store", "s3"], &command);
    let token = job.token_at_step(2);
    // Not a reclaim: the job would run on while its replacement boots, and could be past the steps that matter.
    job.afloat("suspend", &[]);
    setup.relay.limit_replies(Some(128 << 10));
    job.afloat("resume", &[]);
    job.await_event("restore.resumed", 1);
    job.await_output("step 40");
    assert_eq!(job.count("restore.finished"), 0);
    setup.relay.limit_replies(None);

    job.assert_same_as(&undisturbed, &token);
    assert_eq!(job.count("restore.failed"), 0);
    setup.afloat.finish();
}
