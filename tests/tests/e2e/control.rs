//! Cancel, suspend, resume, migrate and checkpoint.

use afloat_model::task::JobState;
use afloat_tests::{Deployment, JobHandle, Witness, until};
use nix::sys::signal::{Signal, kill};

fn cancel(job: &JobHandle<'_>, expected: JobState) {
    assert_eq!(job.show().state, expected);
    job.afloat("cancel", &[]);
    assert_eq!(job.show().state, JobState::Cancelled);
    assert_eq!(job.deployment.resources(), Default::default());
    assert_eq!(job.deployment.try_afloat(&["wait", &job.id]).status.code(), Some(130));
}

fn sleeper(afloat: &Deployment) -> JobHandle<'_> {
    afloat.submit(&[], &["sleep", "1000"])
}

fn running_sleeper(afloat: &Deployment) -> JobHandle<'_> {
    let job = sleeper(afloat);
    job.await_state(JobState::Running);
    job
}

#[test]
fn cancel_works_before_the_job_runs() {
    let afloat = Deployment::with_config("policy: {capacity_cooldown: 1h}");
    for (settings, reason) in [("boot_delay=1h", "to boot"), ("boot_delay=0s attach_delay=1h", "to attach")] {
        afloat.set(settings);
        let job = sleeper(&afloat);
        job.await_reason(reason);
        cancel(&job, JobState::Provisioning);
    }

    // Its agent is held, so it stays in `starting`.
    let job = sleeper(&afloat);
    job.await_reason("to attach");
    let agent = afloat.agents()[0];
    kill(agent, Signal::SIGSTOP).unwrap();
    afloat.set("attach_delay=0s");
    job.await_state(JobState::Starting);
    job.afloat("cancel", &["--no-wait"]);
    kill(agent, Signal::SIGCONT).unwrap();
    assert_eq!((job.await_end().state, job.count("task.started")), (JobState::Cancelled, 0));

    afloat.set("capacity=0");
    let job = sleeper(&afloat);
    job.await_reason("the local cloud is full");
    cancel(&job, JobState::Queued);
    afloat.finish();
}

#[test]
fn cancel_works_once_the_job_has_run() {
    let afloat = Deployment::start();
    cancel(&running_sleeper(&afloat), JobState::Running);

    let job = running_sleeper(&afloat);
    job.afloat("suspend", &[]);
    cancel(&job, JobState::Suspended);

    for (settings, reason) in [("boot_delay=1h", "Still running"), ("attach_delay=1h", "to attach")] {
        let job = running_sleeper(&afloat);
        afloat.set(settings);
        job.reclaim(&[]);
        job.await_reason(reason);
        cancel(&job, JobState::Floating);
        afloat.set("boot_delay=0s attach_delay=0s");
    }

    // In the middle of a checkpoint that would take minutes.
    afloat.set("volume_write_rate=4M");
    let (_witness, job) = Witness::watch(&afloat, &[], 400);
    job.afloat("migrate", &[]);
    job.await_reason("Taking a last checkpoint");
    cancel(&job, JobState::Floating);

    // Too late to change how it ended.
    afloat.set("volume_write_rate=off terminate_delay=3s");
    let job = afloat.submit(&[], &["true"]);
    job.await_state(JobState::Finishing);
    let _ = afloat.try_afloat(&["cancel", &job.id]);
    assert_eq!(job.await_end().state, JobState::Succeeded);
    assert!(afloat.refusal(&["resume", &job.id]).contains("already ended"));
    afloat.finish();
}

#[test]
fn cancel_sends_sigterm_and_then_kills_a_job_that_ignores_it() {
    let afloat = Deployment::start();
    let polite = afloat.submit(&[], &["sh", "-c", "trap 'echo goodbye; exit' TERM; echo ready; sleep 1000 & wait"]);
    let deaf = afloat
        .submit(&["--stop-grace", "1s"], &["sh", "-c", "trap '' TERM; setsid sleep 1000 & echo ready; sleep 1000"]);
    for job in [&polite, &deaf] {
        job.await_output("ready");
        job.afloat("cancel", &[]);
        assert_eq!(job.show().state, JobState::Cancelled);
    }
    assert_eq!((polite.logs().as_str(), polite.count("task.warning")), ("ready\ngoodbye\n", 0));
    assert!(deaf.await_event("task.warning", 1).message.contains("within 1s of SIGTERM"));
    afloat.finish();
}

#[test]
fn suspend_frees_the_instance_and_resume_continues_the_job() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    for round in 1..=2 {
        job.afloat("suspend", &[]);
        let cloud = afloat.resources();
        assert_eq!((job.show().state, cloud.instances.len(), cloud.volumes.len()), (JobState::Suspended, 0, 1));
        assert!(afloat.refusal(&["checkpoint", &job.id]).contains("only a running job"));
        job.afloat("resume", &["--wait"]);
        assert_eq!(job.count("restore.finished"), round);
        witness.await_progress();
    }
    witness.conclude_without_loss(&job);
    afloat.finish();
}

#[test]
fn a_job_can_be_suspended_before_it_has_started() {
    let afloat = Deployment::start();
    afloat.set("boot_delay=1h");
    let job = afloat.submit(&["--no-rerun"], &["echo", "once"]);
    job.afloat("suspend", &[]);
    assert_eq!(afloat.resources().instances, []);
    afloat.set("boot_delay=0s");
    job.afloat("resume", &[]);
    assert_eq!(job.await_success(), "once\n");
    afloat.finish();
}

#[test]
fn migrate_moves_the_job_and_releases_its_instance() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    let source = job.show().host_id;
    job.afloat("migrate", &["--wait"]);
    let moved = job.show();
    assert!(moved.state == JobState::Running && moved.host_id != source && moved.floats == 1);
    until("the source to go", || afloat.resources().instances.len() == 1);
    witness.conclude_without_loss(&job);
    afloat.finish();
}

#[test]
fn a_job_that_cannot_be_checkpointed_is_warned_and_unharmed() {
    let afloat = Deployment::start();
    // CRIU cannot dump a process that another one traces.
    let script = "import ctypes, os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
if (child := os.fork()) == 0: time.sleep(1000)
assert ctypes.CDLL(None).ptrace(0x4206, child, 0, 0) == 0
print('tracing', flush=True)
signal.sigwait([signal.SIGUSR1])
print('unharmed')";
    let job = afloat.submit(&["--checkpoint-every", "1s"], &["python3", "-c", script]);
    job.await_output("tracing");
    assert!(job.await_event("checkpoint.failed", 1).message.contains("is under a debugger or a tracer"));
    assert!(job.show().at_risk.is_some());
    assert!(afloat.refusal(&["checkpoint", &job.id]).contains("is under a debugger or a tracer"));
    assert!(afloat.refusal(&["suspend", &job.id]).contains("not suspended"));
    assert!(afloat.refusal(&["migrate", &job.id, "--wait"]).contains("has not moved"));

    for process in afloat.processes(|command| command.starts_with("python3")) {
        kill(process, Signal::SIGUSR1).unwrap();
    }
    assert_eq!((job.await_success().as_str(), job.count("task.started")), ("tracing\nunharmed\n", 1));
    afloat.finish();
}

#[test]
fn run_passes_on_the_jobs_bytes_and_its_exit_code() {
    let afloat = Deployment::start();
    let script = r#"printf 'a\0\377\r\n\033[2J%s' "$GREETING"; printf "$AFLOAT_JOB_ID" >&2; exit 7"#;
    let output = afloat.try_afloat(&["run", "--env", "GREETING=$(hi); 'x'", "--", "sh", "-c", script]);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"a\0\xff\r\n\x1b[2J$(hi); 'x'"[..]));

    let job = afloat.json::<Vec<afloat_model::api::Job>>(&["list"]).remove(0);
    assert_eq!(afloat.afloat(&["logs", job.id.as_str(), "--stderr"]), job.id.as_str());
    assert!(job.state == JobState::Failed && job.reason.unwrap().contains("exited with code 7"));
    afloat.finish();
}
