//! The loops that bring the cloud in line with the database. Recovery after a crash is the same loops running again.

mod admit;
mod budgets;
mod calls;
mod notices;
mod resize;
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
        work::{self, HORIZON, LEASE, Table},
    },
    transitions,
};

/// Rows of one table in progress at once. One cloud call that never returns then holds up no other.
fn concurrency(table: Table) -> usize {
    match table {
        Table::Host | Table::Volume => 64,
        Table::StorePurge => 8,
        // These only use the database, and more would only wait for one another. They do not queue behind requests.
        Table::Task | Table::HostNews => 4,
    }
}

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
/// Keeps the sweep to a small share of the time, however large the fleet.
const SWEEP_PAUSE_PER_HOST: Duration = Duration::from_millis(2);
const PRICE_LIFE: Duration = Duration::from_secs(300);

/// Each loop ends once the service stops, and its rows in progress are done.
pub fn start(app: &Arc<App>) -> JoinSet<()> {
    let mut loops = JoinSet::new();
    for table in Table::ALL {
        loops.spawn(dispatch(app.clone(), table));
    }
    let second = Duration::from_secs(1);
    loops.spawn(every(second, app, "mark the service awake", |app| async move {
        Ok(db::deployment::mark_awake(&app.pool).await?)
    }));
    loops.spawn(every(second, app, "admit tasks", admit::keep_admitting));
    loops.spawn(every(second / 2, app, "resize pools", resize::resize));
    let period = app.provider.pace().sweep;
    // A burst of notices brings the sweep forward, and never to more than ten times its pace.
    loops.spawn(every(period / 10, app, "sweep instances", move |app| async move {
        let swept = sweep::instances(app.clone()).await;
        let pause = (period * 9 / 10).max(SWEEP_PAUSE_PER_HOST * *swept.as_ref().unwrap_or(&0));
        let _ = tokio::time::timeout(pause, app.sweep_now.notified()).await;
        swept.map(drop)
    }));
    loops.spawn(every(period, app, "enforce budgets", budgets::enforce));
    loops.spawn(every(period * 4, app, "sweep volumes", sweep::volumes));
    loops.spawn(every(period * 4, app, "sweep snapshots", sweep::snapshots));
    loops.spawn(every(app.provider.pace().retry, app, "receive notices", notices::receive));
    loops.spawn(every(Duration::ZERO, app, "refresh prices", |app| async move {
        sleep(PRICE_LIFE).await;
        app.refresh_catalog().await
    }));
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
    loops.spawn(async move {
        app.stopping.run_until_cancelled(app.wakeups.relay(&app.pool)).await;
    });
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
        let repeat = async {
            loop {
                if let Err(error) = work(app.clone()).await {
                    warn!("cannot {what}: {error:#}");
                }
                sleep(period).await;
            }
        };
        app.stopping.run_until_cancelled(repeat).await;
    }
}

async fn dispatch(app: Arc<App>, table: Table) {
    let mut due = app.wakeups.subscribe(table.name());
    let mut running = JoinSet::new();
    while !app.stopping.is_cancelled() {
        let claim = async {
            let (ids, idle) = match concurrency(table) - running.len() {
                0 => (Vec::new(), HORIZON),
                room => work::claim(&app.pool, table, room).await?,
            };
            ids.into_iter().for_each(|id| drop(running.spawn(work_on(app.clone(), table, id))));
            Ok::<_, sqlx::Error>(idle)
        };
        let idle = claim.await.unwrap_or_else(|error| {
            warn!("cannot claim {} rows: {error}", table.name());
            PAUSE_AFTER_ERROR
        });
        // A due row that could not be claimed is locked for a moment.
        let idle = idle.max(Duration::from_millis(5));
        tokio::select! {
            _ = due.wait(idle) => {}
            () = app.stopping.cancelled() => {}
            Some(_) = running.join_next() => {}
        }
        while running.try_join_next().is_some() {}
    }
    while running.join_next().await.is_some() {}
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
            // A task is locked while it is worked on, and a renewal would only land after the work.
            _ = renewal, if !matches!(table, Table::Task) => {}
        }
    };
    let pause = result.unwrap_or_else(|error| {
        warn!("cannot reconcile {} {id}: {error:#}", table.name());
        PAUSE_AFTER_ERROR
    });
    // The work on these ends by giving up the claim, or by deleting the row.
    if !(pause.is_zero() && matches!(table, Table::Task | Table::StorePurge)) {
        // If this fails, the lease runs out by itself.
        let _ = work::hold(&app.pool, table, &id, pause).await;
    }
}

/// Returns for how long the row should be left alone, even if it is due.
async fn reconcile(app: &App, table: Table, id: String) -> Result<Duration> {
    match table {
        Table::Host => return calls::host(app, &HostId(id)).await,
        Table::HostNews => transitions::tell_tasks(app, &HostId(id)).await?,
        Table::Volume => return calls::volume(app, &VolumeId(id)).await,
        Table::Task => drop(transitions::step_task_now(app, &TaskId(id), Input::Tick).await?),
        Table::StorePurge => {
            let task = TaskId(id);
            if let Some(location) = db::tasks::store_of(&app.pool, &task).await? {
                app.stores.purge(location, task.clone()).await?;
            }
            db::tasks::mark_purged(&app.pool, &task).await?;
        }
    }
    Ok(Duration::ZERO)
}
