//! Checkpoints that users hold must open for ever, and damage must never pass for data.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink},
    path::Path,
    sync::Arc,
};

use afloat_model::checkpoint::{CheckpointId, Trigger};
use afloat_snapshot::{
    Error, PAGE,
    manifest::{Subject, search},
    read::Snapshot,
    store::{FolderStore, Store},
    tree::Tree,
};

use crate::rig::{Rig, files_in, noise};

const FIRST: CheckpointId = CheckpointId { generation: 1, number: 1 };

/// Each is written in a checkpoint of its own, so that each gets its own codec.
fn golden_files() -> [(&'static str, Vec<u8>); 4] {
    let scrambled = (0..700u64)
        .flat_map(|n| (n + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(n | 1).to_le_bytes());
    [
        ("raw", scrambled.cycle().take(PAGE).collect()),
        ("text", b"the same line again\n".repeat(500)),
        ("sparse", (0..2048u64).flat_map(|n| if n % 9 == 0 { n.to_le_bytes() } else { [0; 8] }).collect()),
        ("repeated", [vec![7; 3 * PAGE], vec![0; 2 * PAGE], vec![7; 10]].concat()),
    ]
}

fn write_golden(rig: &mut Rig) {
    for (name, bytes) in golden_files() {
        rig.write(name, 0, &bytes);
        rig.checkpoint().unwrap();
    }
    let at = |name: &str| rig.job.path().join(name);
    fs::create_dir(at("folder")).unwrap();
    fs::hard_link(at("text"), at("folder/hard")).unwrap();
    symlink("../nowhere", at("folder/soft")).unwrap();
    nix::unistd::mkfifo(&at("folder/fifo"), nix::sys::stat::Mode::S_IRUSR).unwrap();
    fs::set_permissions(at("raw"), fs::Permissions::from_mode(0o4751)).unwrap();
    xattr::set(at("raw"), "user.note", b"\0kept").unwrap();
    fs::File::open(at("raw"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH + std::time::Duration::new(1_000_000_000, 5))
        .unwrap();
    rig.checkpoint().unwrap();
    rig.engine.collect(&[rig.last], rig.last.number, &|| false).unwrap();
}

fn assert_golden(store: Arc<dyn Store>) {
    let (folder, snapshot) =
        (tempfile::tempdir().unwrap(), Snapshot::open(store, CheckpointId { generation: 1, number: 5 }, 2).unwrap());
    assert!(
        matches!(&snapshot.manifest.subject, Subject::Checkpoint(info) if info.trigger == Trigger::Periodic && info.run_seconds == 1.5)
    );
    Tree::new(folder.path().to_owned()).restore(&snapshot, &|| false).unwrap();
    let at = |name: &str| folder.path().join(name);
    for (name, bytes) in golden_files() {
        assert!(fs::read(at(name)).unwrap() == bytes, "{name}");
    }
    let raw = fs::metadata(at("raw")).unwrap();
    assert_eq!((raw.mode() & 0o7777, raw.mtime(), raw.mtime_nsec()), (0o4751, 1_000_000_000, 5));
    assert_eq!(xattr::get(at("raw"), "user.note").unwrap().unwrap(), b"\0kept");
    assert_eq!(fs::metadata(at("text")).unwrap().ino(), fs::metadata(at("folder/hard")).unwrap().ino());
    assert_eq!(fs::read_link(at("folder/soft")).unwrap(), Path::new("../nowhere"));
    assert!(fs::metadata(at("folder/fifo")).unwrap().file_type().is_fifo());
}

#[test]
fn the_golden_checkpoint_of_version_1_opens() {
    assert_golden(Arc::new(
        FolderStore::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden"), "v1").unwrap(),
    ));
}

/// With `AFLOAT_KEEP_GOLDEN` set, this leaves what it wrote, as the golden checkpoint for a new version.
#[test]
fn what_is_written_today_holds_the_same() {
    let mut rig = Rig::new();
    write_golden(&mut rig);
    assert_golden(rig.store.clone());
    if std::env::var_os("AFLOAT_KEEP_GOLDEN").is_some() {
        println!("kept in {}", rig.store_dir.keep().display());
    }
}

#[test]
fn no_flipped_bit_or_lost_end_passes_for_data() {
    let mut rig = Rig::new();
    rig.write("noise", 0, &noise(70 * PAGE));
    rig.write("text", 0, &(0..90_000).map(|n| format!("{n} ")).collect::<String>().into_bytes());
    rig.checkpoint().unwrap();
    let (expected, mut detected) = (files_in(rig.job.path()), 0);
    for object in rig.store.list("").unwrap() {
        let (path, intact) = (rig.store_dir.path().join("task").join(&object.key), rig.store.get(&object.key).unwrap());
        for at in (0..40).map(|_| rand::random_range(0..intact.len())) {
            let mut flipped = intact.clone();
            flipped[at] ^= 1 << (at % 8);
            for damaged in [&flipped[..], &intact[..at]] {
                fs::write(&path, damaged).unwrap();
                match rig.restore(FIRST) {
                    // Such as padding.
                    Ok((folder, ..)) => assert!(files_in(folder.path()) == expected),
                    Err(Error::Damaged(_) | Error::TooNew(_)) => detected += 1,
                    Err(other) => panic!("{other}"),
                }
            }
        }
        fs::write(&path, &intact).unwrap();
    }
    assert!(detected > 200, "{detected}");
}

#[test]
fn a_newer_version_is_refused_and_never_taken_for_damage_or_garbage() {
    let mut rig = Rig::new();
    rig.write("data", 0, &noise(PAGE));
    rig.checkpoint().unwrap();
    let key = "g1/manifests/1.json";
    let newer = String::from_utf8(rig.store.get(key).unwrap()).unwrap().replace("\"version\":1", "\"version\":2");
    rig.store.publish(key, newer.as_bytes()).unwrap();

    let stored = rig.stored_bytes();
    assert!(matches!(rig.restore(FIRST), Err(Error::TooNew(2))));
    assert!(matches!(search(&*rig.store, 1, 0), Err(Error::TooNew(2))));
    assert!(rig.engine.collect(&[FIRST], 1, &|| false).is_err() && rig.stored_bytes() == stored);
}
