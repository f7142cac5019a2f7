//! opcenter, the agent and the cloud are killed under running jobs. Nothing is lost, and nothing runs twice.

use afloat_model::task::JobState;
use afloat_tests::{Deployment, JobHandle, Witness, processes, until};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

fn await_reason_and_crash(afloat: &Deployment, job: &JobHandle<'_>, reason: &str) {
    job.await_reason(reason);
    afloat.crash_and_restart();
    assert!(job.reason().contains(reason), "{reason}: {}", job.reason());
}

#[test]
fn opcenter_is_killed_in_each_state_of_a_float() {
    let afloat = Deployment::with_config("policy: {capacity_cooldown: 1s}");
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    afloat.crash_and_restart();

    // Each state is held until opcenter has been killed in it.
    afloat.set("capacity=0 detach_delay=1h attach_delay=1h terminate_delay=5s");
    let keeper = afloat.keepers()[0];
    kill(keeper, Signal::SIGSTOP).unwrap();
    job.reclaim(&["--notice", "10m", "--again-while-restoring", "1", "--again-notice", "10m"]);
    job.await_reason("capacity");
    afloat.crash_and_restart();
    afloat.set("capacity=64 boot_delay=5s");
    job.await_reason("to boot");
    afloat.crash_and_restart();
    await_reason_and_crash(&afloat, &job, "Taking a last checkpoint");
    kill(keeper, Signal::SIGCONT).unwrap();
    await_reason_and_crash(&afloat, &job, "volume to detach");
    afloat.set("detach_delay=0s boot_delay=0s");
    await_reason_and_crash(&afloat, &job, "volume to attach");
    afloat.set("attach_delay=0s");
    job.await_event("restore.started", 1);
    afloat.crash_and_restart();
    job.await_event("restore.started", 2);
    afloat.crash_and_restart();
    job.await_event("restore.finished", 1);

    witness.release();
    job.await_state(JobState::Finishing);
    afloat.crash_and_restart();
    witness.conclude(&job);
    assert_eq!((witness.runs(), witness.rollbacks()), (1, 0));
    assert_eq!(
        (job.count("host.launched"), job.count("restore.interrupted"), job.count("restore.finished")),
        (3, 1, 1)
    );
    let numbers: Vec<u64> = job.events().iter().map(|event| event.seq).collect();
    assert!(numbers.iter().copied().eq(1..=numbers.len() as u64));
    afloat.finish();
}

#[test]
fn opcenter_is_killed_between_each_cloud_call_and_its_record() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    let source = afloat.resources().instances.remove(0).id;
    // The cloud acts at once and never answers, so opcenter dies without knowing.
    afloat.set("reply_delay=1h");
    job.reclaim(&["--notice", "10m"]);
    let crash_once = |what: &str, done: &dyn Fn(&afloat_model::local::LocalResources) -> bool| {
        until(what, || done(&afloat.resources()));
        afloat.crash_and_restart();
    };
    crash_once("the launch", &|cloud| cloud.instances.len() == 2);
    until("the detach", || afloat.resources().volumes[0].attached_to.is_none());
    afloat.set("reply_delay=2s");
    afloat.crash_and_restart();
    crash_once("the attach", &|cloud| {
        cloud.volumes[0].attached_to.as_ref().is_some_and(|instance| *instance != source)
    });
    job.await_event("restore.finished", 1);
    witness.release();
    crash_once("the deletion", &|cloud| cloud.volumes.is_empty());

    witness.conclude_without_loss(&job);
    assert_eq!(job.count("host.launched"), 2);
    afloat.finish();
}

#[test]
fn the_agent_is_restarted_under_a_running_job() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    for _ in 0..3 {
        let agent = afloat.agents()[0];
        kill(agent, Signal::SIGKILL).unwrap();
        until("a new agent", || afloat.agents().iter().any(|other| *other != agent));
        witness.await_progress();
        job.afloat("checkpoint", &[]);
    }
    assert_eq!(job.count("host.launched"), 1);
    // Also just as a notice comes.
    let agent = afloat.agents()[0];
    job.reclaim(&[]);
    let _ = kill(agent, Signal::SIGKILL);
    job.await_event("restore.finished", 1);
    witness.conclude_without_loss(&job);
    afloat.finish();
}

#[test]
fn a_job_whose_keeper_dies_goes_back_to_its_checkpoint() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    job.afloat("checkpoint", &[]);
    witness.await_progress();
    kill(afloat.keepers()[0], Signal::SIGKILL).unwrap();
    assert!(job.await_event("attempt.failed", 1).message.contains("has died"));
    job.await_event("restore.finished", 1);
    witness.conclude(&job);
    assert_eq!((witness.runs(), witness.rollbacks()), (1, 1));
    afloat.finish();
}

#[test]
fn a_notice_is_heeded_while_opcenter_is_down_and_its_checkpoint_is_found() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    // The agent is held, so that opcenter dies without having heard of the notice.
    let agent = afloat.agents()[0];
    kill(agent, Signal::SIGSTOP).unwrap();
    job.reclaim(&["--notice", "8s"]);
    afloat.signal(Signal::SIGKILL);
    kill(agent, Signal::SIGCONT).unwrap();
    until("the instance to lose power", || afloat.cloud().cgroup.processes().is_empty());
    afloat.restart();

    assert!(job.await_event("checkpoint.committed", 1).message.contains("found complete in the store"));
    job.await_event("restore.finished", 1);
    witness.conclude_without_loss(&job);
    afloat.finish();
}

#[test]
fn a_job_that_ends_unseen_and_loses_its_host_is_not_run_again() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    let init = Pid::from_raw(afloat.resources().instances[0].pid.unwrap() as i32);
    afloat.signal(Signal::SIGKILL);
    witness.await_progress();
    witness.release();
    until("the job to end", || witness.has_seen_the_end() && afloat.keepers().is_empty());
    kill(init, Signal::SIGKILL).unwrap();
    until("the instance to go", || afloat.cloud().cgroup.processes().is_empty());
    afloat.restart();

    witness.conclude_without_loss(&job);
    assert_eq!((job.count("task.started"), job.count("restore.started")), (1, 0));
    afloat.finish();
}

#[test]
fn a_silent_host_is_confirmed_gone_before_its_job_runs_elsewhere() {
    let afloat = Deployment::with_config("policy: {heartbeat_timeout: 5s}");
    let (witness, job) = Witness::watch(&afloat, &["--store", "shared"], 8);
    job.afloat("checkpoint", &[]);
    afloat.set("terminate_delay=3s");
    kill(afloat.agents()[0], Signal::SIGSTOP).unwrap();
    assert!(job.await_event("host.unfit", 1).message.contains("silent for 5s"));
    job.await_event("restore.finished", 1);

    assert!(job.await_event("host.terminated", 1).seq < job.await_event("restore.started", 1).seq);
    witness.conclude(&job);
    assert_eq!((witness.runs(), witness.rollbacks()), (1, 1));
    afloat.finish();
}

#[test]
fn an_outage_of_opcenter_is_not_taken_for_its_hosts_silence() {
    let afloat = Deployment::with_config("policy: {heartbeat_timeout: 5s}");
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    afloat.signal(Signal::SIGKILL);
    let steps = witness.steps().len();
    // At 50 ms a step, longer than the timeout.
    until("the job to run on", || witness.steps().len() > steps + 130);
    // The first heartbeat must not get in before opcenter has judged the host.
    let agent = afloat.agents()[0];
    kill(agent, Signal::SIGSTOP).unwrap();
    afloat.restart();
    witness.await_progress();
    kill(agent, Signal::SIGCONT).unwrap();

    witness.conclude_without_loss(&job);
    assert_eq!(job.count("host.launched"), 1);
    afloat.finish();
}

#[test]
fn sigterm_stops_everything_and_the_next_start_carries_on() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    assert!(afloat.signal(Signal::SIGTERM));
    assert_eq!((processes::naming(&afloat.dir), afloat.cloud().cgroup.existing_folders()), (vec![], vec![]));
    afloat.restart();
    job.await_event("restore.finished", 1);
    witness.conclude_without_loss(&job);
    afloat.finish();
}

#[test]
fn volumes_outlive_the_clouds_own_process() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    job.afloat("checkpoint", &[]);
    kill(afloat.cloud_process().unwrap(), Signal::SIGKILL).unwrap();
    job.await_event("restore.finished", 1);
    witness.conclude(&job);
    assert_eq!(witness.runs(), 1);
    afloat.finish();
}
