//! Mounts, inputs, outputs and secrets.

use std::{fs, process::Command};

use afloat_linux::{process::run, tools};
use afloat_model::task::JobState;
use afloat_tests::{Deployment, Minio, Relay, processes, scratch_dir};

use crate::http::member;

fn deploy(minio: &Minio, port: u16) -> Deployment {
    let afloat = Deployment::with_config(&minio.config(port));
    afloat.set_secret("keys", &Minio::keys());
    afloat
}

#[test]
fn a_rollback_cuts_back_what_the_job_was_writing_on_every_kind_of_mount() {
    let (minio, shared) = (Minio::start(), scratch_dir());
    let config = format!("{}data: {{writable_paths: [{}]}}", minio.config(minio.port), shared.path().display());
    let afloat = Deployment::with_config(&config);
    afloat.set_secret("keys", &Minio::keys());
    let script = r#"exec 3>>/s3/log 4>/nfs/log 5>/scratch/log 6>>/nfs/common
        say() { for fd in 3 4 5 6; do echo $1 >&$fd; done; sync /s3/log; echo $1; until test -e after-$1; do sleep 0.05; done; }
        say one; say two; cat /scratch/log"#;
    let mounts = format!(
        "--mount s3://lab/out:/s3:rw,secret=keys --mount {}:/nfs:rw --mount scratch:/scratch:size=1G",
        shared.path().display()
    );
    let job = afloat.submit(&mounts.split(' ').collect::<Vec<_>>(), &["sh", "-c", script]);
    job.await_output("one");
    job.afloat("checkpoint", &[]);
    job.afloat("exec", &["touch", "after-one"]);
    job.await_output("two");
    job.reclaim(&["--notice", "0s"]);
    job.await_event("restore.finished", 1);
    assert_eq!(minio.get("out/log"), "one\n");

    job.afloat("exec", &["touch", "after-one"]);
    job.await_output("two");
    job.try_afloat("exec", &["touch", "after-two"]);
    assert_eq!(job.await_success(), "one\ntwo\none\ntwo\n");
    let on_host = ["log", "common"].map(|name| fs::read_to_string(shared.path().join(name)).unwrap());
    assert_eq!(
        (minio.get("out/log").as_str(), on_host),
        ("one\ntwo\n", ["one\ntwo\n".into(), "one\ntwo\ntwo\n".into()])
    );
    afloat.finish();
}

#[test]
fn a_link_does_not_lead_out_of_the_paths_that_are_open() {
    let open = scratch_dir();
    std::os::unix::fs::symlink("/root", open.path().join("link")).unwrap();
    fs::write(open.path().join("reference"), "ACGT").unwrap();
    let (path, afloat) = (
        open.path().display(),
        Deployment::with_config(&format!("data: {{readable_paths: [{}]}}", open.path().display())),
    );
    let reader =
        afloat.submit(&["--mount", &format!("{path}:/ref")], &["sh", "-c", "cat /ref/reference; ! touch /ref/new"]);
    let thief = afloat.submit(&["--mount", &format!("{path}/link:/ref")], &["ls", "/ref"]);
    assert_eq!((reader.await_success().as_str(), thief.await_end().state), ("ACGT", JobState::Failed));
    assert!(thief.reason().contains("a link leads out"));
    assert!(
        afloat.refusal(&["submit", "--mount", &format!("{path}:/ref:rw"), "true"]).contains("not open for writing")
    );
    afloat.finish();
}

#[test]
fn a_link_in_a_bucket_neither_reads_nor_writes_the_hosts_files() {
    let minio = Minio::start();
    let afloat = deploy(&minio, minio.port);
    let private = scratch_dir();
    let marker = private.path().join("marker");
    fs::write(&marker, "private").unwrap();
    let script = format!("ln -s {} /s3/folder && ln -s {} /s3/result", private.path().display(), marker.display());
    afloat.submit(&["--mount", "s3://lab/trap:/s3:rw,secret=keys"], &["sh", "-c", &script]).await_success();

    for link in ["folder", "result"] {
        let reader = afloat.submit(&["--input", &format!("s3://lab/trap/{link}:/work/in:secret=keys")], &["true"]);
        assert_eq!(reader.await_end().state, JobState::Failed);
        assert!(reader.reason().contains(&format!("{link} is a link")), "{}", reader.reason());
    }
    for path in ["out/result", "out/folder/marker"] {
        let script = format!("mkdir -p $(dirname {path}); echo theirs >{path}");
        let writer = afloat.submit(&["--output", "s3://lab/trap/:/work/out:secret=keys"], &["sh", "-c", &script]);
        assert!(writer.await_event("task.warning", 1).message.contains("is a link"));
        writer.afloat("cancel", &[]);
    }
    assert_eq!(fs::read_to_string(marker).unwrap(), "private");
    afloat.finish();
}

#[test]
fn no_mount_shows_the_checkpoint_store() {
    let nfs = scratch_dir();
    fs::create_dir(nfs.path().join("store")).unwrap();
    std::os::unix::fs::symlink("store", nfs.path().join("alias")).unwrap();
    let path = nfs.path().display();
    let afloat =
        Deployment::with_config(&format!("{{data: {{readable_paths: [{path}]}}, stores: {{shared: {path}/store}}}}"));
    assert!(
        afloat
            .refusal(&["submit", "--mount", &format!("{path}:/nfs"), "true"])
            .contains("overlaps the checkpoint store")
    );
    let job = afloat.submit(&["--mount", &format!("{path}/alias:/nfs")], &["true"]);
    assert!(job.await_end().reason.unwrap().contains("overlaps Afloat's own files"));
    afloat.finish();
}

#[test]
fn each_task_gets_its_inputs_and_stores_its_outputs() {
    let minio = Minio::start();
    let afloat = deploy(&minio, minio.port);
    for (key, text) in [("in/0.txt", "zero"), ("in/1.txt", "one"), ("ref/a b/é", "deep"), ("ref/top", "top")] {
        minio.put(key, text.as_bytes());
    }
    let file = "array: 2\r\nmemory: 64M\r\nInputs: ['s3://lab/in/{index}.txt:/work/sample:secret=keys', 's3://lab/ref/:/ref:secret=keys']\r\n\
        outputs:\r\n- s3://lab/out/{index}/:/work/out:secret=keys\r\n- s3://lab/single/{index}.txt:/work/sample:secret=keys\r\n";
    let script = "mkdir -p out/in/here; cat sample /ref/*/* /ref/top >out/in/here/all; ln -s /etc/passwd out/link";
    let job = afloat.submit(&["-f", afloat.file("job.yaml", file)], &["sh", "-c", script]);
    job.await_success();
    assert_eq!(
        ["out/0/in/here/all", "out/1/in/here/all", "single/1.txt", "out/0/link"].map(|key| minio.get(key)),
        ["zerodeeptop", "onedeeptop", "one", ""]
    );

    let later = ["--after", &job.id, "--input", "s3://lab/yet/to/come:/work/in:secret=keys", "--max-price", "0.0001"];
    afloat.submit(&later, &["true"]).afloat("cancel", &[]);
    assert!(job.await_event("task.warning", 1).message.contains("/work/out/link"));

    let forgetful = afloat.submit(&["--output", "s3://lab/out/:/work/result:secret=keys"], &["true"]);
    assert_eq!(forgetful.await_end().state, JobState::Failed);
    assert!(forgetful.reason().contains("has left no output at /work/result"));
    afloat.finish();
}

#[test]
fn a_job_is_not_final_until_its_outputs_are_stored() {
    let minio = Minio::start();
    let relay = Relay::to(minio.port);
    let afloat = deploy(&minio, relay.port);
    let script = "seq 3000000 >result; echo made; until test -e go; do sleep 0.05; done";
    let job = afloat.submit(&["--output", "s3://lab/out/:/work/result:secret=keys"], &["sh", "-c", script]);
    job.await_output("made");
    relay.cut(true);
    job.try_afloat("exec", &["touch", "go"]);
    assert!(job.await_event("task.warning", 1).message.contains("s3://lab/out"));
    assert_eq!((job.show().state, job.reason().as_str()), (JobState::Running, "Storing its outputs."));

    relay.cut(false);
    job.await_success();
    assert_eq!(minio.get("out/result").lines().count(), 3_000_000);
    afloat.finish();
}

#[test]
fn secrets_reach_the_job_and_no_log_event_page_table_or_process_list() {
    let minio = Minio::start();
    let afloat = deploy(&minio, minio.port);
    afloat.set_secret("api-key", "\u{feff}open sesame\r\n");
    let epilog = afloat.file("epilog", "echo \"refused: $KEY\" >&2; exit 1");
    let options = ["--secret", "KEY=api-key", "--mount", "s3://lab/out:/out:rw,secret=keys", "--epilog", epilog];
    let job =
        afloat.submit(&options, &["sh", "-c", "echo ${#KEY}; until test -e go; do sleep 0.05; done; echo ${#KEY}"]);
    job.await_output("11");
    job.afloat("migrate", &["--wait"]);
    let commands: String =
        afloat.cloud().cgroup.processes().into_iter().map(|pid| processes::read(pid, "cmdline")).collect();
    assert!(commands.contains("s3fs") && afloat.refusal(&["secret", "delete", "api-key"]).contains(&job.id));
    job.try_afloat("exec", &["touch", "go"]);
    assert_eq!(job.await_success(), "11\n11\n");
    assert!(job.await_event("epilog.failed", 1).message.contains("refused: [removed]"));

    let database =
        run(Command::new(tools::postgres_folder(None).unwrap().join("pg_dump")).arg(afloat.database_url())).unwrap();
    let consoles = fs::read_dir(afloat.cloud().logs()).unwrap().flatten().map(|entry| entry.path());
    let logs: String = consoles.chain([afloat.scratch().join("opcenter.log")]).flat_map(fs::read_to_string).collect();
    let seen = [commands, database, logs, job.afloat("show", &["--json"]), afloat.run("secret list --json")].concat();
    let in_hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    for secret in ["open sesame", Minio::keys().split_once(':').unwrap().1] {
        assert!(!seen.contains(secret) && !seen.contains(&in_hex(secret)), "{secret}");
    }
    let other = member(&afloat, "lab-a");
    assert!(
        afloat.refusal(&["submit", "--token", &other, "--secret", "api-key", "true"]).contains("lab-a has no secret")
    );
    afloat.afloat(&["secret", "set", "api-key", "--token", &other, "--file", afloat.file("own", "theirs")]);
    let theirs = afloat.submit(&["--token", &other, "--secret", "api-key"], &["true"]);
    theirs.await_success();
    assert!(afloat.refusal(&["rerun", &theirs.id]).contains("only lab-a can run it again"));
    afloat.run("secret delete api-key");
    afloat.finish();
}
