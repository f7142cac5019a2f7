//! One real opcenter and its Postgres, under a fleet of simulated agents.

mod agent;
mod cloud;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use afloat_model::task::JobState;
use afloat_tests::{Cluster, JobHandle, processes};
use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;

use self::cloud::Cloud;
use crate::report::{Cell, Report};

const TASKS_PER_HOST: u32 = 5;
const RECLAIMED: u32 = 1000;
const NOTICE: Duration = Duration::from_secs(120);
/// Every agent's periods divide it.
const WINDOW: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(900);

/// Of opcenter and Postgres together.
fn cpu_seconds(cluster: &Cluster) -> f64 {
    [cluster.pid(0), cluster.postgres.pid()].into_iter().flatten().map(processes::cpu_seconds).sum()
}

fn wait_for(what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !holds() {
        ensure!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(Duration::from_secs(1));
    }
    Ok(())
}

/// In milliseconds of CPU for each task.
struct Costs {
    to_start: f64,
    for_a_minute: f64,
}

fn grow<'a>(cluster: &'a Cluster, jobs: &mut Vec<JobHandle<'a>>, to: usize) -> Result<Costs> {
    let (before, new) = (cpu_seconds(cluster), to / 1000 - jobs.len());
    let options = ["--pool", "fleet", "--array", "1000", "--max-parallel", "1000"];
    jobs.extend((0..new).map(|_| cluster.afloat.submit(&options, &["true"])));
    jobs.iter().try_for_each(|job| wait_for("the tasks to run", || job.tasks_in(JobState::Running) == 1000))?;
    let started = cpu_seconds(cluster);
    sleep(WINDOW);
    Ok(Costs {
        to_start: (started - before) / new as f64,
        for_a_minute: (cpu_seconds(cluster) - started) * 1000.0 / to as f64,
    })
}

pub fn measure(report: &mut Report) -> Result<()> {
    // Each agent has two connections, and both ends are here.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let (runtime, cluster) =
        (tokio::runtime::Runtime::new()?, Cluster::prepare(1, json!({"policy": {"max_tasks_per_user": 10_000}})));
    let (afloat, _inside) = (&cluster.afloat, runtime.enter());
    let cloud = Cloud::start(&afloat.cloud().root, afloat.env["AFLOAT_URL"].clone())?;
    cluster.revive(0);
    afloat.run(&format!("pool set fleet --max-size 2000 --cpus {TASKS_PER_HOST} --memory 8G --idle-timeout 1s"));

    let mut jobs = Vec::new();
    let (few, many) = (grow(&cluster, &mut jobs, 1000)?, grow(&cluster, &mut jobs, 10_000)?);
    ensure!(cloud.size() == 2000, "there are {} hosts", cloud.size());
    for (what, few, many) in
        [("to start it", few.to_start, many.to_start), ("a minute", few.for_a_minute, many.for_a_minute)]
    {
        let cell = Cell(format!("{:.2}x ({few:.2} to {many:.2} ms)", many / few), many <= few * 1.5);
        report.row(&format!("CPU for a task, 1,000 to 10,000 tasks: {what}"), "1.5x", None, [cell]);
    }

    let noticed = Instant::now();
    cloud.reclaim(RECLAIMED as usize, NOTICE);
    let has_settled = |job: &JobHandle<'_>| job.tasks_in(JobState::Running) == 1000;
    let floats = || jobs.iter().map(|job| job.show().floats).sum::<u32>();
    // Asking opcenter would add to its load, so that waits until the end is near.
    wait_for("the replacements", || cloud.launches_since(noticed).len() >= RECLAIMED as usize)?;
    wait_for("every task to float", || floats() >= RECLAIMED * TASKS_PER_HOST && jobs.iter().all(has_settled))?;
    let (all_running, requests) = (noticed.elapsed().as_secs_f64(), cloud.launches_since(noticed));
    let count = |kind| jobs.iter().map(|job| job.count(kind) as u32).sum::<u32>();
    let [restored, lost, given_up, late] = ["restore.finished", "work.lost", "host.unfit", "host.lost"].map(count);
    let text =
        format!("{restored} restored in {all_running:.0} s, {lost} with a loss, {given_up} on hosts given up on");
    let has_floated = (restored, lost, given_up) == (5000, 0, 0);
    report.row("1,000 notices at once: tasks", "all 5,000", None, [Cell(text, has_floated)]);
    report.row("1,000 notices at once: tasks that outlasted their host", "", None, [Cell(late.to_string(), true)]);
    let [first, median, last] = [0, requests.len() / 2, requests.len() - 1].map(|place| requests[place]);
    let text = format!("first {first:.1} s, median {median:.1} s, last {last:.1} s");
    report.row("1,000 notices at once: notice to replacement request", "", None, [Cell(text, true)]);

    let peak = cluster.pid(0).map_or(0, |opcenter| processes::memory(opcenter, "VmHWM")) >> 20;
    report.row(
        "opcenter's peak memory, 10,000 tasks on 2,000 hosts",
        "512 MiB",
        None,
        [Cell(format!("{peak} MiB"), peak < 512)],
    );
    Ok(())
}
