//! One step for a host or a volume: commit the intent, call the cloud, commit the outcome.

use std::time::Duration;

use afloat_cloud::{CloudError, LaunchRequest, Progress, VolumeRequest};
use afloat_model::{
    host::{EndCause, Host, HostCall, HostOutcome},
    ids::{HostId, VolumeId},
    policy::Clock,
    volume::{Volume, VolumeCall, VolumeOutcome},
};
use anyhow::Result;

use crate::{
    app::App,
    db,
    transitions::{change_host, change_volume},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// No answer is neither success nor failure.
pub async fn bounded<T>(call: impl Future<Output = afloat_cloud::Result<T>>) -> afloat_cloud::Result<T> {
    let unanswered = |_| Err(CloudError::Unknown(format!("the cloud did not answer within {CALL_TIMEOUT:?}")));
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(unanswered)
}

fn settle<T, O>(progress: Progress<T>, pending: O, done: impl FnOnce(T) -> O) -> O {
    match progress {
        Progress::Pending => pending,
        Progress::Done(value) => done(value),
    }
}

pub async fn host(app: &App, id: &HostId) -> Result<Duration> {
    let policy = &app.config.policy;
    let plan = |host: &mut Host, clock: Clock| match host.plan(clock, policy) {
        Some(call) => (Some((call, host.clone())), Some(clock.now)),
        None => (None, host.deadline(clock, policy)),
    };
    let Some((call, host)) = change_host(app, id, plan).await? else { return Ok(Duration::ZERO) };
    let outcome = match call {
        HostCall::Launch => launch(app, host).await?,
        HostCall::Terminate { instance_id } => match bounded(app.provider.terminate(&instance_id)).await {
            Ok(progress) => settle(progress, HostOutcome::Pending, HostOutcome::Ended),
            Err(error) => HostOutcome::Unknown(error.to_string()),
        },
    };
    let pause = match outcome {
        HostOutcome::Pending => app.provider.pace().poll,
        HostOutcome::Unknown(_) => app.provider.pace().retry,
        _ => Duration::ZERO,
    };
    change_host(app, id, |host, clock| (host.apply(outcome, clock.now), Some(clock.now))).await?;
    Ok(pause)
}

async fn launch(app: &App, host: Host) -> Result<HostOutcome> {
    // The token is erased only after the agent has registered, and that has recorded the instance.
    let Some(join_token) = db::hosts::join_token(&app.pool, &host.id).await? else { return Ok(HostOutcome::Pending) };
    let request = LaunchRequest { host_id: host.id, task_id: host.rented_for, pool: host.offering.pool, join_token };
    Ok(match bounded(app.provider.launch(&request)).await {
        Ok(instance_id) => HostOutcome::Launched { instance_id },
        Err(CloudError::Unavailable(cause)) => {
            let seconds = app.config.policy.capacity_cooldown.0.as_secs_f64();
            db::cooldowns::begin(&app.pool, &request.pool, seconds, &cause).await?;
            HostOutcome::Ended(EndCause::Unavailable(cause))
        }
        Err(CloudError::Refused(cause)) => HostOutcome::Ended(EndCause::Refused(cause)),
        Err(CloudError::Unknown(cause)) => HostOutcome::Unknown(cause),
    })
}

pub async fn volume(app: &App, id: &VolumeId) -> Result<Duration> {
    let plan = |volume: &mut Volume, clock: Clock| match volume.plan(clock, &app.config.policy) {
        Some(call) => (Some((call, volume.clone())), Some(clock.now)),
        None => (None, None),
    };
    let Some((call, volume)) = change_volume(app, id, plan).await? else { return Ok(Duration::ZERO) };
    let outcome = bounded(call_for_volume(app, call, volume)).await.unwrap_or_else(|error| match error {
        CloudError::Unavailable(cause) | CloudError::Refused(cause) => VolumeOutcome::Refused(cause),
        CloudError::Unknown(cause) => VolumeOutcome::Unknown(cause),
    });
    let pause = match outcome {
        VolumeOutcome::Pending => app.provider.pace().poll,
        VolumeOutcome::Refused(_) | VolumeOutcome::Unknown(_) => app.provider.pace().retry,
        _ => Duration::ZERO,
    };
    change_volume(app, id, |volume, clock| (volume.apply(outcome, clock.now), Some(clock.now))).await?;
    Ok(pause)
}

async fn call_for_volume(app: &App, call: VolumeCall, volume: Volume) -> afloat_cloud::Result<VolumeOutcome> {
    let (cloud, pending) = (&app.provider, VolumeOutcome::Pending);
    let cloud_id = volume.cloud_id.unwrap_or_default();
    Ok(match call {
        VolumeCall::Create => {
            let request = VolumeRequest { volume_id: volume.id, zone: volume.zone, size: volume.size };
            VolumeOutcome::Created { cloud_id: cloud.create_volume(&request).await? }
        }
        VolumeCall::Attach(to) => settle(cloud.attach(&cloud_id, &to.instance_id).await?, pending, |device| {
            VolumeOutcome::Attached { to, device }
        }),
        VolumeCall::Detach { from, force } => {
            settle(cloud.detach(&cloud_id, &from.instance_id, force).await?, pending, |()| VolumeOutcome::Detached {
                from,
            })
        }
        VolumeCall::Delete => settle(cloud.delete_volume(&cloud_id).await?, pending, |()| VolumeOutcome::Deleted),
    })
}
