//! What the kernel keeps for each thread and each ended child.

use std::{collections::HashMap, fs, path::Path};

use afloat_criu::fixes;
use afloat_linux::{procfs, sys};
use anyhow::Result;
use nix::{
    errno::Errno,
    libc,
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};

use super::{Descriptor, FrozenJob};
use crate::tracer::Repair;

/// Each is None where the thread has what the job was started with.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    thread: i32,
    cpus: Option<Vec<usize>>,
    timer_slack: Option<String>,
    io_priority: Option<i32>,
}

fn cpus_of(thread: Pid) -> Option<Vec<usize>> {
    let set = sched_getaffinity(thread).ok()?;
    Some((0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).collect())
}

fn timer_slack_of(thread: Pid) -> Option<String> {
    Some(procfs::read(thread, "timerslack_ns").trim().to_owned()).filter(|slack| !slack.is_empty())
}

pub fn note_settings(job: &FrozenJob) -> Result<Vec<Settings>> {
    let init = job.init()?;
    let usual_cpus = cpus_of(init);
    let usual_slack = timer_slack_of(init);
    let usual_priority = sys::io_priority(init).ok();
    let unusual = |thread: Pid| {
        let cpus = cpus_of(thread).filter(|cpus| Some(cpus) != usual_cpus.as_ref());
        let timer_slack = timer_slack_of(thread).filter(|slack| Some(slack) != usual_slack.as_ref());
        let io_priority = sys::io_priority(thread).ok().filter(|priority| Some(*priority) != usual_priority);
        if cpus.is_none() && timer_slack.is_none() && io_priority.is_none() {
            return None;
        }
        Some(Settings { thread: procfs::inner_id(thread)?, cpus, timer_slack, io_priority })
    };
    Ok(job.threads().filter_map(unusual).collect())
}

pub fn restore_settings(all: &[Settings], job: &FrozenJob) -> Result<()> {
    let wanted: HashMap<i32, &Settings> = all.iter().map(|settings| (settings.thread, settings)).collect();
    for thread in job.threads().filter(|_| !all.is_empty()) {
        let Some(settings) = procfs::inner_id(thread).and_then(|inner| wanted.get(&inner)) else { continue };
        if let Some(cpus) = &settings.cpus {
            let mut set = CpuSet::new();
            cpus.iter().try_for_each(|cpu| set.set(*cpu))?;
            match sched_setaffinity(thread, &set) {
                // This host has none of them.
                Ok(()) | Err(Errno::EINVAL) => {}
                Err(other) => return Err(other.into()),
            }
        }
        if let Some(slack) = &settings.timer_slack {
            fs::write(format!("/proc/{thread}/timerslack_ns"), slack)?;
        }
        if let Some(priority) = settings.io_priority {
            sys::set_io_priority(thread, priority)?;
        }
    }
    Ok(())
}

fn personality(thread: Pid) -> Option<Repair> {
    let value = u64::from_str_radix(procfs::read(thread, "personality").trim(), 16).ok().filter(|value| *value != 0)?;
    Some(Repair::Personality { thread: procfs::inner_id(thread)?, value })
}

fn high_exit_code(parent: i32, child: Pid) -> Option<Repair> {
    const STATE: usize = 3;
    const WAIT_STATUS: usize = 52;
    procfs::stat_field(child, STATE).filter(|state| state == "Z")?;
    let status = procfs::stat_field(child, WAIT_STATUS)?.parse().ok().filter(|status| libc::WIFEXITED(*status))?;
    let code = Some(libc::WEXITSTATUS(status) as u8).filter(|code| *code > 127)?;
    let group =
        procfs::field(&procfs::read(child, "status"), "NSpgid")?.split_whitespace().next_back()?.parse().ok()?;
    Some(Repair::ExitCode { parent, child: procfs::inner_id(child)?, group, code })
}

/// For `/proc/P/task/T/…`, where T is not the main thread: the same file of the main thread.
fn of_main_thread(path: &str) -> Option<String> {
    let (process, rest) = path.strip_prefix("/proc/")?.split_once("/task/")?;
    let (thread, name) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    // CRIU copes with that of a thread which has ended.
    (thread != process && !procfs::is_deleted(path)).then(|| format!("/proc/{process}/task/{process}{name}"))
}

fn file_of_thread(descriptor: &Descriptor) -> Option<Repair> {
    let path = descriptor.target.to_str().filter(|path| of_main_thread(path).is_some())?;
    fs::metadata(format!("/proc/{}/root{path}", descriptor.process)).ok()?;
    Some(Repair::Reopen {
        process: descriptor.place.process,
        fd: descriptor.place.fd,
        path: path.into(),
        flags: descriptor.flags(),
        position: descriptor.position(),
    })
}

pub fn note_repairs(job: &FrozenJob) -> Vec<Repair> {
    let children = job
        .processes()
        .flat_map(|(inner, process)| procfs::children(process).into_iter().map(move |child| (inner, child)));
    let exit_codes = children.filter_map(|(parent, child)| high_exit_code(parent, child));
    job.threads()
        .filter_map(personality)
        .chain(exit_codes)
        .chain(job.descriptors.iter().filter_map(file_of_thread))
        .collect()
}

/// Gives CRIU a file that it can open, until the repair puts the right one in its place.
pub fn redirect_own_files(repairs: &[Repair], images: &Path) -> Result<()> {
    let substitutes = repairs.iter().filter_map(|repair| match repair {
        Repair::Reopen { path, .. } => Some((path.as_str(), of_main_thread(path)?)),
        _ => None,
    });
    fixes::redirect_files(images, &substitutes.collect())
}
