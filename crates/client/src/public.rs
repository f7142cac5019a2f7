//! The routes under `/v1`.

use std::time::Duration;

use afloat_model::{
    api::{
        Budget, CheckpointRequest, CordonRequest, HostQuery, HostSummary, Job, JobQuery, LOG_FINAL_HEADER,
        LOG_GENERATION_HEADER, LOG_LENGTH_HEADER, LOG_MORE_HEADER, LOG_OFFSET_HEADER, LogQuery, MigrateQuery,
        OfferingQuery, Page, PageQuery, RerunQuery, Secret, SecretValue, ServiceStatus, TaskChoice, TaskPageQuery,
        TaskQuery, TaskSummary,
    },
    checkpoint::Checkpoint,
    cost::{CostQuery, CostReport},
    event::Event,
    local::{LocalResources, LocalSettings, Rebalance, Reclaim},
    placement::Offering,
    pool::{HostPool, JoinToken, PoolSpec},
    service::ServiceLink,
    spec::JobSpec,
    users::{IssuedToken, NewSignInLink, NewToken, NewUser, SignInLink, Token, User, UserChange},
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
    /// Of the whole stream.
    pub length: u64,
    /// More can be read at once.
    pub more: bool,
    /// The job has ended, so nothing will be added.
    pub is_final: bool,
}

impl Client {
    pub fn new(url: &str, token: &str, authority: Option<&str>) -> Result<Self> {
        Transport::new(url, token, authority, Duration::from_secs(5)).map(Self)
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

    pub async fn rerun(&self, id: &str, query: RerunQuery, idempotency_key: &str) -> Result<Job> {
        let request = self.0.request(Method::POST, &["v1", "jobs", id, "rerun"]).query(&query);
        self.0.json(request.header("Idempotency-Key", idempotency_key)).await
    }

    pub async fn job(&self, id: &str) -> Result<Job> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs", id])).await
    }

    pub async fn jobs(&self, query: &JobQuery) -> Result<Page<Job>> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs"]).query(query)).await
    }

    pub async fn cancel(&self, id: &str, task: Option<u32>) -> Result<Job> {
        self.command(id, task, "cancel").await
    }

    pub async fn suspend(&self, id: &str, task: Option<u32>) -> Result<Job> {
        self.command(id, task, "suspend").await
    }

    pub async fn resume(&self, id: &str, task: Option<u32>) -> Result<Job> {
        self.command(id, task, "resume").await
    }

    pub async fn migrate(&self, id: &str, query: MigrateQuery) -> Result<Job> {
        self.0.json(self.0.request(Method::POST, &["v1", "jobs", id, "migrate"]).query(&query)).await
    }

    pub async fn set_budget(&self, id: &str, budget: Budget) -> Result<Job> {
        self.0.json(self.0.request(Method::PUT, &["v1", "jobs", id, "budget"]).json(&budget)).await
    }

    pub async fn exec(&self, id: &str, task: Option<u32>) -> Result<crate::Tunnel> {
        self.0.tunnel(self.0.request(Method::POST, &["v1", "jobs", id, "exec"]).query(&TaskChoice { task })).await
    }

    pub async fn service_link(&self, id: &str, task: Option<u32>) -> Result<ServiceLink> {
        self.0
            .json(self.0.request(Method::POST, &["v1", "jobs", id, "service-links"]).query(&TaskChoice { task }))
            .await
    }

    pub async fn secrets(&self, query: &PageQuery) -> Result<Page<Secret>> {
        self.0.json(self.0.request(Method::GET, &["v1", "secrets"]).query(query)).await
    }

    /// Only from inside a job.
    pub async fn secret_value(&self, name: &str) -> Result<SecretValue> {
        self.0.json(self.0.request(Method::GET, &["v1", "secrets", name, "value"])).await
    }

    pub async fn set_secret(&self, name: &str, value: &SecretValue) -> Result<Secret> {
        self.0.json(self.0.request(Method::PUT, &["v1", "secrets", name]).json(value)).await
    }

    pub async fn delete_secret(&self, name: &str) -> Result<Secret> {
        self.0.json(self.0.request(Method::DELETE, &["v1", "secrets", name])).await
    }

    async fn command(&self, id: &str, task: Option<u32>, name: &str) -> Result<Job> {
        self.0.json(self.0.request(Method::POST, &["v1", "jobs", id, name]).query(&TaskChoice { task })).await
    }

    /// Returns once the checkpoint is durable, or has failed.
    pub async fn checkpoint(&self, id: &str, task: Option<u32>) -> Result<CheckpointRequest> {
        let path = ["v1", "jobs", id, "checkpoint-requests"];
        let mut request: CheckpointRequest =
            self.0.json(self.0.request(Method::POST, &path).query(&TaskChoice { task })).await?;
        let number = request.number.to_string();
        while !request.done {
            request = self
                .0
                .json(self.0.request(Method::GET, &[&path[..], &[&number]].concat()).query(&TaskChoice { task }))
                .await?;
        }
        Ok(request)
    }

    pub async fn checkpoints(&self, id: &str, query: &TaskPageQuery) -> Result<Page<Checkpoint>> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs", id, "checkpoints"]).query(query)).await
    }

    pub async fn events(&self, id: &str, query: &TaskPageQuery) -> Result<Page<Event>> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs", id, "events"]).query(query)).await
    }

    /// The events after `seq`, live. It ends with the job, or with the connection.
    pub async fn stream_events(
        &self,
        id: &str,
        task: Option<u32>,
        seq: u64,
    ) -> Result<impl Stream<Item = Result<Event>> + use<>> {
        let request = self
            .0
            .request(Method::GET, &["v1", "jobs", id, "events", "stream"])
            .query(&TaskChoice { task })
            .header("Last-Event-ID", seq);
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
            length: parse(header(LOG_LENGTH_HEADER)?)?,
            more: parse(header(LOG_MORE_HEADER)?)?,
            is_final: parse(header(LOG_FINAL_HEADER)?)?,
        })
    }

    pub async fn hosts(&self, query: &HostQuery) -> Result<Page<HostSummary>> {
        self.0.json(self.0.request(Method::GET, &["v1", "hosts"]).query(query)).await
    }

    pub async fn hosts_of(&self, id: &str, query: &PageQuery) -> Result<Page<HostSummary>> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs", id, "hosts"]).query(query)).await
    }

    pub async fn offerings(&self, query: &OfferingQuery) -> Result<Page<Offering>> {
        self.0.json(self.0.request(Method::GET, &["v1", "offerings"]).query(query)).await
    }

    pub async fn tasks(&self, id: &str, query: &TaskQuery) -> Result<Page<TaskSummary>> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs", id, "tasks"]).query(query)).await
    }

    pub async fn task(&self, id: &str, index: u32) -> Result<TaskSummary> {
        self.0.json(self.0.request(Method::GET, &["v1", "jobs", id, "tasks", &index.to_string()])).await
    }

    pub async fn bundle(&self, id: &str, task: Option<u32>) -> Result<Bytes> {
        Ok(self
            .0
            .bytes(self.0.request(Method::GET, &["v1", "jobs", id, "bundle"]).query(&TaskChoice { task }))
            .await?
            .1)
    }

    /// None lifts the cordon.
    pub async fn cordon(&self, host: &str, cordon: Option<&CordonRequest>) -> Result<HostSummary> {
        let request = |method| self.0.request(method, &["v1", "hosts", host, "cordon"]);
        self.0.json(cordon.map_or_else(|| request(Method::DELETE), |cordon| request(Method::PUT).json(cordon))).await
    }

    pub async fn pools(&self, query: &PageQuery) -> Result<Page<HostPool>> {
        self.0.json(self.0.request(Method::GET, &["v1", "pools"]).query(query)).await
    }

    pub async fn pool(&self, name: &str) -> Result<HostPool> {
        self.0.json(self.0.request(Method::GET, &["v1", "pools", name])).await
    }

    pub async fn save_pool(&self, name: &str, spec: &PoolSpec) -> Result<HostPool> {
        self.0.json(self.0.request(Method::PUT, &["v1", "pools", name]).json(spec)).await
    }

    pub async fn delete_pool(&self, name: &str) -> Result<HostPool> {
        self.0.json(self.0.request(Method::DELETE, &["v1", "pools", name])).await
    }

    pub async fn join_token(&self, pool: &str) -> Result<JoinToken> {
        self.0.json(self.0.request(Method::POST, &["v1", "pools", pool, "token"])).await
    }

    pub async fn status(&self) -> Result<ServiceStatus> {
        self.0.json(self.0.request(Method::GET, &["v1", "status"])).await
    }

    pub async fn cost(&self, query: &CostQuery) -> Result<CostReport> {
        self.0.json(self.0.request(Method::GET, &["v1", "cost"]).query(query)).await
    }

    pub async fn cost_csv(&self, query: &CostQuery) -> Result<Bytes> {
        Ok(self.0.bytes(self.0.request(Method::GET, &["v1", "cost.csv"]).query(query)).await?.1)
    }

    pub async fn me(&self) -> Result<User> {
        self.0.json(self.0.request(Method::GET, &["v1", "me"])).await
    }

    pub async fn users(&self, query: &PageQuery) -> Result<Page<User>> {
        self.0.json(self.0.request(Method::GET, &["v1", "users"]).query(query)).await
    }

    pub async fn add_user(&self, user: &NewUser) -> Result<User> {
        self.0.json(self.0.request(Method::POST, &["v1", "users"]).json(user)).await
    }

    pub async fn change_user(&self, name: &str, change: &UserChange) -> Result<User> {
        self.0.json(self.0.request(Method::PATCH, &["v1", "users", name]).json(change)).await
    }

    pub async fn tokens(&self, query: &PageQuery) -> Result<Page<Token>> {
        self.0.json(self.0.request(Method::GET, &["v1", "tokens"]).query(query)).await
    }

    /// Sent once only: a repeat could leave a token that nobody has seen.
    pub async fn create_token(&self, token: &NewToken) -> Result<IssuedToken> {
        // Any other request first, to wait for a replica that answers.
        self.me().await?;
        let once = self.with_patience(Duration::ZERO).0;
        once.json(once.request(Method::POST, &["v1", "tokens"]).json(token)).await
    }

    pub async fn revoke_token(&self, id: &str) -> Result<Token> {
        self.0.json(self.0.request(Method::DELETE, &["v1", "tokens", id])).await
    }

    /// An address that signs a browser in once, and then shows the page at `next`.
    pub async fn sign_in_link(&self, link: &NewSignInLink, next: Option<&str>) -> Result<String> {
        let link: SignInLink = self.0.json(self.0.request(Method::POST, &["v1", "sign-in-links"]).json(link)).await?;
        let mut url = self.0.url(&["sign-in"]);
        if let Some(next) = next {
            url.query_pairs_mut().append_pair("next", next);
        }
        url.set_fragment(Some(&link.code));
        Ok(url.into())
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
