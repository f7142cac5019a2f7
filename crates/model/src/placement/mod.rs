//! Chooses the instances to ask the cloud for.

mod offering;

use std::collections::{BTreeSet, HashMap};

pub use offering::*;
use serde::{Deserialize, Serialize};

use crate::{
    Time,
    gpu::{self, Gpu},
    host::Host,
    ids::HostId,
    spec::{Invalid, JobSpec, StoreKind, invalid},
    units::{Size, Span},
};

/// Enough choice for a cloud to find a deep pool.
const MOST_TYPES: usize = 20;
/// When the cheap pools are empty, a job waits and does not take an instance this many times as dear.
const MOST_PRICE_RATIO: f64 = 4.0;

/// One reclaim may be chance, so it is worth only this much more to try elsewhere. Several say that a pool is being drained.
const PRICE_OF_CAUTION: f64 = 1.5;
const LOSSES_TO_SHUN: usize = 3;

/// A reason to stay away from a pool for a while.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cooldown {
    pub pool: Pool,
    pub market: Market,
    pub until: Time,
    pub cause: String,
}

/// The CPU that an instance of a type turned out to have. One type can have several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownCpu {
    pub instance_type: String,
    pub features: Vec<String>,
}

/// What can be had from the cloud.
#[derive(Clone, Copy, Debug)]
pub struct Supply<'a> {
    pub catalog: &'a Catalog,
    pub cooldowns: &'a [Cooldown],
    pub known_cpus: &'a [KnownCpu],
    /// How much warning it gives.
    pub notice: Span,
}

/// What a job that has run depends on, and so needs of its next host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Affinity {
    /// Where it has run.
    pub host_id: HostId,
    /// The job has the host's libraries mapped, and only the same image has the same ones.
    pub image: Option<String>,
    pub cpu_features: Vec<String>,
    pub gpu: Option<GpuAffinity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuAffinity {
    /// What the cloud calls it, and its memory by the cloud's account.
    pub sold_as: (Option<String>, Size),
    pub device: Gpu,
}

/// Why a host that has registered cannot run the job, or cannot take it over.
pub fn unfitness(host: &Host, spec: &JobSpec, affinity: Option<&Affinity>) -> Option<String> {
    let lacking = affinity.map(|needs| needs.lacking(&host.cpu_features).join(", ")).unwrap_or_default();
    if !lacking.is_empty() {
        return Some(format!("the CPU of {} lacks {lacking}, which the job may be using", host.offering.pool));
    }
    if host.gpus.len() < spec.gpus as usize {
        let found = gpu::describe(host.gpus.len() as u32, None);
        return Some(format!("its agent has found {found}, and the job needs {}; is the driver installed?", spec.gpus));
    }
    let device = host.gpus.first().filter(|_| spec.gpus > 0 && spec.cooperative.is_none())?;
    device.too_old().or_else(|| gpu::mismatch(&affinity?.gpu.as_ref()?.device, device))
}

impl Affinity {
    /// A cooperative job starts anew on each host, and finds out by itself what is there.
    pub fn for_job_on(host: &Host, spec: &JobSpec) -> Self {
        let is_transparent = spec.cooperative.is_none();
        let sold_as = (host.offering.gpu_model.clone(), host.offering.gpu_memory);
        let device = host.gpus.first().filter(|_| is_transparent && spec.gpus > 0).cloned();
        Self {
            host_id: host.id.clone(),
            image: host.order.image.clone(),
            cpu_features: if is_transparent { host.cpu_features.clone() } else { Vec::new() },
            gpu: device.map(|device| GpuAffinity { sold_as, device }),
        }
    }

    pub fn lacking<'a>(&'a self, features: &[String]) -> Vec<&'a str> {
        self.cpu_features.iter().filter(|needed| !features.contains(needed)).map(String::as_str).collect()
    }

    /// None if no instance of the type's family has been seen. Sizes of one family have the same CPUs.
    fn suits(&self, instance_type: &str, known: &[KnownCpu]) -> Option<bool> {
        let family = |name: &'_ str| name.split('.').next().map(str::to_owned);
        let seen = known.iter().filter(|cpu| family(&cpu.instance_type) == family(instance_type));
        seen.map(|cpu| self.lacking(&cpu.features).is_empty()).max()
    }
}

/// What one task has learnt about hosts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Experience {
    /// Hosts that were lost before the task ran on them.
    pub early_losses: Vec<Cooldown>,
    /// Pools whose machines cannot restore the task's checkpoint.
    pub unfit: Vec<Cooldown>,
    /// Shared hosts to stay away from, and until when.
    pub avoided: Vec<(HostId, Time)>,
    pub affinity: Option<Affinity>,
}

impl Experience {
    pub fn forget_before(&mut self, now: Time) {
        self.early_losses.retain(|entry| entry.until > now);
        self.unfit.retain(|entry| entry.until > now);
        self.avoided.retain(|(_, until)| *until > now);
    }

    fn losses_in(&self, pool: &Pool) -> usize {
        self.early_losses.iter().filter(|loss| loss.pool == *pool).count()
    }
}

#[derive(Debug, PartialEq)]
pub struct Shortage {
    pub cause: String,
    pub until: Option<Time>,
}

/// Refuses a job that no instance type could ever hold, naming the first need that rules them all out.
pub fn check_fit(spec: &JobSpec, offerings: &[Offering]) -> Result<(), Invalid> {
    let mut left: Vec<&Offering> = offerings.iter().collect();
    let mut narrow = |field, keep: &dyn Fn(&Offering) -> bool, why: &dyn Fn(&[&Offering]) -> String| {
        if !left.iter().any(|offering| keep(offering)) {
            return Err(invalid(field, format!("no instance type {}", why(&left))));
        }
        left.retain(|offering| keep(offering));
        Ok(())
    };
    let JobSpec { architecture, market, gpus, memory, cpus, .. } = *spec;
    if let Some(wanted) = architecture {
        narrow("architecture", &|it| it.architecture == wanted, &|_| format!("on offer here is {wanted}"))?;
    }
    narrow("instance_types", &|it| allows(&spec.instance_types, &it.pool.instance_type), &|_| {
        format!("on offer here is {}", spec.instance_types.join(" or "))
    })?;
    narrow("zones", &|it| allows(&spec.zones, &it.pool.zone), &|_| {
        format!("is on offer in {}", spec.zones.join(" or "))
    })?;
    narrow("market", &|it| it.is_sold(market), &|_| format!("is sold as {market}"))?;
    narrow("gpus", &|it| (it.gpus == 0) == (gpus == 0), &|_| {
        format!("on offer here {} GPUs", if gpus == 0 { "is without" } else { "has" })
    })?;
    narrow("gpu_model", &|it| it.has_model_for(spec), &|left| {
        let models: BTreeSet<&str> = left.iter().filter_map(|it| it.gpu_model.as_deref()).collect();
        let (wanted, models) = (spec.gpu_model.as_deref().unwrap_or_default(), Vec::from_iter(models).join(", "));
        format!("on offer here has the GPU {wanted}; there are {models}")
    })?;
    narrow("gpus", &|it| it.has_gpus_for(spec), &|left| {
        let most = left.iter().map(|it| it.gpus).max().unwrap_or(0);
        format!("has {}; the most is {most}", gpu::describe(gpus, spec.gpu_model.as_deref()))
    })?;
    narrow("memory", &|it| it.memory_for(spec) >= memory, &|left| {
        let beside = if spec.room_for_gpus(Size(1)).0 > 0 { " beside room for a copy of its GPUs' memory" } else { "" };
        let largest = left.iter().map(|it| it.memory_for(spec)).max().unwrap_or(Size(0));
        format!("has {memory}{beside}; the largest has {largest}")
    })?;
    narrow("cpus", &|it| it.cpus >= cpus, &|left| {
        format!("has {cpus} CPUs with {memory}; the most is {}", left.iter().map(|it| it.cpus).fold(0.0, f64::max))
    })
}

/// The offerings that fit and can be had now, cheapest first. The cloud picks among them.
pub fn choose(
    spec: &JobSpec,
    zone: Option<&str>,
    supply: Supply<'_>,
    experience: &Experience,
    now: Time,
) -> Result<Vec<Offering>, Shortage> {
    let (market, affinity) = (spec.market, experience.affinity.as_ref());
    let suits =
        |it: &Offering| affinity.map_or(Some(true), |needs| needs.suits(&it.pool.instance_type, supply.known_cpus));
    let mut fitting: Vec<&Offering> = supply.catalog.offerings.iter().collect();
    fitting.retain(|it| it.fits(spec) && it.is_sold(market) && zone.is_none_or(|zone| it.pool.zone == zone));
    if let Some(GpuAffinity { sold_as: (model, memory), .. }) = affinity.and_then(|needs| needs.gpu.as_ref()) {
        fitting.retain(|it| (&it.gpu_model, &it.gpu_memory) == (model, memory));
    }
    fitting.sort_by(|a, b| a.rank(market).total_cmp(&b.rank(market)));
    if let Some((cap, cheapest)) = spec.max_price.zip(fitting.first().map(|it| it.rank(market))) {
        fitting.retain(|it| it.usd_per_hour(market).is_some_and(|usd| usd <= cap));
        if fitting.is_empty() {
            let cause = format!(
                "the cheapest {market} instance costs ${cheapest:.4} an hour, and the cap is ${cap} (--max-price)"
            );
            return Err(Shortage { cause, until: None });
        }
    }
    let mut fitting: Vec<(&Offering, Option<bool>)> = fitting.into_iter().map(|it| (it, suits(it))).collect();
    fitting.retain(|(_, suits)| *suits != Some(false));
    let reference = fitting.iter().find(|(_, suits)| suits.is_some()).or(fitting.first());
    let ceiling = reference.map_or(0.0, |(it, _)| it.rank(market) * MOST_PRICE_RATIO);
    fitting.retain(|(it, _)| it.rank(market) <= ceiling);

    let entries = supply.cooldowns.iter().chain(&experience.unfit);
    let mut entries: Vec<&Cooldown> = entries.filter(|entry| entry.market == market && entry.until > now).collect();
    entries.sort_by_key(|entry| entry.until);
    let longest: HashMap<&Pool, &Cooldown> = entries.into_iter().map(|entry| (&entry.pool, entry)).collect();
    let cooling = |offering: &Offering| longest.get(&offering.pool).copied();
    let gpu_memory = fitting.first().map_or(Size(0), |(it, _)| it.gpu_memory);
    let needed = spec.with_gpu_memory(gpu_memory).throughput_for(supply.notice).min(supply.catalog.most_throughput);
    let is_slow =
        |it: &Offering| spec.store == Some(StoreKind::Volume) && it.volume_throughput.is_some_and(|most| most < needed);
    // A wrong guess at the CPU costs a boot, so a type that is known to suit comes before one that is cheaper.
    let standing = |(it, suits): &(&Offering, Option<bool>)| {
        (experience.losses_in(&it.pool) / LOSSES_TO_SHUN, suits.is_none(), is_slow(it))
    };
    let open = || fitting.iter().filter(|(it, _)| cooling(it).is_none());
    let Some(best) = open().map(standing).min() else {
        return Err(match fitting.iter().filter_map(|(it, _)| cooling(it)).min_by_key(|entry| entry.until) {
            Some(soonest) => Shortage { cause: soonest.cause.clone(), until: Some(soonest.until) },
            None => {
                let cpu = if affinity.is_some() { ", with the CPU features that the job has run on" } else { "" };
                Shortage { cause: format!("the cloud offers no instance type that fits{cpu}"), until: None }
            }
        });
    };
    let (mut types, mut chosen) = (Vec::new(), Vec::new());
    let mut candidates: Vec<&Offering> =
        open().filter(|candidate| standing(candidate) == best).map(|(it, _)| *it).collect();
    let (is_untried, cheapest) = (|it: &&Offering| experience.losses_in(&it.pool) == 0, candidates[0].rank(market));
    if candidates.iter().any(|it| is_untried(it) && it.rank(market) <= cheapest * PRICE_OF_CAUTION) {
        candidates.retain(is_untried);
    }
    for offering in candidates {
        if types.len() < MOST_TYPES && !types.contains(&&offering.pool.instance_type) {
            types.push(&offering.pool.instance_type);
        }
        if types.contains(&&offering.pool.instance_type) {
            chosen.push(offering.clone());
        }
    }
    Ok(chosen)
}
