//! The agent's own memory and time, as the job grows tenfold.

use afloat_model::units::{MIB, Size};
use afloat_tests::processes;

use crate::{
    Options,
    report::{Cell, Report, median},
    rig::{Rig, await_step, checkpoint, start_heap},
};

const SMALL_MIB: u64 = 1024;
const LARGE_MIB: u64 = 10 * SMALL_MIB;

struct Measured {
    peak: u64,
    first: f64,
    later: f64,
    restore: f64,
}

fn run(rig: &Rig, store: &str, mib: u64) -> Measured {
    let agent_and_keeper = || rig.afloat.agents().into_iter().chain(rig.afloat.keepers());
    let peak = || agent_and_keeper().map(|pid| processes::memory(pid, "VmHWM")).sum::<u64>();
    let job = start_heap(&rig.afloat, store, mib, "");
    let first = checkpoint(&job).seconds;
    let later = median([(); 3].map(|()| {
        await_step(&job);
        checkpoint(&job).seconds
    }));
    let on_first_host = peak();
    let restore = rig.restore_cold(&job).until_loaded;
    checkpoint(&job);
    let peak = on_first_host.max(peak());
    rig.discard(&job);
    Measured { peak, first, later, restore }
}

/// The highest peak, and the median of each time.
fn over_runs(rig: &Rig, store: &str, mib: u64, runs: u8) -> Measured {
    let all: Vec<Measured> = (0..runs).map(|_| run(rig, store, mib)).collect();
    let typical = |seconds: fn(&Measured) -> f64| median(all.iter().map(seconds));
    let peak = all.iter().map(|it| it.peak).max().unwrap_or(0);
    Measured { peak, first: typical(|it| it.first), later: typical(|it| it.later), restore: typical(|it| it.restore) }
}

pub fn measure(rig: &Rig, options: &Options, report: &mut Report) {
    let runs: Vec<[Measured; 2]> = options
        .stores
        .iter()
        .map(|store| [SMALL_MIB, LARGE_MIB].map(|mib| over_runs(rig, store, mib, options.runs)))
        .collect();
    for (position, mib) in [SMALL_MIB, LARGE_MIB].into_iter().enumerate() {
        let allowed = 256 * MIB + mib * MIB / 100;
        let cells =
            runs.iter().map(|pair| pair[position].peak).map(|peak| Cell(Size(peak).to_string(), peak <= allowed));
        report.row(
            &format!("Agent's peak memory, {} heap", Size(mib * MIB)),
            &format!("at most {}", Size(allowed)),
            None,
            cells,
        );
    }
    let mut growth = |case: &str, seconds: fn(&Measured) -> f64| {
        let cell = |[small, large]: [f64; 2]| {
            Cell(format!("{small:.2} s to {large:.1} s, {:.1}x", large / small), large <= 10.0 * small)
        };
        let cells = runs.iter().map(|pair| cell(pair.each_ref().map(seconds)));
        report.row(&format!("{case}, 1 GiB to 10 GiB"), "at most 10x", None, cells);
    };
    growth("First checkpoint", |it| it.first);
    growth("Later checkpoints", |it| it.later);
    growth("Restore", |it| it.restore);
}
