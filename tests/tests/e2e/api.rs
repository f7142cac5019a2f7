//! The REST API, as a program would use it.

use std::io::{Read, Write};

use afloat_linux::{process::detach, tools};
use afloat_model::api::Job;
use afloat_tests::{Deployment, JobHandle};
use reqwest::{Method, blocking::Response};
use serde_json::{Value, json};

use crate::http::{problem, stranger, user};

fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(map) => {
            map.get("$ref").and_then(Value::as_str).into_iter().chain(map.values().flat_map(references)).collect()
        }
        Value::Array(items) => items.iter().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn the_document_is_whole_and_the_probes_are_open() {
    let afloat = Deployment::start();
    let document: Value = stranger(&afloat, Method::GET, "/openapi.json").send().unwrap().json().unwrap();
    for reference in references(&document) {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference} is not in the document");
    }
    for path in ["/healthz", "/readyz"] {
        assert_eq!(stranger(&afloat, Method::GET, path).send().unwrap().status(), 200);
    }
    // A user's token is not an agent's.
    problem(user(&afloat, Method::GET, "/agent/assignment?host=h").send().unwrap(), 401);
    afloat.finish();
}

#[test]
fn bad_requests_get_problem_documents() {
    let afloat = Deployment::start();
    let submit = |body: Value| problem(user(&afloat, Method::POST, "/v1/jobs").json(&body).send().unwrap(), 422);
    assert_eq!(submit(json!({"command": ["ls"], "memory": "4 parsecs"}))["field"], "memory");
    assert_eq!(submit(json!({"command": ["ls"], "cpu": 1}))["field"], "cpu");
    assert_eq!(submit(json!({"command": ["ls", "\0"]}))["field"], "command");
    assert_eq!(submit(json!({"command": ["ls"], "files": [{"name": "../x", "content": ""}]}))["field"], "files");
    assert_eq!(submit(json!({"command": ["ls"], "files": ["/etc/shadow"]}))["field"], "files");
    problem(user(&afloat, Method::POST, "/v1/jobs").body("[]").send().unwrap(), 400);
    let gets = [
        ("/v1/jobs/nothing", 404),
        ("/v1/jobs/%00", 400),
        ("/v1/other", 404),
        ("/v1/jobs?limit=0", 422),
        ("/v1/jobs?state=busy", 400),
        ("/v1/jobs?cursor=x", 422),
    ];
    for (path, status) in gets {
        problem(user(&afloat, Method::GET, path).send().unwrap(), status);
    }
    problem(user(&afloat, Method::DELETE, "/v1/jobs").send().unwrap(), 405);

    // Refused on its declared length, without a byte of it being sent.
    let mut connection = std::net::TcpStream::connect(afloat.env["AFLOAT_URL"].trim_start_matches("http://")).unwrap();
    let token = &afloat.env["AFLOAT_TOKEN"];
    write!(
        connection,
        "POST /v1/jobs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Length: 9000000000\r\n\r\n"
    )
    .unwrap();
    let mut status = [0; 12];
    connection.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
    afloat.finish();
}

#[test]
fn one_idempotency_key_makes_one_job() {
    let afloat = Deployment::start();
    let submit = |word: &str| {
        user(&afloat, Method::POST, "/v1/jobs")
            .header("Idempotency-Key", "k")
            .json(&json!({"command": ["echo", word]}))
            .send()
            .unwrap()
    };
    let replies: Vec<Response> = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| submit("once"))).map(|it| it.join().unwrap()).into()
    });
    assert_eq!(replies.iter().filter(|reply| reply.status() == 201).count(), 1);
    let mut ids: Vec<String> =
        replies.into_iter().map(|reply| reply.json::<Value>().unwrap()["id"].as_str().unwrap().to_owned()).collect();
    ids.dedup();
    assert_eq!(ids.len(), 1);
    assert!(problem(submit("other"), 422)["detail"].as_str().unwrap().contains(&ids[0]));
    assert_eq!(JobHandle { deployment: &afloat, id: ids.remove(0) }.await_success(), "once\n");
    afloat.finish();
}

#[test]
fn lists_are_paged_and_events_are_streamed() {
    let afloat = Deployment::start();
    let jobs = [(); 5].map(|()| afloat.submit(&[], &["sleep", "1"]));
    let live = user(&afloat, Method::GET, &format!("/v1/jobs/{}/events/stream", jobs[4].id))
        .header("Last-Event-ID", "1")
        .send()
        .unwrap();
    // The stream ends by itself, with the job.
    let streamed: Vec<Value> =
        live.text().unwrap().lines().filter_map(|line| line.strip_prefix("data: ")?.parse().ok()).collect();
    assert_eq!(Value::from(streamed), json!(jobs[4].events()[1..]));
    assert_eq!(jobs[4].afloat("events", &["--follow"]), jobs[4].afloat("events", &[]));

    let (mut ids, mut path) = (Vec::new(), "/v1/jobs?limit=2".to_owned());
    loop {
        let page: Value = user(&afloat, Method::GET, &path).send().unwrap().json().unwrap();
        ids.extend(page["items"].as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().to_owned()));
        let Some(cursor) = page["next"].as_str() else { break };
        path = format!("/v1/jobs?limit=2&cursor={cursor}");
    }
    assert!(ids.iter().eq(jobs.iter().rev().map(|job| &job.id)));
    jobs.iter().for_each(|job| drop(job.await_success()));
    afloat.finish();
}

#[test]
fn an_agents_credential_acts_for_its_own_host_alone() {
    let afloat = Deployment::start();
    let jobs = ["mine", "theirs"].map(|word| afloat.submit(&[], &["sh", "-c", &format!("echo {word}; sleep 1000")]));
    jobs.iter().for_each(|job| drop(job.await_output("\n")));
    let instance = afloat
        .resources()
        .instances
        .into_iter()
        .find(|it| Some(&it.host_id) == jobs[0].show().host_id.as_ref())
        .unwrap();
    let read = |name: &str| std::fs::read_to_string(afloat.cloud().instances().join(&instance.id).join(name)).unwrap();
    let agent = |method, path: &str| stranger(&afloat, method, path).bearer_auth(read("disk/credential"));

    let theirs = format!("{}-0", jobs[1].id);
    let exit = json!({"fact": "exited", "stored": false, "exit": {"code": 0, "cause": null, "output": {"stdout": 0, "stderr": 0}}});
    let journal = json!({"attempt": {"task_id": theirs, "generation": 1}, "skipped": 2, "facts": [exit]});
    let report = json!({"reclaim_at": null, "rebalance_recommended": false, "journals": [journal]});
    assert_eq!(agent(Method::POST, "/agent/report").json(&report).send().unwrap().status(), 200);
    problem(
        agent(Method::POST, &format!("/agent/output?task_id={theirs}&generation=1&stream=stdout&offset=7"))
            .body("forged")
            .send()
            .unwrap(),
        409,
    );
    problem(agent(Method::GET, &format!("/agent/tasks/{theirs}/files")).send().unwrap(), 404);
    problem(agent(Method::POST, &format!("/agent/tasks/{theirs}/store-keys")).send().unwrap(), 404);
    problem(agent(Method::GET, "/v1/jobs").send().unwrap(), 401);
    assert_eq!((jobs[1].logs().as_str(), jobs[1].show().reason), ("theirs\n", None));

    let boot: Value = read("boot.json").parse().unwrap();
    let again = json!({"protocol": 1, "agent_version": "0", "host_id": boot["host_id"], "instance_id": "i", "join_token": boot["join_token"], "credential": "new"});
    problem(stranger(&afloat, Method::POST, "/agent/register").json(&again).send().unwrap(), 401);
    jobs.iter().for_each(|job| drop(job.afloat("cancel", &[])));
    afloat.finish();
}

#[test]
fn schemathesis_finds_no_server_error() {
    let afloat = Deployment::start();
    afloat.run("pool set lab");
    let job = afloat.submit(&["--array", "2", "--memory", "64M"], &["echo", "seed"]);
    job.await_success();
    // Whatever it submits must not run, and it must not lift this.
    afloat.set("capacity=0");
    let (token, url) = (afloat.run("token create"), &afloat.env["AFLOAT_URL"]);
    let known = format!("[parameters]\n\"path.id\" = \"{}\"\n\"path.name\" = \"lab\"\n", job.id);
    let mut fuzzer = tools::command("schemathesis").unwrap();
    fuzzer.current_dir(afloat.scratch()).args(["--config-file", afloat.file("schemathesis.toml", known), "run"]);
    fuzzer.args([&format!("{url}/openapi.json"), "--header", &format!("Authorization: Bearer {token}")]);
    let options = "--checks not_a_server_error --phases coverage,fuzzing --max-examples 15 --generation-deterministic \
        --request-timeout 60 --exclude-operation-id change_local_settings";
    fuzzer.args(options.split_whitespace()).env("NO_PROXY", "127.0.0.1");
    let report = afloat.scratch().join("report");
    let mut fuzzer = detach(&mut fuzzer, &report).unwrap().spawn().unwrap();
    // A request to follow a job that never ends would be answered only slowly.
    let cancel_all = || {
        for job in afloat.json::<Vec<Job>>(&["list", "--active", "--limit", "10000"]) {
            afloat.try_afloat(&["cancel", "--no-wait", job.id.as_str()]);
        }
    };
    while fuzzer.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(300));
        cancel_all();
    }
    cancel_all();
    let report = std::fs::read_to_string(report).unwrap();
    assert!(fuzzer.wait().unwrap().success() && report.contains(" passed"), "{report}");
    afloat.finish();
}
