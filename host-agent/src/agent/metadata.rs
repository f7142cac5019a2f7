//! The instance metadata service, by IMDSv2.

use std::time::Duration;

use afloat_model::Time;
use anyhow::{Context, Result};
use parking_lot::Mutex;
use reqwest::{Client, Response, StatusCode};
use serde::Deserialize;

use crate::mailbox::CloudSignals;

pub struct Metadata {
    http: Client,
    url: String,
    token: Mutex<String>,
}

#[derive(Deserialize)]
struct InstanceAction {
    time: Time,
}

impl Metadata {
    pub fn new(url: &str) -> Result<Self> {
        let http = Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(2)).build()?;
        Ok(Self { http, url: url.trim_end_matches('/').to_owned(), token: Mutex::default() })
    }

    pub async fn instance_id(&self) -> Result<String> {
        self.item("instance-id").await?.context("the metadata has no instance id")
    }

    /// A signal once given is never taken back.
    pub async fn signals(&self, known: CloudSignals) -> Result<CloudSignals> {
        let action = self.item("spot/instance-action").await?;
        // A notice that cannot be read is a notice all the same, and may leave no time.
        let unreadable = || known.reclaim_at.unwrap_or_else(chrono::Utc::now);
        let reclaim_at =
            action.map(|text| serde_json::from_str(&text).map_or_else(|_| unreadable(), |it: InstanceAction| it.time));
        let rebalance = self.item("events/recommendations/rebalance").await.is_ok_and(|item| item.is_some());
        Ok(CloudSignals {
            reclaim_at: reclaim_at.or(known.reclaim_at),
            rebalance_recommended: known.rebalance_recommended || rebalance,
        })
    }

    async fn item(&self, path: &str) -> Result<Option<String>> {
        let mut response = self.get(path).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let request = self.http.put(format!("{}/latest/api/token", self.url));
            let request = request.header("X-aws-ec2-metadata-token-ttl-seconds", 3600);
            let token = request.send().await?.error_for_status()?.text().await?;
            *self.token.lock() = token;
            response = self.get(path).await?;
        }
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            _ => Ok(Some(response.error_for_status()?.text().await?)),
        }
    }

    async fn get(&self, path: &str) -> reqwest::Result<Response> {
        let token = self.token.lock().clone();
        self.http
            .get(format!("{}/latest/meta-data/{path}", self.url))
            .header("X-aws-ec2-metadata-token", token)
            .send()
            .await
    }
}
