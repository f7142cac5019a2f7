//! The routes under `/agent`. Nothing is repeated here: the agent's own loops send their whole state again.

use std::time::Duration;

use afloat_model::{
    ids::{HostId, TaskId},
    protocol::{
        Admittance, Assignment, JoinRequest, OutputChunk, Receipt, Registration, Report, StoreKeys, TASK_HEADER,
    },
    spec::InputFile,
};
use reqwest::{Body, Method, Response, header::HeaderMap};

use crate::{Error, Result, transport::Transport};

/// A heartbeat must not hang on a dead connection for longer than this.
const REPORT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct AgentClient(Transport);

impl AgentClient {
    pub fn new(url: &str, credential: &str, authority: Option<&str>) -> Result<Self> {
        Transport::new(url, credential, authority, Duration::ZERO).map(Self)
    }

    /// Its failures do not send this one's requests to another replica.
    pub fn apart(&self) -> Self {
        Self(self.0.apart())
    }

    pub async fn join(&self, machine: &JoinRequest) -> Result<Admittance> {
        self.0.json(self.0.request(Method::POST, &["agent", "join"]).json(machine)).await
    }

    pub async fn register(&self, registration: &Registration) -> Result<()> {
        self.0.json(self.0.request(Method::POST, &["agent", "register"]).json(registration)).await
    }

    /// Waits a while for one whose version differs from `known`.
    pub async fn assignment(&self, host: &HostId, known: Option<u64>) -> Result<Option<Assignment>> {
        let request = self.0.request(Method::GET, &["agent", "assignment"]);
        self.0.json(request.query(&[("host", host)]).query(&[("known", known)])).await
    }

    /// Success acknowledges every fact in the report.
    pub async fn report(&self, report: &Report) -> Result<Receipt> {
        self.0.json(self.0.request(Method::POST, &["agent", "report"]).json(report).timeout(REPORT_TIMEOUT)).await
    }

    pub async fn send_output(&self, chunk: &OutputChunk, bytes: Vec<u8>) -> Result<()> {
        self.0.json(self.0.request(Method::POST, &["agent", "output"]).query(chunk).body(bytes)).await
    }

    pub async fn store_keys(&self, task: &TaskId) -> Result<Option<StoreKeys>> {
        self.0.json(self.0.request(Method::POST, &["agent", "tasks", task.as_str(), "store-keys"])).await
    }

    pub async fn secrets(&self, task: &TaskId) -> Result<std::collections::BTreeMap<String, String>> {
        self.0.json(self.0.request(Method::GET, &["agent", "tasks", task.as_str(), "secrets"])).await
    }

    /// A replica at which nobody waits for the call gives a transient error.
    pub async fn answer_call(&self, id: &str) -> Result<crate::Tunnel> {
        self.0.tunnel(self.0.request(Method::POST, &["agent", "calls", id])).await
    }

    /// Passes on a request to the public API: in a task's name, or else with the token that its headers have.
    pub async fn relay(
        &self,
        task: Option<&TaskId>,
        (method, path_and_query): (Method, &str),
        headers: HeaderMap,
        body: Body,
    ) -> Result<Response> {
        let request = self.0.public_request(method, path_and_query);
        let mut request = request.ok_or_else(|| Error::Unusable("only /v1 can be reached from a job".into()))?;
        if let Some(task) = task {
            request = request.bearer_auth(self.0.token()).header(TASK_HEADER, task.as_str());
        }
        self.0.open(request.headers(headers).body(body)).await
    }

    pub async fn input_files(&self, task: &TaskId) -> Result<Vec<InputFile>> {
        self.0.json(self.0.request(Method::GET, &["agent", "tasks", task.as_str(), "files"])).await
    }
}
