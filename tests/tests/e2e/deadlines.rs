//! The agent keeps what is unsaved small enough for a notice, or says beforehand that it cannot.

use afloat_tests::{Deployment, Witness};

#[test]
fn a_job_too_large_for_its_notice_is_copied_ahead_and_then_loses_nothing() {
    let afloat = Deployment::with_config("policy: {expected_notice: 8s}");
    // All of it takes three notices to write.
    afloat.set("volume_write_rate=20M");
    let (witness, job) = Witness::watch(&afloat, &["--checkpoint-every", "off"], 512);
    job.await_event("risk.raised", 1);
    job.await_event("risk.cleared", 1);
    assert_eq!((job.show().at_risk, job.count("checkpoint.committed")), (None, 0));

    afloat.set("boot_delay=10s");
    job.reclaim(&["--notice", "8s"]);
    job.await_event("restore.finished", 1);
    witness.conclude_without_loss(&job);
    afloat.finish();
}

#[test]
fn a_job_that_changes_faster_than_the_store_takes_shows_as_at_risk_with_the_figures() {
    let afloat = Deployment::with_config("policy: {expected_notice: 4s}");
    afloat.set("volume_write_rate=8M");
    let command = ["python3", "heap.py", "--mib", "96", "--dirty", "100", "--steps", "1000000"];
    let job = afloat.submit_file("heap.py", &["--checkpoint-every", "off"], &command);
    job.await_event("risk.raised", 1);

    let forecast = job.show().at_risk.unwrap().forecast.unwrap();
    assert!(forecast.needed_seconds > 3.2 && forecast.notice_seconds == 4.0, "{forecast:?}");
    assert!(
        (2 << 20..16 << 20).contains(&forecast.store_bytes_per_second) && forecast.pending_bytes > 16 << 20,
        "{forecast:?}"
    );
    assert!(job.afloat("show", &[]).contains("At risk") && job.count("notice.received") == 0);
    job.afloat("cancel", &[]);
    afloat.finish();
}
