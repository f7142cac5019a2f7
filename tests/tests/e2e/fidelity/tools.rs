//! Everyday tools give an undisturbed run's bytes, with a checkpoint every 2 s, a float and a loss without notice.

use afloat_tests::{Deployment, JobHandle, Registry};

use super::{OFTEN, assert_smooth};

fn are_undisturbed<'a>(submit: impl Fn(&[&str]) -> JobHandle<'a>) {
    let undisturbed = submit(&["--checkpoint-every", "off"]);
    let job = submit(&OFTEN);
    let token = job.token_at_step(2);
    job.reclaim(&[]);
    job.await_event("restore.finished", 1);
    job.reclaim(&["--notice", "0s"]);
    job.await_event("restore.finished", 2);

    job.assert_same_as(&undisturbed, &token);
    assert_smooth(&job);
    assert_eq!(job.count("work.lost"), 1);
}

fn on_the_hosts_system(file: &str, command: &[&str]) {
    let afloat = Deployment::start();
    are_undisturbed(|options| afloat.submit_file(file, options, command));
    afloat.finish();
}

#[test]
fn find_tar_rsync_git_make_and_sqlite() {
    on_the_hosts_system("fidelity/tools.sh", &["bash", "tools.sh"]);
}

#[test]
fn node() {
    on_the_hosts_system("counter.js", &["node", "counter.js"]);
}

#[test]
fn java() {
    on_the_hosts_system("Counter.java", &["java", "Counter.java"]);
}

#[test]
fn perl() {
    on_the_hosts_system("counter.pl", &["perl", "counter.pl"]);
}

#[test]
fn r() {
    on_the_hosts_system("bootstrap.R", &["Rscript", "bootstrap.R"]);
}

#[test]
fn in_an_image() {
    let registry = Registry::start();
    let afloat = Deployment::with_config(&format!("data: {{insecure_registries: ['{}']}}", registry.address));
    afloat.set_secret("login", Registry::LOGIN);
    let image = registry.push("tools", &[], &["--config.user=root"]);
    let script = "token=$RANDOM$RANDOM; echo token $token
        for branch in $(seq 10); do mkdir -p tree/$branch/u/v; seq $branch 9000 >tree/$branch/u/v/file; ln tree/$branch/u/v/file tree/$branch/link; done
        identities() { stat -c '%d %i %z' /bin/sh /etc/passwd tree/1/link; }; before=$(identities)
        for step in $(seq 14); do
            echo step $step
            find tree -name v -exec sleep 0.1 ';' -o -type f -print | sort | tar cf - -T - | tar xOf - | md5sum
            test \"$(identities)\" = \"$before\" || identities
        done
        echo token $token";
    are_undisturbed(|options| {
        afloat.submit(&[&["--image", &image, "--image-secret", "login"], options].concat(), &["sh", "-c", script])
    });
    afloat.finish();
}
