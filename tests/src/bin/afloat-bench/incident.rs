//! A reclaim that a stop-dump-move float cannot survive, with every delay scaled to a short notice.

use afloat_model::units::MIB;
use afloat_tests::Deployment;

use crate::{
    Options,
    report::{Cell, Report},
    rig::{await_step, between, start_heap},
};

const NOTICE: f64 = 30.0;
/// In notices.
const FULL_DUMP: f64 = 2.7;
const BOOT: f64 = 0.93;
const DETACH_FROM_THE_DEAD: f64 = 2.7;

pub fn replay(options: &Options, report: &mut Report) {
    let afloat = Deployment::with_config(&format!("policy: {{expected_notice: {NOTICE}s}}"));
    let rate = (options.mib * MIB) as f64 / (FULL_DUMP * NOTICE);
    afloat.set(&format!("volume_write_rate={rate:.0}B dead_detach_delay={}s", DETACH_FROM_THE_DEAD * NOTICE));
    let job = start_heap(&afloat, "volume", options.mib, "");
    let token = job.token_at_step(0);
    // Like any job that has run for a few minutes, it has been copied ahead, and has no checkpoint to show for it.
    let (raised, cleared) = (job.await_event("risk.raised", 1), job.await_event("risk.cleared", 1));

    afloat.set(&format!("boot_delay={:.0}ms", BOOT * NOTICE * 1000.0));
    job.reclaim(&["--notice", &format!("{NOTICE}s")]);
    let [noticed, started, resumed, _] = ["notice.received", "restore.started", "restore.resumed", "restore.finished"]
        .map(|kind| job.await_event(kind, 1));
    await_step(&job);
    let log = job.logs();
    let unbroken =
        log.lines().eq([token].into_iter().chain((0..log.lines().count() - 1).map(|step| format!("step {step}"))));
    let lost = job.show().lost_work_seconds;
    let intact = unbroken && lost == 0.0 && job.afloat("logs", &["--superseded"]).is_empty();
    job.afloat("cancel", &[]);
    afloat.finish();

    let (notices, downtime) =
        (between(&noticed, &started) / NOTICE, resumed.data["downtime_seconds"].as_f64().unwrap_or(f64::NAN));
    let at_risk = between(&raised, &cleared);
    report.row("Slow float: work lost", "none", None, [Cell(format!("{lost} s"), intact)]);
    report.row(
        "Slow float: restore begins after",
        "at most 1.1 notices",
        None,
        [Cell(format!("{notices:.2} notices"), notices <= 1.1)],
    );
    report.row(
        "Slow float: downtime",
        "",
        None,
        [Cell(format!("{downtime:.1} s, {:.2} notices", downtime / NOTICE), true)],
    );
    report.row(
        "Slow float: at risk after its start",
        "",
        None,
        [Cell(format!("{at_risk:.0} s, {:.1} notices", at_risk / NOTICE), true)],
    );
}
