//! Pools, and cordoning their hosts.

use std::time::Duration;

use afloat_cli::{
    print::{self, table},
    requests::collect,
};
use afloat_client::Client;
use afloat_model::{
    api::{CordonRequest, HostQuery, PageQuery},
    hook::Hooks,
    pool::{HostPool, PoolSpec},
};
use anyhow::Result;

use crate::{
    args::{CordonOptions, Format, HostCommand, PoolCommand, PoolOptions},
    cost::usd,
    submit,
};

fn print_pools(pools: &[HostPool]) -> String {
    let row = |pool: &HostPool| {
        let spec = &pool.spec;
        let hooks = [("prolog", &spec.hooks.prolog), ("epilog", &spec.hooks.epilog)]
            .into_iter()
            .filter(|(_, script)| script.is_some());
        [
            pool.name.clone(),
            format!("{} ({} to {})", pool.instances, spec.min_size, spec.max_size),
            match spec.gpus {
                0 => format!("{} CPUs, {}", spec.cpus, spec.memory),
                gpus => format!(
                    "{} CPUs, {}, {}",
                    spec.cpus,
                    spec.memory,
                    afloat_model::gpu::describe(gpus, spec.gpu_model.as_deref())
                ),
            },
            spec.idle_timeout.to_string(),
            pool.joined.to_string(),
            spec.lease.to_string(),
            pool.tasks.to_string(),
            usd(pool.usd_per_hour),
            hooks.map(|(name, _)| name).collect::<Vec<_>>().join(", "),
        ]
    };
    table(
        Some(["NAME", "INSTANCES", "EACH", "IDLE FOR", "JOINED", "LEASE", "TASKS", "PER HOUR", "HOOKS"]),
        pools.iter().map(row),
    )
}

pub async fn manage(client: &Client, command: PoolCommand) -> Result<()> {
    match command {
        PoolCommand::List { format } => {
            let pools =
                collect(usize::MAX, async |limit, cursor| client.pools(&PageQuery { limit, cursor }).await).await?;
            print::either(format, &pools, || print_pools(&pools))
        }
        PoolCommand::Set(options) => set(client, *options).await,
        PoolCommand::Delete { name, format } => {
            let pool = client.delete_pool(&name).await?;
            print::either(format, &pool, || format!("Pool {} is deleted.", pool.name))
        }
        PoolCommand::Token { name, format } => {
            let token = client.join_token(&name).await?;
            print::either(format, &token, || token.secret.clone())
        }
    }
}

async fn set(client: &Client, options: PoolOptions) -> Result<()> {
    let old = match client.pool(&options.name).await {
        Err(error) if error.status() == Some(404) => PoolSpec::default(),
        found => found?.spec,
    };
    let spec = PoolSpec {
        gpus: options.gpus.unwrap_or(old.gpus),
        gpu_model: options.gpu_model.or(old.gpu_model.filter(|_| options.gpus != Some(0))),
        min_size: options.min_size.unwrap_or(old.min_size),
        max_size: options.max_size.unwrap_or(old.max_size.max(options.min_size.unwrap_or(0))),
        idle_timeout: options.idle_timeout.unwrap_or(old.idle_timeout),
        cpus: options.cpus.unwrap_or(old.cpus),
        memory: options.memory.unwrap_or(old.memory),
        disk: options.disk.unwrap_or(old.disk),
        architecture: options.architecture.or(old.architecture),
        market: options.market.unwrap_or(old.market),
        lease: options.lease.unwrap_or(old.lease),
        hooks: submit::hooks(options.hooks, if options.no_hooks { Hooks::default() } else { old.hooks })?,
    };
    let pool = client.save_pool(&options.name, &spec).await?;
    print::either(options.format, &pool, || print_pools(std::slice::from_ref(&pool)))
}

pub async fn steer_host(client: &Client, command: HostCommand) -> Result<()> {
    let cordon = |CordonOptions { id, reason, format }, drain| (id, Some(CordonRequest { drain, reason }), format);
    let ((id, request, format), wait): ((String, _, Format), _) = match command {
        HostCommand::Cordon(host) => (cordon(host, false), false),
        HostCommand::Drain { host, wait } => (cordon(host, true), wait),
        HostCommand::Uncordon { id, format } => ((id, None, format), false),
    };
    let mut host = client.cordon(&id, request.as_ref()).await?;
    while wait && host.tasks > 0 {
        tokio::time::sleep(Duration::from_millis(300)).await;
        let filter = HostQuery { pool: host.pool.clone(), ..HostQuery::default() };
        let hosts = collect(usize::MAX, async |limit, cursor| {
            client.hosts(&HostQuery { limit, cursor, ..filter.clone() }).await
        })
        .await?;
        host.tasks = hosts.iter().find(|other| other.id == host.id).map_or(0, |it| it.tasks);
    }
    let standing = if request.is_some() { "takes no new tasks" } else { "takes tasks" };
    print::either(format, &host, || format!("Host {} {standing}, and has {}.", host.id, host.tasks))
}
