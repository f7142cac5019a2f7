//! A timed wait ends when it would have, and a signal interrupts what it would have.

use afloat_tests::Deployment;

use super::assert_smooth;

#[test]
fn a_sleep_lasts_through_checkpoints_and_a_float() {
    let afloat = Deployment::start();
    let script = r#"use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC); $| = 1; print "ready\n";
        $began = clock_gettime(CLOCK_MONOTONIC); $! = 0; sleep(12); $error = $! + 0;
        print "error $error, ", clock_gettime(CLOCK_MONOTONIC) - $began >= 12 ? "whole" : "early", "\n""#;
    let job = afloat.submit(&["--checkpoint-every", "1s"], &["perl", "-e", script]);
    job.await_output("ready");
    job.afloat("checkpoint", &[]);
    job.afloat("migrate", &["--wait"]);
    assert_eq!(job.await_success(), "ready\nerror 0, whole\n");
    assert_smooth(&job);
    afloat.finish();
}

#[test]
fn an_alarm_that_fires_in_a_pause_interrupts_a_read() {
    let afloat = Deployment::start();
    // Each alarm is shorter than a pause, so that most pauses have one fire. One that is missed hangs the job.
    let script = r#"use Time::HiRes qw(ualarm); $| = 1; pipe(NEVER, WRITTEN); $SIG{ALRM} = sub {}; print "ready\n";
        until (-e "go") { ualarm(30_000); next if sysread(NEVER, $byte, 1) // $!{EINTR}; die $! } print "done\n""#;
    let job = afloat.submit(&[], &["perl", "-e", script]);
    job.await_output("ready");
    for _ in 0..3 {
        job.afloat("checkpoint", &[]);
        job.afloat("migrate", &["--wait"]);
    }
    job.try_afloat("exec", &["touch", "go"]);
    assert_eq!(job.await_success(), "ready\ndone\n");
    assert_smooth(&job);
    afloat.finish();
}
