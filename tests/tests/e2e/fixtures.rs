//! What a release has stored opens whole in every later one. Each folder in `tests/fixtures` was written by one.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use afloat_linux::{process::run, tools};
use afloat_model::{api::Job, task::JobState};
use afloat_snapshot::{read::Snapshot, store::FolderStore, tree::Tree};
use afloat_tests::{Cluster, Deployment, scratch_dir, until};
use serde_json::{Map, Value, json};

/// In a dump, it stands for the deployment's folder.
const FOLDER: &str = "@FOLDER@";
const KEY: &str = "the key of the fixtures, which guards nothing";
const COUNTS: &str = "echo kept >note; while :; do echo step $((i += 1)); sleep 0.05; done";
const SAVES: &str = r#"cd $AFLOAT_STATE_DIR; test -e state && echo "$(cat state) $KEY" && exit
    trap 'echo saved >state; touch $AFLOAT_SAVED' USR1; echo waiting; while :; do sleep 0.05; done"#;

fn prepare(key_folder: &Path) -> Cluster {
    fs::write(key_folder.join("key"), KEY).unwrap();
    Cluster::prepare(1, json!({"secrets_key": key_folder.join("key")}))
}

fn copy(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-rT").args([from, to])).unwrap();
}

fn psql(cluster: &Cluster, args: &[&str]) {
    run(cluster.postgres.client("psql").args(["--quiet", "--set=ON_ERROR_STOP=1"]).args(args)).unwrap();
}

/// By the arguments of `afloat`.
fn answer(afloat: &Deployment, line: &str) -> Value {
    let text = afloat.run(line);
    let values = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<Value>, _>>();
    if line.ends_with("--json") { values.unwrap().into() } else { text.into() }
}

fn write(folder: &Path) {
    let key_folder = scratch_dir();
    let cluster = prepare(key_folder.path());
    cluster.revive(0);
    let afloat = &cluster.afloat;
    afloat.set_secret("key", "open-sesame");
    for line in ["user add lab-a", "user limit lab-a --max-tasks 3", "pool set lab --max-size 2 --cpus 2"] {
        afloat.run(line);
    }
    let submit = |options: &str, script| afloat.submit(&options.split(' ').collect::<Vec<_>>(), &["sh", "-c", script]);
    let [floated, captured] =
        ["--store volume --tag project=atlas", "--store shared --name captured"].map(|it| submit(it, COUNTS));
    let cooperative = submit("--store shared --name cooperative --cooperative USR1 --secret KEY=key", SAVES);
    let array = submit("--array 3 --memory 64M --retries 1", "echo $AFLOAT_INDEX; exit $AFLOAT_INDEX");
    let ranks = submit("--nodes 2 --store shared", "echo $AFLOAT_RANK");
    floated.await_output("step 3");
    floated.reclaim(&[]);
    floated.await_event("restore.finished", 1);
    floated.afloat("cancel", &[]);
    for (job, text) in [(&captured, "step 3"), (&cooperative, "waiting")] {
        job.await_output(text);
        job.afloat("suspend", &[]);
    }
    assert_eq!([array.await_end().state, ranks.await_end().state], [JobState::Failed, JobState::Succeeded]);
    until("every host to be gone", || afloat.json::<Vec<Value>>(&["hosts"]).is_empty());

    let of_job = ["show ID --json", "events ID --json", "tasks ID --json", "logs ID"];
    let jobs = [&floated, &captured, &cooperative, &array, &ranks];
    let of_jobs = jobs.iter().flat_map(|job| of_job.map(|line| line.replace("ID", &job.id)));
    let lists = ["user list --json", "secret list --json", "pool list --json", "hosts --all --json"].map(String::from);
    let mut answers: Map<String, Value> =
        of_jobs.chain(lists).map(|line| (line.clone(), answer(afloat, &line))).collect();
    for job in [&captured, &cooperative] {
        // Its store is still charged for.
        answers[&format!("show {} --json", job.id)][0].as_object_mut().unwrap().remove("cost");
    }
    cluster.kill(0);
    let dump = run(cluster.postgres.client("pg_dump").arg("--no-owner")).unwrap();
    fs::write(folder.join("database.sql"), dump.replace(afloat.dir.to_str().unwrap(), FOLDER)).unwrap();
    let expected = json!({"token": afloat.env["AFLOAT_TOKEN"], "answers": answers});
    fs::write(folder.join("expected.json"), format!("{expected}\n")).unwrap();
    copy(&afloat.dir.join("shared"), &folder.join("store"));
    cluster.revive(0);
    [captured, cooperative].iter().for_each(|job| drop(job.afloat("cancel", &[])));
    cluster.finish();
}

/// A later release may say more, but never less or otherwise.
fn assert_within(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(old), _) => {
            old.iter().for_each(|(key, old)| assert_within(old, &new[key], &format!("{place}.{key}")))
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| assert_within(old, new, place))
        }
        // Sums can come out in another order.
        (Value::Number(old), Value::Number(new)) => {
            assert!((old.as_f64().unwrap() - new.as_f64().unwrap()).abs() < 1e-9, "{place}: {old} is now {new}")
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

fn read_every_page(cluster: &Cluster, job: &Job) {
    let task = job.id.task(0);
    let store = Arc::new(FolderStore::open(&cluster.afloat.dir.join("shared"), task.as_str()).unwrap());
    let query = format!("select checkpoint_key(checkpoint_seed, '{task}') from job where id = '{}'", job.id);
    let key = run(cluster.postgres.client("psql").args(["-XAtc", &query])).unwrap();
    let (id, folder) = (job.last_checkpoint.as_ref().unwrap().id, scratch_dir());
    let snapshot =
        Snapshot::open(store, id, id.generation + 1, &serde_json::from_value(key.trim().into()).unwrap()).unwrap();
    Tree::new(folder.path().to_owned()).restore(&snapshot, &|| false).unwrap();
    let note = match &snapshot.contents().disk {
        Some(disk) => {
            let image = folder.path().join("disk.img");
            snapshot.write_files(&[(&image, disk)], &|| false).unwrap();
            run(tools::command("debugfs").unwrap().args(["-R", "cat files/root/work/note"]).arg(image)).unwrap()
        }
        None => fs::read_to_string(folder.path().join("root/work/note")).unwrap(),
    };
    assert_eq!(note, "kept\n");
    let images: Vec<_> =
        snapshot.contents().images.iter().map(|(name, blob)| (folder.path().join(name), blob)).collect();
    snapshot.write_files(&images, &|| false).unwrap();
    let has_script = |bytes: Vec<u8>| bytes.windows(COUNTS.len()).any(|part| part == COUNTS.as_bytes());
    assert!(images.iter().any(|(path, _)| has_script(fs::read(path).unwrap())), "the shell's memory is there");
}

/// Memory can be restored only on the CPU and with the libraries that it was saved with.
fn open(folder: &Path, is_from_this_machine: bool) {
    let key_folder = scratch_dir();
    let mut cluster = prepare(key_folder.path());
    let expected: Value = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    cluster.afloat.env.insert("AFLOAT_TOKEN".into(), expected["token"].as_str().unwrap().into());
    let afloat = &cluster.afloat;
    let dump = fs::read_to_string(folder.join("database.sql")).unwrap().replace(FOLDER, afloat.dir.to_str().unwrap());
    let dump = afloat.scratch().join(afloat.file("database.sql", dump));
    psql(&cluster, &["--command=drop schema public cascade; create schema public", "--file", dump.to_str().unwrap()]);
    copy(&folder.join("store"), &afloat.dir.join("shared"));
    cluster.revive(0);
    for (line, old) in expected["answers"].as_object().unwrap() {
        assert_within(old, &answer(afloat, line), line);
    }

    let [captured, cooperative] = ["captured", "cooperative"]
        .map(|name| afloat.job(afloat.json::<Vec<Job>>(&["list", "--search", name]).remove(0).id.0));
    read_every_page(&cluster, &captured.show());
    cooperative.afloat("resume", &[]);
    assert_eq!(cooperative.await_success(), "waiting\nsaved open-sesame\n");
    if is_from_this_machine {
        let steps = captured.logs().lines().count();
        captured.afloat("resume", &[]);
        captured.await_output(&format!("step {}\n", steps + 2));
        assert_eq!((captured.count("restore.finished"), captured.count("task.started")), (1, 1));
    }
    captured.afloat("cancel", &[]);
    cluster.finish();
}

#[test]
fn the_database_and_the_checkpoints_of_every_release_open() {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")).unwrap();
    let releases: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    releases.iter().for_each(|release| open(release, false));
}

/// With `AFLOAT_KEEP_GOLDEN` set, this leaves what it wrote, as the fixture of a new release.
#[test]
fn a_backup_of_today_opens_in_another_deployment_and_its_jobs_go_on() {
    let folder = scratch_dir();
    write(folder.path());
    open(folder.path(), true);
    if std::env::var_os("AFLOAT_KEEP_GOLDEN").is_some() {
        println!("kept in {}", folder.keep().display());
    }
}
