//! Each job's sum of its tasks.

use afloat_model::{ids::JobId, job::Tally};
use sqlx::{PgConnection, Result, types::Json};

use super::job_news::JobNews;

pub async fn read(db: &mut PgConnection, job: &JobId) -> Result<Tally> {
    let query = sqlx::query_scalar("select tally from job_status where job_id = $1").bind(job.as_str());
    query.fetch_one(db).await.map(|tally: Json<Tally>| tally.0)
}

pub async fn change<T>(db: &mut PgConnection, job: &JobId, change: impl FnOnce(&mut Tally) -> T) -> Result<T> {
    let mut news = JobNews::default();
    let result = news.change_tally(db, job, change).await?;
    news.save(db, job, None).await.map(|()| result)
}
