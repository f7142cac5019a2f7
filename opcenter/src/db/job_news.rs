//! What a transaction adds to a job's tally and timeline. All of the job's tasks need that one row, so it is written once.

use afloat_model::{Time, event::NewEvent, ids::JobId, job::Tally};
use serde_json::json;
use sqlx::{PgConnection, Result, types::Json};

use crate::wakeups::{ADMISSION, CHANNEL, notify};

#[derive(Default)]
pub struct JobNews<'a> {
    /// If it has changed.
    pub tally: Option<Tally>,
    /// Each with its task.
    pub events: Vec<(Option<u32>, &'a NewEvent)>,
    /// Whom to wake.
    pub topics: Vec<&'a str>,
}

impl JobNews<'_> {
    pub async fn change_tally<T>(
        &mut self,
        db: &mut PgConnection,
        job: &JobId,
        change: impl FnOnce(&mut Tally) -> T,
    ) -> Result<T> {
        let query = sqlx::query_scalar("select tally from job_status where job_id = $1 for no key update");
        let Json::<Tally>(before) = query.bind(job.as_str()).fetch_one(db).await?;
        let mut tally = before.clone();
        let result = change(&mut tally);
        let frees_a_turn = tally.admitted < before.admitted || tally.ended_at != before.ended_at;
        if frees_a_turn || tally.waiting > before.waiting || tally.intent != before.intent {
            self.topics.push(ADMISSION);
        }
        self.tally = (tally != before).then_some(tally);
        Ok(result)
    }

    /// Events need a time.
    pub async fn save(self, db: &mut PgConnection, job: &JobId, at: Option<Time>) -> Result<()> {
        if self.tally.is_none() && self.events.is_empty() {
            return if self.topics.is_empty() { Ok(()) } else { notify(db, &self.topics).await };
        }
        let row = |(task, event): &(Option<u32>, &NewEvent)| {
            let NewEvent { kind, message, host_id, actor, data } = event;
            let (severity, kind) = (kind.severity(), kind.as_str());
            json!({"kind": kind, "severity": severity, "message": message, "task": task, "host_id": host_id, "actor": actor, "data": data})
        };
        // With a new state there is a new tally, whose row is locked by now, and so before the job's.
        let query = sqlx::query(
            "with status as (
                 update job_status set tally = coalesce((select $2::jsonb), tally), last_event = last_event + jsonb_array_length($4)
                 where job_id = $1 returning last_event - jsonb_array_length($4) as before
             ), shown as (
                 update job set state = $3 where id = $1 and state <> (select $3)
             ), told as (
                 insert into event select $1, before + place, $5, new ->> 'kind', new ->> 'severity', new ->> 'message',
                     (new ->> 'task')::int, new ->> 'host_id', new ->> 'actor', new -> 'data'
                 from status, jsonb_array_elements($4) with ordinality as events (new, place)
             )
             select pg_notify($6, topic) from jsonb_array_elements_text($7) as topic",
        );
        let (state, events) = (self.tally.as_ref().map(|it| it.state().to_string()), self.events.iter().map(row));
        let query = query.bind(job.as_str()).bind(self.tally.as_ref().map(Json)).bind(state);
        let query = query.bind(Json(events.collect::<Vec<_>>())).bind(at);
        query.bind(CHANNEL).bind(Json(&self.topics)).execute(db).await.map(drop)
    }
}
