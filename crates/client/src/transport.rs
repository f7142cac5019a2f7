//! Requests, problem documents, and riding out a restart of opcenter.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use afloat_model::{api::Problem, protocol::TASK_GATEWAY, root_cause};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, Upgraded, Url, header::HeaderMap};
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Longer than opcenter ever stays silent in a long poll or an event stream.
const SILENCE: Duration = Duration::from_secs(45);
/// An opcenter that answers but has no database is waited for this many times as long as one that does not answer.
const DATABASE_PATIENCE: u32 = 12;

#[derive(Clone)]
pub struct Transport {
    http: reqwest::Client,
    /// Of each replica.
    bases: Vec<Url>,
    /// Counts the failures after which the next replica is tried.
    turn: Arc<AtomicUsize>,
    token: String,
    /// For how long a request is repeated while opcenter cannot be reached.
    pub patience: Duration,
}

impl Transport {
    /// `url` can list several replicas, with commas between them. With `authority`, in PEM, no other is trusted.
    pub fn new(url: &str, token: &str, authority: Option<&str>, patience: Duration) -> Result<Self> {
        let parse = |url: &str| {
            let base = Url::parse(url.trim()).ok().filter(|base| ["http", "https"].contains(&base.scheme()));
            base.ok_or_else(|| Error::Unusable(format!("`{url}` is not an http or https address")))
        };
        let bases = url.split(',').map(parse).collect::<Result<Vec<Url>>>()?;
        let mut http = reqwest::Client::builder().connect_timeout(Duration::from_secs(5)).read_timeout(SILENCE);
        if bases.iter().all(|base| base.scheme() == "http") {
            // Reading the system's certificates would take longer than most commands do.
            http = http.tls_certs_only([]);
        } else if let Some(pem) = authority {
            let certificates = Certificate::from_pem_bundle(pem.trim_start_matches('\u{feff}').as_bytes())
                .ok()
                .filter(|all| !all.is_empty());
            http = http
                .tls_certs_only(certificates.ok_or_else(|| Error::Unusable("the certificate is not in PEM".into()))?);
        }
        let is_here = |host: &str| ["127.0.0.1", "localhost", "[::1]", &TASK_GATEWAY.to_string()].contains(&host);
        if bases.iter().all(|base| base.host_str().is_some_and(is_here)) {
            http = http.no_proxy();
        }
        let http = http.build().map_err(|error| Error::Unusable(root_cause(&error)))?;
        Ok(Self { http, bases, turn: Arc::default(), token: token.trim().to_owned(), patience })
    }

    pub fn apart(&self) -> Self {
        Self { turn: Arc::default(), ..self.clone() }
    }

    fn base(&self) -> &Url {
        &self.bases[self.turn.load(Ordering::Relaxed) % self.bases.len()]
    }

    /// Each segment is escaped, so an id stays an id.
    pub fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base().clone();
        url.path_segments_mut().expect("an http address has a path").pop_if_empty().extend(segments);
        url
    }

    pub fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        self.http.request(method, self.url(segments)).bearer_auth(&self.token)
    }

    /// Without a token. None unless the path, as it will be sent, lies under `/v1`.
    pub fn public_request(&self, method: Method, path_and_query: &str) -> Option<RequestBuilder> {
        let root = self.url(&["v1", ""]);
        let url = Url::parse(&format!("{root}{}", path_and_query.strip_prefix("/v1/")?)).ok()?;
        url.as_str().starts_with(root.as_str()).then(|| self.http.request(method, url))
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::Unreachable { url: self.base().to_string(), cause: root_cause(error) }
    }

    /// Sends it once. If the replica fails, the next request goes to another.
    pub async fn open(&self, request: RequestBuilder) -> Result<Response> {
        let turn = self.turn.load(Ordering::Relaxed);
        let result = self.send(request).await;
        if result.as_ref().is_err_and(Error::is_transient) {
            // Of the requests that fail together, only one moves on.
            let _ = self.turn.compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed);
        }
        result
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let failed = |error: reqwest::Error| match error.is_builder() {
            true => Error::Unusable(format!("cannot make the request: {}", root_cause(&error))),
            false if root_cause(&error).contains("invalid peer certificate") => {
                Error::Untrusted { url: self.base().to_string(), cause: root_cause(&error) }
            }
            false => self.broken(&error),
        };
        let mut request = request.build().map_err(failed)?;
        let path = self.bases.iter().find_map(|base| request.url().as_str().strip_prefix(base.as_str()));
        if let Some(here) = path.and_then(|path| format!("{}{path}", self.base()).parse().ok()) {
            *request.url_mut() = here;
        }
        let response = self.http.execute(request).await.map_err(failed)?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let detail = || format!("{} answered {status}, and not as opcenter does", self.base());
        let foreign = |_| Problem::new(status.as_u16(), status.canonical_reason().unwrap_or_default(), detail());
        Err(Error::Problem(response.json().await.unwrap_or_else(foreign)))
    }

    /// The request must be safe to repeat.
    pub async fn bytes(&self, request: RequestBuilder) -> Result<(HeaderMap, Bytes)> {
        let exchange = || async {
            let copy =
                request.try_clone().ok_or_else(|| Error::Unusable("the token cannot be sent in a header".into()))?;
            let response = self.open(copy).await?;
            Ok((response.headers().clone(), response.bytes().await.map_err(|error| self.broken(&error))?))
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_millis(500));
        let (started, replicas, tries) = (Instant::now(), self.bases.len(), AtomicUsize::new(0));
        let is_worth_repeating = |error: &Error| {
            let patience = self.patience * if error.status().is_some() { DATABASE_PATIENCE } else { 1 };
            let has_untried = !self.patience.is_zero() && tries.fetch_add(1, Ordering::Relaxed) + 1 < replicas;
            error.is_transient() && (has_untried || started.elapsed() < patience)
        };
        exchange.retry(pauses.without_max_times()).when(is_worth_repeating).await
    }

    /// Sends it once, and keeps the connection for whatever bytes the two ends then exchange.
    pub async fn tunnel(&self, request: RequestBuilder) -> Result<Upgraded> {
        let request = request.header("Connection", "upgrade").header("Upgrade", afloat_model::service::TUNNEL_PROTOCOL);
        self.open(request.version(reqwest::Version::HTTP_11))
            .await?
            .upgrade()
            .await
            .map_err(|error| self.broken(&error))
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        parse(&self.bytes(request).await?.1)
    }
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| Error::Unusable(format!("cannot read opcenter's reply: {error}")))
}
