//! The job's System V semaphores.

use std::fs;

use afloat_linux::{files::if_found, namespace::in_ipc_of};
use anyhow::{Result, ensure};

use super::{FrozenJob, obstacles::Obstacle};
use crate::tracer::Semaphore;

/// Each process is asked about each semaphore, which for this many takes several seconds of the pause.
const MOST_QUESTIONS: usize = 50_000;

pub fn list(job: &FrozenJob) -> Result<Vec<Semaphore>> {
    let table = in_ipc_of(job.init()?, || Ok(if_found(fs::read_to_string("/proc/sysvipc/sem"))?))?.unwrap_or_default();
    let members = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let set = fields.get(1)?.parse().ok()?;
        let count: u16 = fields.get(3)?.parse().ok()?;
        Some((0..count).map(move |number| Semaphore { set, number }))
    };
    let semaphores: Vec<Semaphore> = table.lines().filter_map(members).flatten().collect();
    let processes = job.processes().count();
    ensure!(
        processes * semaphores.len() <= MOST_QUESTIONS,
        Obstacle(format!("its {processes} processes have {} System V semaphores, which is too many", semaphores.len()))
    );
    Ok(semaphores)
}
