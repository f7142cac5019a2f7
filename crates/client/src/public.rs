//! The routes under `/v1`.

use std::time::Duration;

use afloat_model::{
    api::{
        CheckpointRequest, HostQuery, HostSummary, Job, JobQuery, LOG_FINAL_HEADER, LOG_GENERATION_HEADER,
        LOG_MORE_HEADER, LOG_OFFSET_HEADER, LogQuery, Page, PageQuery, ServiceStatus,
    },
    checkpoint::Checkpoint,
    event::Event,
    local::{LocalResources, LocalSettings, Rebalance, Reclaim},
    spec::JobSpec,
};
use bytes::Bytes;
use eventsource_stream::Eventsource;
use futures::{Stream, StreamExt};
use reqwest::Method;
use serde_json::{Map, Value};

use crate::{
    Error, Result,
    transport::{Transport, parse},
};

#[derive(Clone)]
pub struct Client(Transport);

pub struct LogPage {
    pub bytes: Bytes,
    /// Where `bytes` begin. Less than what was asked for after a rollback.
    pub offset: u64,
    pub generation: u32,
    /// More can be read at once.
    pub more: bool,
    /// The job has ended, so nothing will be added.
    pub is_final: bool,
}

impl Client {
    pub fn new(url: &str, token: &str) -> Result<Self> {
        Transport::new(url, token, Duration::from_secs(5)).map(Self)
    }

    /// A client that repeats its requests for this long while opcenter cannot be reached.
    pub fn with_patience(&self, patience: Duration) -> Self {
        let mut transport = self.0.clone();
        transport.patience = patience;
        Self(transport)
    }

    /// However often it is sent with one key, one job is made.
    pub async fn submit(&self, spec: &JobSpec, idempotency_key: &str) -> Result<Job> {
        let request = self.0.request(Method::POST, &["v1", "jobs"]).header("Idempotency-Key", idempotency_key);
        self.0.json(request.json(spec)).await
    }

    pub async fn job(&self, id: &str) -> Result<Job> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs", id])).await
    }

    pub async fn jobs(&self, query: &JobQuery) -> Result<Page<Job>> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs"]).query(query)).await
    }

    pub async fn cancel(&self, id: &str) -> Result<Job> {
        self.command(id, "cancel").await
    }

    pub async fn suspend(&self, id: &str) -> Result<Job> {
        self.command(id, "suspend").await
    }

    pub async fn resume(&self, id: &str) -> Result<Job> {
        self.command(id, "resume").await
    }

    pub async fn migrate(&self, id: &str) -> Result<Job> {
        self.command(id, "migrate").await
    }

    async fn command(&self, id: &str, name: &str) -> Result<Job> {
        self.0.json(self.0.request(Method::POST, &["v1", "jobs", id, name])).await
    }

    /// Returns once the checkpoint is durable, or has failed.
    pub async fn checkpoint(&self, id: &str) -> Result<CheckpointRequest> {
        let path = ["v1", "jobs", id, "checkpoint-requests"];
        let mut request: CheckpointRequest = self.0.json(self.0.request(Method::POST, &path)).await?;
        let number = request.number.to_string();
        while !request.done {
            request = self.0.json(self.0.request(Method::GET, &[&path[..], &[&number]].concat())).await?;
        }
        Ok(request)
    }

    pub async fn checkpoints(&self, id: &str, query: &PageQuery) -> Result<Page<Checkpoint>> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs", id, "checkpoints"]).query(query)).await
    }

    pub async fn events(&self, id: &str, query: &PageQuery) -> Result<Page<Event>> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs", id, "events"]).query(query)).await
    }

    /// The events after `seq`, live. It ends with the job, or with the connection.
    pub async fn stream_events(&self, id: &str, seq: u64) -> Result<impl Stream<Item = Result<Event>> + use<>> {
        let request = self.0.request(Method::GET, &["v1", "jobs", id, "events", "stream"]).header("Last-Event-ID", seq);
        let transport = self.0.clone();
        let messages = self.0.open(request).await?.bytes_stream().eventsource();
        Ok(messages.map(move |message| parse(message.map_err(|error| transport.broken(&error))?.data.as_bytes())))
    }

    pub async fn logs(&self, id: &str, query: &LogQuery) -> Result<LogPage> {
        let (headers, bytes) =
            self.0.bytes(self.0.request(Method::GET, &["v1", "jobs", id, "logs"]).query(query)).await?;
        let header = |name: &str| {
            headers
                .get(name)
                .map(|value| value.as_bytes())
                .ok_or_else(|| Error::Unusable(format!("the reply lacks {name}")))
        };
        Ok(LogPage {
            bytes,
            offset: parse(header(LOG_OFFSET_HEADER)?)?,
            generation: parse(header(LOG_GENERATION_HEADER)?)?,
            more: parse(header(LOG_MORE_HEADER)?)?,
            is_final: parse(header(LOG_FINAL_HEADER)?)?,
        })
    }

    pub async fn hosts(&self, query: &HostQuery) -> Result<Page<HostSummary>> {
        self.0.json(self.0.request(Method::GET, &["v1", "hosts"]).query(query)).await
    }

    pub async fn status(&self) -> Result<ServiceStatus> {
        self.0.json(self.0.request(Method::GET, &["v1", "status"])).await
    }

    /// Sent once only: a repeat could hit the replacement.
    pub async fn reclaim(&self, reclaim: &Reclaim) -> Result<HostSummary> {
        let once = self.with_patience(Duration::ZERO).0;
        once.json(once.request(Method::POST, &["v1", "local", "reclaim"]).json(reclaim)).await
    }

    pub async fn rebalance(&self, rebalance: &Rebalance) -> Result<HostSummary> {
        self.0.json(self.0.request(Method::POST, &["v1", "local", "rebalance"]).json(rebalance)).await
    }

    pub async fn local_resources(&self) -> Result<LocalResources> {
        self.0.json(self.0.request(Method::GET, &["v1", "local", "resources"])).await
    }

    /// Changes the settings named, and returns all.
    pub async fn change_local_settings(&self, changes: &Map<String, Value>) -> Result<LocalSettings> {
        self.0.json(self.0.request(Method::PATCH, &["v1", "local", "settings"]).json(changes)).await
    }
}
