//! Starting and running the service, and its sweeps.

use std::{
    fs,
    process::{Command, Stdio},
};

use afloat_cloud::{LaunchRequest, Provider, VolumeRequest, VolumeToken};
use afloat_cloud_local::LocalProvider;
use afloat_linux::{process::run, tools};
use afloat_model::{
    api::Check,
    host::HostOrder,
    ids::{HostId, VolumeId},
    placement::Market,
    units::Size,
};
use afloat_tests::{Deployment, Witness, eventually, program, scratch_dir, until};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

fn complaint(command: &mut Command) -> String {
    format!("{:#}", run(command).unwrap_err())
}

#[test]
fn the_agents_doctor_floats_a_job_or_says_what_is_missing() {
    let report = run(Command::new(program("host-agent")).args(["doctor", "--json"])).unwrap();
    let checks: Vec<Check> = serde_json::from_str(&report).unwrap();
    assert!(checks.iter().all(|check| check.ok) && checks.last().unwrap().name == "dump and restore");

    let tools = scratch_dir();
    fs::create_dir(tools.path().join("bin")).unwrap();
    fs::write(tools.path().join("bin/criu"), "#!/bin/sh\necho 'Version: 3.17.1'\n").unwrap();
    fs::set_permissions(tools.path().join("bin/criu"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let output = Command::new(program("host-agent")).arg("doctor").env("AFLOAT_TOOLS", tools.path()).output().unwrap();
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stdout).contains("not tested with CRIU 3.17.1")
    );
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let afloat = Deployment::start();
    let local = |dir: &std::path::Path| {
        let mut command = Command::new(program("opcenter"));
        command.args(["local", "--dir"]).arg(dir);
        command
    };
    assert!(complaint(&mut local(&afloat.dir)).contains("another `opcenter local` is running"));
    let (other, config) = (afloat.scratch().join("other"), afloat.scratch().join("bad.yaml"));
    let taken = afloat.env["AFLOAT_URL"].trim_start_matches("http://");
    assert!(complaint(local(&other).args(["--listen", taken])).contains("cannot listen on"));
    for (text, expected) in
        [("policy: {boot_timeuot: 1m}", "boot_timeuot"), ("stores: {shared: /no/such/mount}", "/no/such/mount")]
    {
        fs::write(&config, text).unwrap();
        assert!(complaint(local(&other).arg("--config").arg(&config)).contains(expected));
    }
    assert_eq!(afloat_tests::processes::naming(&other), []);

    assert!(afloat.json::<Vec<Check>>(&["doctor"]).iter().all(|check| check.ok));
    assert!(afloat.refusal(&["list", "--token", "wrong"]).contains("does not know the token"));
    assert!(afloat.afloat(&["completions", "bash"]).contains("--again-while-restoring"));
    afloat.finish();
}

#[test]
fn a_folder_with_a_long_and_odd_name_works() {
    let afloat = Deployment::in_folder(scratch_dir(), &format!("a,b:c'é{}", "x".repeat(150)), "{}");
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    job.afloat("migrate", &["--wait"]);
    witness.conclude_without_loss(&job);
    afloat.finish();
}

#[test]
fn a_replica_started_with_serve_takes_over() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    let database = afloat.database_url();
    let opcenter = |args: &[&str]| {
        let mut command = Command::new(program("opcenter"));
        command.args(args).env("DATABASE_URL", &database);
        command
    };
    let (config, log) = (afloat.scratch().join("serve.yaml"), afloat.scratch().join("serve.log"));
    fs::write(&config, format!("listen: 127.0.0.1:0\ncloud: {{local: {{dir: {}}}}}", afloat.cloud().root.display()))
        .unwrap();
    let mut replica = opcenter(&["serve", "--config", config.to_str().unwrap()])
        .stdout(Stdio::null())
        .stderr(fs::File::create(&log).unwrap())
        .spawn()
        .unwrap();
    let url = eventually("the replica", || {
        Some(fs::read_to_string(&log).ok()?.split_once("serving on ")?.1.lines().next()?.to_owned())
    });
    let token = run(&mut opcenter(&["token", "create", "second", "--admin"])).unwrap();
    let through_replica =
        |args: &[&str]| afloat.try_afloat(&[args, &["--url", &url, "--token", token.trim()]].concat()).status.success();

    let stored = run(Command::new(tools::postgres_folder(None).unwrap().join("pg_dump")).arg(&database)).unwrap();
    assert!(
        stored.contains("second") && !stored.contains(token.trim()) && !stored.contains(&afloat.env["AFLOAT_TOKEN"])
    );
    afloat.signal(Signal::SIGKILL);
    assert!(through_replica(&["migrate", &job.id, "--wait"]));
    run(&mut opcenter(&["token", "revoke", "second"])).unwrap();
    assert!(!through_replica(&["list"]));
    kill(Pid::from_raw(replica.id() as i32), Signal::SIGTERM).unwrap();
    assert!(replica.wait().unwrap().success());

    afloat.restart();
    witness.conclude_without_loss(&job);
    assert_eq!(job.count("restore.finished"), 1);
    afloat.finish();
}

#[test]
fn the_sweeps_collect_this_deployments_strays_and_spare_others() {
    let afloat = Deployment::start();
    afloat.set("boot_delay=1h");
    let checks: Vec<Check> = afloat.json(&["doctor"]);
    let own = checks.iter().find_map(|check| check.detail.strip_prefix("holds deployment ")).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let rent = |deployment: &str| {
        let cloud = LocalProvider::new(&afloat.cloud().root, deployment.into(), Default::default()).unwrap();
        let choices = runtime.block_on(cloud.catalog()).unwrap().offerings;
        let token = VolumeToken { volume_id: VolumeId(deployment.into()), moves: 0 };
        let volume =
            VolumeRequest { token, zone: "local-a".into(), size: Size(1 << 30), throughput: Size(0), snapshot: None };
        let launch = LaunchRequest {
            host_id: HostId(deployment.into()),
            owner: "a test".into(),
            order: HostOrder { choices, market: Market::Spot, image: None, disk: Size(0) },
            join_token: "t".into(),
            repeated_after: None,
        };
        let instance = runtime.block_on(cloud.launch(&launch)).unwrap().instance.unwrap().id;
        let volume = runtime.block_on(cloud.create_volume(&volume)).unwrap();
        (cloud, instance, volume)
    };
    let (other_cloud, instance, volume) = rent("another");
    rent(own);

    let left = || {
        (
            afloat.resources().instances.into_iter().map(|it| it.id).collect::<Vec<_>>(),
            afloat.resources().volumes.into_iter().map(|it| it.id).collect::<Vec<_>>(),
        )
    };
    until("only the other deployment's to be left", || left() == (vec![instance.clone()], vec![volume.clone()]));
    runtime.block_on(async {
        (other_cloud.terminate(&instance).await.unwrap(), other_cloud.delete_volume(&volume).await.unwrap())
    });
    afloat.finish();
}

#[test]
fn a_volume_deleted_behind_opcenters_back_is_noticed() {
    let afloat = Deployment::start();
    let (witness, job) = Witness::watch(&afloat, &[], 8);
    job.afloat("suspend", &[]);
    let volume =
        eventually("the volume to be free", || afloat.resources().volumes.pop().filter(|it| it.attached_to.is_none()));
    let cloud = LocalProvider::new(&afloat.cloud().root, String::new(), Default::default()).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(cloud.delete_volume(&volume.id)).unwrap();
    job.await_event("volume.lost", 1);
    job.afloat("resume", &["--wait"]);
    witness.conclude(&job);
    assert_eq!((witness.runs(), job.count("work.lost")), (2, 1));
    afloat.finish();
}
