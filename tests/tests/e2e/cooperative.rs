//! Jobs that save their own state on a signal, and are started again.

use afloat_model::{
    task::JobState,
    timeline::{SpanKind, Timeline},
};
use afloat_tests::{Deployment, JobHandle};

/// Under a shell, which the signal would kill. It waits after step 20.
fn waiting_job<'a>(afloat: &'a Deployment, how: &str, options: &[&str]) -> (JobHandle<'a>, String) {
    let options = [&["--cooperative", "usr1", "--checkpoint-every", "off"], options].concat();
    let job = afloat.submit_file("saves.py", &options, &["sh", "-c", &format!("python3 saves.py {how}; exit $?")]);
    let token = job.token_at_step(20);
    (job, token)
}

fn finish(job: &JobHandle<'_>, token: &str) {
    let command = ["sh", "-c", "touch /tmp/go; exec python3 saves.py stay"];
    let undisturbed = job.deployment.submit_file("saves.py", &["--cooperative", "USR1"], &command);
    job.await_state(JobState::Running);
    job.try_afloat("exec", &["touch", "/tmp/go"]);
    job.assert_same_as(&undisturbed, token);
}

fn starts(job: &JobHandle<'_>) -> usize {
    job.afloat("logs", &["--stderr"]).matches("starting").count()
}

#[test]
fn a_job_that_saves_on_sigusr1_floats_and_is_never_called_restored() {
    let afloat = Deployment::start();
    let (job, token) = waiting_job(&afloat, "stay", &[]);
    job.afloat("checkpoint", &[]);
    assert_eq!(starts(&job), 1);
    job.reclaim(&["--again-while-restoring", "1"]);
    job.await_event("restart.finished", 1);
    afloat_tests::until("its second start", || starts(&job) == 2);
    job.reclaim(&["--notice", "0s"]);
    job.await_event("restart.finished", 2);
    let last = job.show().last_checkpoint.unwrap();
    assert!(last.cooperative && last.size_bytes < 2 << 20, "{last:?}");
    finish(&job, &token);

    assert_eq!(job.count("restart.interrupted"), 1);
    let events = job.events();
    assert_eq!(events.iter().find(|it| format!("{} {}", it.kind, it.message).to_lowercase().contains("restor")), None);
    let lanes = Timeline::of(&events, chrono::Utc::now()).lanes;
    let spans: Vec<SpanKind> = lanes.iter().flat_map(|lane| &lane.spans).map(|span| span.kind).collect();
    assert!(spans.contains(&SpanKind::Restart) && !spans.contains(&SpanKind::Restore), "{spans:?}");
    afloat.finish();
}

#[test]
fn a_job_that_exits_once_it_has_saved_has_not_ended() {
    let afloat = Deployment::start();
    let (job, token) = waiting_job(&afloat, "exit", &["--save-timeout", "3s"]);
    let await_start = |number| afloat_tests::until("another start", || starts(&job) == number);
    job.afloat("checkpoint", &[]);
    await_start(2);
    assert_eq!((job.count("task.restarted"), job.count("host.launched")), (1, 1));

    // Nor has one that exits only after its time.
    job.afloat("exec", &["touch", "/tmp/dawdle"]);
    assert!(afloat.refusal(&["checkpoint", &job.id]).contains("within 3s of SIGUSR1"));
    job.try_afloat("exec", &["rm", "/tmp/dawdle"]);
    await_start(3);

    job.reclaim(&[]);
    job.await_event("restart.finished", 1);
    finish(&job, &token);
    assert_eq!(job.count("work.lost"), 0);
    afloat.finish();
}

#[test]
fn a_save_that_breaks_off_is_not_stored() {
    let afloat = Deployment::start();
    let (job, token) = waiting_job(&afloat, "stay", &[]);
    job.afloat("checkpoint", &[]);
    job.afloat("exec", &["touch", "/tmp/break"]);
    job.afloat("migrate", &[]);
    assert!(job.await_event("attempt.failed", 1).message.contains("exited with code 3 while it saved its state"));
    assert_eq!(job.await_event("restart.started", 1).number("checkpoint"), 1.0);
    finish(&job, &token);
    afloat.finish();
}

#[test]
fn a_job_without_a_handler_is_not_killed_by_the_signal() {
    let afloat = Deployment::start();
    let job = afloat.submit(&["--cooperative", "USR2"], &["sh", "-c", "echo ready; exec sleep 600"]);
    job.await_output("ready");
    assert!(afloat.refusal(&["checkpoint", &job.id]).contains("none of the job's processes handles SIGUSR2"));
    assert!(job.show().at_risk.is_some());
    job.afloat("cancel", &[]);
    assert_eq!(job.await_end().state, JobState::Cancelled);
    assert!(afloat.refusal(&["submit", "--cooperative", "KILL", "true"]).contains("`KILL` is not a signal to save on"));
    afloat.finish();
}

#[test]
fn a_job_that_ignores_the_signal_near_its_end_is_not_run_for_ever() {
    let afloat = Deployment::start();
    let script = "import signal, sys, time; signal.signal(2, lambda *_: print('asked', file=sys.stderr, flush=True)); time.sleep(5)";
    // It ends after its time to save, or within it, where that cannot be told from a save.
    let jobs = ["1s", "1m"].map(|timeout| {
        let options = ["--cooperative=INT", "--checkpoint-every=1s", "--save-timeout", timeout];
        afloat.submit(&options, &["sh", "-c", &format!("python3 -c \"{script}\"; exit $?")])
    });
    for job in jobs {
        job.await_success();
        assert!(job.count("task.restarted") <= 1 && job.afloat("logs", &["--stderr"]).contains("asked"));
    }
    afloat.finish();
}

/// Prints 0 to 19, and waits after 5 until it has been started again or is told to go on. `on_signal` has `save()`.
fn counts_once(first: &str, on_signal: &str, disturb: impl Fn(&JobHandle<'_>)) {
    let program = format!(
        "import os, signal, sys, time
path, asked = os.environ['AFLOAT_STATE_DIR'] + '/step', []
signal.signal(signal.SIGUSR1, lambda *_: asked.append(1))
def save():
    with open(path, 'w') as state: state.write(str(step))
def mark(): open(os.environ['AFLOAT_SAVED'], 'w').close()
first = int(open(path).read()) if os.path.exists(path) else 0
for step in range(first, 20):
    while step == 6 and not first and not asked: time.sleep(0.02)
    if asked:
        asked.clear(); {on_signal}
    print(step, flush=True)"
    );
    let afloat = Deployment::start();
    let options = ["--cooperative=USR1", "--checkpoint-every=off", &format!("--env=PROGRAM={program}")];
    let job = afloat.submit(&options, &["bash", "-c", &format!("{first}\npython3 -c \"$PROGRAM\"\nexit")]);
    job.await_output("5\n");
    disturb(&job);
    assert_eq!(job.await_success(), (0..20).map(|step| format!("{step}\n")).collect::<String>());
    afloat.finish();
}

#[test]
fn a_shells_exit_trap_does_not_take_the_signal() {
    counts_once("trap 'rm -rf /tmp/spill' EXIT", "save(); sys.exit()", |job| job.reclaim(&[]));
}

#[test]
fn a_job_that_marks_its_save_and_then_exits_has_not_ended() {
    counts_once("", "save(); mark(); sys.exit()", |job| drop(job.afloat("checkpoint", &[])));
}

#[test]
fn what_a_job_prints_right_after_its_mark_appears_once() {
    counts_once("", "save(); mark()", |job| job.reclaim(&[]));
}

#[test]
fn a_job_that_finishes_instead_of_saving_ends_once() {
    counts_once("", "pass", |job| drop(job.try_afloat("checkpoint", &[])));
}
