//! What would cost a job its work at a notice is said before the notice, and mended where it can be.

use std::{fs, process::Command};

use afloat_linux::process::run;
use afloat_model::{checkpoint::CheckpointInfo, task::JobState};
use afloat_tests::{Deployment, JobHandle, Minio, Relay, Witness, scratch_dir, until};
use nix::sys::signal::Signal;

const SHARED: [&str; 4] = ["--store", "shared", "--checkpoint-every", "off"];

#[track_caller]
fn await_risk(job: &JobHandle<'_>, cause: &str) {
    job.await_with(cause, |job| job.at_risk.as_ref()?.reason.contains(cause).then_some(()));
}

#[test]
fn many_processes_count_in_the_forecast() {
    let afloat = Deployment::with_config("policy: {expected_notice: 3s}");
    let script = "for _ in $(seq 400); do sleep 1000 & done; wait";
    let job = afloat.submit(&["--checkpoint-every", "off", "--stop-grace", "0s"], &["sh", "-c", script]);
    await_risk(&job, "processes");
    assert_eq!(job.count("checkpoint.committed"), 0);
    job.afloat("cancel", &[]);
    afloat.finish();
}

#[test]
fn what_is_being_written_on_an_s3_mount_counts_in_the_forecast() {
    let minio = Minio::start();
    let afloat = Deployment::with_config(&format!("{}policy: {{expected_notice: 3s}}", minio.config(minio.port)));
    afloat.set_secret("keys", &Minio::keys());
    let script = "import os, time\nos.pwrite(os.open('/out/large', os.O_WRONLY | os.O_CREAT), b'end', 500 << 20)\ntime.sleep(1000)";
    let options = ["--mount=s3://lab/out:/out:rw,secret=keys", "--checkpoint-every=off"];
    let job = afloat.submit(&options, &["python3", "-c", script]);
    await_risk(&job, "on S3 mounts");
    job.afloat("cancel", &[]);
    afloat.finish();
}

#[test]
fn a_store_that_hangs_puts_the_job_at_risk_and_does_not_hold_up_a_cancel() {
    let minio = Minio::start();
    let relay = Relay::to(minio.port);
    let afloat = Deployment::with_config(&format!("{}policy: {{expected_notice: 40s}}", minio.config(relay.port)));
    let job = afloat.submit(&["--store", "s3", "--checkpoint-every", "1s"], &["sleep", "1000"]);
    job.await_event("checkpoint.committed", 1);
    relay.hang(true);
    await_risk(&job, "store has not answered");
    job.afloat("cancel", &[]);
    until("the job's processes to end", || afloat.processes(|command| command.starts_with("sleep 1000")).is_empty());
    assert_eq!(job.await_end().state, JobState::Cancelled);
    relay.hang(false);
    afloat.finish();
}

#[test]
fn a_shared_store_that_is_not_mounted_takes_no_checkpoint() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &SHARED, 8);
    job.afloat("checkpoint", &[]);
    let (store, away) = (afloat.dir.join("shared"), afloat.dir.join("away"));
    fs::rename(&store, &away).unwrap();
    fs::create_dir(&store).unwrap();
    assert!(afloat.refusal(&["checkpoint", &job.id]).contains("mounted"));
    await_risk(&job, "mounted");
    fs::remove_dir(&store).expect("nothing was written below the mount point");

    fs::rename(&away, &store).unwrap();
    job.afloat("migrate", &["--wait"]);
    witness.conclude_without_loss(&job);
    afloat.finish();
}

#[test]
fn the_pages_of_a_lost_pack_are_written_again() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &SHARED, 8);
    job.afloat("checkpoint", &[]);
    job.await_event("checkpoint.proven", 1);
    let files = walkdir::WalkDir::new(afloat.dir.join("shared")).into_iter().flatten();
    let largest = files.max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    fs::remove_file(largest.path()).unwrap();

    let second: CheckpointInfo = afloat.json(&["checkpoint", &job.id]);
    assert!(job.await_event("task.warning", 1).message.contains("The store has lost 1 of the job's packs"));
    job.reclaim(&["--notice", "0s"]);
    job.await_event("restore.finished", 1);
    assert_eq!(
        (job.await_event("restore.started", 1).number("checkpoint"), job.count("restore.failed")),
        (second.id.number.into(), 0)
    );
    witness.conclude(&job);
    afloat.finish();
}

#[test]
fn a_suspended_job_follows_its_store_to_another_folder() {
    let stores = scratch_dir();
    let config = |name: &str| format!("stores: {{shared: {}}}", stores.path().join(name).display());
    fs::create_dir(stores.path().join("old")).unwrap();
    let afloat = Deployment::with_config(&config("old"));
    let (witness, job) = Witness::watch(&afloat, &SHARED, 8);
    job.afloat("suspend", &[]);
    afloat.signal(Signal::SIGTERM);
    fs::rename(stores.path().join("old"), stores.path().join("new")).unwrap();
    afloat.file("config.yaml", config("new"));
    afloat.restart();
    afloat.set("allow_machine_ports=true");
    job.afloat("resume", &["--wait"]);
    witness.conclude_without_loss(&job);
    afloat.finish();
}

#[test]
fn a_job_waits_unharmed_while_its_hosts_disk_is_full() {
    let afloat = Deployment::start();
    // In the cloud's own mount namespace, which ends with it.
    let cloud = afloat.cloud_process().unwrap();
    assert_ne!(fs::read_link(format!("/proc/{cloud}/ns/mnt")).unwrap(), fs::read_link("/proc/self/ns/mnt").unwrap());
    let in_cloud = |script: &str| {
        let mut shell = Command::new("nsenter");
        run(shell.args(["--mount", &format!("--target={cloud}"), "sh", "-ec", script]).arg(afloat.cloud().instances()))
            .unwrap();
    };
    in_cloud("mount -t tmpfs -o size=1G small $0");
    let script = "echo ready; until test -e go; do sleep 0.05; done
        seq 9000000 | dd of=data bs=1M conv=fsync status=none; echo written
        until test -e on; do sleep 0.05; done; seq 9000000 | cmp - data";
    let job = afloat.submit(&SHARED, &["sh", "-ec", script]);
    job.await_output("ready");
    in_cloud("fallocate --length $(($(df --output=avail $0 | tail -1) - 20000))K $0/filler");
    job.afloat("exec", &["touch", "go"]);
    await_risk(&job, "disk is full");

    in_cloud("rm $0/filler");
    job.await_output("written");
    job.afloat("migrate", &["--wait"]);
    job.try_afloat("exec", &["touch", "on"]);
    assert_eq!((job.await_success().as_str(), job.count("task.started")), ("ready\nwritten\n", 1));
    until("the instances to go", || afloat.resources().instances.is_empty());
    in_cloud("umount --lazy $0");
    afloat.finish();
}
