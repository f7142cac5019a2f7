//! When a job with a range of memory or CPUs changes its size.
//!
//! A size doubles or halves. The marks lie so far apart that a step never calls for the step back, and each time that
//! a job has had to grow again after shrinking, it must stay small twice as long before it shrinks once more.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    spec::JobSpec,
    units::{Size, Span, about},
};

const GROW_MEMORY_AT: f64 = 0.8;
/// Here the job is frozen, until it has a larger home.
const HOLD_MEMORY_AT: f64 = 0.95;
const GROW_CPUS_AT: f64 = 0.9;
const SHRINK_BELOW: f64 = 0.3;
/// Short bursts are not worth a float.
const BUSY_SECONDS: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskSize {
    pub cpus: f64,
    pub memory: Size,
}

impl std::fmt::Display for TaskSize {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} CPU{} and {}", self.cpus, if self.cpus == 1.0 { "" } else { "s" }, self.memory)
    }
}

impl JobSpec {
    pub fn size(&self) -> TaskSize {
        TaskSize { cpus: self.cpus, memory: self.memory }
    }

    pub fn sized(&self, size: TaskSize) -> Self {
        Self { cpus: size.cpus, memory: size.memory, ..self.clone() }
    }
}

/// The room that one attempt has to change its size in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leeway {
    pub least: TaskSize,
    pub now: TaskSize,
    pub most: TaskSize,
    pub shrink_after: Span,
    pub can_hold: bool,
}

impl Leeway {
    /// `regrowths` counts how often the task has grown after it had shrunk.
    pub fn new(spec: &JobSpec, now: TaskSize, regrowths: u32) -> Self {
        let (cpus, memory) = (spec.max_cpus, spec.max_memory);
        Self {
            least: TaskSize {
                cpus: cpus.map_or(now.cpus, |_| spec.cpus),
                memory: memory.map_or(now.memory, |_| spec.memory),
            },
            most: TaskSize { cpus: cpus.unwrap_or(now.cpus), memory: memory.unwrap_or(now.memory) },
            now,
            shrink_after: Span(spec.shrink_after.0 * (1 << regrowths.min(10))).min(Span::LONGEST),
            can_hold: spec.can_be_held(),
        }
    }

    /// None at the ceiling.
    pub fn hold_at(&self) -> Option<u64> {
        (self.can_hold && self.now.memory < self.most.memory)
            .then_some((self.now.memory.0 as f64 * HOLD_MEMORY_AT) as u64)
    }
}

/// Watches one attempt's use. Times are seconds on any clock.
pub struct Sizer {
    leeway: Leeway,
    /// When the memory was last not low, and the CPUs last not low and last not busy.
    since: [f64; 3],
}

impl Sizer {
    pub fn new(leeway: Leeway, now: f64) -> Self {
        Self { leeway, since: [now; 3] }
    }

    /// The size that the job should have, if that is another, and why.
    pub fn look(&mut self, now: f64, memory_bytes: u64, cpus: f64) -> Option<(TaskSize, String)> {
        let Leeway { least, now: size, most, shrink_after, .. } = self.leeway;
        let (memory, cpus) = (memory_bytes as f64 / size.memory.0 as f64, cpus / size.cpus);
        let holds = [memory < SHRINK_BELOW, cpus < SHRINK_BELOW, cpus >= GROW_CPUS_AT];
        self.since.iter_mut().zip(holds).filter(|(_, holds)| !holds).for_each(|(since, _)| *since = now);
        let ([low_memory, low_cpus, busy], patience) =
            (self.since.map(|since| now - since), shrink_after.0.as_secs_f64());
        let (used, low) = (Size(memory_bytes), format!("less than {:.0}% of its", SHRINK_BELOW * 100.0));
        if memory >= GROW_MEMORY_AT && size.memory < most.memory {
            let memory = Size(size.memory.0 * 2).min(most.memory);
            Some((TaskSize { memory, ..size }, format!("it uses {used} of its {}", size.memory)))
        } else if busy >= BUSY_SECONDS.min(patience) && size.cpus < most.cpus {
            let cpus = (size.cpus * 2.0).min(most.cpus);
            Some((TaskSize { cpus, ..size }, format!("it has used all of its CPUs for {}", about(busy))))
        } else if low_memory >= patience && size.memory > least.memory {
            let memory = Size(size.memory.0 / 2).max(least.memory);
            Some((TaskSize { memory, ..size }, format!("it has used {low} memory for {shrink_after}")))
        } else if low_cpus >= patience && size.cpus > least.cpus {
            let cpus = (size.cpus / 2.0).max(least.cpus);
            Some((TaskSize { cpus, ..size }, format!("it has used {low} CPUs for {shrink_after}")))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::units::{GIB, MIB};

    /// The sizes that a job goes through in a day, looked at every ten seconds.
    fn sizes(demand: impl Fn(u32) -> (u64, f64)) -> Vec<TaskSize> {
        let spec = JobSpec { max_memory: Some(Size(48 * GIB)), max_cpus: Some(12.0), ..JobSpec::default() };
        let (mut sizes, mut regrowths, mut has_shrunk) = (vec![spec.size()], 0, false);
        let mut sizer = Sizer::new(Leeway::new(&spec, spec.size(), 0), 0.0);
        for second in (0..86_400).step_by(10) {
            let ((memory, cpus), size) = (demand(second), sizes[sizes.len() - 1]);
            if let Some((next, _)) = sizer.look(second.into(), memory.min(size.memory.0), cpus.min(size.cpus)) {
                let grows = next.memory > size.memory || next.cpus > size.cpus;
                regrowths += u32::from(std::mem::replace(&mut has_shrunk, !grows) && grows);
                sizer = Sizer::new(Leeway::new(&spec, *sizes.push_mut(next), regrowths), second.into());
            }
        }
        sizes
    }

    proptest! {
        #[test]
        fn a_steady_demand_is_met_and_never_shrinks(mib in 1..48_000u64, cpus in 0.0..12.0) {
            let sizes = sizes(|_| (mib * MIB, cpus));
            prop_assert!(sizes.is_sorted_by(|a, b| a.memory <= b.memory && a.cpus <= b.cpus));
            prop_assert!(sizes.last().is_some_and(|last| last.memory.0 >= mib * MIB && last.cpus >= cpus));
        }
    }

    #[test]
    fn the_longest_patience_still_reaches_the_agent() {
        let spec = JobSpec { shrink_after: Span::seconds(30 * 86_400), ..JobSpec::default() };
        let sent = serde_json::to_string(&Leeway::new(&spec, spec.size(), 20)).unwrap();
        assert_eq!(serde_json::from_str::<Leeway>(&sent).unwrap().shrink_after, Span::LONGEST);
    }

    #[test]
    fn a_demand_that_swings_all_day_soon_keeps_the_larger_size() {
        let sizes = sizes(|second| (if second % 3600 < 60 { 1500 * MIB } else { 100 * MIB }, 0.5));
        assert_eq!((sizes.len(), sizes[7].memory), (8, Size(2 * GIB)));
    }
}
