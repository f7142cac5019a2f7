//! No flag is dropped without a word.

use afloat_tests::{Deployment, scratch_dir};

use super::{attempt, float, log_in, merged, refusal};

#[test]
fn what_cannot_be_done_is_refused_by_name_and_submits_nothing() {
    let afloat = Deployment::start();
    log_in(&afloat);
    let submit = ["submit", "-j", afloat.file("job", "true")];
    let cases: [(&[&str], u16, &str); 21] = [
        (
            &["--extraContainerOpts", "--privileged"],
            1003,
            "--extraContainerOpts is not supported. No job is privileged",
        ),
        (&["--extraOptions", "--shm-size 1g"], 1003, "--extraOptions"),
        (&["--storage", "lab"], 1003, "--dataVolume"),
        (&["--template", "nextflow:jfs"], 1003, "--template"),
        (&["--subnet", "subnet-1"], 1003, "--zone"),
        (&["--dataVolume", "nfs://server/export:/path"], 1003, "--dirMap"),
        (&["--dataVolume", "[opts=\" --cache-dir /x \"]jfs://10.0.0.1:6868/1:/path"], 1003, "jfs://"),
        (&["--dirMap", "/srv:/srv"], 1003, "data.writable_paths"),
        (&["--publish", "22", "--publish", "80"], 1003, "--publish"),
        (&["--noSuchFlag"], 1003, "--noSuchFlag"),
        (&["--env", "A={secret:none}"], 1003, "no secret none"),
        (&["--env", "A"], 1003, "--env"),
        (&["--cpu", "8:2"], 1003, "MIN is above MAX"),
        (&["--vmPolicy", "[cheap=true]"], 1003, "cheap"),
        (&["-j", "missing.sh"], 1003, "missing.sh"),
        (&["--cpu", "512"], 8147, "512 CPUs"),
        (&["--mem", "64:256"], 8147, "64 GiB"),
        (&["--gpu-count", "1"], 8147, "GPUs"),
        (&["-t", "c5.2xlarge"], 8147, "c5.2xlarge"),
        (&["--allowList", "[r5*,m*]"], 8147, "r5* or m*"),
        (&["--zone", "us-east-1a"], 8147, "us-east-1a"),
    ];
    for (flags, code, cause) in cases {
        let said = refusal(&afloat, &[&submit, flags].concat(), code);
        assert!(said.contains(cause), "{flags:?}: {said}");
    }
    assert!(refusal(&afloat, &["image", "add", "tools", "docker.io/lab/tools"], 1003).contains("--image"));
    assert!(refusal(&afloat, &["user", "add", "lab-a"], 1003).contains("afloat user add"));
    float(&afloat, &["secret", "set", "key", "--file", afloat.file("key", "value\r\n")]);
    assert!(refusal(&afloat, &["secret", "get", "key"], 1000).contains("only inside"));
    refusal(&afloat, &["show", "-j", "nosuchjob"], 1002);
    assert_eq!(float(&afloat, &["list", "--format", "json"]), "No jobs\n");
    afloat.finish();
}

#[test]
fn what_only_tunes_is_named_in_a_warning() {
    let folder = scratch_dir();
    let afloat = Deployment::with_config(&format!("data: {{writable_paths: [{}]}}", folder.path().display()));
    log_in(&afloat);
    let tuning = "--rootVolSize=41 --dumpMode=full --snapLocation=[mode=rw]s3://bucket --gateway=g-1 --securityGroup=sg-1 \
        --disableMigrate --migratePolicy=[mem.step=50] --vmPolicy=[retryLimit=3]";
    let map = format!("{}:/shared", folder.path().display());
    let plain = [
        "-v",
        "--logLevel",
        "debug",
        "--scroll",
        "submit",
        "--dirMap",
        &map,
        "-j",
        afloat.file("job", "echo done >/shared/out"),
    ];
    let output =
        attempt(&afloat, &[&plain[..], &["-F", "JSON"], &tuning.split_whitespace().collect::<Vec<_>>()].concat());
    for flag in tuning.split_whitespace().filter_map(|flag| flag.split('=').next()) {
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("Warning: {flag} ")), "{}", merged(&output));
    }
    let record: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    afloat.job(record["id"].as_str().unwrap().into()).await_success();
    assert_eq!(std::fs::read_to_string(folder.path().join("out")).unwrap(), "done\n");
    afloat.finish();
}
