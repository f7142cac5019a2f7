//! Calls in the shape of `nf-float`'s, which never logs in, and searches the output where others parse it.

use afloat_model::{api::Secret, task::JobState};
use afloat_tests::{Deployment, Minio, Registry, eventually};
use regex::Regex;
use serde_json::Value;

use super::{UNDER_WAY, address, allowing, attempt, image, merged};

#[derive(Debug, PartialEq)]
struct Reading {
    id: String,
    status: String,
    task: String,
    rc: String,
}

#[track_caller]
fn call(afloat: &Deployment, args: &[&str]) -> String {
    let output =
        attempt(afloat, &[&["-a", address(afloat), "-u", "admin", "-p", &afloat.env["AFLOAT_TOKEN"]], args].concat());
    assert!(output.status.success(), "float {args:?}: {}", merged(&output));
    merged(&output)
}

fn read(text: &str) -> Reading {
    let first = |key: &str, value: &str| {
        let found = Regex::new(&format!("{key}: ({value}+)")).unwrap().captures(text).map(|it| it[1].replace('"', ""));
        found.unwrap_or_default()
    };
    let [id, status, task] = ["id", "status", "nf-job-id"].map(|key| first(key, "[0-9a-zA-Z-]"));
    Reading { id, status, task, rc: first("rc", "[0-9\"]") }
}

fn poll_to_the_end(afloat: &Deployment, id: &str) -> Reading {
    eventually("the job to end", || {
        let reading = read(&call(afloat, &["show", "-j", id]));
        let is_under_way = UNDER_WAY.contains(&reading.status.as_str());
        assert!(reading.id == id && (reading.rc.is_empty() || !is_under_way), "{reading:?}");
        (!is_under_way).then_some(reading)
    })
}

#[test]
fn a_task_gets_its_bucket_and_secrets_and_its_files_are_there_when_it_shows_as_completed() {
    let (registry, minio) = (Registry::start(), Minio::start());
    let afloat = Deployment::with_config(&(allowing(&registry) + &minio.config(minio.port)));
    let (image, keys) = (image(&afloat, &registry, &[]), Minio::keys());
    let (access_key, secret_key) = keys.split_once(':').unwrap();
    call(&afloat, &["release", "sync"]);
    call(&afloat, &["secret", "set", "AWS_ACCESS_KEY_ID_TINY-RUN", "-AKIA/+="]);
    let script = r#"#!/bin/bash
        key=$(env -i /opt/memverge/bin/float secret get AWS_ACCESS_KEY_ID_TINY-RUN -a $FLOAT_ADDR)
        echo "$key $KEY $FLOAT_JOB_ID $FLOAT_USER $LIST" >/lab/work/result
        exec 3>/lab/work/.exitcode; printf 0 >&3; sleep 1000 &"#;
    minio.put("work/.command.sh", b"true");
    let volume = format!("[mode=rw,accesskey={access_key},secret={secret_key}]s3://lab:/lab");
    let flags = "--cpu 2:8 --mem 8:32 --env KEY={secret:AWS_ACCESS_KEY_ID_TINY-RUN} --env LIST=a=1,[b] --imageVolSize 12 \
        --customTag nf-job-id:tiny-run-1 --customTag nextflow-io-session-id:uuid-7 --customTag input-size:0 \
        --timeLimit 3600s --disableRerun --vmPolicy [onDemand=true] --vmPolicy [spotOnly=true,retryLimit=3,retryInterval=10m]";
    let start = ["submit", "--dataVolume", &volume, "--image", &image, "--job", afloat.file(".command.run", script)];
    let said = call(&afloat, &[&start[..], &flags.split_whitespace().collect::<Vec<_>>()].concat());
    let submitted = read(&said);
    let job = afloat.job(submitted.id.clone());
    assert!(UNDER_WAY.contains(&submitted.status.as_str()) && submitted.rc.is_empty(), "{said}");
    assert!(
        said.contains("Warning: the job can grow to 8 CPUs and 16 GiB only") && said.contains("retryLimit"),
        "{said}"
    );

    let ended = poll_to_the_end(&afloat, &job.id);
    assert_eq!(minio.get("work/.exitcode"), "0");
    assert_eq!(ended, Reading { status: "Completed".into(), rc: "0".into(), ..submitted });
    assert_eq!(ended.task, "tiny-run-1");
    assert_eq!(minio.get("work/result"), format!("-AKIA/+= -AKIA/+= {} admin a=1,[b]\n", job.id));
    let spec = job.show().spec;
    assert_eq!((spec.rerun, spec.market.to_string(), spec.disk.to_string()), (false, "spot".into(), "12 GiB".into()));

    let seen =
        [said, call(&afloat, &["show", "-j", &job.id]), job.afloat("show", &["--json"]), job.afloat("events", &[])];
    assert!(seen.iter().all(|text| !text.contains(secret_key)));
    call(&afloat, &["secret", "unset", "AWS_ACCESS_KEY_ID_TINY-RUN"]);
    let left: Vec<Secret> = afloat.json(&["secret", "list"]);
    assert!(left.len() == 2 && left[1].name.starts_with("float-s3-"), "{left:?}");

    // A script in the bucket is fetched with the keys of its mount.
    minio.put("work/run.sh", b"echo fetched");
    let said = call(&afloat, &["submit", "--dataVolume", &volume, "-i", &image, "-j", "s3://lab/work/run.sh"]);
    assert_eq!(afloat.job(read(&said).id).await_success(), "fetched\n");
    afloat.finish();
}

#[test]
fn no_name_tag_reason_or_warning_is_taken_for_an_id_a_status_or_a_code() {
    let afloat = Deployment::start();
    let submit = |script: &str, more: &[&str]| {
        let tags =
            ["a-id:first", "a-nf-job-id:wrong", "a-status:Completed", "nf-job-id:run-2", "src:10", "note:rc: 11"];
        let mut args = vec!["submit", "-j", afloat.file("job", script), "-n", "grid: 7 status: Completed src: 12"];
        args.extend(tags.iter().flat_map(|tag| ["--customTag", tag]).chain(more.iter().copied()));
        let submitted = read(&call(&afloat, &args));
        assert!(Regex::new("^[a-z][a-z0-9]+$").unwrap().is_match(&submitted.id), "{submitted:?}");
        assert_eq!((submitted.task.as_str(), submitted.rc.as_str()), ("run-2", ""));
        afloat.job(submitted.id)
    };
    let jobs = [
        submit("exit 3", &["--rootVolSize", "41"]),
        submit("kill -9 $$", &[]),
        submit("sleep 1000", &["--timeLimit", "1s"]),
        submit("sleep 1000", &[]),
    ];
    jobs[3].await_state(JobState::Running);
    call(&afloat, &["cancel", "-j", &jobs[3].id, "-f"]);
    jobs[3].await_end();
    let ends = jobs.each_ref().map(|job| poll_to_the_end(&afloat, &job.id));
    let expected = [("FailToComplete", "3"), ("FailToComplete", "137"), ("Timedout", "124"), ("Cancelled", "")];
    assert_eq!(ends.each_ref().map(|end| (end.status.as_str(), end.rc.as_str())), expected);
    assert!(ends.iter().all(|end| end.task == "run-2"));

    let yaml: Value = serde_saphyr::from_str(&call(&afloat, &["show", "-j", &jobs[0].id])).unwrap();
    let listed: Vec<Value> = serde_json::from_str(&call(&afloat, &["list", "--format", "json"])).unwrap();
    for key in ["id", "name", "status", "rc", "customTags", "vmPolicy", "migratePolicy", "cpu", "submitTime", "output"]
    {
        assert!(!yaml[key].is_null() && yaml[key] == listed[3][key], "{key}: {yaml}");
    }
    assert_eq!(
        [&yaml["rc"], &yaml["customTags"]["note"], &yaml["name"]],
        ["3", "rc: 11", "grid: 7 status: Completed src: 12"]
    );
    let listed_in_yaml: Vec<Value> = serde_saphyr::from_str(&call(&afloat, &["list", "-F", "yaml"])).unwrap();
    assert_eq!(listed_in_yaml, listed);
    afloat.finish();
}
