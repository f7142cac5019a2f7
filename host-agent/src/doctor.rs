//! `host-agent doctor`: moves a small job from one sandbox to another, through the same code as a float.

use std::process::ExitCode;

use afloat_model::{
    api::Check,
    gpu,
    protocol::Directive,
    spec::{JobSpec, shell_command},
};
use anyhow::{Result, bail, ensure};

use crate::{gpu::inventory::Inventory, requirements, self_test::SelfTest};

/// The token is only in its memory, and the count only in its files.
const SCRIPT: &str =
    r#"token=$(od -An -N8 -tx8 /dev/urandom); while :; do echo >>steps; echo $token $(wc -l <steps); sleep 0.05; done"#;

pub fn run(json: bool) -> Result<ExitCode> {
    let check = |name, result: Result<String>| Check::new(name, result.map_err(|error| format!("{error:#}")));
    let requirements = requirements::OF_MACHINE.iter().chain([&requirements::TOOLS_FOR_JOBS]);
    let mut checks: Vec<Check> = requirements.map(|(name, test)| check(name, test())).collect();
    if checks.iter().all(|check| check.ok) {
        let spec = JobSpec { command: shell_command(SCRIPT), ..JobSpec::default() };
        checks.push(check("dump and restore", SelfTest::run(spec, Inventory::default(), float)));
    }
    checks.extend(afloat_linux::nvidia::is_installed().then(|| check("gpus", gpus())));
    println!("{}", Check::report(&checks, json));
    Ok(if checks.iter().all(|check| check.ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn float(test: &mut SelfTest) -> Result<String> {
    test.begin(None)?;
    test.await_more_output()?;
    let checkpoint = test.checkpoint(Directive::Park)?;
    let before = test.output()?;
    test.begin(Some(checkpoint.id))?;
    test.await_more_output()?;
    test.end(Directive::Stop)?;
    let (after, token) = (test.output()?, before.split(' ').next().unwrap_or_default());
    let in_order = after.lines().zip(1..).all(|(line, step)| line == format!("{token} {step}"));
    ensure!(after.starts_with(&before) && in_order, "the job printed {before:?}, and after its restore {after:?}");
    Ok("a job kept its memory, files and output across a checkpoint".to_owned())
}

fn gpus() -> Result<String> {
    let gpus = Inventory::take(None)?.gpus;
    let Some(first) = gpus.first() else { bail!("NVIDIA's driver is installed, and has no GPU that jobs can use") };
    let found = format!("{}, driver {}", gpu::describe(gpus.len() as u32, Some(&first.model)), first.driver);
    first.too_old().map_or(Ok(found), |fault| bail!(fault))
}
