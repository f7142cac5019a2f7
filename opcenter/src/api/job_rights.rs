//! What a job may ask for with its own credential. A route that is not listed here is closed to it.

use afloat_model::ids::JobId;
use axum::{
    extract::{MatchedPath, Request},
    http::StatusCode,
};

use super::{Result, problem::ApiError};
use crate::db::folded;

const READABLE: [&str; 7] =
    ["/v1/me", "/v1/info", "/v1/status", "/v1/offerings", "/v1/jobs", "/v1/secrets", "/v1/secrets/{name}/value"];
const COMMANDS: [&str; 5] = ["/cancel", "/suspend", "/resume", "/migrate", "/checkpoint-requests"];

pub fn check(job: &JobId, request: &Request) -> Result<()> {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let is_own = || request.uri().path().split('/').nth(3).is_some_and(|id| folded(id) == job.0);
    let is_allowed = match (request.method().as_str(), route.strip_prefix("/v1/jobs/{id}")) {
        // A bundle has the logs of hosts that others may share.
        ("GET", Some(part)) => part != "/bundle" && is_own(),
        ("POST", Some(command)) => COMMANDS.contains(&command) && is_own(),
        ("GET", None) => READABLE.contains(&route),
        _ => false,
    };
    let refusal = || {
        let rights = "see and steer itself, and read its owner's secrets";
        ApiError::new(StatusCode::FORBIDDEN, format!("job {job} may only {rights}; anything else needs a user's token"))
    };
    is_allowed.then_some(()).ok_or_else(refusal)
}
