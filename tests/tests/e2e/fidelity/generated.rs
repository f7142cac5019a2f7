//! Programs from `tests/jobs/generator` observe under checkpoints and floats what they observe undisturbed.

use std::ops::Range;

use afloat_tests::Deployment;

use super::{OFTEN, assert_smooth};

fn are_undisturbed(afloat: &Deployment, seeds: Range<usize>) {
    let (first, count) = (seeds.start.to_string(), seeds.len().to_string());
    // A job with unread inotify events is refused by name, as `states` shows, and so could not be floated here.
    let command = ["python3", "generate.py", &first, &count, "--omit", "hold_inotify_events"];
    let undisturbed = afloat.submit_folder("generator", &["--checkpoint-every", "off"], &command);
    let job = afloat.submit_folder("generator", &OFTEN, &command);
    let output = job.await_output("ready");
    job.reclaim(&[]);
    job.await_event("restore.finished", 1);

    job.assert_same_as(&undisturbed, output.lines().next().unwrap());
    assert_smooth(&job);
}

#[test]
fn a_few_seeds() {
    let afloat = Deployment::start();
    are_undisturbed(&afloat, 0..8);
    afloat.finish();
}

mod long {
    fn a_hundred_from(first: usize) {
        let afloat = super::Deployment::start();
        for first in (first..first + 100).step_by(20) {
            super::are_undisturbed(&afloat, first..first + 20);
        }
        afloat.finish();
    }

    #[test]
    fn seeds_from_0() {
        a_hundred_from(0);
    }

    #[test]
    fn seeds_from_100() {
        a_hundred_from(100);
    }

    #[test]
    fn seeds_from_200() {
        a_hundred_from(200);
    }

    #[test]
    fn seeds_from_300() {
        a_hundred_from(300);
    }

    #[test]
    fn seeds_from_400() {
        a_hundred_from(400);
    }
}
