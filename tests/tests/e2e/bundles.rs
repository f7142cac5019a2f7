//! `afloat bundle`.

use std::{collections::BTreeMap, fs, process::Command};

use afloat_linux::process::run;
use afloat_tests::{Deployment, JobHandle, Ledger, Work, scratch_dir};

fn unpack(job: &JobHandle<'_>) -> BTreeMap<String, String> {
    let (archive, folder) = (job.deployment.scratch().join(job.afloat("bundle", &[]).trim()), scratch_dir());
    run(Command::new("tar").arg("-xf").arg(archive).arg("--strip-components=1").current_dir(&folder)).unwrap();
    let files = walkdir::WalkDir::new(&folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let name = |path: &std::path::Path| path.strip_prefix(&folder).unwrap().display().to_string();
    files.map(|file| (name(file.path()), fs::read_to_string(file.path()).unwrap())).collect()
}

#[test]
fn a_bundle_has_the_logs_of_hosts_that_are_gone_and_no_secret_or_other_job() {
    let afloat = Deployment::start();
    let ledger = Ledger::holding(&afloat);
    afloat.run("pool set lab --max-size 1 --idle-timeout 1s");
    let epilog = afloat.file("epilog", "echo \"denied: $KEY at s3://me:hunter22@store\" >&2; exit 1");
    let job = ledger.submit(&afloat, &format!("--pool lab --env KEY=open'\"sesame --epilog {epilog}"), Work::LIGHT);
    let neighbour = ledger.submit(&afloat, "--pool lab", Work::LIGHT);
    [&job, &neighbour].into_iter().for_each(|job| ledger.await_started(job, 1));
    let first = afloat.instance_of(&job.show().host_id.unwrap());
    let credential = fs::read_to_string(afloat.instance_folder(&first).join("disk/credential")).unwrap();
    job.reclaim(&[]);
    let second = job.await_event("restore.finished", 1).host_id.unwrap();
    [&job, &neighbour].into_iter().for_each(|job| ledger.conclude(job));
    afloat.assert_released();

    let files = unpack(&job);
    assert_eq!(files["events.jsonl"].lines().count(), job.events().len());
    assert!(files["events.jsonl"].contains("denied: [removed]"));
    for (host, criu) in [(first.host_id, "dump.log"), (second, "restore.log")] {
        assert!(files[&format!("hosts/{host}/agent.log")].contains("registered as"));
        assert!(files[&format!("hosts/{host}/{}-0/keeper.log", job.id)].contains("Stopped"));
        assert!(files[&format!("hosts/{host}/{}-0/criu.log", job.id)].contains(criu));
    }
    for (name, text) in files {
        for hidden in ["sesame", "hunter22", &credential, &afloat.env["AFLOAT_TOKEN"], &neighbour.id] {
            assert!(!text.contains(hidden) && !name.contains(hidden), "{name} has {hidden}");
        }
    }
    afloat.finish();
}
