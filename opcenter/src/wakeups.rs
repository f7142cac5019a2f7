//! Postgres notifications. They only shorten waits: every waiter also looks again by itself.

use std::{sync::Arc, time::Duration};

use sqlx::{PgConnection, PgPool, postgres::PgListener};
use tokio::sync::broadcast;
use tracing::warn;

const CHANNEL: &str = "afloat";
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// A topic is the id of a job or a host, or the name of a table that has work due.
pub async fn notify(db: &mut PgConnection, topic: &str) -> sqlx::Result<()> {
    sqlx::query("select pg_notify($1, $2)").bind(CHANNEL).bind(topic).execute(db).await.map(drop)
}

#[derive(Clone)]
pub struct Wakeups(broadcast::Sender<Arc<str>>);

pub struct Subscription {
    topic: String,
    notifications: broadcast::Receiver<Arc<str>>,
}

impl Wakeups {
    pub fn new() -> Self {
        Self(broadcast::channel(4096).0)
    }

    /// Subscribe before looking, or a change in between goes unnoticed until the next look.
    pub fn subscribe(&self, topic: &str) -> Subscription {
        Subscription { topic: topic.to_owned(), notifications: self.0.subscribe() }
    }

    pub async fn relay(&self, pool: &PgPool) {
        let listen = async || -> sqlx::Result<()> {
            let mut listener = PgListener::connect_with(pool).await?;
            listener.listen(CHANNEL).await?;
            loop {
                // Sending fails only when nobody waits.
                let _ = self.0.send(listener.recv().await?.payload().into());
            }
        };
        while let Err(error) = listen().await {
            warn!("cannot listen for notifications: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

impl Subscription {
    /// Returns when it is worth looking again.
    pub async fn wait(&mut self) {
        let notified = async { while self.notifications.recv().await.is_ok_and(|topic| *topic != self.topic) {} };
        let _ = tokio::time::timeout(LOOK_AGAIN, notified).await;
        self.notifications = self.notifications.resubscribe();
    }
}
