//! Calls in the shape of a lab's wrapper scripts, which read the output with grep and awk.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use afloat_linux::{
    namespace::{isolate_mounts, mount_at},
    process::run,
};
use afloat_model::task::JobState;
use afloat_tests::{Deployment, Registry, program, scratch_dir, until};
use nix::mount::MsFlags;

use super::{address, allowing, attempt, float, image, log_in, record, refusal};
use crate::http::member;

#[track_caller]
fn shell(afloat: &Deployment, script: &str) -> String {
    let path = format!("{}:/usr/bin:/bin", program("float").parent().unwrap().display());
    let mut bash = Command::new("bash");
    bash.env_clear().env("PATH", path).env("HOME", afloat.scratch()).current_dir(afloat.scratch());
    run(bash.args(["-ec", script])).unwrap().trim_end().into()
}

#[test]
fn a_login_is_kept_and_read_back() {
    let afloat = Deployment::start();
    let token = member(&afloat, "lab-a");
    refusal(&afloat, &["login", "--info"], 1000);
    let port = address(&afloat).rsplit(':').next().unwrap();
    for (user, password) in [("lab-a", "guess"), ("admin", &token)] {
        refusal(&afloat, &["login", "-a", address(&afloat), "-u", user, "-p", password], 1000);
    }
    assert_eq!(shell(&afloat, &format!("echo {token} | float login -a localhost:{port} -u lab-a")), "Login Succeeded!");
    let session = afloat.scratch().join(".float/session.yaml");
    assert!(fs::read_to_string(&session).unwrap().starts_with("address: 127.0.0.1\n"));
    assert_eq!(session.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let script = r#"info=$(float login --info)
        address=$(grep -o 'address: [0-9.]*' <<<"$info" | awk '{print $2}')
        echo $address $(grep username <<<"$info" | awk '{print $2}') $(grep -c 'role: member' <<<"$info")
        float list -a $address; float status | grep 'License Status'"#;
    assert_eq!(shell(&afloat, script), "127.0.0.1 lab-a 1\nNo jobs\nLicense Status: valid");

    // The environment comes before the login, and before an address that is left over in a script.
    let mut with_variables = afloat.float();
    let info = run(with_variables.envs(&afloat.env).args(["login", "--info", "-a", "127.0.0.1:9"])).unwrap();
    assert!(info.contains("username: admin\nrole: admin"), "{info}");
    afloat.run("user disable lab-a");
    refusal(&afloat, &["login", "--info"], 1000);
    float(&afloat, &["logout"]);
    assert!(!session.exists());
    afloat.finish();
}

#[test]
fn an_interactive_job_is_submitted_listed_read_suspended_and_resumed() {
    let registry = Registry::start();
    let afloat = Deployment::with_config(&allowing(&registry));
    let image = image(&afloat, &registry, &[]);
    log_in(&afloat);
    afloat.file(
        "job.sh",
        "\u{feff}echo \"$(id -u) $MODE\" >/data/note\r\ncat /data/note; echo token=abc >&2\r\nsleep 1000\r\n",
    );
    let submit = format!(
        r#"yes | float submit -a 127.0.0.1 n -i {image} n -c 2 n -m 4 n -n lab_a.notebook n -j job.sh n --withRoot=true n \
            --env MODE=grid:3 n --allowList '[local.4*,local.8*]' n --dataVolume '[size=1]:/data' n --publish 8888:8888 n \
            --gateway g-abcdefghijklmnopqrstu --securityGroup sg-0123 --vmPolicy '[onDemand=true]' --customTag sample-id:5 \
            --migratePolicy '[disable=true,evadeOOM=false]' 2>&1 | grep 'id:' | awk -F 'id: ' '{{print $2}}' | awk '{{print $1}}'"#
    );
    let job = afloat.job(shell(&afloat, &submit));
    let id = &job.id;
    assert_eq!(job.await_output("\n"), "0 grid:3\n");
    job.await_state(JobState::Running);
    until("its errors to arrive", || float(&afloat, &["log", "cat", "-j", id, "stderr.autosave"]) == "token=abc\n");

    let script = format!(
        r#"float list -a 127.0.0.1 -f user=admin -f "status=Executing or status=Suspended" | awk '{{print $4}}' | grep -v '^$'
        float squeue | grep -c Executing; float ls -f user=admin -f status=Suspended
        float show -j {id} | grep -c 'id:'
        float show -j {id} | grep -A 1 portMappings | tail -n 1 | awk '{{print $4}}'
        float log -j {id} ls | grep -c autosave; float log -j {id} cat stdout.autosave; float log tail -n 1 -j {id} stdout.autosave
        float sinfo | grep -c {id}"#
    );
    let served = job.show().address.unwrap().replace("http://", "");
    assert_eq!(
        shell(&afloat, &script),
        format!("NAME\nlab_a.notebook\n1\nNo jobs\n1\n{served}\n2\n0 grid:3\n0 grid:3\n1")
    );
    let shown = record(&afloat, id);
    assert!(shown["workingHost"].as_str().unwrap().ends_with(" (8Core4GB/OnDemand)"), "{shown}");

    assert!(float(&afloat, &["hibernate", "-f", "-j", id]).contains("Suspend request has been submitted"));
    job.await_state(JobState::Suspended);
    assert_eq!([&record(&afloat, id)["workingHost"], &record(&afloat, id)["instanceType"]], ["", "local.4g"]);
    float(&afloat, &["recover", "-j", id]);
    job.await_event("restore.finished", 1);
    let again = afloat.job(shell(&afloat, &format!("float requeue -j {id} | sed -n 's/^id: //p'")));
    float(&afloat, &["cancel", "-f", "--filter", "name=lab_a.*"]);
    assert_eq!([job, again].map(|job| job.await_end().state), [JobState::Cancelled; 2]);
    afloat.finish();
}

#[test]
fn a_job_moves_itself_to_another_type_and_goes_on_after_the_move() {
    let afloat = Deployment::start();
    log_in(&afloat);
    let script = r#"limit() { cat /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null || cat /sys/fs/cgroup/memory.max; }
        limit; /opt/memverge/bin/float migrate --sync -f -t local.2g -j $FLOAT_JOB_ID >/dev/null && limit"#;
    let said = float(&afloat, &["sbatch", "-t", "local.512m", "--zone", "local-b", "-j", afloat.file("job", script)]);
    let job = afloat.job(said.lines().next().unwrap().replace("id: ", ""));
    assert_eq!(job.await_success(), format!("{}\n{}\n", 512u64 << 20, 2u64 << 30));
    let hosts: Vec<afloat_model::api::HostSummary> = afloat.json(&["hosts", "--all"]);
    let pools: Vec<String> = hosts.iter().map(|host| host.offering.pool.to_string()).collect();
    assert_eq!(pools, ["local.2g in local-b", "local.512m in local-b"]);
    afloat.finish();
}

#[test]
fn a_hook_on_the_host_has_float_the_jobs_variables_and_its_log() {
    // The local cloud's hosts share this machine's files, so the hook gets folders of its own to write to.
    let (registry, out) = (Registry::start(), scratch_dir());
    isolate_mounts().unwrap();
    let [upper, work] = ["upper", "work"].map(|name| out.path().join(name));
    [&upper, &work].into_iter().try_for_each(fs::create_dir).unwrap();
    let layers = format!("lowerdir=/opt,upperdir={},workdir={}", upper.display(), work.display());
    mount_at("overlay", Path::new("/opt"), "overlay", MsFlags::empty(), &layers).unwrap();
    mount_at("tmpfs", Path::new("/mnt"), "tmpfs", MsFlags::empty(), "").unwrap();

    let afloat = Deployment::with_config(&allowing(&registry));
    let image = image(&afloat, &registry, &[]);
    log_in(&afloat);
    afloat.set_secret("key", "open-sesame");
    let hook = r#"id=$FLOAT_JOB_ID; float=/opt/memverge/bin/float
        cat <<END_0 >>"$OUT/seen"
$(id -u) $FLOAT_USER $($float secret get key -a $FLOAT_ADDR) $($float show -j $id | head -n 1) [$(cat /mnt/memverge/slurm/work/${id:0:2}/${id:2:2}/${id:4}/stderr.autosave)]
END_0
        ! $float secret set key other"#;
    let (hook, place) = (
        afloat.file("hook.sh", format!("{}{hook}", "# padding\n".repeat(3500))),
        format!("OUT={}", out.path().display()),
    );
    let args = [
        "submit",
        "-i",
        &image,
        "-j",
        afloat.file("job", "echo token=abc >&2"),
        "-e",
        &place,
        "--hostInit",
        hook,
        "--hostTerminate",
        hook,
    ];
    let job = afloat.job(float(&afloat, &args).lines().next().unwrap().replace("id: ", ""));
    job.await_success();
    let line = format!("0 admin open-sesame id: {}", job.id);
    assert_eq!(fs::read_to_string(out.path().join("seen")).unwrap(), format!("{line} []\n{line} [token=abc]\n"));
    assert_eq!(job.count("epilog.failed"), 0);

    let token = member(&afloat, "lab-a");
    assert!(refusal(&afloat, &[&args[..], &["-O", &token]].concat(), 1003).contains("--hostInit"));
    assert!(attempt(&afloat, &["list", "-O", &token]).stdout.starts_with(b"No jobs"));
    afloat.finish();
}
