//! Finds rows without resources, and resources without rows.
//!
//! Rows are read both before and after the listing. A row that had its resource before, and is not listed, has lost it;
//! a listed resource with no row after has none, since a row is always committed first. A failed listing ends the sweep.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use afloat_model::{
    host::{EndCause, HostOutcome},
    ids::HostId,
    volume::VolumeOutcome,
};
use anyhow::Result;
use tracing::warn;

use super::calls::bounded;
use crate::{
    app::App,
    db,
    transitions::{change_host, change_volume},
};

/// `row` is the cloud's id as the resource's row has it. A row without one may be just about to record this.
fn is_stray(row: Option<&Option<String>>, id: &str) -> bool {
    row.is_none_or(|recorded| recorded.as_ref().is_some_and(|recorded| recorded != id))
}

/// Returns how many there are.
pub async fn instances(app: Arc<App>) -> Result<u32> {
    let visible_before = db::deployment::clock(&app.pool).await?.now - app.provider.pace().visibility;
    let before = db::hosts::rented(&app.pool).await?;
    let listing = bounded(&app, "list_instances", app.provider.instances()).await?;
    let listed: HashMap<&str, _> = listing.iter().map(|instance| (instance.id.as_str(), instance)).collect();

    for host in &before {
        let Some(instance_id) = &host.instance_id else { continue };
        let ended = match listed.get(instance_id.as_str()) {
            Some(instance) => instance.ended.clone(),
            None => host.launched_at.is_some_and(|at| at <= visible_before).then_some(EndCause::Vanished),
        };
        if let Some(cause) = ended {
            change_host(&app, &HostId(host.id.clone()), |host, clock| {
                (host.apply(HostOutcome::Ended(cause), clock.now), None)
            })
            .await?;
        }
    }

    let known: HashSet<_> = before.iter().filter_map(|host| host.instance_id.as_ref()).collect();
    let suspects: Vec<_> = listing.iter().filter(|it| it.ended.is_none() && !known.contains(&it.id)).collect();
    let rows = if suspects.is_empty() { Vec::new() } else { db::hosts::rented(&app.pool).await? };
    let after: HashMap<_, _> = rows.into_iter().map(|host| (host.id, host.instance_id)).collect();
    for instance in suspects {
        if is_stray(after.get(instance.host_id.as_str()), &instance.id) {
            let terminated = bounded(&app, "terminate", app.provider.terminate(&instance.id)).await;
            if !matches!(terminated, Ok(afloat_cloud::Progress::Done(_))) {
                warn!("terminating instance {}, which belongs to no host: {terminated:?}", instance.id);
            }
        }
    }
    Ok(before.len() as u32)
}

pub async fn volumes(app: Arc<App>) -> Result<()> {
    let visible_before = db::deployment::clock(&app.pool).await?.now - app.provider.pace().visibility;
    let before = db::volumes::present(&app.pool).await?;
    let listing = bounded(&app, "list_volumes", app.provider.volumes()).await?;
    let listed: HashMap<&str, _> = listing.iter().map(|volume| (volume.id.as_str(), volume)).collect();

    for volume in before.iter().filter(|volume| volume.created_at.is_some_and(|at| at <= visible_before)) {
        if let Some(cloud_id) = volume.cloud_id.clone().filter(|id| !listed.contains_key(id.as_str())) {
            let gone = VolumeOutcome::Deleted { cloud_id };
            change_volume(&app, &volume.id, |volume, clock| (volume.apply(gone, clock.now), Some(clock.now))).await?;
        }
    }

    let after: HashMap<_, _> =
        db::volumes::present(&app.pool).await?.into_iter().map(|row| (row.id, row.cloud_id)).collect();
    for volume in &listing {
        if is_stray(after.get(&volume.volume_id), &volume.id)
            && let Err(error) = bounded(&app, "delete_volume", app.provider.delete_volume(&volume.id)).await
        {
            warn!("cannot delete volume {}, which belongs to no task: {error}", volume.id);
        }
    }
    Ok(())
}

pub async fn snapshots(app: Arc<App>) -> Result<()> {
    let listing = bounded(&app, "list_snapshots", app.provider.snapshots()).await?;
    let after = db::volumes::present(&app.pool).await?;
    for snapshot in &listing {
        if !after.iter().any(|volume| volume.id == snapshot.volume_id && volume.needs_snapshot(&snapshot.id))
            && let Err(error) = bounded(&app, "delete_snapshot", app.provider.delete_snapshot(&snapshot.id)).await
        {
            warn!("cannot delete snapshot {}, which no task needs: {error}", snapshot.id);
        }
    }
    Ok(())
}
