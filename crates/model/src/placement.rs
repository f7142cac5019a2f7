//! Chooses the instance to rent.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Time,
    spec::{Invalid, JobSpec, invalid},
    units::Size,
};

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Offering {
    #[serde(flatten)]
    pub pool: Pool,
    pub cpus: f64,
    /// What is left for jobs, after the system's share.
    pub memory: Size,
    pub spot_usd_per_hour: f64,
    pub on_demand_usd_per_hour: f64,
}

impl Offering {
    fn fits(&self, spec: &JobSpec) -> bool {
        self.cpus >= spec.cpus && self.memory >= spec.memory
    }
}

/// A reason to stay away from a pool for a while.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cooldown {
    pub pool: Pool,
    pub until: Time,
    pub cause: String,
}

#[derive(Clone, Debug, Default)]
pub struct Market {
    pub offerings: Vec<Offering>,
    pub cooldowns: Vec<Cooldown>,
}

/// What one task has learnt about pools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Experience {
    /// Hosts that were lost before the task ran on them.
    pub early_losses: Vec<Cooldown>,
    /// Pools whose machines cannot restore the task's checkpoint.
    pub unfit: Vec<Cooldown>,
}

impl Experience {
    /// One reclaim is chance. Several in one pool say that it is being drained.
    const LOSSES_TO_AVOID: usize = 3;

    pub fn forget_before(&mut self, now: Time) {
        self.early_losses.retain(|entry| entry.until > now);
        self.unfit.retain(|entry| entry.until > now);
    }

    fn distrust(&self, pool: &Pool) -> usize {
        self.early_losses.iter().filter(|loss| loss.pool == *pool).count() / Self::LOSSES_TO_AVOID
    }
}

#[derive(Debug, PartialEq)]
pub struct Shortage {
    pub cause: String,
    pub until: Option<Time>,
}

/// Refuses a job that no instance type could ever hold.
pub fn check_fit(spec: &JobSpec, offerings: &[Offering]) -> Result<(), Invalid> {
    if offerings.iter().any(|offering| offering.fits(spec)) {
        return Ok(());
    }
    let most_memory = offerings.iter().map(|offering| offering.memory).max().unwrap_or_default();
    if spec.memory > most_memory {
        return Err(invalid("memory", format!("no instance type has {}; the largest has {most_memory}", spec.memory)));
    }
    let roomy = offerings.iter().filter(|offering| offering.memory >= spec.memory);
    let most_cpus = roomy.map(|offering| offering.cpus).fold(0.0, f64::max);
    let (cpus, memory) = (spec.cpus, spec.memory);
    Err(invalid("cpus", format!("no instance type has {cpus} CPUs with {memory}; the most is {most_cpus}")))
}

/// The cheapest offering that fits and can be had now.
pub fn choose<'a>(
    spec: &JobSpec,
    zone: Option<&str>,
    market: &'a Market,
    experience: &Experience,
    now: Time,
) -> Result<&'a Offering, Shortage> {
    let mut candidates: Vec<&Offering> = market.offerings.iter().collect();
    candidates.retain(|offering| offering.fits(spec) && zone.is_none_or(|zone| offering.pool.zone == zone));
    candidates.sort_by(|a, b| {
        let trust = experience.distrust(&a.pool).cmp(&experience.distrust(&b.pool));
        trust.then(a.spot_usd_per_hour.total_cmp(&b.spot_usd_per_hour))
    });
    let mut soonest: Option<&Cooldown> = None;
    for offering in candidates {
        let cooldowns = market.cooldowns.iter().chain(&experience.unfit);
        match cooldowns.filter(|entry| entry.pool == offering.pool && entry.until > now).max_by_key(|entry| entry.until)
        {
            None => return Ok(offering),
            Some(cooldown) if soonest.is_none_or(|other| cooldown.until < other.until) => soonest = Some(cooldown),
            Some(_) => {}
        }
    }
    Err(match soonest {
        Some(cooldown) => Shortage { cause: cooldown.cause.clone(), until: Some(cooldown.until) },
        None => Shortage { cause: "the cloud offers no instance type that fits".into(), until: None },
    })
}
