//! One suite, over each of the three stores.

use std::{path::Path, sync::Arc};

use afloat_linux::{
    loop_device::LoopDevice,
    namespace::{isolate_mounts, mount_at, on_own_thread},
};
use afloat_model::{
    checkpoint::{Checkpoint, CheckpointId, CheckpointInfo, CheckpointKey, CheckpointState},
    ids::JobId,
};
use afloat_snapshot::{
    Error,
    catalog::Blob,
    read::{Placement, Plan, Snapshot},
    store::{Store, open_mounted, open_s3},
};
use afloat_tests::{Deployment, JobHandle, Minio, Witness, eventually, until};
use nix::mount::{MsFlags, umount};

struct Setup {
    kind: &'static str,
    afloat: Deployment,
    minio: Option<Minio>,
}

impl Setup {
    fn new(kind: &'static str) -> Self {
        let minio = (kind == "s3").then(Minio::start);
        Self {
            kind,
            afloat: Deployment::with_config(&minio.as_ref().map_or("{}".into(), |minio| minio.config(minio.port))),
            minio,
        }
    }

    fn options(&self) -> [&str; 4] {
        ["--store", self.kind, "--checkpoint-every", "off"]
    }

    /// The job must be suspended, so that its volume is free.
    fn with_store<T: Send>(&self, job: &JobHandle<'_>, work: impl FnOnce(Arc<dyn Store>) -> T + Send) -> T {
        let task = JobId(job.id.clone()).task(0);
        match (self.kind, &self.minio) {
            (_, Some(minio)) => {
                work(open_s3(&minio.location(minio.port), &task, afloat_snapshot::store::ambient_keys()).unwrap())
            }
            ("shared", _) => work(open_mounted(&self.afloat.dir.join("shared"), &task).unwrap()),
            _ => {
                let volume = eventually("a free volume", || {
                    self.afloat.resources().volumes.pop().filter(|it| it.attached_to.is_none())
                });
                let (device, place) = (LoopDevice::attach(Path::new(&volume.path)).unwrap(), self.afloat.scratch());
                let mounted = || {
                    isolate_mounts()?;
                    mount_at(device.path(), place, "ext4", MsFlags::empty(), "noinit_itable")?;
                    let result = work(open_mounted(place, &task)?);
                    umount(place)?;
                    Ok(result)
                };
                on_own_thread(mounted).unwrap()
            }
        }
    }

    fn finish(self) {
        if let Some(minio) = &self.minio {
            until("the bucket to be emptied", || minio.is_empty());
        }
        self.afloat.finish();
    }
}

fn checkpoint(job: &JobHandle<'_>) -> CheckpointInfo {
    job.deployment.json(&["checkpoint", &job.id])
}

fn packs_of(store: &Arc<dyn Store>, id: CheckpointId, key: &CheckpointKey) -> Vec<String> {
    Snapshot::open(store.clone(), id, 0, key).unwrap().manifest.packs.into_iter().map(|pack| pack.key).collect()
}

fn it_keeps_the_stores_contract(setup: &Setup) {
    let (witness, job) = Witness::watch(&setup.afloat, &setup.options(), 8);
    job.afloat("suspend", &[]);
    setup.with_store(&job, |store| {
        let bytes: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
        store.put("other/a", &bytes).and_then(|()| store.sync()).unwrap();
        store.publish("other/b.json", b"{}").unwrap();
        let mut listed: Vec<_> =
            store.list("other").unwrap().into_iter().map(|object| (object.key, object.len)).collect();
        listed.sort();
        assert_eq!(listed, [("other/a".to_owned(), 100_000), ("other/b.json".to_owned(), 2)]);
        assert_eq!((store.get("other/a").unwrap(), store.list("oth").unwrap()), (bytes.clone(), vec![]));

        let mut memory = vec![0; 200_000];
        let aligned = memory.as_ptr().align_offset(4096);
        let scratch = &mut memory[aligned..];
        assert_eq!(store.read("other/a", 5000..100_000, scratch).unwrap(), &bytes[5000..]);
        assert!(matches!(store.read("other/a", 99_000..101_000, scratch), Err(Error::Damaged(_))));
        assert!(matches!(store.read("other/a", 150_000..151_000, scratch), Err(Error::Damaged(_))));
        store.delete("other/a").and_then(|()| store.delete("other/a")).unwrap();
        assert!(matches!(store.get("other/a"), Err(Error::Damaged(_))));
    });
    job.afloat("resume", &[]);
    witness.conclude_without_loss(&job);
}

fn a_job_floats_through_an_interrupted_restore(setup: &Setup) {
    let undisturbed = setup.afloat.submit_file("files.py", &setup.options(), &["python3", "files.py"]);
    let job = setup.afloat.submit_file("files.py", &setup.options(), &["python3", "files.py"]);
    let token = job.token_at_step(3);
    job.reclaim(&["--again-while-restoring", "1"]);
    job.assert_same_as(&undisturbed, &token);
    assert_eq!((job.count("restore.interrupted"), job.count("volume.attached") > 0), (1, setup.kind == "volume"));
}

fn only_what_changed_is_written_even_after_a_float(setup: &Setup) {
    // 64 MiB each of memory and of one file, in which a few blocks change.
    let script = "import os, time
heap, file = os.urandom(64 << 20), open('data', 'wb', buffering=0)
file.write(os.urandom(64 << 20))
print('ready', flush=True)
while True:
    for block in range(8): os.pwrite(file.fileno(), os.urandom(9), block << 23)
    time.sleep(0.01)";
    let job = setup.afloat.submit(&setup.options(), &["python3", "-c", script]);
    job.await_output("ready");
    let (first, second) = (checkpoint(&job), checkpoint(&job));
    job.afloat("migrate", &["--wait"]);
    let third = checkpoint(&job);
    assert!(first.written_bytes > 128 << 20 && third.size_bytes > 128 << 20);
    assert!(second.written_bytes < 1 << 20 && third.written_bytes < 1 << 20, "{second:?} {third:?}");

    let event = job.await_event("checkpoint.committed", 2);
    assert_eq!(
        (&event.data["size_bytes"], &event.data["written_bytes"]),
        (&second.size_bytes.into(), &second.written_bytes.into())
    );
    assert!(event.data["pause_seconds"].as_f64().unwrap() <= event.data["duration_seconds"].as_f64().unwrap());
    job.afloat("cancel", &[]);
}

fn damage_to_the_newest_checkpoint_falls_back_to_the_one_before(setup: &Setup) {
    let (witness, job) = Witness::watch(&setup.afloat, &setup.options(), 8);
    let harms: [fn(&dyn Store, &str); 2] = [
        |store, key| {
            let flipped: Vec<u8> =
                store.get(key).unwrap().iter().enumerate().map(|(at, byte)| byte ^ u8::from(at % 997 == 0)).collect();
            store.put(key, &flipped).and_then(|()| store.sync()).unwrap();
        },
        |store, key| store.delete(key).unwrap(),
    ];
    for (round, harm) in (1..).zip(harms) {
        let before = checkpoint(&job).id;
        witness.await_progress();
        job.afloat("suspend", &[]);
        let newest = job.show().last_checkpoint.unwrap().id;
        let key = setup.afloat.checkpoint_key(&job);
        setup.with_store(&job, |store| {
            let older = packs_of(&store, before, &key);
            packs_of(&store, newest, &key)
                .iter()
                .filter(|pack| !older.contains(pack))
                .for_each(|pack| harm(&*store, pack));
        });
        job.afloat("resume", &["--wait"]);

        assert_eq!(job.await_event("checkpoint.abandoned", round).data["checkpoint"], newest.number);
        assert_eq!(job.events_of("restore.started").last().unwrap().data["checkpoint"], before.number);
        witness.await_progress();
    }
    // What comes after relies on none of the damaged data.
    job.afloat("migrate", &["--wait"]);
    witness.conclude(&job);
    assert_eq!((witness.runs(), witness.rollbacks(), job.count("restore.failed")), (1, 2, 2));
}

fn old_checkpoints_are_deleted_and_every_kept_one_is_whole(setup: &Setup) {
    let command = [
        "python3",
        "heap.py",
        "--mib",
        "48",
        "--pattern",
        "moving",
        "--dirty",
        "10",
        "--steps",
        "1000000",
        "--pause",
        "0.1",
    ];
    let job = setup.afloat.submit_file("heap.py", &setup.options(), &command);
    job.token_at_step(1);
    let mut written = 0;
    for _ in 0..25 {
        let printed = job.logs().len();
        until("another step", || job.logs().len() > printed);
        written += checkpoint(&job).written_bytes;
    }
    job.afloat("suspend", &[]);

    let all: Vec<Checkpoint> = setup.afloat.json(&["checkpoints", &job.id]);
    let kept: Vec<u32> =
        all.iter().filter(|it| it.state == CheckpointState::Kept).map(|it| it.info.id.number).collect();
    assert_eq!(kept, [26, 25, 24]);
    let key = setup.afloat.checkpoint_key(&job);
    let stored: u64 = setup.with_store(&job, |store| {
        for checkpoint in &all[..3] {
            let snapshot = Snapshot::open(store.clone(), checkpoint.info.id, 0, &key).unwrap();
            let extents = snapshot.contents().blobs().flat_map(Blob::positioned);
            let plan = Plan::new(extents.map(|(page, extent)| Placement { target: 0, page, extent }).collect());
            snapshot.fetch(&plan, &|_, _, _| Ok(()), &|| false).unwrap();
        }
        store.list("").unwrap().iter().map(|object| object.len).sum()
    });
    assert!(stored < written * 2 / 3, "{stored} of {written} bytes are still stored");
    job.afloat("cancel", &[]);
}

macro_rules! suite {
    ($($store:ident),*: $tests:tt) => { $(suite!(@store $store $tests);)* };
    (@store $store:ident [$($test:ident),*]) => {
        mod $store {
            $(#[test]
            fn $test() {
                let setup = super::Setup::new(stringify!($store));
                super::$test(&setup);
                setup.finish();
            })*
        }
    };
}

suite!(volume, shared, s3: [
    it_keeps_the_stores_contract,
    a_job_floats_through_an_interrupted_restore,
    only_what_changed_is_written_even_after_a_float,
    damage_to_the_newest_checkpoint_falls_back_to_the_one_before,
    old_checkpoints_are_deleted_and_every_kept_one_is_whole
]);
