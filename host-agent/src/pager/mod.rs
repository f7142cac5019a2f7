//! Loads a restored job's memory while it runs: the pages that it touches first, and the rest behind its back.

mod address_map;
mod holder;
mod spaces;

use std::{
    io::{self, Read},
    ops::Range,
    os::{
        fd::AsFd,
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, Scope},
    time::Duration,
};

use afloat_criu::pages::ProcessPages;
use afloat_linux::{
    cgroup::Cgroup,
    files::SocketFolder,
    procfs::{self, Mapping},
    sys::receive_descriptor,
    userfault::{Fill, PAGE, Userfault},
};
use afloat_snapshot::{
    Error,
    catalog::{Blob, Extent},
    read::{Placement, Plan, Scratch, Snapshot},
};
use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};
use nix::{
    poll::{PollFd, PollFlags, poll},
    unistd::Pid,
};
use parking_lot::{Mutex, RwLock};

use self::{
    holder::Holder,
    spaces::{Space, Spaces},
};

/// Where CRIU looks for a pager, and what it sends in place of a PID once all processes are restored.
const SOCKET: &str = "lazy-pages.socket";
const RESTORE_FINISHED: i32 = 0x5253_5446;
const FAULT_THREADS: usize = 4;
const POLL_MILLIS: u8 = 5;

type Fault = (Arc<Userfault>, u64);

struct Process {
    pid: i32,
    wiped_on_fork: Vec<Range<u64>>,
    /// In the order of their addresses, which `page` counts in pages.
    placements: Vec<Placement>,
}

pub struct Pager<'a> {
    snapshot: &'a Snapshot,
    job: &'a Cgroup,
    processes: Vec<Process>,
    plan: Plan,
    listener: UnixListener,
    holder: Holder,
    spaces: RwLock<Spaces>,
    /// Until then some processes cannot take their pages yet.
    all_restored: AtomicBool,
    stopped: AtomicBool,
    failure: Mutex<Option<anyhow::Error>>,
}

impl<'a> Pager<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        processes: Vec<(ProcessPages, &Blob)>,
        criu_work: &Path,
        job: &'a Cgroup,
    ) -> Result<Self> {
        let place = |(target, (process, pages)): (u32, (ProcessPages, &Blob))| {
            let at = |(range, page, extent): (usize, u64, Extent)| Placement {
                target,
                page: process.lazy_addresses[range] / PAGE + (page - process.lazy[range].start),
                extent,
            };
            let placements = pages.cut(&process.lazy).into_iter().map(at).collect();
            Process { pid: process.pid, wiped_on_fork: process.wiped_on_fork, placements }
        };
        let processes: Vec<Process> = (0..).zip(processes).map(place).collect();
        let folder = SocketFolder::open(criu_work)?;
        Ok(Self {
            snapshot,
            job,
            plan: Plan::new(processes.iter().flat_map(|process| process.placements.iter().copied()).collect()),
            processes,
            listener: UnixListener::bind(folder.vacate(SOCKET)?)?,
            holder: Holder::start()?,
            spaces: RwLock::default(),
            all_restored: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            failure: Mutex::default(),
        })
    }

    /// Serves faults in the background until [`Pager::stop`]. No page is read before `may_read` returns.
    pub fn serve<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        may_read: &'scope (dyn Fn() -> Result<()> + Sync),
    ) {
        let (faults, pending) = crossbeam_channel::unbounded();
        scope.spawn(move || self.note(self.listen(&faults)));
        for pending in std::iter::repeat_n(pending, FAULT_THREADS) {
            scope.spawn(move || self.note(may_read().and_then(|()| self.resolve_faults(&pending))));
        }
    }

    fn note(&self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.lock().get_or_insert(error);
        }
    }

    /// Fails if a page could not be served. The job then waits for it, and must be killed.
    pub fn check(&self) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Loads all that the job has not asked for. Call once CRIU has finished.
    pub fn prefetch(&self, interrupt: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        let called_off = || interrupt() || self.failure.lock().is_some();
        while !self.all_restored.load(Ordering::Acquire) && !called_off() {
            thread::yield_now();
        }
        let fetched = self.snapshot.fetch(
            &self.plan,
            &|target, page, bytes| self.place(target, page, bytes, &called_off),
            &called_off,
        );
        self.check()?;
        Ok(fetched?)
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    /// Only once every page is in, or the job is dead: from now on a missing page reads as zeros.
    pub fn dismiss(self) -> Result<()> {
        self.holder.dismiss()
    }

    fn listen(&self, faults: &Sender<Fault>) -> Result<()> {
        let mut criu: Option<UnixStream> = None;
        while !self.is_stopped() {
            let spaces = self.spaces.read();
            let watched: Vec<_> =
                spaces.0.iter().filter(|space| !space.is_gone()).map(|space| space.faults.clone()).collect();
            let unsettled = spaces.0.iter().filter(|space| space.settle()).count() > 0;
            drop(spaces);
            let control = criu.as_ref().map_or(self.listener.as_fd(), AsFd::as_fd);
            let control = (!self.all_restored.load(Ordering::Relaxed)).then_some(control);
            let fds = watched.iter().map(|faults| faults.as_fd()).chain(control);
            let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            if !poll(&mut fds, if unsettled { 0 } else { POLL_MILLIS }).is_ok_and(|ready| ready > 0) {
                thread::yield_now();
                continue;
            }
            let ready: Vec<bool> = fds.iter().map(|fd| fd.any() == Some(true)).collect();

            for (space, _) in watched.iter().zip(&ready).filter(|(_, ready)| **ready) {
                let wiped = |space: &Space| self.wiped_on_fork(space);
                for address in self.spaces.write().read(space, wiped, &self.holder)? {
                    // The receivers have gone only if a failure is noted already.
                    let _ = faults.send((space.clone(), address));
                }
            }
            if ready.get(watched.len()) == Some(&true) {
                criu = match criu {
                    None => Some(self.listener.accept()?.0),
                    Some(mut connection) => self.hear_from_criu(&mut connection)?.then_some(connection),
                };
            }
        }
        Ok(())
    }

    /// The addresses at which a fork of the space must find zeros.
    fn wiped_on_fork(&self, space: &Space) -> Vec<Range<u64>> {
        let process = &self.processes[space.process];
        let moved = process.wiped_on_fork.iter().flat_map(|range| space.map.current_of(range.clone()));
        let mut wiped: Vec<_> = moved.map(|(part, current)| current..current + (part.end - part.start)).collect();
        // The kernel sends no message when a process asks for that. Which process a fork is, it never tells.
        let is_it = |pid: &Pid| !space.is_fork && procfs::inner_id(*pid) == Some(process.pid);
        let details =
            self.job.processes().into_iter().find(is_it).map(|pid| procfs::read(pid, "smaps")).unwrap_or_default();
        let mut addresses = 0..0;
        for line in details.lines() {
            match line.strip_prefix("VmFlags:") {
                Some(flags) if flags.contains(" wf") => wiped.push(addresses.clone()),
                _ => addresses = Mapping::parse(line).map_or(addresses, |mapping| mapping.addresses),
            }
        }
        wiped
    }

    /// False once CRIU has hung up. If it did so early, its own log has the cause.
    fn hear_from_criu(&self, connection: &mut UnixStream) -> Result<bool> {
        let mut word = [0; 4];
        if connection.read_exact(&mut word).is_err() {
            return Ok(false);
        }
        match i32::from_ne_bytes(word) {
            RESTORE_FINISHED => self.all_restored.store(true, Ordering::Release),
            // A zombie, which has no memory.
            ..0 => {}
            pid => {
                let Some(faults) = receive_descriptor(connection.as_fd())? else { return Ok(false) };
                self.holder.hold(faults.as_fd())?;
                let process = self.processes.iter().position(|process| process.pid == pid);
                self.spaces
                    .write()
                    .add(Userfault(faults), process.with_context(|| format!("process {pid} has no page map"))?);
            }
        }
        Ok(true)
    }

    fn resolve_faults(&self, pending: &Receiver<Fault>) -> Result<()> {
        let mut scratch = Scratch::new()?;
        let stopped = || self.is_stopped();
        let sink = |target, page, bytes: &[u8]| self.place(target, page, bytes, &stopped);
        for (faults, address) in pending.iter().take_while(|_| !stopped()) {
            if let Some((chunk, placement)) = self.source_or_zero(&faults, address)? {
                if self.all_restored.load(Ordering::Acquire) {
                    self.snapshot.fetch_chunk(chunk, &self.plan, &sink, &mut scratch)?;
                } else {
                    self.snapshot.fetch_chunk(chunk, &Plan::new(vec![placement]), &sink, &mut scratch)?;
                }
            }
            // If the page is still missing, say because it has moved, the process simply faults again.
            faults.wake(address);
        }
        Ok(())
    }

    /// The one page that belongs at the address, if it is yet to load. Otherwise the address gets zeros.
    fn source_or_zero(&self, faults: &Arc<Userfault>, address: u64) -> Result<Option<(usize, Placement)>> {
        let spaces = self.spaces.read();
        let Some(space) = spaces.find(faults) else { return Ok(None) };
        space.settle();
        let placements = &self.processes[space.process].placements;
        let source = space.map.original_of(address).and_then(|original| {
            let page = original / PAGE;
            let run = placements[..placements.partition_point(|run| run.page <= page)].last()?;
            let skipped = u32::try_from(page - run.page).ok().filter(|skipped| *skipped < run.extent.pages)?;
            Some((run.chunk()?, Placement { page, extent: Extent { pages: 1, ..run.extent.skip(skipped) }, ..*run }))
        });
        let source = source.filter(|(chunk, _)| !self.plan.is_delivered(*chunk));
        if source.is_none() && faults.fill_zero(address)? == Fill::Retry {
            thread::yield_now();
        }
        Ok(source)
    }

    /// Puts pages into a process and all its forks, wherever they belong by now.
    fn place(
        &self,
        process: u32,
        page: u64,
        bytes: &[u8],
        called_off: &dyn Fn() -> bool,
    ) -> afloat_snapshot::Result<()> {
        let attempt = || -> Result<bool> {
            let spaces = self.spaces.read();
            let mut family = spaces.0.iter().filter(|space| space.process == process as usize && !space.is_gone());
            family.try_fold(true, |done, space| Ok(space.fill(page * PAGE, bytes)? && done))
        };
        loop {
            match attempt() {
                Ok(true) => return Ok(()),
                Ok(false) if called_off() => return Err(Error::Interrupted),
                Ok(false) => thread::sleep(Duration::from_micros(50)),
                Err(error) => {
                    return Err(Error::Local {
                        what: "cannot load a page".into(),
                        source: io::Error::other(format!("{error:#}")),
                    });
                }
            }
        }
    }
}
