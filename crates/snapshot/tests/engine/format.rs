//! Checkpoints that users hold must open for ever, and damage must never pass for data.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink},
    path::Path,
    sync::Arc,
};

use afloat_model::checkpoint::{CheckpointId, CheckpointKey, Trigger};
use afloat_snapshot::{
    Error, PAGE,
    manifest::{FORMAT_VERSION, Subject, search},
    read::Snapshot,
    store::{FolderStore, Store},
    tree::Tree,
};

use crate::rig::{KEY, Rig, files_in, noise};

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
    let (folder, snapshot) = (
        tempfile::tempdir().unwrap(),
        Snapshot::open(store, CheckpointId { generation: 1, number: 5 }, 2, &KEY).unwrap(),
    );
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
fn the_golden_checkpoint_of_every_version_opens() {
    for version in 1..=FORMAT_VERSION {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden");
        assert_golden(Arc::new(FolderStore::open(&folder, &format!("v{version}")).unwrap()));
    }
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
    let (expected, mut detected) = (rig.state(), 0);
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
    let newer = String::from_utf8(rig.store.get(key).unwrap()).unwrap().replace("\"version\":2", "\"version\":3");
    rig.store.publish(key, newer.as_bytes()).unwrap();

    let stored = rig.stored_bytes();
    assert!(matches!(rig.restore(FIRST), Err(Error::TooNew(_))));
    assert!(matches!(search(&*rig.store, 1, 0), Err(Error::TooNew(_))));
    assert!(rig.engine.collect(&[FIRST], 1, &|| false).is_err() && rig.stored_bytes() == stored);
}

#[test]
fn the_store_shows_nothing_of_the_job_and_another_key_opens_nothing() {
    let mut rig = Rig::new();
    let secret = noise(PAGE);
    rig.write("a-telling-name", 0, &secret);
    rig.write_blocks(3..4, Some(&secret.iter().rev().copied().collect::<Vec<_>>()));
    rig.checkpoint().unwrap();
    let stored: Vec<u8> = rig.store.list("").unwrap().iter().flat_map(|it| rig.store.get(&it.key).unwrap()).collect();
    let reversed: Vec<u8> = secret[..16].iter().rev().copied().collect();
    for part in [&secret[..16], &reversed, b"a-telling-name"] {
        assert!(!stored.windows(part.len()).any(|window| window == part));
    }
    // Not as damage, for which opcenter would abandon the checkpoint.
    assert!(matches!(Snapshot::open(rig.store.clone(), FIRST, 2, &CheckpointKey([8; 32])), Err(Error::Store(_))));
}

#[test]
fn a_lost_pack_is_noticed_and_its_pages_are_written_again() {
    let mut rig = Rig::new();
    rig.write("file", 0, &noise(10 * PAGE));
    rig.write_blocks(0..10, Some(&noise(10 * PAGE)));
    rig.checkpoint().unwrap();
    let first = rig.restore(FIRST).unwrap().1;
    first.verify(None).unwrap();
    for pack in &first.manifest.packs {
        rig.store.delete(&pack.key).unwrap();
    }
    assert!(matches!(first.verify(Some(&first)), Err(Error::Damaged(_))));

    assert_eq!(rig.engine.forget_lost_packs().unwrap().len(), first.manifest.packs.len());
    rig.checkpoint().unwrap();
    assert!(files_in(rig.restore(rig.last).unwrap().0.path()) == rig.state());
}

#[test]
fn a_kept_manifest_that_once_reads_as_damaged_keeps_its_data() {
    let mut rig = Rig::new();
    rig.write("file", 0, &noise(PAGE));
    rig.checkpoint().unwrap();
    let key = "g1/manifests/1.json";
    let manifest = rig.store.get(key).unwrap();
    rig.store.publish(key, b"{").unwrap();
    rig.engine.collect(&[FIRST], 1, &|| false).unwrap();
    rig.store.publish(key, &manifest).unwrap();
    assert!(files_in(rig.restore(FIRST).unwrap().0.path()) == rig.state());
}
