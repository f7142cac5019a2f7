//! Tests that saturate the machine. `make test-long` runs each alone, so that it disturbs no other.

use std::collections::HashSet;

use afloat_model::{api::Job, task::JobState};
use afloat_tests::{Cluster, Deployment, JobHandle, Ledger, Work, eventually, until};
use serde_json::json;

#[test]
fn incident_e_a_thousand_busy_tasks_each_run_once_through_reclaims_and_killed_replicas() {
    let cluster = Cluster::start(3, json!({"policy": {"heartbeat_timeout": "20s"}}));
    let (afloat, ledger) = (&cluster.afloat, Ledger::holding(&cluster.afloat));
    afloat.run("pool set busy --max-size 8 --cpus 4 --idle-timeout 2s");
    let job = ledger.submit(afloat, "--pool busy --array 1000", Work { steps: 4, rounds: 100_000, mib: 1 });
    let mut cut_without_notice = HashSet::new();
    for turn in 0..12 {
        // So that the host is caught with tasks that have work to lose.
        ledger.hold();
        let is_at_work =
            |index| ledger.account(&job, index).messages > 0 && ledger.account(&job, index).ended_as.is_none();
        let victim = eventually("a task at work", || {
            let running = job.tasks().into_iter().filter(|task| task.state == JobState::Running);
            running.into_iter().rfind(|task| is_at_work(task.index))
        });
        let notice = if turn % 4 == 3 { "0s" } else { "120s" };
        let reclaimed: serde_json::Value =
            afloat.json(&["local", "reclaim", &job.id, "--task", &victim.index.to_string(), "--notice", notice]);
        cut_without_notice.extend(reclaimed["id"].as_str().filter(|_| notice == "0s").map(String::from));
        cluster.kill(turn % 3);
        until("the task to leave", || job.tasks()[victim.index as usize].host_id != victim.host_id);
        ledger.release();
        until("more tasks to start", || ledger.started(&job) >= (turn + 1) * 75);
        cluster.revive(turn % 3);
    }

    let started_over = ledger.audit(&job);
    let lost = job.events_of("host.lost");
    assert_eq!(job.events_of("host.unfit"), [], "a busy host was taken for lost");
    assert!(lost.iter().all(|event| cut_without_notice.contains(event.host_id.as_ref().unwrap().as_str())), "{lost:?}");
    assert!(started_over.iter().all(|index| lost.iter().any(|event| event.task == Some(*index))), "{started_over:?}");
    let floats = job.count("restore.finished");
    println!("{floats} tasks floated, and {} started over after a loss without notice", started_over.len());
    assert!(floats >= 9 && !started_over.is_empty());
    assert_eq!((job.count("task.ended"), job.tasks_in(JobState::Succeeded)), (1000, 1000));
    cluster.finish();
}

#[test]
fn opcenter_is_killed_with_hundreds_of_jobs_in_mixed_states_and_none_fails_or_reruns() {
    let afloat = Deployment::start();
    let ledger = Ledger::holding(&afloat);
    afloat.run("pool set many --max-size 3 --cpus 4 --idle-timeout 1s");
    let submit =
        |number: usize| ledger.submit(&afloat, if number.is_multiple_of(25) { "" } else { "--pool many" }, Work::LIGHT);
    let jobs: Vec<JobHandle<'_>> = (0..200).map(submit).collect();
    jobs[..3].iter().for_each(|job| ledger.await_started(job, 1));
    jobs[1].afloat("suspend", &[]);
    [&jobs[0], &jobs[2]].into_iter().for_each(|job| job.reclaim(&[]));

    let mut states = HashSet::new();
    for ended in [0, 30, 60, 90, 120] {
        let list = || afloat.json::<Vec<Job>>(&["list", "--limit", "200"]);
        until("more jobs to end", || list().iter().filter(|job| job.state.is_final()).count() >= ended);
        states.extend(list().iter().map(|job| job.state.to_string()));
        afloat.crash_and_restart();
        ledger.release();
    }
    jobs[1].afloat("resume", &[]);
    jobs.iter().for_each(|job| ledger.conclude(job));
    assert!(states.len() >= 5, "{states:?}");
    afloat.finish();
}
