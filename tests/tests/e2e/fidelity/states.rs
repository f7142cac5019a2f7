//! Each state of `tests/jobs/fidelity` comes through checkpoints and floats, or keeps the job where it is, by name.

use afloat_tests::{Deployment, JobHandle};

use super::assert_smooth;

fn hold<'a>(afloat: &'a Deployment, options: &[&str], states: &str) -> JobHandle<'a> {
    let command: Vec<&str> = ["python3", "states.py"].into_iter().chain(states.split_whitespace()).collect();
    let job = afloat.submit_folder("fidelity", options, &command);
    job.await_output("ready");
    job
}

#[track_caller]
fn assert_as_they_were(job: &JobHandle<'_>, states: &str) {
    job.try_afloat("exec", &["touch", "go"]);
    let verdicts: String = states.split_whitespace().map(|state| format!("{state} ok\n")).collect();
    assert_eq!(job.await_success(), format!("ready\n{verdicts}"));
}

/// Twice, so that the second checkpoint is of a restored job.
fn are_carried(options: &[&str], states: &str) {
    let afloat = Deployment::start();
    let job = hold(&afloat, options, states);
    job.afloat("checkpoint", &[]);
    job.afloat("migrate", &["--wait"]);
    job.reclaim(&[]);
    job.await_event("restore.finished", 2);
    assert_as_they_were(&job, states);
    assert_smooth(&job);
    afloat.finish();
}

#[test]
fn clocks_and_timers() {
    are_carried(&[], "monotonic_clock absolute_timer main_thread_timer");
}

#[test]
fn files_and_terminals() {
    are_carried(
        &[],
        "long_deleted_name long_path folder_mtime unnamed_file reserved_space shm_listing unread_terminal_output",
    );
}

#[test]
fn tools_in_the_middle_of_a_tree() {
    are_carried(&[], "held_find held_tar held_tar_of_links held_cp held_rm own_identity dlopen deleted_library");
}

#[test]
fn the_identity_of_system_files() {
    are_carried(&[], "usr_identity etc_identity changed_etc_identity");
}

#[test]
fn memory_and_ipc() {
    are_carried(&[], "semaphore_eventfd semaphore_undo removed_segment large_reservation wipe_on_fork");
}

#[test]
fn processes_and_their_settings() {
    are_carried(
        &["--cpus", "2"],
        "process_ids unreaped_exit_code thread_proc_file affinity personality timer_slack io_priority landlock amx_permission",
    );
}

#[test]
fn a_job_near_its_process_limit() {
    are_carried(&["--process-limit", "16"], "near_process_limit");
}

#[test]
fn sockets() {
    are_carried(&[], "unread_udp unix_datagram_senders closed_tcp_sender renamed_listener");
}

#[test]
fn what_cannot_be_carried_is_named_and_the_job_stays() {
    let afloat = Deployment::start();
    let causes = [
        ("descriptor_limit", "is at its limit of 256 open files"),
        ("breaking_lease", "a file lease of process"),
        ("unread_inotify_event", "has inotify events that it has not read"),
        ("closed_posix_queue", "it has the POSIX message queue"),
        ("exited_main_thread", "has exited while others run on"),
        ("unaccepted_tcp", "has not been accepted yet"),
        ("shared_by_forks", "Its forks share memory that their parent no longer has"),
    ];
    std::thread::scope(|scope| {
        for (state, cause) in causes {
            let job = hold(&afloat, &[], state);
            scope.spawn(move || {
                let refusal = job.deployment.refusal(&["migrate", &job.id, "--wait"]);
                assert!(refusal.contains(cause), "{state}: {refusal}");
                assert!(job.show().at_risk.is_some_and(|risk| risk.reason.contains(cause)), "{state}");
                assert_as_they_were(&job, state);
                assert_eq!(job.count("restore.started"), 0);
            });
        }
    });
    afloat.finish();
}
