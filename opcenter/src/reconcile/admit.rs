//! Gives waiting tasks their turn.

use std::{sync::Arc, time::Duration};

use afloat_model::{
    Time,
    admission::{self, Claimant, Ruling},
    event::{Kind, NewEvent},
    job::Tally,
    task::{JobState, Outcome},
};
use anyhow::Result;
use sqlx::PgConnection;

use crate::{
    app::App,
    db::{
        self,
        work::{HORIZON, Table},
    },
    transitions::publish,
    wakeups::{ADMISSION, notify},
};

pub async fn keep_admitting(app: Arc<App>) -> Result<()> {
    let mut changes = app.wakeups.subscribe(ADMISSION);
    loop {
        let started = std::time::Instant::now();
        let next = round(&app).await?;
        // When tasks end in quick succession, rounds must leave the database time for those that they admit.
        tokio::time::sleep(started.elapsed().max(Duration::from_millis(100)).min(next)).await;
        changes.wait(next.saturating_sub(started.elapsed())).await;
    }
}

/// Returns how soon the next is due, if nothing changes.
async fn round(app: &App) -> Result<Duration> {
    let mut tx = app.pool.begin().await?;
    db::admission::lock(&mut tx).await?;
    let mut jobs = db::admission::waiting(&mut tx).await?;
    if jobs.is_empty() {
        return Ok(HORIZON);
    }
    let waiting = jobs.len();
    jobs.extend(db::admission::others(&mut tx, &jobs).await?);
    let (limits, now) = (db::admission::limits(&mut tx).await?, db::deployment::clock(&mut *tx).await?.now);
    let rulings = admission::rule(&jobs, &limits, &app.config.policy, now);
    let mut news = Vec::new();
    for (job, ruling) in jobs.iter().zip(&rulings).take(waiting) {
        if ruling.admit > 0 || ruling.doom.is_some() || ruling.hold != job.tally.hold {
            news.push((&job.id, carry_out(&mut tx, job, ruling, now).await?));
        }
    }
    tx.commit().await?;
    news.iter().for_each(|(job, events)| publish(app, job, None, events));
    let soonest = rulings.iter().filter_map(|ruling| (ruling.due_at? - now).to_std().ok()).min();
    Ok(soonest.unwrap_or(HORIZON).min(HORIZON))
}

async fn carry_out(tx: &mut PgConnection, job: &Claimant, ruling: &Ruling, now: Time) -> Result<Vec<NewEvent>> {
    let mut events = Vec::new();
    if let Some(reason) = ruling.doom.clone() {
        let ended = db::admission::end_unstarted(tx, &job.id, true, JobState::Failed).await?;
        events.push(NewEvent::new(Kind::TaskFailed, &reason));
        let outcome = Outcome { state: JobState::Failed, exit_code: None, reason, at: now };
        events.extend(db::tallies::change(tx, &job.id, |tally| tally.end_unstarted(ended, outcome)).await?);
    } else {
        let admitted = db::admission::admit(tx, &job.id, ruling.admit).await?;
        let change = |tally: &mut Tally| {
            tally.hold = ruling.hold.clone();
            if admitted > 0 {
                tally.admit(admitted, now);
            }
        };
        db::tallies::change(tx, &job.id, change).await?;
        // Only at first: later holds come and go with every task that ends.
        let news = ruling.hold.as_ref().filter(|_| job.tally.last_admitted_at.is_none());
        events.extend(news.map(|hold| NewEvent::new(Kind::JobHeld, hold)));
    }
    db::events::append(tx, &job.id, None, &events, now).await?;
    notify(tx, &[job.id.as_str(), Table::Task.name()]).await?;
    Ok(events)
}
