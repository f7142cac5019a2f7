//! What a cloud sells, and for how much.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wildmatch::WildMatch;

use crate::{
    gpu,
    lenient::words,
    spec::JobSpec,
    units::{GIB, MIB, Size},
};

const HOURS_PER_MONTH: f64 = 730.0;

/// One instance type in one zone: the unit in which capacity runs out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub instance_type: String,
    pub zone: String,
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.instance_type, self.zone)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Market {
    #[default]
    Spot,
    OnDemand,
    /// For a job: on-demand while there is no spot. A host is always one of the other two.
    SpotFirst,
}

words!(Market, "a market", Spot = "spot" | "spot-only", SpotFirst = "spot-first", OnDemand = "on-demand");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    X86_64,
    Arm64,
}

words!(Architecture, "an architecture", X86_64 = "x86_64" | "amd64", Arm64 = "arm64" | "aarch64");

impl Architecture {
    /// That of this very program.
    pub const OWN: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };

    pub fn oci_name(self) -> &'static str {
        if self == Self::Arm64 { "arm64" } else { "amd64" }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Offering {
    #[serde(flatten)]
    pub pool: Pool,
    pub architecture: Architecture,
    pub cpus: f64,
    /// What is left for jobs, after the system's share.
    pub memory: Size,
    pub gpus: u32,
    pub gpu_model: Option<String>,
    /// Of each GPU.
    pub gpu_memory: Size,
    /// The most bytes per second to its volumes, where that is known.
    pub volume_throughput: Option<Size>,
    /// Null if it is not sold as spot.
    pub spot_usd_per_hour: Option<f64>,
    /// Null if the cloud has not told it.
    pub on_demand_usd_per_hour: Option<f64>,
}

/// With no pattern, any name will do.
pub fn allows(patterns: &[String], name: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(name))
}

impl Offering {
    pub fn fits(&self, spec: &JobSpec) -> bool {
        let architecture = spec.architecture.is_none_or(|wanted| wanted == self.architecture);
        let has_room = self.cpus >= spec.cpus && self.memory_for(spec) >= spec.memory && self.has_gpus_for(spec);
        architecture
            && has_room
            && allows(&spec.instance_types, &self.pool.instance_type)
            && allows(&spec.zones, &self.pool.zone)
    }

    /// What is left for the job itself.
    pub fn memory_for(&self, spec: &JobSpec) -> Size {
        Size(self.memory.0.saturating_sub(spec.room_for_gpus(self.gpu_memory).0))
    }

    /// GPUs are scarce, and are left to jobs that want some.
    pub(super) fn has_gpus_for(&self, spec: &JobSpec) -> bool {
        self.gpus >= spec.gpus && (self.gpus == 0) == (spec.gpus == 0) && self.has_model_for(spec)
    }

    pub fn has_model_for(&self, spec: &JobSpec) -> bool {
        spec.gpu_model
            .as_ref()
            .is_none_or(|wanted| self.gpu_model.as_ref().is_some_and(|own| gpu::is_model(own, wanted)))
    }

    pub(super) fn is_sold(&self, market: Market) -> bool {
        market != Market::Spot || self.spot_usd_per_hour.is_some()
    }

    pub fn usd_per_hour(&self, market: Market) -> Option<f64> {
        match market {
            Market::Spot | Market::SpotFirst => self.spot_usd_per_hour,
            Market::OnDemand => self.on_demand_usd_per_hour,
        }
    }

    /// The price, or failing that a guess from its size that is on the high side.
    pub(crate) fn rank(&self, market: Market) -> f64 {
        let guess = self.cpus * 0.05 + self.memory.0 as f64 / GIB as f64 * 0.01 + f64::from(self.gpus);
        self.usd_per_hour(market).unwrap_or(guess)
    }
}

/// What a host gives to tasks, or what tasks take of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    pub cpus: f64,
    /// Beyond what is set aside for the memory of GPUs.
    pub memory: Size,
    pub disk: Size,
    pub gpus: u32,
}

impl Resources {
    pub fn times(self, count: u32) -> Self {
        let scale = |size: Size| Size(size.0 * u64::from(count));
        Self {
            cpus: self.cpus * f64::from(count),
            memory: scale(self.memory),
            disk: scale(self.disk),
            gpus: self.gpus * count,
        }
    }

    /// How many of `need` fit.
    pub fn slots_for(self, need: Self) -> u32 {
        let by_cpus = (self.cpus / need.cpus + 1e-9) as u64;
        let by_gpus = self.gpus.checked_div(need.gpus).unwrap_or(u32::MAX);
        by_cpus.min(self.memory.0 / need.memory.0).min(self.disk.0 / need.disk.0).min(by_gpus.into()) as u32
    }

    /// The part of `whole` that it keeps from others.
    pub fn share_of(self, whole: Self) -> f64 {
        let gpus = f64::from(self.gpus) / f64::from(whole.gpus.max(1));
        (self.cpus / whole.cpus).max(gpus).max(self.memory.0 as f64 / whole.memory.0 as f64).min(1.0)
    }
}

/// In USD a month.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoragePrices {
    pub volume_gib: f64,
    /// For each MiB/s above `included_throughput`.
    pub volume_mib_per_second: f64,
    pub included_throughput: Size,
    pub object_gib: f64,
}

impl StoragePrices {
    pub fn volume_usd_per_hour(&self, size: Size, throughput: Size) -> f64 {
        let extra = throughput.0.saturating_sub(self.included_throughput.0) as f64 / MIB as f64;
        (size.0 as f64 / GIB as f64 * self.volume_gib + extra * self.volume_mib_per_second) / HOURS_PER_MONTH
    }

    pub fn objects_usd_per_hour(&self, size: Size) -> f64 {
        size.0 as f64 / GIB as f64 * self.object_gib / HOURS_PER_MONTH
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub offerings: Vec<Offering>,
    /// The host image that new jobs get, on a cloud that has images.
    pub images: Vec<(Architecture, String)>,
    /// The same for types with GPUs.
    pub gpu_images: Vec<(Architecture, String)>,
    /// What an instance's disk needs before any job.
    pub system_disk: Size,
    /// The most bytes per second that a volume can be given.
    pub most_throughput: Size,
    pub storage: StoragePrices,
}

impl Catalog {
    /// That of jobs which name none.
    pub fn default_architecture(&self) -> Option<Architecture> {
        self.offerings.iter().map(|offering| offering.architecture).min()
    }

    /// What an undisturbed run would pay: the cheapest on-demand instance that holds the task, with its disk.
    /// Tasks that share hosts here would share them there too.
    pub fn on_demand_usd_per_hour(&self, spec: &JobSpec) -> Option<f64> {
        let (need, is_shared) = (spec.need(), spec.array.is_some() || spec.pool.is_some());
        let price = |offering: &Offering| {
            let whole = Resources { cpus: offering.cpus, memory: offering.memory, gpus: offering.gpus, ..need };
            let share = if is_shared { need.share_of(whole) } else { 1.0 };
            let disk = Size(need.disk.0 + (self.system_disk.0 as f64 * share) as u64);
            Some(offering.on_demand_usd_per_hour? * share + self.storage.volume_usd_per_hour(disk, Size(0)))
        };
        self.offerings.iter().filter(|offering| offering.fits(spec)).filter_map(price).min_by(f64::total_cmp)
    }

    /// The cheapest of each type comes first.
    pub fn by_type(&self, each_once: bool) -> Vec<&Offering> {
        let mut sorted: Vec<&Offering> = self.offerings.iter().collect();
        let by_price = |a: &Offering, b: &Offering| a.rank(Market::Spot).total_cmp(&b.rank(Market::Spot));
        sorted.sort_by(|a, b| a.pool.instance_type.cmp(&b.pool.instance_type).then_with(|| by_price(a, b)));
        sorted.dedup_by(|a, b| each_once && a.pool.instance_type == b.pool.instance_type);
        sorted
    }

    pub fn image_for(&self, offering: &Offering) -> Option<String> {
        let images = if offering.gpus > 0 { &self.gpu_images } else { &self.images };
        images.iter().find(|(own, _)| *own == offering.architecture).map(|(_, image)| image.clone())
    }
}
