//! Calls in the shape of Snakemake's executor, which parses JSON, and gives a job up after 20 s of errors.

use std::{
    collections::BTreeSet,
    net::TcpListener,
    process::Stdio,
    time::{Duration, Instant},
};

use afloat_model::task::JobState;
use afloat_tests::{Deployment, JobHandle, until};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::{UNDER_WAY, address, attempt, float, record, refusal};

const COUNTER: &str = r#"#!/bin/bash
echo "token $RANDOM$RANDOM"; until test -e go; do echo step $((step++)); sleep 0.05; done"#;

fn log_in_if_need_be(afloat: &Deployment) {
    if !attempt(afloat, &["login", "--info"]).status.success() {
        let token = &afloat.env["AFLOAT_TOKEN"];
        float(afloat, &["login", "--address", address(afloat), "--username", "admin", "--password", token]);
    }
}

fn submit(afloat: &Deployment) -> JobHandle<'_> {
    log_in_if_need_be(afloat);
    let flags =
        "submit --force --format json --cpu 1:4 --mem 2:8 --name snakejob_align.sample_1 --customTag rule:a_b.c --job";
    let args: Vec<&str> = flags.split(' ').chain([afloat.file("job.sh", COUNTER)]).collect();
    let reply: Value = serde_json::from_str(&float(afloat, &args)).unwrap();
    std::fs::remove_file(afloat.scratch().join("job.sh")).unwrap();
    afloat.job(reply["id"].as_str().unwrap().into())
}

fn status(job: &JobHandle<'_>) -> String {
    log_in_if_need_be(job.deployment);
    record(job.deployment, &job.id)["status"].as_str().unwrap().into()
}

#[test]
fn a_job_that_floats_through_interrupted_restores_never_looks_failed() {
    let afloat = Deployment::start();
    afloat.set("boot_delay=500ms");
    let (job, mut seen) = (submit(&afloat), BTreeSet::new());
    let mut poll_until = |what: &str, holds: &dyn Fn(&str) -> bool| {
        until(what, || {
            let now = status(&job);
            assert!(UNDER_WAY.contains(&now.as_str()) || holds(&now), "the job shows as {now}");
            seen.insert(now.clone());
            holds(&now)
        });
    };
    poll_until("its start", &|now| now == "Executing");
    let token = job.token_at_step(3);
    job.reclaim(&["--again-while-restoring", "2"]);
    poll_until("the float", &|now| now == "Executing" && job.count("restore.finished") == 1);
    job.reclaim(&["--notice", "0s"]);
    poll_until("the loss to be made good", &|now| now == "Executing" && job.count("restore.finished") == 2);
    float(&afloat, &["suspend", "-j", &job.id]);
    poll_until("the suspension", &|now| now == "Suspended");
    float(&afloat, &["resume", "-j", &job.id]);
    poll_until("the resumption", &|now| now == "Executing");
    job.try_afloat("exec", &["touch", "go"]);
    poll_until("its end", &|now| now == "Completed");

    assert!(["Floating", "Resuming"].iter().all(|state| seen.contains(*state)), "{seen:?}");
    assert!(job.count("restore.interrupted") == 2 && job.await_success().starts_with(&token));
    afloat.finish();
}

#[test]
fn show_and_the_check_of_the_login_ride_out_a_restart_of_opcenter() {
    let afloat = Deployment::start();
    let job = submit(&afloat);
    job.await_state(JobState::Running);
    afloat.signal(Signal::SIGKILL);
    let calls = [&["show", "--format", "json", "--job", &job.id][..], &["login", "--info"]];
    let mut calls = calls.map(|args| afloat.float().args(args).stdout(Stdio::piped()).spawn().unwrap());
    // It hangs up on every caller, for longer than Snakemake would bear with errors.
    let (outage, began) = (TcpListener::bind(address(&afloat)).unwrap(), Instant::now());
    outage.set_nonblocking(true).unwrap();
    until("the outage to have lasted", || {
        outage.incoming().map_while(Result::ok).for_each(drop);
        assert!(calls.iter_mut().all(|call| call.try_wait().unwrap().is_none()), "a call has given up");
        began.elapsed() > Duration::from_secs(21)
    });
    drop(outage);
    afloat.restart();
    let [shown, login] = calls.map(|call| call.wait_with_output().unwrap());
    assert_eq!(serde_json::from_slice::<Value>(&shown.stdout).unwrap()["status"], "Executing");
    assert!(login.status.success());
    job.afloat("cancel", &[]);
    afloat.finish();
}

#[test]
fn a_cancel_can_be_repeated_and_can_name_earlier_jobs() {
    let afloat = Deployment::start();
    let jobs = [submit(&afloat), submit(&afloat), submit(&afloat)];
    jobs[0].await_state(JobState::Running);
    jobs[0].try_afloat("exec", &["touch", "go"]);
    jobs[0].await_success();
    let mut args = vec!["cancel", "--force"];
    for job in &jobs[..2] {
        args.extend(["--job", &job.id]);
        [&args, &args].into_iter().for_each(|args| drop(float(&afloat, args)));
    }
    refusal(&afloat, &["cancel", "--job", "nosuchjob"], 1002);
    assert!(!attempt(&afloat, &["scancel", "-j", "nosuchjob", "-j", &jobs[2].id]).status.success());
    jobs.iter().for_each(|job| drop(job.await_end()));
    assert_eq!(jobs.each_ref().map(status), ["Completed", "Cancelled", "Cancelled"]);
    afloat.finish();
}
