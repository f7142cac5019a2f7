//! The cloud's process.

use std::{fs, path::Path, sync::Arc, time::Duration};

use afloat_cloud::CloudError;
use afloat_linux::{
    cgroup::KILL_LIMIT,
    files::{SocketFolder, remove_tree, try_lock},
    namespace::{isolate_mounts, mount_at},
};
use afloat_model::host::EndCause;
use anyhow::{Context, Result};
use axum::{Json, Router, extract::State, routing::post};
use nix::{
    mount::MsFlags,
    sys::statfs::{TMPFS_MAGIC, statfs},
};
use serde_json::Value;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    task::block_in_place,
};

use crate::{Layout, call::Call, cloud::Cloud, layout::API_SOCKET};

const CONSOLES_KEPT: usize = 500;

/// Runs until SIGTERM, and then cuts every instance's power. Call it before the process has started any thread.
pub fn serve(folder: &Path) -> Result<()> {
    let layout = Layout::create(folder)?;
    let _lock = try_lock(&layout.root.join("lock"))?.context("the local cloud is already running")?;
    isolate_mounts()?;
    // CRIU spends a good part of a second probing the kernel, and caches the result only on a tmpfs.
    if statfs("/run")?.filesystem_type() != TMPFS_MAGIC && !layout.root.starts_with("/run") {
        mount_at("tmpfs", Path::new("/run"), "tmpfs", MsFlags::empty(), "mode=755")?;
    }
    clear_leftovers(&layout)?;

    let cloud = Arc::new(Cloud::start(layout)?);
    let served = tokio::runtime::Runtime::new()?.block_on(run(cloud.clone()));
    cloud.router.stop()?;
    cloud.layout.cgroup.remove()?;
    served
}

/// To the instances of an earlier process, its end was a power cut.
fn clear_leftovers(layout: &Layout) -> Result<()> {
    layout.cgroup.kill(KILL_LIMIT)?;
    layout.cgroup.remove()?;
    remove_tree(&layout.instances())?;
    fs::create_dir(layout.instances())?;

    let mut consoles: Vec<_> = fs::read_dir(layout.logs())?.flatten().collect();
    consoles.sort_by_cached_key(|entry| std::cmp::Reverse(entry.metadata().and_then(|it| it.modified()).ok()));
    Ok(consoles.iter().skip(CONSOLES_KEPT).try_for_each(|entry| fs::remove_file(entry.path()))?)
}

async fn run(cloud: Arc<Cloud>) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let folder = SocketFolder::open(&cloud.layout.root)?;
    let listener = UnixListener::bind(folder.vacate(API_SOCKET)?)?;
    let routes = Router::new().route("/", post(call)).with_state(cloud.clone());
    tokio::select! {
        served = axum::serve(listener, routes) => served?,
        _ = terminate.recv() => {}
    }

    cloud.close();
    let instances = cloud.live_instances();
    instances.iter().for_each(|instance| instance.end_in(Duration::ZERO, EndCause::Terminated));
    for instance in instances {
        instance.status.subscribe().wait_for(|status| status.ended_at.is_some()).await?;
    }
    folder.vacate(API_SOCKET)?;
    Ok(())
}

async fn call(State(cloud): State<Arc<Cloud>>, Json(call): Json<Call>) -> Json<Result<Value, CloudError>> {
    let delay = if call.changes_resources() { cloud.settings().reply_delay.0 } else { Duration::ZERO };
    let answer = block_in_place(|| cloud.answer(call));
    tokio::time::sleep(delay).await;
    Json(answer.map_err(|error| error.downcast().unwrap_or_else(|other| CloudError::Unknown(format!("{other:#}")))))
}
