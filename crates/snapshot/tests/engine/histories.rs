//! Whatever is written, copied ahead, failed, compacted and deleted, every kept checkpoint reads back exactly.

use std::{fs, sync::atomic::Ordering};

use afloat_model::checkpoint::CheckpointId;
use afloat_snapshot::{PAGE, manifest::search};
use proptest::prelude::*;

use crate::rig::{Files, Rig, files_in, noise};

#[derive(Clone, Debug)]
enum Step {
    Write {
        file: u8,
        page: usize,
        len: usize,
        byte: Option<u8>,
    },
    Delete {
        file: u8,
    },
    WriteBlocks {
        first: usize,
        count: usize,
        byte: Option<u8>,
    },
    Discard {
        first: usize,
        count: usize,
    },
    CopyAhead {
        fail_after: Option<i64>,
    },
    Checkpoint {
        fail_after: Option<i64>,
    },
    /// opcenter has heard of all but the newest `unheard` checkpoints.
    Collect {
        unheard: usize,
    },
    Float {
        back: usize,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let failure = || prop::option::weighted(0.3, 0..5i64);
    prop_oneof![
        6 => (0..3u8, 0..600usize, 1..(3usize << 20), prop::option::weighted(0.3, 0..3u8))
            .prop_map(|(file, page, len, byte)| Step::Write { file, page, len, byte }),
        1 => (0..3u8).prop_map(|file| Step::Delete { file }),
        6 => (0..900usize, 1..600usize, prop::option::weighted(0.3, 0..3u8))
            .prop_map(|(first, count, byte)| Step::WriteBlocks { first, count, byte }),
        2 => (0..900usize, 1..600usize).prop_map(|(first, count)| Step::Discard { first, count }),
        2 => failure().prop_map(|fail_after| Step::CopyAhead { fail_after }),
        4 => failure().prop_map(|fail_after| Step::Checkpoint { fail_after }),
        3 => (0..2usize).prop_map(|unheard| Step::Collect { unheard }),
        1 => (0..2usize).prop_map(|back| Step::Float { back }),
    ]
}

fn assert_whole(rig: &Rig, kept: &[(CheckpointId, Files)]) {
    for (id, files) in kept {
        assert!(files_in(rig.restore(*id).unwrap().0.path()) == *files, "{id:?} differs");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, max_shrink_iters: 50, ..ProptestConfig::default() })]

    #[test]
    fn kept_checkpoints_stay_whole(steps in prop::collection::vec(step(), 20..50)) {
        let (mut rig, mut kept) = (Rig::new(), Vec::<(CheckpointId, Files)>::new());
        for step in steps {
            let fail_after = match step { Step::CopyAhead { fail_after } | Step::Checkpoint { fail_after } => fail_after, _ => None };
            rig.store.writes_left.store(fail_after.unwrap_or(i64::MAX), Ordering::Relaxed);
            match step {
                Step::Write { file, page, len, byte } => rig.write(&file.to_string(), page, &byte.map_or_else(|| noise(len), |byte| vec![byte; len])),
                Step::Delete { file } => drop(fs::remove_file(rig.job.path().join(file.to_string()))),
                Step::WriteBlocks { first, count, byte } => rig.write_blocks(first..first + count, Some(&byte.map_or_else(|| noise(count * PAGE), |byte| vec![byte; count * PAGE]))),
                Step::Discard { first, count } => rig.write_blocks(first..first + count, None),
                Step::CopyAhead { .. } => prop_assert!(rig.copy_ahead().is_ok() || fail_after.is_some()),
                Step::Checkpoint { .. } => match rig.checkpoint() {
                    Ok(_) => kept.push((rig.last, rig.state())),
                    Err(_) => prop_assert!(fail_after.is_some() && search(&*rig.store, rig.last.generation, rig.last.number - 1).unwrap().0.is_empty()),
                },
                Step::Collect { unheard } => {
                    let unheard = kept.iter().rev().take(unheard).filter(|(id, _)| id.generation == rig.last.generation).count();
                    kept.drain(..kept.len().saturating_sub(2 + unheard));
                    let heard: Vec<CheckpointId> = kept[..kept.len() - unheard].iter().map(|(id, _)| *id).collect();
                    rig.engine.collect(&heard, heard.last().map_or(0, |id| id.number), &|| false).unwrap();
                    assert_whole(&rig, &kept);
                }
                Step::Float { back } => {
                    kept.truncate(kept.len().saturating_sub(back));
                    if let Some((id, _)) = kept.last() {
                        rig.float(*id);
                    }
                }
            }
        }
        assert_whole(&rig, &kept);
    }
}

#[test]
fn the_store_stays_small_while_the_changes_keep_moving() {
    const PAGES: usize = 16_384;
    let (mut rig, mut kept) = (Rig::new(), Vec::new());
    rig.write("heap", 0, &noise(PAGES * PAGE));
    let mut largest = 0;
    for _ in 0..50 {
        (0..PAGES / 20).for_each(|_| rig.write("heap", rand::random_range(0..PAGES), &noise(8)));
        rig.checkpoint().unwrap();
        kept.push(rig.last);
        rig.engine.collect(&kept[kept.len().saturating_sub(3)..], rig.last.number, &|| false).unwrap();
        largest = largest.max(rig.stored_bytes());
    }
    // Without compaction it would come to 3.5 times.
    assert!(largest as usize <= PAGES * PAGE * 5 / 2, "{largest}");
    assert_whole(&rig, &[(rig.last, rig.state())]);
}

#[test]
fn a_page_is_stored_once_and_a_zero_page_never() {
    let (mut rig, data) = (Rig::new(), noise(300 * PAGE));
    rig.write("a", 0, &data);
    rig.write("b", 7, &data);
    rig.write("same", 0, &vec![9; 5000 * PAGE]);
    rig.write("zeros", 0, &vec![0; 5000 * PAGE]);
    rig.write("sparse", 1 << 26, b"far away");
    assert_eq!(rig.copy_ahead().unwrap().new_bytes, 302 * PAGE as u64);
    rig.engine.collect(&[], 0, &|| false).unwrap();
    assert_eq!(rig.checkpoint().unwrap().new_bytes, 0);
}
