//! The loops that bring the cloud in line with the database. Recovery after a crash is the same loops running again.

mod calls;
mod sweep;

use std::{sync::Arc, time::Duration};

use afloat_model::{
    ids::{HostId, TaskId, VolumeId},
    task::Input,
};
use anyhow::Result;
use tokio::{task::JoinSet, time::sleep};
use tracing::warn;

use crate::{
    app::App,
    db::{
        self,
        work::{self, LEASE, Table},
    },
    stores, transitions,
};

/// Rows of one table in progress at once. One call that never returns then holds up no other.
const CONCURRENCY: usize = 64;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
const HORIZON: Duration = Duration::from_secs(2);

pub fn start(app: &Arc<App>) -> JoinSet<()> {
    let mut loops = JoinSet::new();
    for table in [Table::Task, Table::Host, Table::Volume, Table::StorePurge] {
        loops.spawn(dispatch(app.clone(), table));
    }
    let second = Duration::from_secs(1);
    loops.spawn(every(second, app, "mark the service awake", |app| async move {
        Ok(db::deployment::mark_awake(&app.pool).await?)
    }));
    loops.spawn(every(app.provider.pace().sweep, app, "sweep instances", sweep::instances));
    loops.spawn(every(app.provider.pace().sweep * 4, app, "sweep volumes", sweep::volumes));
    loops.spawn(every(second * 300, app, "refresh prices", |app| async move { app.refresh_offerings().await }));
    loops.spawn(every(second * 600, app, "forget refused launches", |app| async move {
        Ok(db::hosts::forget_never_launched(&app.pool).await?)
    }));
    loops.spawn(every(second, app, "restart the local cloud", |app| async move {
        match &app.local_cloud {
            Some(cloud) if !cloud.is_running().await => cloud.start().await,
            _ => Ok(()),
        }
    }));
    let app = app.clone();
    loops.spawn(async move { app.wakeups.relay(&app.pool).await });
    loops
}

fn every<F: Future<Output = Result<()>>, W: Fn(Arc<App>) -> F>(
    period: Duration,
    app: &Arc<App>,
    what: &'static str,
    work: W,
) -> impl Future<Output = ()> + use<F, W> {
    let app = app.clone();
    async move {
        loop {
            if let Err(error) = work(app.clone()).await {
                warn!("cannot {what}: {error:#}");
            }
            sleep(period).await;
        }
    }
}

async fn dispatch(app: Arc<App>, table: Table) {
    let mut due = app.wakeups.subscribe(table.name());
    let mut running = JoinSet::new();
    loop {
        let claim = async {
            for id in work::claim(&app.pool, table, CONCURRENCY - running.len()).await? {
                running.spawn(work_on(app.clone(), table, id));
            }
            work::next_due(&app.pool, table, HORIZON).await
        };
        let idle = claim.await.unwrap_or_else(|error| {
            warn!("cannot claim {} rows: {error}", table.name());
            PAUSE_AFTER_ERROR
        });
        // A due row that could not be claimed is locked for a moment.
        let idle = if running.len() == CONCURRENCY { HORIZON } else { idle.max(Duration::from_millis(5)) };
        tokio::select! {
            () = sleep(idle) => {}
            () = due.wait() => {}
            Some(_) = running.join_next() => {}
        }
        while running.try_join_next().is_some() {}
    }
}

async fn work_on(app: Arc<App>, table: Table, id: String) {
    let work = reconcile(&app, table, id.clone());
    tokio::pin!(work);
    let result = loop {
        let renewal = async {
            sleep(LEASE / 3).await;
            work::hold(&app.pool, table, &id, LEASE).await
        };
        tokio::select! {
            result = &mut work => break result,
            _ = renewal => {}
        }
    };
    let pause = result.unwrap_or_else(|error| {
        warn!("cannot reconcile {} {id}: {error:#}", table.name());
        PAUSE_AFTER_ERROR
    });
    // If this fails, the lease runs out by itself.
    let _ = work::hold(&app.pool, table, &id, pause).await;
}

/// Returns for how long the row should be left alone, even if it is due.
async fn reconcile(app: &App, table: Table, id: String) -> Result<Duration> {
    match table {
        Table::Host => return calls::host(app, &HostId(id)).await,
        Table::Volume => return calls::volume(app, &VolumeId(id)).await,
        Table::Task => drop(transitions::step_task(app, &TaskId(id), Input::Tick).await?),
        Table::StorePurge => {
            let task = TaskId(id);
            stores::purge(db::tasks::store_of(&app.pool, &task).await?, task.clone()).await?;
            db::tasks::mark_purged(&app.pool, &task).await?;
        }
    }
    Ok(Duration::ZERO)
}
