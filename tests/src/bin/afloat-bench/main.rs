//! Measures Afloat beside stock CRIU and Nomad, on the same machine in the same run. `docs/internals/benchmarks.md` has the method.

mod arrays;
mod files;
mod fleet;
mod incident;
mod listing;
mod memory;
mod report;
mod retention;
mod rig;
mod speed;
mod stock;

use clap::{Parser, ValueEnum};

use crate::{report::Report, rig::Rig};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    Speed,
    Files,
    Memory,
    Retention,
    Incident,
    Listing,
    Arrays,
    Fleet,
}

#[derive(Parser)]
struct Options {
    /// What to measure [default: everything]
    cases: Vec<Case>,
    #[arg(long, value_delimiter = ',', default_value = "volume,shared,s3")]
    stores: Vec<String>,
    /// How many runs a median is taken over
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// The heap, in MiB
    #[arg(long, default_value_t = 2048)]
    mib: u64,
}

/// A missed target is a figure to report, and no failure of the run.
fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    // Stock CRIU would trip over them.
    afloat_linux::sys::withhold_inherited_descriptors()?;
    let wanted = |case| options.cases.is_empty() || options.cases.contains(&case);
    let mut report = Report::new(&options.stores);
    if [Case::Speed, Case::Files, Case::Memory, Case::Retention].into_iter().any(wanted) {
        let rig = Rig::start();
        if wanted(Case::Speed) {
            speed::measure(&rig, &options, &mut report)?;
        }
        if wanted(Case::Files) {
            files::measure(&rig, &options, &mut report);
        }
        if wanted(Case::Memory) {
            memory::measure(&rig, &options, &mut report);
        }
        if wanted(Case::Retention) {
            retention::measure(&rig, &options, &mut report);
        }
        rig.afloat.finish();
    }
    if wanted(Case::Incident) {
        incident::replay(&options, &mut report);
    }
    if wanted(Case::Listing) {
        listing::measure(&mut report)?;
    }
    if wanted(Case::Arrays) {
        arrays::measure(&options, &mut report)?;
    }
    if wanted(Case::Fleet) {
        fleet::measure(&mut report)?;
    }
    println!("{report}");
    Ok(())
}
