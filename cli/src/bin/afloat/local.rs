//! `afloat local`: steers the local cloud.

use afloat_cli::print::{self, moment, or_dash, table};
use afloat_client::Client;
use afloat_model::{
    ids::JobId,
    local::{LocalInstance, LocalResources, LocalVolume, Rebalance, Reclaim},
};
use anyhow::Result;
use serde_json::Value;

use crate::args::LocalCommand;

pub async fn run(client: &Client, command: LocalCommand) -> Result<()> {
    match command {
        LocalCommand::Reclaim { job, task, notice, again_while_restoring, again_notice, format } => {
            let host = client
                .reclaim(&Reclaim { job_id: JobId(job.id), task, notice, again_while_restoring, again_notice })
                .await?;
            print::either(format, &host, || format!("Host {} is being reclaimed.", host.id))
        }
        LocalCommand::Rebalance { job, task, format } => {
            let host = client.rebalance(&Rebalance { job_id: JobId(job.id), task }).await?;
            print::either(format, &host, || format!("Host {} has a rebalance recommendation.", host.id))
        }
        LocalCommand::Resources { format } => {
            let resources = client.local_resources().await?;
            print::either(format, &resources, || tables(&resources))
        }
        LocalCommand::Settings { changes, format } => {
            let typed = |(name, text): (String, String)| {
                let text = text.to_lowercase();
                let value = if text == "off" { Value::Null } else { text.parse().unwrap_or(Value::String(text)) };
                (name.to_lowercase().replace('-', "_"), value)
            };
            let settings =
                serde_json::json!(client.change_local_settings(&changes.into_iter().map(typed).collect()).await?);
            let row = |(name, value): (&String, &Value)| match value {
                Value::Null => [name.clone(), "off".into()],
                Value::String(text) => [name.clone(), text.clone()],
                other => [name.clone(), other.to_string()],
            };
            print::either(format, &settings, || table(None, settings.as_object().into_iter().flatten().map(row)))
        }
    }
}

fn tables(resources: &LocalResources) -> String {
    let instance = |it: &LocalInstance| {
        [
            it.id.clone(),
            it.state.clone(),
            it.pool.to_string(),
            it.host_id.to_string(),
            or_dash(it.reclaim_at.map(moment)),
        ]
    };
    let volume =
        |it: &LocalVolume| [it.id.clone(), it.zone.clone(), it.size.to_string(), or_dash(it.attached_to.as_ref())];
    let instances =
        table(Some(["INSTANCE", "STATE", "POOL", "HOST", "RECLAIM AT"]), resources.instances.iter().map(instance));
    let volumes = table(Some(["VOLUME", "ZONE", "SIZE", "ATTACHED TO"]), resources.volumes.iter().map(volume));
    format!("{instances}\n\n{volumes}")
}
