//! Which of a cooperative job's processes get the signal to save.

use std::collections::HashMap;

use afloat_linux::{
    cgroup::Cgroup,
    procfs::{self, signal_bit, signal_set},
};
use nix::{sys::signal::Signal, unistd::Pid};

fn catches(status: &str, signal: Signal) -> bool {
    signal_set(status, "SigCgt") & signal_bit(signal as i32) != 0
}

fn is_shell(status: &str) -> bool {
    // A script has its own name, but only bash catches both of these, and it does for a trap on EXIT.
    matches!(procfs::field(status, "Name"), Some("sh" | "dash" | "bash")) || catches_all_that_would_end_it(status)
}

fn catches_all_that_would_end_it(status: &str) -> bool {
    [Signal::SIGTRAP, Signal::SIGVTALRM, Signal::SIGSYS].into_iter().all(|signal| catches(status, signal))
}

/// Every shell catches SIGINT, and one with a trap on EXIT catches nearly all, only to end.
fn may_only_end(status: &str, signal: Signal) -> bool {
    catches_all_that_would_end_it(status) || (signal == Signal::SIGINT && is_shell(status))
}

/// Those that handle the signal and have no ancestor that does, since workers inherit their parent's handler.
pub fn find(job: &Cgroup, init: Option<Pid>, signal: Signal) -> Vec<Pid> {
    let processes = job.processes().into_iter().filter(|pid| Some(*pid) != init);
    let statuses: HashMap<Pid, String> = processes.map(|pid| (pid, procfs::read(pid, "status"))).collect();
    let parent = |pid: &Pid| procfs::field(statuses.get(pid)?, "PPid")?.parse().ok().map(Pid::from_raw);
    let topmost = |handles: &dyn Fn(&str) -> bool| {
        let handles = |pid: &Pid| statuses.get(pid).is_some_and(|status| handles(status));
        let has_such_ancestor =
            |pid: &Pid| std::iter::successors(parent(pid), parent).take(statuses.len()).any(|it| handles(&it));
        statuses.keys().copied().filter(|pid| handles(pid) && !has_such_ancestor(pid)).collect::<Vec<_>>()
    };
    let in_order_of_certainty: [&dyn Fn(&str) -> bool; 3] = [
        &|status| catches(status, signal) && !may_only_end(status, signal),
        // One that reads its signals from a descriptor has them blocked, and no handler.
        &|status| signal_set(status, "SigBlk") & signal_bit(signal as i32) != 0 && !may_only_end(status, signal),
        // It may have a trap for this signal as well.
        &|status| catches(status, signal) && signal != Signal::SIGINT,
    ];
    in_order_of_certainty.into_iter().map(topmost).find(|pids| !pids.is_empty()).unwrap_or_default()
}
