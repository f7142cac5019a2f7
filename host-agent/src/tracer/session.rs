//! The tracer process: the threads that it is attached to, and the step that each is at.

use std::{
    collections::HashMap,
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use afloat_linux::{
    cgroup::Cgroup,
    procfs::{describe, signal_bit},
    sys::ptrace::{self, Order},
};
use anyhow::Result;
use nix::{
    libc,
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::Pid,
};

use super::{
    Calls, Repair, Request, Semaphore,
    call::{Call, Finding, INTERRUPTED, Patch},
    registers::Registers,
    sleepers::Sleepers,
    thread::{Event, OPTIONS, Thread, next_event},
};
use crate::companion::Channel;

/// For a main thread to take the signals that came in the pause, before its siblings can.
const HEAD_START: Duration = Duration::from_millis(200);

enum Step {
    /// Attached, and asked to stop.
    Caught,
    Held {
        is_stopped_by_signal: bool,
    },
    /// On its way to the call, with all signals blocked. It had this mask.
    Entering(u64),
    Inside(Patch),
    /// Inside as it was, with a signal pending that only woke it because it is traced.
    Watched,
    /// Before the call again, unless a signal's handler comes first.
    Rewound,
}

struct Tracee {
    thread: Thread,
    call: Option<Call>,
    step: Step,
    must_stop: bool,
}

impl Tracee {
    fn is_held(&self) -> bool {
        matches!(self.step, Step::Held { .. })
    }

    fn order(&self, order: Order) -> io::Result<()> {
        ptrace::order(self.thread.id, order)
    }

    /// Like all that follow, it returns whether the thread is still traced.
    fn go_on(&self, signal: i32) -> io::Result<bool> {
        if self.must_stop {
            // Any stop uses an earlier interrupt up.
            self.order(Order::Interrupt)?;
        }
        self.order(Order::ToCall(signal)).map(|()| true)
    }

    fn let_go(&self, signal: i32) -> io::Result<bool> {
        self.order(Order::Detach(signal)).map(|()| false)
    }

    fn unblock_signals(&self) -> io::Result<()> {
        let Step::Entering(mask) = self.step else { return Ok(()) };
        ptrace::swap_signal_mask(self.thread.id, mask).map(drop)
    }

    fn release(&mut self) -> io::Result<bool> {
        let (Some(call), Step::Held { is_stopped_by_signal }) = (&self.call, &self.step) else { return self.let_go(0) };
        let order = if *is_stopped_by_signal { Order::Listen } else { Order::ToCall(0) };
        call.rewind(&self.thread)?;
        // A handler that ran before the call could not interrupt it.
        self.step = Step::Entering(ptrace::swap_signal_mask(self.thread.id, u64::MAX)?);
        self.must_stop = false;
        self.order(order).map(|()| true)
    }

    fn handle(&mut self, event: Event) -> io::Result<bool> {
        match event {
            Event::Gone => Ok(false),
            Event::Interrupted | Event::Stopped if self.must_stop => {
                self.unblock_signals()?;
                self.step = Step::Held { is_stopped_by_signal: event == Event::Stopped };
                Ok(true)
            }
            Event::Stopped => self.order(Order::Listen).map(|()| true),
            Event::Interrupted | Event::Forked => self.go_on(0),
            Event::Signal(signal) => self.deliver(signal),
            Event::Call => self.cross_call(),
        }
    }

    /// Only a traced thread is woken by a signal without a handler, so such a one must not end the call.
    fn deliver(&mut self, signal: i32) -> io::Result<bool> {
        match (&self.call, &self.step) {
            (Some(call), Step::Rewound) if self.thread.signals("SigCgt") & signal_bit(signal) != 0 => {
                call.finish(&self.thread, INTERRUPTED)?;
                self.let_go(signal)
            }
            _ => self.go_on(signal),
        }
    }

    fn cross_call(&mut self) -> io::Result<bool> {
        self.unblock_signals()?;
        let Some(call) = &mut self.call else { return self.go_on(0) };
        if let Step::Inside(patch) = &self.step {
            patch.undo(&self.thread)?;
            if let Some(result) = call.conclude(&self.thread, Registers::read(self.thread.id)?.result()) {
                call.finish(&self.thread, result)?;
                return self.let_go(0);
            }
            call.rewind(&self.thread)?;
            self.step = Step::Rewound;
        } else if let Step::Watched = self.step {
            if Registers::read(self.thread.id)?.result() != INTERRUPTED {
                return self.let_go(0);
            }
            call.rewind(&self.thread)?;
            self.step = Step::Rewound;
        } else if let Some(patch) = call.patch(&self.thread)? {
            self.step = Step::Inside(patch);
        } else if self.thread.has_unhandled_signal_pending() {
            self.step = Step::Watched;
        } else {
            return self.let_go(0);
        }
        self.go_on(0)
    }

    fn time_until_interrupt(&self) -> Option<Duration> {
        self.call.as_ref().filter(|_| matches!(self.step, Step::Inside(_)))?.time_until_ended_from_outside(&self.thread)
    }
}

pub struct Session {
    job: Cgroup,
    sleepers: Sleepers,
    tracees: HashMap<Pid, Tracee>,
    /// While some threads still wait for their main thread.
    released_at: Option<Instant>,
}

/// A thread can be killed at any moment, and its end is then the next event.
fn unless_killed<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        other => other.map(Some),
    }
}

impl Session {
    fn with(&mut self, id: Pid, act: impl FnOnce(&mut Tracee) -> io::Result<bool>) -> io::Result<()> {
        let Some(tracee) = self.tracees.get_mut(&id) else { return Ok(()) };
        if unless_killed(act(tracee))? == Some(false) {
            self.tracees.remove(&id);
        }
        Ok(())
    }

    /// False if there was none.
    fn handle_next_event(&mut self, blocking: bool) -> io::Result<bool> {
        let Some((id, event)) = next_event(blocking)? else { return Ok(false) };
        self.with(id, |tracee| tracee.handle(event)).map(|()| true)
    }

    /// Passes over a thread that a debugger has, since CRIU will refuse that anyway.
    fn catch(&mut self, id: Pid) -> io::Result<()> {
        if !self.tracees.contains_key(&id)
            && let Some(thread) = Thread::stoppable(id)
            && ptrace::order(id, Order::Seize(OPTIONS)).is_ok()
        {
            self.tracees.insert(id, Tracee { thread, call: None, step: Step::Caught, must_stop: true });
        }
        self.with(id, |tracee| {
            tracee.must_stop = true;
            if tracee.is_held() { Ok(true) } else { tracee.order(Order::Interrupt).map(|()| true) }
        })
    }

    fn hold_all(&mut self) -> io::Result<()> {
        self.released_at = None;
        let mut free = self.job.threads();
        while !free.is_empty() {
            free.iter().try_for_each(|id| self.catch(*id))?;
            free.retain(|id| self.tracees.contains_key(id));
            for id in &free {
                while self.tracees.get(id).is_some_and(|tracee| !tracee.is_held()) {
                    self.handle_next_event(true)?;
                }
            }
            // These were let go at the end of a call just now, and may be in the next.
            free.retain(|id| !self.tracees.contains_key(id));
        }
        Ok(())
    }

    fn held(&self) -> Vec<Pid> {
        self.tracees.iter().filter(|(_, tracee)| tracee.is_held()).map(|(id, _)| *id).collect()
    }

    fn collect(&mut self) -> io::Result<Calls> {
        let mut sleepers = std::mem::take(&mut self.sleepers);
        sleepers.forget_those_that_woke();
        self.hold_all()?;
        let mut found = Calls::default();
        for id in self.held() {
            self.with(id, |tracee| {
                let finding = match (tracee.call.take(), Registers::read(id)) {
                    (Some(call), _) => Finding::Interrupted(call),
                    (None, Ok(registers)) => Call::find(&tracee.thread, &registers, &mut sleepers),
                    (None, Err(error)) if error.kind() == io::ErrorKind::Unsupported => Finding::NotInterrupted,
                    (None, Err(error)) => return Err(error),
                };
                match finding {
                    Finding::Interrupted(call) => {
                        call.park(&tracee.thread)?;
                        found.calls.push(call);
                    }
                    Finding::Unknown => found.unknown = Some(describe(tracee.thread.process)),
                    Finding::NotInterrupted => {}
                }
                tracee.let_go(0)
            })?;
        }
        Ok(found)
    }

    fn inspect(&mut self, semaphores: &[Semaphore]) -> Result<Vec<Repair>> {
        self.hold_all()?;
        self.job.thaw()?;
        let mut repairs = Vec::new();
        for thread in self.tracees.values().map(|tracee| tracee.thread).filter(|thread| thread.id == thread.process) {
            repairs.extend(Repair::for_semaphores(thread, semaphores)?);
        }
        self.job.begin_freezing()?;
        self.held().into_iter().try_for_each(|id| self.with(id, |tracee| tracee.let_go(0)))?;
        Ok(repairs)
    }

    fn hold(&mut self, calls: Calls) -> io::Result<()> {
        self.hold_all()?;
        let mut calls: HashMap<i32, Call> = calls.calls.into_iter().map(|call| (call.thread, call)).collect();
        for (id, tracee) in &mut self.tracees {
            let is_there = |call: &Call| Registers::read(*id).is_ok_and(|registers| call.is_where(&registers));
            tracee.call = calls.remove(&tracee.thread.inner_id).filter(is_there);
        }
        Ok(())
    }

    fn repair(&mut self, repairs: &[Repair]) -> Result<()> {
        let threads: HashMap<i32, Thread> = self.tracees.values().map(|it| (it.thread.inner_id, it.thread)).collect();
        repairs.iter().try_for_each(|repair| repair.make(&threads))
    }

    /// The kernel gives a signal for the whole process to its main thread if that will take it, and programs rely on that.
    fn has_had_its_signals(&self, process: Pid) -> bool {
        if self.tracees.get(&process).is_some_and(|main| matches!(main.step, Step::Held { .. } | Step::Entering(_))) {
            return false;
        }
        Thread::stoppable(process).is_none_or(|main| main.signals("ShdPnd") & !main.signals("SigBlk") == 0)
    }

    fn release_those_in_turn(&mut self) -> io::Result<()> {
        let Some(released_at) = self.released_at else { return Ok(()) };
        let is_overdue = released_at.elapsed() > HEAD_START;
        let mut turns = HashMap::new();
        for id in self.held() {
            let process = self.tracees[&id].thread.process;
            if id == process || is_overdue || *turns.entry(process).or_insert_with(|| self.has_had_its_signals(process))
            {
                self.with(id, Tracee::release)?;
            }
        }
        if is_overdue || self.held().is_empty() {
            self.released_at = None;
        }
        Ok(())
    }

    /// Returns how soon there is more to do, if no event comes.
    fn attend(&mut self) -> io::Result<Option<Duration>> {
        while self.handle_next_event(false)? {}
        self.release_those_in_turn()?;
        let mut soonest = self.released_at.map(|_| Duration::from_millis(1));
        for tracee in self.tracees.values() {
            match tracee.time_until_interrupt() {
                Some(Duration::ZERO) => drop(unless_killed(tracee.order(Order::Interrupt))?),
                left => soonest = soonest.into_iter().chain(left).min(),
            }
        }
        Ok(soonest)
    }

    fn answer(&mut self, request: Request, keeper: &mut Channel) -> Result<()> {
        match request {
            Request::Survey => {
                self.sleepers = Sleepers::survey(&self.job);
                keeper.send(&())
            }
            Request::Collect => keeper.send(&self.collect()?),
            Request::Inspect(semaphores) => keeper.send(&self.inspect(&semaphores)?),
            Request::Hold(calls) => {
                self.hold(calls)?;
                keeper.send(&())
            }
            Request::Release(repairs) => {
                // First, since a repair may wait for a page, and the keeper must stay able to give up.
                keeper.send(&())?;
                self.repair(&repairs)?;
                self.released_at = Some(Instant::now());
                Ok(())
            }
        }
    }

    /// Returns when the keeper has gone.
    fn serve(&mut self) -> Result<()> {
        let mut keeper = Channel::from_stdin()?;
        let children = SigSet::from(Signal::SIGCHLD);
        children.thread_block()?;
        let events = SignalFd::with_flags(&children, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        loop {
            events.read_signal()?;
            let timeout = self.attend()?;
            let mut sources = [keeper.as_fd(), events.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            if ppoll(&mut sources, timeout.map(Into::into), None).is_err() || sources[0].any() != Some(true) {
                continue;
            }
            let Some(request) = keeper.receive()? else { return Ok(()) };
            self.answer(request, &mut keeper)?;
        }
    }
}

pub fn serve(job: Cgroup) -> Result<()> {
    let mut session = Session { job, sleepers: Sleepers::default(), tracees: HashMap::new(), released_at: None };
    let served = session.serve();
    // Our end kills some of the job's threads, and the others must not act on that.
    session.job.begin_freezing().and(served)
}
