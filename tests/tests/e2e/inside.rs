//! `afloat` and `float` inside a job, and what they may do there.

use std::collections::BTreeSet;

use afloat_model::{api::Job, protocol::RELAY, task::JobState};
use afloat_tests::{Deployment, Registry};
use reqwest::Method;
use serde_json::Value;

use crate::http::{get, problem, user};

#[test]
fn both_commands_work_in_an_image_without_a_c_library_across_a_float() {
    let registry = Registry::start();
    let afloat = Deployment::with_config(&format!("data: {{insecure_registries: ['{}']}}", registry.address));
    afloat.set_secret("login", Registry::LOGIN);
    afloat.set_secret("key", "open-sesame");
    let image = registry.push("bare", &[], &["--config.user=lab", "--config.env=http_proxy=http://127.0.0.1:9"]);
    let script = r#"set -e; test ! -e /lib
        afloat secret get key & float secret get key; wait
        afloat checkpoint $AFLOAT_JOB_ID >/dev/null
        afloat migrate --wait $AFLOAT_JOB_ID >/dev/null
        float show -j $AFLOAT_JOB_ID | grep status:
        afloat suspend $AFLOAT_JOB_ID >/dev/null 2>&1 || true
        echo resumed"#;
    let job = afloat.submit(&["--image", &image, "--image-secret", "login"], &["sh", "-c", script]);
    job.await_state(JobState::Suspended);
    job.afloat("resume", &[]);
    assert_eq!(job.await_success(), "open-sesame\nopen-sesame\nstatus: Executing\nresumed\n");
    assert_eq!(job.count("restore.finished"), 2);
    afloat.finish();
}

/// Each argument is `METHOD PATH`, and is printed with the status that it gets.
const ASK: &str = r#"
import http.client, sys
for line in sys.argv[2:]:
    connection = http.client.HTTPConnection(sys.argv[1])
    connection.request(*line.split(), headers={"Authorization": "Bearer job", "Afloat-Task": "other-0"})
    print(line, connection.getresponse().status)
"#;

#[test]
fn a_job_can_steer_only_itself_and_read_only_its_owners_secrets() {
    let afloat = Deployment::start();
    let member = crate::http::member(&afloat, "lab-a");
    afloat.afloat(&["secret", "set", "theirs", "--token", &member, "--file", afloat.file("secret", "value")]);
    afloat.set_secret("own", "value");
    afloat.run("pool set lab --max-size 1 --cpus 2 --memory 2G --idle-timeout 1s");
    // An admin's, and on one host, so that neither the role nor the host stands in for the job.
    let [job, other] = [(); 2].map(|()| afloat.submit(&["--pool", "lab"], &["sleep", "1000"]));
    [&job, &other].into_iter().for_each(|job| drop(job.await_state(JobState::Running)));
    let ask = |lines: &[String]| {
        let relay = RELAY.to_string();
        let args: Vec<&str> =
            ["--", "python3", "-c", ASK, &relay].into_iter().chain(lines.iter().map(String::as_str)).collect();
        job.afloat("exec", &args)
    };

    let document: Value = get(&afloat, "/openapi.json");
    let routes = document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        let path = path
            .replace("{id}", &other.id)
            .replace("{name}", "theirs")
            .replace("{number}", "1")
            .replace("{index}", "0");
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let replies = ask(&routes.filter(|route| route.contains(" /v1")).collect::<Vec<_>>());
    let open: BTreeSet<&str> = replies.lines().filter(|line| !line.ends_with(" 403")).collect();
    let expected =
        ["info 200", "jobs 200", "me 200", "offerings 200", "secrets 200", "secrets/theirs/value 404", "status 200"];
    assert_eq!(Vec::from_iter(open), expected.map(|rest| format!("GET /v1/{rest}")));
    assert!(replies.lines().count() > 45);

    let own = format!("/v1/jobs/{}", job.id);
    let cases = [
        format!("GET {own}/events 200"),
        format!("POST {own}/resume 200"),
        format!("POST {own}/rerun 403"),
        format!("POST {own}/exec 403"),
        format!("GET {own}/bundle 403"),
        format!("POST {own}/service-links 403"),
        format!("PUT {own}/budget 403"),
        format!("GET {own}/../{} 403", other.id),
        "GET /v1/secrets/own/value 200".into(),
        "GET /agent/assignment 404".into(),
        "GET /v1/../agent/assignment 404".into(),
        "GET /v1/%2e%2e/agent/assignment 404".into(),
    ];
    let lines = cases.each_ref().map(|case| case.rsplit_once(' ').unwrap().0.to_owned());
    assert_eq!(ask(&lines).lines().collect::<Vec<_>>(), cases);

    let listed = |more: &[&str]| -> Vec<Job> {
        serde_json::from_str(&job.afloat("exec", &[&["--", "afloat", "list", "--json"], more].concat())).unwrap()
    };
    assert_eq!(listed(&[]).iter().map(|it| it.id.as_str()).collect::<Vec<_>>(), [&job.id]);
    assert_eq!(listed(&["--token", &afloat.env["AFLOAT_TOKEN"]]).len(), 2, "a user's own token counts as anywhere");
    assert_eq!(job.afloat("exec", &["--", "afloat", "secret", "get", "own", "--token", &member]), "value\n");

    // What the job sends is worth nothing outside, and a host's credential speaks only for its own tasks.
    let me = |token: &str, task: &str| {
        let request = crate::http::stranger(&afloat, Method::GET, "/v1/me").bearer_auth(token);
        request.header("Afloat-Task", format!("{task}-0")).send().unwrap()
    };
    let instance = afloat.instance_of(&job.show().host_id.unwrap());
    let credential = std::fs::read_to_string(afloat.instance_folder(&instance).join("disk/credential")).unwrap();
    other.afloat("cancel", &[]);
    assert!(me(&credential, &job.id).status().is_success());
    for (token, task) in [("job", &job.id), (&afloat.env["AFLOAT_TOKEN"], &job.id), (&credential, &other.id)] {
        problem(me(token, task), 401);
    }
    problem(user(&afloat, Method::GET, "/v1/secrets/own/value").send().unwrap(), 403);
    job.try_afloat("exec", &["--", "afloat", "cancel", "--no-wait", &job.id]);
    assert_eq!(job.await_end().state, JobState::Cancelled);
    afloat.run("pool delete lab");
    afloat.finish();
}
