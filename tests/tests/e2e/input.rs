//! Bad input is refused with the field named, before anything is rented. Untidy input works.

use std::{fs, os::unix::fs::PermissionsExt};

use afloat_model::api::{HostSummary, Job};
use afloat_tests::Deployment;

#[test]
fn bad_jobs_are_refused_before_anything_is_rented() {
    let afloat = Deployment::start();
    let write = |name: &str, content: &[u8]| {
        fs::write(afloat.scratch().join(name), content).unwrap();
        fs::set_permissions(afloat.scratch().join(name), PermissionsExt::from_mode(0o755)).unwrap();
    };
    write("windows.sh", b"#!/bin/sh\r\necho hi\r\n");
    write("mac.sh", b"#!/bin/sh\recho hi");
    fs::File::create(afloat.scratch().join("huge")).unwrap().set_len(1 << 40).unwrap();
    let options: [(&[&str], &str); 15] = [
        (&[], "command: is missing"),
        (&["no-such-program"], "command: there is no program `no-such-program`"),
        (&["./absent.sh"], "command: `./absent.sh` is not among the job's files"),
        (&["--file", "windows.sh", "./windows.sh"], "CRLF"),
        (&["--file", "mac.sh", "./mac.sh"], "CR line ends"),
        (&["--file", "absent.txt", "true"], "files: absent.txt: No such file"),
        (&["--file", "huge", "true"], "at most 16 MiB"),
        (&["--file", "windows.sh", "--file", "./windows.sh", "true"], "two files are named"),
        (&["--memory", "4", "true"], "--memory"),
        (&["--memory", "0G", "true"], "memory: 0 B is not possible"),
        (&["--memory", "64G", "true"], "memory: no instance type has 64 GiB; the largest has 16 GiB"),
        (&["--cpus", "100", "true"], "cpus: no instance type"),
        (&["--cpus", "NaN", "true"], "cpus: NaN is not possible"),
        (&["--checkpoint-every", "soon", "true"], "--checkpoint-every"),
        (&["--store", "s3", "true"], "store: this opcenter has no s3 store"),
    ];
    for (options, complaint) in options {
        let said = afloat.refusal(&[&["submit"], options].concat());
        assert!(said.contains(complaint), "{options:?}: {said}");
    }
    let files: [(&[u8], &str); 7] = [
        (b"command: [ls]\nmemroy: 4G\n", "unknown field `memroy`"),
        (br#"{"command": ["ls"], "memory": "lots"}"#, "memory: `lots` is not a size"),
        (b"command: [ls]\nmemory: 1G\nMemory: 2G\n", "duplicate field `memory`"),
        (b"command: [ls]\nfiles: [absent.txt]\n", "files: absent.txt"),
        (b"command: [ls\n", "line"),
        (b"\xff\xfec\0", "not UTF-8"),
        (b"", "command: is missing"),
    ];
    for (content, complaint) in files {
        write("job.yaml", content);
        let said = afloat.refusal(&["submit", "-f", "job.yaml"]);
        assert!(said.contains(complaint), "{}: {said}", String::from_utf8_lossy(content));
    }
    assert!(afloat.refusal(&["submit", "-f", "huge"]).contains("at most 1 MiB"));
    assert!(afloat.refusal(&["show", "../hosts"]).contains("there is no job ../hosts"));

    assert_eq!(afloat.json::<Vec<Job>>(&["list"]), []);
    assert_eq!(afloat.json::<Vec<HostSummary>>(&["hosts", "--all"]), []);
    afloat.finish();
}

#[test]
fn a_job_file_works_as_people_save_it_and_options_override_it() {
    let afloat = Deployment::start();
    fs::create_dir(afloat.scratch().join("project")).unwrap();
    fs::write(afloat.scratch().join("project/data.txt"), "data\n").unwrap();
    let file = "\u{feff}# A job\r\n\r\nName: <b>'; drop table job; --\r\nMEMORY: 2gb\r\ncheckpoint-every: 1h30m\r\n\
                env: {Version: 1.10, ANSWER: no}\r\nfiles:\r\n  - data.txt\r\ncommand: |\r\n  cat data.txt\r\n  echo $Version $ANSWER $MORE\r\n";
    fs::write(afloat.scratch().join("project/job.yaml"), file).unwrap();
    let job = afloat.submit(&["-f", "project/job.yaml", "--cpus", "0.5", "--env", "MORE=a=b"], &[]);

    assert_eq!(job.await_success(), "data\n1.10 no a=b\n");
    let spec = job.show().spec;
    assert_eq!((spec.memory.0, spec.cpus, spec.checkpoint_every.to_string().as_str()), (2 << 30, 0.5, "1h30m"));
    assert!(afloat.afloat(&["list"]).contains("<b>'; drop table job; --"));
    afloat.finish();
}
