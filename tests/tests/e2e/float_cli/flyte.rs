//! The real `flytekitplugins-mmcloud`.

use std::process::Command;

use afloat_linux::{process::run, tools};
use afloat_model::{task::JobState, units::GIB};
use afloat_tests::{AWS_ENV, Deployment, Registry, program};
use serde_json::Value;

use super::{address, allowing, image};

#[test]
fn flytes_own_plugin_logs_in_submits_polls_and_cancels() {
    let registry = Registry::start();
    let afloat = Deployment::with_config(&allowing(&registry));
    // The image has no Python, so a script stands in for the task's runner.
    let image = image(&afloat, &registry, &[("pyflyte-execute", r#"echo "$@"; eval "$ACTION""#)]);
    let mut driver = Command::new(tools::find("pyflyte").unwrap().read_link().unwrap().with_file_name("python3"));
    driver.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/callers/flyte.py")).arg(image).current_dir(afloat.scratch());
    driver.env_clear().envs(AWS_ENV).env("PATH", program("float").parent().unwrap()).env("HOME", afloat.scratch());
    let secrets = [("ADDRESS", address(&afloat)), ("USERNAME", "admin"), ("PASSWORD", &afloat.env["AFLOAT_TOKEN"])];
    driver.envs(secrets.map(|(name, value)| (format!("_FSEC_MMC_{name}"), value)));

    let results: [Value; 3] = serde_json::from_str(run(&mut driver).unwrap().lines().last().unwrap()).unwrap();
    assert_eq!(results.each_ref().map(|it| it["phase"].as_str().unwrap()), ["SUCCEEDED", "FAILED", "FAILED"]);
    let jobs = results.map(|it| afloat.job(it["id"].as_str().unwrap().into()));
    let ends = jobs.each_ref().map(|job| job.await_end()).map(|job| (job.state, job.exit_code));
    assert_eq!(ends, [(JobState::Succeeded, Some(0)), (JobState::Failed, Some(3)), (JobState::Cancelled, None)]);
    assert!(jobs[0].logs().contains("task-name succeeds"));
    let spec = jobs[0].show().spec;
    assert_eq!((spec.cpus, spec.max_cpus, spec.max_memory.map(|it| it.0)), (1.0, Some(2.0), Some(2 * GIB)));
    afloat.finish();
}
