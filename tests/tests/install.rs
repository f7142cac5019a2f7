//! Afloat as users install it, with the checkout and its build out of sight.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test itself would")]

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use afloat_linux::{
    namespace::{isolate_mounts, mount_at},
    process::run,
};
use afloat_tests::{Deployment, program, scratch_dir};
use nix::mount::MsFlags;

const JOB: &str =
    r#"token=$(od -An -N8 -tx8 /dev/urandom); while :; do i=$((i + 1)); echo "step $i$token"; sleep 0.05; done"#;

fn target() -> PathBuf {
    program("afloat").ancestors().nth(2).unwrap().to_owned()
}

fn installed(name: &str) -> PathBuf {
    target().join("installed").join(name)
}

/// `tools` is an empty folder, for the installed copy to set CRIU up in.
fn floats_a_job(programs: &Path, tools: Option<&Path>) {
    isolate_mounts().unwrap();
    for folder in [target(), Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()] {
        mount_at("tmpfs", &folder, "tmpfs", MsFlags::empty(), "").unwrap();
    }
    if let Some(tools) = tools {
        let mut setup = Command::new(programs.join("opcenter"));
        run(setup.arg("setup").env("AFLOAT_TOOLS", tools).env("AFLOAT_PRIVATE_CRIU", "1").current_dir("/")).unwrap();
        assert!(tools.join("bin/criu").is_file());
    }
    let afloat = Deployment::installed(programs, tools);
    let job = afloat.submit(&[], &["sh", "-c", JOB]);
    let token = job.token_at_step(3).replace("step 1", "");
    job.reclaim(&[]);
    job.await_event("restore.finished", 1);
    job.await_output(&format!("step {}", job.logs().lines().count() + 3));
    job.afloat("cancel", &[]);
    assert!(job.logs().lines().zip(1..).all(|(line, step)| line == format!("step {step}{token}")));

    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let get = |path: &str| client.get(format!("{}{path}", afloat.env["AFLOAT_URL"])).send()?.error_for_status()?.text();
    let script =
        regex::Regex::new(r"/assets/[^\x22]+\.js").unwrap().find(&get("/").unwrap()).unwrap().as_str().to_owned();
    assert!(!get(&script).unwrap().is_empty());
    afloat.finish();
}

#[test]
fn installed_from_the_debs_it_sets_up_criu_and_floats_a_job() {
    let (root, tools) = (scratch_dir(), scratch_dir());
    let database = root.path().join("var/lib/dpkg");
    fs::create_dir_all(database.join("info")).unwrap();
    // The machine's own list, so that the packages' dependencies are really checked.
    fs::copy("/var/lib/dpkg/status", database.join("status")).unwrap();
    fs::write(database.join("info/format"), "1\n").unwrap();
    let files = fs::read_dir(installed("packages")).unwrap().map(|entry| entry.unwrap().path());
    let (debs, tarballs): (Vec<_>, Vec<_>) = files.partition(|path| path.extension().unwrap() == "deb");
    let mut dpkg = afloat_linux::tools::command("dpkg").unwrap();
    dpkg.arg("--root").arg(root.path()).args([
        "--log=/dev/null",
        "--force-script-chrootless",
        "--no-triggers",
        "--install",
    ]);
    run(dpkg.args(&debs)).unwrap();

    let listing = run(Command::new("tar").arg("-tf").arg(&tarballs[0])).unwrap();
    assert!(
        ["bin/opcenter", "bin/host-agent", "bin/afloat", "bin/float", "LICENSE", "deploy/stack.yaml"]
            .iter()
            .all(|name| listing.contains(name))
    );
    floats_a_job(&root.path().join("usr/bin"), Some(tools.path()));
}

#[test]
fn installed_from_a_git_url_it_floats_a_job() {
    let far = scratch_dir();
    run(Command::new("cp").arg("-r").arg(installed("from-git/bin")).arg(far.path())).unwrap();
    floats_a_job(&far.path().join("bin"), None);
}
