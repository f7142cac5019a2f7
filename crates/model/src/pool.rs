//! Named pools of hosts, and when shared hosts are added and let go.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Time,
    document::section,
    hook::Hooks,
    host::{Host, HostState},
    ids::HostId,
    lenient::plain_value,
    placement::{Architecture, Market, Resources},
    spec::{Invalid, JobSpec, invalid, validate_gpus, within},
    units::{GIB, MIB, Size, Span, TIB},
};

/// Long enough for an array's next task to arrive, and short enough to be gone within five seconds.
const ARRAY_IDLE_TIMEOUT: Span = Span::seconds(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSpec {
    /// Instances that are kept even when idle. Joined machines count in neither size.
    #[serde(deserialize_with = "plain_value")]
    pub min_size: u32,
    /// Zero for a pool of joined machines only. An instance that is about to go does not count.
    #[serde(deserialize_with = "plain_value")]
    pub max_size: u32,
    pub idle_timeout: Span,
    /// What each instance gives to tasks.
    #[serde(deserialize_with = "plain_value")]
    pub cpus: f64,
    pub memory: Size,
    pub disk: Size,
    #[serde(deserialize_with = "plain_value")]
    pub gpus: u32,
    pub gpu_model: Option<String>,
    pub architecture: Option<Architecture>,
    pub market: Market,
    /// How long a joined machine runs its tasks without hearing from opcenter. A machine keeps the one it joined with.
    pub lease: Span,
    #[serde(deserialize_with = "section")]
    pub hooks: Hooks,
}

impl Default for PoolSpec {
    fn default() -> Self {
        Self {
            min_size: 0,
            max_size: 0,
            idle_timeout: Span::seconds(300),
            cpus: 4.0,
            memory: Size(4 * GIB),
            disk: Size(64 * GIB),
            gpus: 0,
            gpu_model: None,
            architecture: None,
            market: Market::Spot,
            lease: Span::seconds(120),
            hooks: Hooks::default(),
        }
    }
}

pub fn pool_name(typed: &str) -> Result<String, Invalid> {
    let name = typed.trim().to_ascii_lowercase();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let fits = is_plain && name.len() <= 40 && name.starts_with(|c: char| c.is_ascii_alphanumeric());
    fits.then_some(name).ok_or_else(|| {
        invalid("pool", "a name has 1 to 40 letters, digits, - and _, and begins with neither of those two")
    })
}

impl PoolSpec {
    pub fn validate(&self) -> Result<(), Invalid> {
        within("max_size", self.max_size, 0, 10_000)?;
        if self.min_size > self.max_size {
            return Err(invalid("min_size", format!("must not be more than max_size, which is {}", self.max_size)));
        }
        if self.market == Market::SpotFirst {
            return Err(invalid("market", "a pool is either spot or on-demand"));
        }
        within("cpus", self.cpus, 0.05, 1024.0)?;
        within("memory", self.memory, Size(16 * MIB), Size(32 * TIB))?;
        within("disk", self.disk, Size(GIB), Size(60 * TIB))?;
        within("lease", self.lease, Span::seconds(3), Span::seconds(86_400))?;
        validate_gpus(self.gpus, self.gpu_model.as_deref())?;
        self.hooks.validate()
    }

    pub fn host_size(&self) -> Resources {
        Resources { cpus: self.cpus, memory: self.memory, disk: self.disk, gpus: self.gpus }
    }

    /// A job that would need one of the pool's instances to itself.
    pub fn as_job(&self) -> JobSpec {
        JobSpec {
            cpus: self.cpus,
            memory: self.memory,
            gpus: self.gpus,
            gpu_model: self.gpu_model.clone(),
            architecture: self.architecture,
            market: self.market,
            ..JobSpec::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HostPool {
    pub name: String,
    pub spec: PoolSpec,
    pub instances: u32,
    pub joined: u32,
    pub tasks: u32,
    /// What its instances cost now, idle ones too.
    pub usd_per_hour: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JoinToken {
    /// Shown this once. It replaces the pool's last one; machines that have joined stay.
    pub secret: String,
}

/// A shared host that has no task, and since when.
#[derive(Clone, Debug)]
pub struct IdleHost {
    pub host: Host,
    pub since: Time,
}

/// Which of one pool's or one array's idle hosts to let go. `open` counts its instances that take tasks.
/// `pool` is None for an array, and for a pool that has been deleted.
pub fn surplus(pool: Option<&PoolSpec>, idle: &[IdleHost], mut open: u32, now: Time) -> Vec<HostId> {
    let (min_size, max_size, timeout) =
        pool.map_or((0, u32::MAX, ARRAY_IDLE_TIMEOUT), |it| (it.min_size, it.max_size, it.idle_timeout));
    let mut is_surplus = |IdleHost { host, since }: &IdleHost| match host {
        _ if host.state() >= HostState::Terminating => false,
        _ if host.joined.is_some() => pool.is_none(),
        // An operator who cordons a host may want to look at it.
        _ if pool.is_some()
            && host.cordon.as_ref().is_some_and(|cordon| cordon.is_hold())
            && host.reclaim_at.is_none() =>
        {
            false
        }
        _ if !host.takes_tasks()
            || pool.is_some_and(|pool| {
                pool.host_size() != host.capacity
                    || pool.market != host.order.market
                    || !host.offering.has_model_for(&pool.as_job())
                    || pool.architecture.is_some_and(|own| own != host.offering.architecture)
            }) =>
        {
            open -= u32::from(host.takes_tasks()).min(open);
            true
        }
        _ => {
            let goes = open > max_size || (open > min_size && *since + timeout <= now);
            open -= u32::from(goes);
            goes
        }
    };
    idle.iter().filter(|idle| is_surplus(idle)).map(|idle| idle.host.id.clone()).collect()
}
