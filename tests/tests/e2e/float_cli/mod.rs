//! The `float` command, called and read as MMCloud's callers do.

mod flags;
mod flyte;
mod lab;
mod nextflow;
mod snakemake;

use std::process::{Command, Output};

use afloat_linux::process::run;
use afloat_tests::{Deployment, Registry};
use serde_json::Value;

/// What every one of the callers takes for a job that goes on.
const UNDER_WAY: [&str; 9] = [
    "Submitted",
    "Initializing",
    "Starting",
    "Executing",
    "Floating",
    "Capturing",
    "Suspending",
    "Suspended",
    "Resuming",
];

fn address(afloat: &Deployment) -> &str {
    afloat.env["AFLOAT_URL"].trim_start_matches("http://")
}

fn attempt(afloat: &Deployment, args: &[&str]) -> Output {
    afloat.float().args(args).output().unwrap()
}

/// Stdout and then stderr, as callers who merge them get it.
fn merged(output: &Output) -> String {
    String::from_utf8([&output.stdout[..], &output.stderr].concat()).unwrap()
}

/// Its stdout.
#[track_caller]
fn float(afloat: &Deployment, args: &[&str]) -> String {
    let output = attempt(afloat, args);
    assert!(output.status.success(), "float {args:?}: {}", merged(&output));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn refusal(afloat: &Deployment, args: &[&str], code: u16) -> String {
    let output = attempt(afloat, args);
    let said = merged(&output);
    let has_form = said.starts_with("Error: ") && said.ends_with(&format!(" (code: {code})\n"));
    assert!(!output.status.success() && has_form, "float {args:?}: {said}");
    said
}

#[track_caller]
fn log_in(afloat: &Deployment) {
    let login = ["login", "-a", address(afloat), "-u", "admin", "-p", &afloat.env["AFLOAT_TOKEN"]];
    assert_eq!(merged(&attempt(afloat, &login)), "Login Succeeded!\n");
}

#[track_caller]
fn record(afloat: &Deployment, id: &str) -> Value {
    serde_json::from_str(&float(afloat, &["show", "--format", "json", "--job", id])).unwrap()
}

/// An image with no C library, run by the user `lab`. Its `bash` is busybox's shell, and it has these scripts too.
fn image(afloat: &Deployment, registry: &Registry, scripts: &[(&str, &str)]) -> String {
    afloat.set_secret(&format!("float-registry-{}", registry.address.replace(':', "-")), Registry::LOGIN);
    for (name, script) in [("bash", r#"exec sh "$@""#)].iter().chain(scripts) {
        std::fs::create_dir_all(afloat.scratch().join("layer/bin")).unwrap();
        afloat.file(&format!("layer/bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    }
    run(Command::new("tar")
        .args(["-cf", "layer.tar", "--mode=755", "-C", "layer", "bin"])
        .current_dir(afloat.scratch()))
    .unwrap();
    registry.push("lab/tools:1", &[&afloat.scratch().join("layer.tar")], &["--config.user=lab"])
}

fn allowing(registry: &Registry) -> String {
    format!("data: {{insecure_registries: ['{}']}}\n", registry.address)
}
