//! Who can see and do what, by token and by browser.

use afloat_model::{api::Job, users::Token};
use afloat_tests::Deployment;
use reqwest::Method;
use serde_json::{Value, json};

use crate::http::{get, member, problem, stranger, user};

/// What a route gives a member who aims it at another member's things.
#[derive(Debug, PartialEq)]
enum Gives {
    /// To anyone.
    Open,
    /// Only what is the caller's own, or nobody's.
    Own,
    NotFound,
    Forbidden,
}

/// A route that is missing here fails the test, so none is added without a decision.
fn expected(method: &str, path: &str) -> Gives {
    match (method, path) {
        (_, "/healthz" | "/readyz" | "/session") => Gives::Open,
        _ if path.starts_with("/v1/jobs/{id}") => Gives::NotFound,
        (_, "/v1/local/reclaim" | "/v1/local/rebalance" | "/v1/tokens/{id}") => Gives::NotFound,
        ("post", "/v1/tokens" | "/v1/sign-in-links") => Gives::Forbidden,
        (_, "/v1/users" | "/v1/users/{name}" | "/v1/local/resources" | "/v1/local/settings" | "/metrics") => {
            Gives::Forbidden
        }
        (_, "/v1/jobs" | "/v1/hosts" | "/v1/cost" | "/v1/cost.csv" | "/v1/overview" | "/v1/tokens") => Gives::Own,
        (_, "/v1/secrets/{name}/value") => Gives::Forbidden,
        ("delete", "/v1/secrets/{name}") => Gives::NotFound,
        (_, "/v1/secrets" | "/v1/secrets/{name}") => Gives::Own,
        ("get", "/v1/pools" | "/v1/pools/{name}") => Gives::Own,
        (_, "/v1/pools/{name}" | "/v1/pools/{name}/token" | "/v1/hosts/{id}/cordon") => Gives::Forbidden,
        (_, "/v1/me" | "/v1/offerings" | "/v1/info" | "/v1/status") => Gives::Own,
        _ => panic!("who may {method} {path}?"),
    }
}

#[test]
fn every_route_keeps_out_strangers_and_other_members() {
    let afloat = Deployment::start();
    let (owner, other) = (member(&afloat, "lab-a"), member(&afloat, "lab-b"));
    let job = afloat.submit(
        &["--token", &owner, "--name", "private", "--tag", "private"],
        &["sh", "-c", "echo private; sleep 1000"],
    );
    job.await_output("private");
    afloat.afloat(&["secret", "set", "private", "--token", &owner, "--file", afloat.file("secret", "value")]);
    afloat.afloat(&["pool", "set", "everyones", "--prolog", afloat.file("prolog", "echo private")]);
    let token = afloat.json::<Vec<Token>>(&["token", "list", "--token", &owner]).remove(0).id;
    let (host, events) = (job.show().host_id.unwrap().0, job.events().len());
    let traces = [job.id.as_str(), "lab-a", "private", &token, &host];

    let (document, mut walked): (Value, _) =
        (stranger(&afloat, Method::GET, "/openapi.json").send().unwrap().json().unwrap(), 0);
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys().filter(|method| expected(method, path) != Gives::Open) {
            let id = if path.starts_with("/v1/tokens") { &token } else { &job.id };
            let name = match path.split('/').nth(2) {
                Some("pools") => "everyones",
                Some("secrets") if method == "put" => "own",
                Some("secrets") => "private",
                _ => "lab-a",
            };
            let aimed = path.replace("{id}", id).replace("{number}", "1").replace("{name}", name);
            let body = match path.as_str() {
                "/v1/jobs" => json!({"command": ["true"]}),
                "/v1/secrets/{name}" => json!({"value": "private"}),
                _ if path.starts_with("/v1/local/re") => json!({"job_id": job.id}),
                _ => json!({"user": "lab-a"}),
            };
            let request = || stranger(&afloat, method.to_uppercase().parse().unwrap(), &aimed).json(&body);
            problem(request().send().unwrap(), 401);
            problem(request().bearer_auth("guess").send().unwrap(), 401);
            let reply = request().bearer_auth(&other).send().unwrap();
            match expected(method, path) {
                Gives::NotFound => drop(problem(reply, 404)),
                Gives::Forbidden => drop(problem(reply, 403)),
                _ if method == "post" => assert_eq!(reply.json::<Job>().unwrap().owner, "lab-b"),
                _ => {
                    let text = reply.error_for_status().unwrap().text().unwrap();
                    assert!(!traces.iter().any(|trace| text.contains(trace)), "{path}: {text}");
                }
            }
            walked += 1;
        }
    }
    assert!(walked >= 49, "{walked}");
    for filter in ["/v1/jobs?user=lab-a", "/v1/jobs?search=private", "/v1/cost?user=lab-a", "/v1/cost?tag=private"] {
        let page: Value = stranger(&afloat, Method::GET, filter).bearer_auth(&other).send().unwrap().json().unwrap();
        assert_eq!(page["items"], json!([]), "{filter}");
    }
    assert_eq!(job.events().len(), events, "nothing has happened to the job");

    job.afloat("checkpoint", &["--token", &owner]);
    job.afloat("cancel", &[]);
    let actors: Vec<_> = job.events().into_iter().filter_map(|event| Some((event.actor?, event.kind))).collect();
    assert_eq!(
        json!(actors),
        json!([["lab-a", "job.submitted"], ["lab-a", "checkpoint.requested"], ["admin", "cancel.requested"]])
    );
    afloat.finish();
}

#[test]
fn a_link_signs_a_browser_in_once_and_no_other_site_can_use_the_cookie() {
    let afloat = Deployment::start();
    let (token, own_origin) = (member(&afloat, "lab-a"), &afloat.env["AFLOAT_URL"]);
    let link = || {
        afloat
            .afloat(&["dashboard", "--print-url", "--token", &token])
            .trim()
            .split_once("/sign-in#")
            .unwrap()
            .1
            .to_owned()
    };
    let sign_in = |secret: &str| stranger(&afloat, Method::POST, "/session").json(&json!({"secret": secret}));
    let code = link();
    problem(stranger(&afloat, Method::GET, "/v1/me").bearer_auth(&code).send().unwrap(), 401);
    problem(sign_in(&code).header("origin", "http://127.0.0.1:1").send().unwrap(), 403);
    let set = |secret: &str| sign_in(secret).send().unwrap().headers()["set-cookie"].to_str().unwrap().to_owned();
    let cookie = set(&code);
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict") && !cookie.contains(&token), "{cookie}");
    problem(sign_in(&code).send().unwrap(), 401);

    let browser = |cookie: &str, method, path: &str| {
        stranger(&afloat, method, path).header("cookie", cookie.split(';').next().unwrap())
    };
    let submit = || browser(&cookie, Method::POST, "/v1/jobs").json(&json!({"command": ["true"]}));
    for (name, value) in [
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "same-site"),
        ("sec-fetch-site", "cross-site"),
    ] {
        problem(submit().header(name, value).send().unwrap(), 403);
    }
    let job: Job = submit().header("origin", own_origin).send().unwrap().json().unwrap();
    assert_eq!(job.owner, "lab-a");
    afloat.job(job.id.0).await_success();
    for path in ["/", "/jobs/anything", "/v1/me"] {
        let reply = browser(&cookie, Method::GET, path).send().unwrap().error_for_status().unwrap();
        assert!(reply.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    }

    let status = |cookie: &str| browser(cookie, Method::GET, "/v1/me").send().unwrap().status().as_u16();
    let by_token = set(&token);
    browser(&by_token, Method::DELETE, "/session").send().unwrap();
    afloat.crash_and_restart();
    assert_eq!((status(&by_token), status(&cookie)), (401, 200));
    afloat.afloat(&["user", "disable", "LAB-A"]);
    assert!(status(&cookie) == 401 && afloat.refusal(&["list", "--token", &token]).contains("disabled"));
    afloat.afloat(&["user", "enable", "lab-a"]);
    let (unused, id) = (link(), afloat.json::<Vec<Token>>(&["token", "list", "--token", &token]).remove(0).id);
    afloat.afloat(&["token", "revoke", &id]);
    assert_eq!((status(&cookie), sign_in(&unused).send().unwrap().status().as_u16()), (401, 401));
    afloat.finish();
}

#[test]
fn an_admin_manages_users_and_cannot_lock_themselves_out() {
    let afloat = Deployment::start();
    let token = member(&afloat, " Lab-A");
    assert!(afloat.refusal(&["user", "add", "lab-a"]).contains("already"));
    assert!(afloat.refusal(&["user", "add", "<b>"]).contains("name: must"));
    assert!(afloat.refusal(&["token", "create", "--user", "nobody"]).contains("no user nobody"));
    for locking in [&["user", "disable", "admin"][..], &["user", "role", "admin", "member"]] {
        assert!(afloat.refusal(locking).contains("lock themselves out"));
    }
    afloat.afloat(&["user", "role", "lab-a", "Admin"]);
    assert_eq!(afloat.afloat(&["whoami", "--token", &token]), "lab-a (admin)\n");
    assert_eq!(get::<Value>(&afloat, "/v1/users?limit=1")["next"], "1");
    afloat.finish();
}

#[test]
fn a_revoked_token_ends_its_stream_of_events() {
    let afloat = Deployment::start();
    let (job, issued): (_, Value) = (afloat.submit(&[], &["sleep", "1000"]), afloat.json(&["token", "create"]));
    let stream = stranger(&afloat, Method::GET, &format!("/v1/jobs/{}/events/stream", job.id));
    let stream = stream.bearer_auth(issued["secret"].as_str().unwrap()).send().unwrap();
    user(&afloat, Method::DELETE, &format!("/v1/tokens/{}", issued["id"].as_str().unwrap())).send().unwrap();
    assert!(stream.text().unwrap().contains("job.submitted"));
    job.afloat("cancel", &[]);
    afloat.finish();
}
