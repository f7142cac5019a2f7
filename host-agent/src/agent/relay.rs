//! Passes jobs' requests on to opcenter. A task is known by its address, so it holds no secret that could leak.

use std::{collections::HashMap, convert::Infallible, net::IpAddr, sync::Arc};

use afloat_client::{AgentClient, Error};
use afloat_model::{
    api::Problem,
    ids::TaskId,
    protocol::{JOB_TOKEN, RELAY},
};
use hyper::{
    HeaderMap, Request, Response,
    body::Incoming,
    header::{AUTHORIZATION, CONTENT_TYPE},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use reqwest::Body;
use tokio::{net::TcpListener, sync::Semaphore, time::sleep};
use tracing::warn;

use super::{Agent, BRISK, RETRY};
use crate::mailbox::Mailbox;

/// So that one task cannot use up the agent's descriptors.
const CONNECTIONS_PER_TASK: usize = 32;
const PASSED_ON: [&str; 4] = ["content-type", "content-length", "idempotency-key", "last-event-id"];

pub async fn serve(agent: Arc<Agent>) {
    let mut told = false;
    let listener = loop {
        match TcpListener::bind(RELAY).await {
            Ok(listener) => break listener,
            Err(_) if std::mem::replace(&mut told, true) => {}
            Err(error) => warn!("jobs cannot reach opcenter until {RELAY} can be listened on: {error}"),
        }
        sleep(BRISK).await;
    };
    // A job can make its requests fail, and must not steer the heartbeats by that.
    let client = agent.client.apart();
    let mut room: HashMap<IpAddr, Arc<Semaphore>> = HashMap::new();
    loop {
        let Ok((connection, peer)) = listener.accept().await else {
            sleep(RETRY).await;
            continue;
        };
        room.retain(|_, places| places.available_permits() < CONNECTIONS_PER_TASK);
        let places = room.entry(peer.ip()).or_insert_with(|| Arc::new(Semaphore::new(CONNECTIONS_PER_TASK)));
        let Ok(place) = places.clone().try_acquire_owned() else { continue };
        let (agent, client) = (agent.clone(), client.clone());
        tokio::spawn(async move {
            let answer = |request| async {
                Ok::<_, Infallible>(pass_on(&agent, &client, peer.ip(), request).await.unwrap_or_else(refusal))
            };
            let mut server = http1::Builder::new();
            let _ =
                server.timer(TokioTimer::new()).serve_connection(TokioIo::new(connection), service_fn(answer)).await;
            drop(place);
        });
    }
}

/// A hook on the host has no address of its own, and shows the token that its keeper has made.
fn task_of(agent: &Agent, peer: IpAddr, token: &str) -> Option<TaskId> {
    let attempts = agent.addresses.lock().clone();
    let found = attempts.into_iter().find(|(id, address)| match token {
        JOB_TOKEN => peer == *address,
        _ => peer == *RELAY.ip() && Mailbox::of(&agent.attempts_dir, id).has_hook_token(token),
    });
    found.map(|(id, _)| id.task_id)
}

async fn pass_on(
    agent: &Agent,
    client: &AgentClient,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Response<Body>, Error> {
    let (head, body) = request.into_parts();
    let credentials = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // No user's token can read a secret, so a job that has one still asks for that in its own name.
    let reads_secret = head.uri.path().starts_with("/v1/secrets/") && head.uri.path().ends_with("/value");
    let task = credentials.and_then(|(_, token)| task_of(agent, peer, token.trim()));
    let task = task.or_else(|| task_of(agent, peer, JOB_TOKEN).filter(|_| reads_secret));
    let mut headers = HeaderMap::new();
    for name in PASSED_ON.into_iter().chain(task.is_none().then_some("authorization")) {
        head.headers.get(name).map(|value| headers.insert(name, value.clone()));
    }
    let path = head.uri.path_and_query().map_or("", |path| path.as_str());
    Ok(client.relay(task.as_ref(), (head.method, path), headers, Body::wrap(body)).await?.into())
}

fn refusal(error: Error) -> Response<Body> {
    let problem = match error {
        Error::Problem(problem) => problem,
        Error::Unusable(detail) => Problem::new(404, "Not Found", detail),
        other => Problem::new(502, "Bad Gateway", other.to_string()),
    };
    let head = Response::builder().status(problem.status).header(CONTENT_TYPE, "application/problem+json");
    head.body(serde_json::json!(problem).to_string().into()).unwrap_or_default()
}
