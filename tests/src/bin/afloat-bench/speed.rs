//! How long checkpoints and restores take.

use anyhow::Result;

use crate::{
    Options,
    report::{Cell, Report, median},
    rig::{Restore, Rig, Timed, await_step, checkpoint, start_heap},
    stock::{self, Stock},
};

const SCATTERED: &str = "--pattern scattered";
const CLUSTERED: &str = "--pattern clustered";
const NUMERIC: &str = "--fill numeric";
const LATER_CHECKPOINTS: usize = 3;

/// All runs of one shape of heap.
#[derive(Default)]
struct Shape {
    stock: Vec<Stock>,
    by_store: Vec<Runs>,
}

#[derive(Default)]
struct Runs {
    first: Vec<Timed>,
    later: Vec<Timed>,
    restores: Vec<Restore>,
}

/// Stock CRIU and the stores take turns, so that a slow minute of the machine's hits them alike.
fn run(rig: &Rig, options: &Options, shape: &str) -> Result<Shape> {
    let mut all = Shape::default();
    all.by_store.resize_with(options.stores.len(), Runs::default);
    for _ in 0..options.runs {
        all.stock.push(stock::measure(options.mib, shape)?);
        for (store, runs) in options.stores.iter().zip(&mut all.by_store) {
            let job = start_heap(&rig.afloat, store, options.mib, shape);
            runs.first.push(checkpoint(&job));
            for _ in 0..LATER_CHECKPOINTS {
                await_step(&job);
                runs.later.push(checkpoint(&job));
            }
            if shape == SCATTERED {
                runs.restores.push(rig.restore_cold(&job));
            }
            rig.discard(&job);
        }
    }
    Ok(all)
}

impl Shape {
    fn dump(&self) -> f64 {
        median(self.stock.iter().map(|stock| stock.dump_and_sync))
    }

    fn faster(&self, report: &mut Report, case: &str, factor: f64, stock: f64, seconds: impl Fn(&Runs) -> f64) {
        let cell = |ours: f64| Cell(format!("{ours:.2} s, {:.1}x", stock / ours), stock / ours >= factor);
        report.row(
            case,
            &format!("at least {factor}x faster"),
            Some(stock),
            self.by_store.iter().map(seconds).map(cell),
        );
    }

    fn within(&self, report: &mut Report, case: &str, share: f64, stock: f64, seconds: impl Fn(&Runs) -> f64) {
        let cell = |ours: f64| Cell(format!("{ours:.2} s, {:.2} of stock", ours / stock), ours / stock <= share);
        report.row(
            case,
            &format!("at most {share} of stock"),
            Some(stock),
            self.by_store.iter().map(seconds).map(cell),
        );
    }
}

fn wall(checkpoints: &[Timed]) -> f64 {
    median(checkpoints.iter().map(|timed| timed.seconds))
}

fn pause(checkpoints: &[Timed]) -> f64 {
    median(checkpoints.iter().map(|timed| timed.info.pause_seconds))
}

pub fn measure(rig: &Rig, options: &Options, report: &mut Report) -> Result<()> {
    let (scattered, clustered, numeric) =
        (run(rig, options, SCATTERED)?, run(rig, options, CLUSTERED)?, run(rig, options, NUMERIC)?);
    for (name, shape) in [("scattered", &scattered), ("clustered", &clustered)] {
        shape.faster(report, &format!("Checkpoint, 5% changed, {name}"), 5.0, shape.dump(), |runs| wall(&runs.later));
        let share = |runs: &Runs| {
            median(runs.later.iter().map(|it| it.info.written_bytes as f64 * 100.0 / (options.mib << 20) as f64))
        };
        let cells = shape.by_store.iter().map(share).map(|share| Cell(format!("{share:.1}%"), share <= 7.0));
        report.row(&format!("Written, 5% changed, {name}"), "at most 7% of the heap", None, cells);
    }
    scattered.faster(report, "First checkpoint, random bytes", 1.2, scattered.dump(), |runs| wall(&runs.first));
    numeric.faster(report, "First checkpoint, numeric", 3.0, numeric.dump(), |runs| wall(&runs.first));
    scattered.within(report, "Pause, first checkpoint", 0.25, scattered.dump(), |runs| pause(&runs.first));
    numeric.within(report, "Pause, first checkpoint, numeric", 0.25, numeric.dump(), |runs| pause(&runs.first));
    scattered.within(report, "Pause, later checkpoints", 0.25, scattered.dump(), |runs| pause(&runs.later));
    let restore = median(scattered.stock.iter().map(|stock| stock.cold_restore));
    scattered.faster(report, "Restore, until the job runs", 5.0, restore, |runs| {
        median(runs.restores.iter().map(|it| it.until_running))
    });
    scattered.within(report, "Restore, until all pages are in", 1.5, restore, |runs| {
        median(runs.restores.iter().map(|it| it.until_loaded))
    });
    Ok(())
}
