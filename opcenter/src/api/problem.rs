//! Every error leaves as an RFC 9457 problem document.

use afloat_cloud::CloudError;
use afloat_model::{api::Problem, spec::Invalid};
use axum::{
    Json,
    http::{Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use tracing::error;

use crate::transitions;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    detail: String,
    field: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string(), field: None }
    }

    pub fn invalid(field: &str, message: impl std::fmt::Display) -> Self {
        Self {
            field: Some(field.to_owned()),
            ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{field}: {message}"))
        }
    }

    pub fn not_found(what: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {what}"))
    }

    pub fn conflict(detail: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, detail, field } = self;
        let title = status.canonical_reason().unwrap_or_default();
        let problem = Problem { field, ..Problem::new(status.as_u16(), title, detail) };
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, [(header::CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response()
    }
}

impl From<Invalid> for ApiError {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid.field, invalid.message)
    }
}

impl From<sqlx::Error> for ApiError {
    fn from(error: sqlx::Error) -> Self {
        // By SQLSTATE: a connection fault, a deadlock, a lack of resources, or a shutdown.
        let passing = |code: &str| ["08", "40", "53", "57"].iter().any(|class| code.starts_with(class));
        let code = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
        match error {
            _ if ["22003", "22008"].contains(&&*code) => {
                Self::new(StatusCode::BAD_REQUEST, "a number or a time is out of range")
            }
            _ if ["22021", "22P05"].contains(&&*code) => {
                Self::new(StatusCode::BAD_REQUEST, "the request holds a NUL character")
            }
            sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed | sqlx::Error::Database(_)
                if code.is_empty() || passing(&code) =>
            {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "opcenter cannot use its database just now")
            }
            _ => {
                error!("a request failed: {error}");
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "opcenter has failed, and its log says why")
            }
        }
    }
}

impl From<transitions::Error> for ApiError {
    fn from(error: transitions::Error) -> Self {
        match error {
            transitions::Error::Invalid(invalid) => invalid.into(),
            transitions::Error::Database(error) => error.into(),
            transitions::Error::Refused(_) => Self::conflict(error),
            transitions::Error::NotFound(what) => Self::not_found(what),
            transitions::Error::KeyReused(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, error),
        }
    }
}

impl From<CloudError> for ApiError {
    fn from(error: CloudError) -> Self {
        match error {
            CloudError::Refused(_) => Self::conflict(error),
            _ => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}

pub async fn no_such_route(uri: Uri) -> ApiError {
    ApiError::not_found(format!("route {}; /openapi.json lists those there are", uri.path()))
}

pub async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}

/// Describes the errors of every route in the OpenAPI document.
#[derive(utoipa::IntoResponses)]
#[expect(dead_code, reason = "it exists for its derived description")]
pub enum Problems {
    /// The request is at fault, and `detail` says how.
    #[response(status = "4XX", content_type = "application/problem+json")]
    Client(Problem),
    /// opcenter is at fault. After a 503 the request can be repeated.
    #[response(status = "5XX", content_type = "application/problem+json")]
    Server(Problem),
}
