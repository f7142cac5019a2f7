//! What jobs cost, beside what undisturbed on-demand runs would have cost.
//!
//! Everything is a [`Charge`]: a rate over a stretch of time. So any period's cost is a sum of clipped stretches.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Time,
    host::Host,
    lenient::words,
    placement::StoragePrices,
    task::{Attempt, Task},
    units::{GIB, Size},
    volume::{Volume, VolumePhase},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChargeKind {
    Instance,
    Storage,
    /// Not paid: time that an undisturbed on-demand run would have taken too.
    Baseline,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Charge {
    /// Names it within its job. A later charge with the same key replaces it.
    pub key: String,
    pub kind: ChargeKind,
    /// Instances or GiB. Work that is lost takes its time back with -1.
    pub quantity: f64,
    /// None if the cloud has not told the price.
    pub usd_per_hour: Option<f64>,
    pub began_at: Time,
    pub ended_at: Option<Time>,
}

fn gib(size: Size) -> f64 {
    size.0 as f64 / GIB as f64
}

/// A host that was rented for one job is all that job's.
pub fn of_host(host: &Host) -> Vec<Charge> {
    host.launched_at
        .map_or(Vec::new(), |since| of_share(host, host.id.as_str(), 1.0, since, host.end.as_ref().map(|end| end.at)))
}

/// A task in a pool pays for its share of a host, for as long as it is there.
pub fn of_share(host: &Host, key: &str, share: f64, began_at: Time, ended_at: Option<Time>) -> Vec<Charge> {
    let charge = |part: &str, kind, quantity: f64, usd_per_hour: Option<f64>| Charge {
        key: format!("{key}/{part}"),
        kind,
        quantity: quantity * share,
        usd_per_hour: usd_per_hour.map(|usd| usd * share),
        began_at,
        ended_at,
    };
    vec![
        charge("instance", ChargeKind::Instance, 1.0, host.usd_per_hour()),
        charge("disk", ChargeKind::Storage, gib(host.order.disk), Some(host.disk_usd_per_hour)),
    ]
}

/// While it is a snapshot it is charged as a volume, which is a little too much.
pub fn of_volume(volume: &Volume) -> Option<Charge> {
    Some(Charge {
        key: volume.id.to_string(),
        kind: ChargeKind::Storage,
        quantity: gib(volume.size),
        usd_per_hour: Some(volume.usd_per_hour),
        began_at: volume.first_created_at?,
        ended_at: (volume.phase == VolumePhase::Deleted).then_some(volume.since),
    })
}

/// The task's part of an `s3` or `shared` store, taken to be as large as its newest checkpoint.
pub fn of_store(task: &Task, prices: &StoragePrices) -> Option<Charge> {
    let (began_at, size) = task.stored?;
    Some(Charge {
        key: format!("{}/store/{}", task.index, began_at.timestamp_micros()),
        kind: ChargeKind::Storage,
        quantity: gib(size),
        usd_per_hour: Some(prices.objects_usd_per_hour(size)),
        began_at,
        ended_at: task.ended_at,
    })
}

pub fn baseline(task: &Task, key: &str, began_at: Time, ended_at: Option<Time>) -> Charge {
    let (key, usd_per_hour) = (format!("{}/{key}", task.index), task.baseline_usd_per_hour);
    Charge { key, kind: ChargeKind::Baseline, quantity: 1.0, usd_per_hour, began_at, ended_at }
}

pub fn of_attempt(task: &Task, attempt: &Attempt) -> Option<Charge> {
    Some(baseline(task, &format!("run/{}", attempt.generation), attempt.running_at?, attempt.ran_until))
}

impl Charge {
    pub fn reversed(self) -> Self {
        Self { quantity: -self.quantity, usd_per_hour: self.usd_per_hour.map(|rate| -rate), ..self }
    }
}

/// From list prices at launch. It is an estimate, and not the cloud's bill.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cost {
    pub instance_seconds: f64,
    pub instance_usd: f64,
    /// Instances' disks, checkpoint volumes and checkpoints in a store.
    pub storage_gib_hours: f64,
    pub storage_usd: f64,
    pub total_usd: f64,
    /// What an undisturbed run would have taken: one boot, and the running time without the work that was done twice.
    pub undisturbed_seconds: f64,
    /// That time at the on-demand price. Null if every job is unpriced.
    pub on_demand_usd: Option<f64>,
    /// `on_demand_usd` less what the same jobs cost, and so net of lost work, floats and storage. It can be negative.
    pub saved_usd: Option<f64>,
    /// Jobs for which the cloud had not told a price. They are left out of the last two, and may count too little in the rest.
    pub unpriced_jobs: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    #[default]
    Job,
    User,
    /// A job counts under each of its tags, and under "" if it has none.
    Tag,
    /// In UTC.
    Day,
}

words!(Grouping, "a grouping", Job = "job", User = "user", Tag = "tag", Day = "day");

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct CostQuery {
    pub by: Grouping,
    /// Count only time from here on.
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Time>,
    /// Count only time before this.
    #[param(value_type = Option<String>, format = DateTime)]
    pub until: Option<Time>,
    pub job: Option<String>,
    pub user: Option<String>,
    pub tag: Option<String>,
    /// From 1 to 1000; 100 by default. CSV has all rows.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CostRow {
    /// A job's id, a user, a tag or a date.
    pub key: String,
    /// The job's name, when grouped by job.
    pub name: Option<String>,
    pub jobs: u64,
    pub cost: Cost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CostReport {
    /// Of all pages, with each job once.
    pub total: Cost,
    /// The dearest first; days in order.
    pub items: Vec<CostRow>,
    /// Pass this as `cursor` for the next page. Null on the last.
    pub next: Option<String>,
}
