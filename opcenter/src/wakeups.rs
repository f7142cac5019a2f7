//! Postgres notifications. They only shorten waits: every waiter also looks again by itself.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use sqlx::{PgConnection, PgPool, postgres::PgListener};
use tokio::sync::watch;
use tracing::warn;

pub const CHANNEL: &str = "afloat";
pub const ADMISSION: &str = "admission";

/// A topic is the id of a job or a host, the name of a table that has work due, or [`ADMISSION`].
pub async fn notify(db: &mut PgConnection, topics: &[&str]) -> sqlx::Result<()> {
    sqlx::query("select pg_notify($1, unnest($2))").bind(CHANNEL).bind(topics).execute(db).await.map(drop)
}

#[derive(Default)]
pub struct Wakeups(Mutex<HashMap<String, watch::Sender<()>>>);

pub struct Subscription<'a> {
    wakeups: &'a Wakeups,
    topic: String,
    changes: watch::Receiver<()>,
}

impl Wakeups {
    /// Subscribe before looking, or a change in between goes unnoticed until the next look.
    pub fn subscribe(&self, topic: &str) -> Subscription<'_> {
        let changes = self.0.lock().entry(topic.to_owned()).or_default().subscribe();
        Subscription { wakeups: self, topic: topic.to_owned(), changes }
    }

    pub async fn relay(&self, pool: &PgPool) {
        let listen = async || -> sqlx::Result<()> {
            let mut listener = PgListener::connect_with(pool).await?;
            listener.listen(CHANNEL).await?;
            // Whatever was said while nobody listened is lost.
            self.0.lock().values().for_each(|topic| topic.send_replace(()));
            while let Some(notification) = listener.try_recv().await? {
                self.0.lock().get(notification.payload()).inspect(|topic| topic.send_replace(()));
            }
            Ok(())
        };
        loop {
            listen().await.unwrap_or_else(|error| warn!("cannot listen for notifications: {error}"));
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

impl Subscription<'_> {
    /// Returns when it is worth looking again, and after `most` at the latest. False if that time is up.
    pub async fn wait(&mut self, most: Duration) -> bool {
        tokio::time::timeout(most, self.changes.changed()).await.is_ok()
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut topics = self.wakeups.0.lock();
        // Under the lock, so that of two that leave at once, one knows itself for the last.
        self.changes = watch::channel(()).1;
        if topics.get(&self.topic).is_some_and(|topic| topic.receiver_count() == 0) {
            topics.remove(&self.topic);
        }
    }
}
