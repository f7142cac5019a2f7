//! `--vmPolicy` and `--migratePolicy`.

use afloat_model::{placement::Market, units::Span};
use anyhow::{Result, bail};

use super::Draft;
use crate::{
    fault::Fault,
    grammar::{gib, settings},
};

const TUNING: [&str; 5] = ["upperboundratio", "lowerboundratio", "upperboundduration", "step", "stepauto"];

/// Of CPUs or of memory.
#[derive(Default)]
struct Rules {
    is_disabled: bool,
    limit: Option<f64>,
    lower_limit: Option<f64>,
}

impl Draft {
    pub(super) fn add_vm_policy(&mut self, text: &str) -> Result<()> {
        let (mut markets, mut ignored) = (Vec::new(), Vec::new());
        for setting in settings("--vmPolicy", text) {
            match setting.key.as_str() {
                "spotfirst" => markets.extend(setting.is_on()?.then_some(Market::SpotFirst)),
                "spotonly" => markets.extend(setting.is_on()?.then_some(Market::Spot)),
                "ondemand" => markets.extend(setting.is_on()?.then_some(Market::OnDemand)),
                "pricelimit" => self.spec.max_price = Some(setting.parse("USD an hour")?),
                "retrylimit" | "retryinterval" | "optimize" => ignored.push(setting.name()),
                _ => return Err(setting.unknown("spotFirst, spotOnly, onDemand and priceLimit")),
            }
        }
        markets.dedup();
        match markets[..] {
            [] => {}
            [market] => self.spec.market = market,
            _ => bail!(Fault::invalid("--vmPolicy takes one of spotFirst, spotOnly and onDemand")),
        }
        self.ignore("--vmPolicy", &ignored, "a job that waits for an instance never gives up");
        Ok(())
    }

    pub(super) fn add_migrate_policy(&mut self, text: &str) -> Result<()> {
        let (mut cpu, mut memory, mut ignored) = (Rules::default(), Rules::default(), Vec::new());
        let (mut is_enabled, mut evades_oom, mut patience) = (None, None, None::<Span>);
        for setting in settings("--migratePolicy", text) {
            let (rules, key) = match setting.key.split_once('.') {
                Some(("cpu", key)) => (Some(&mut cpu), key),
                Some(("mem", key)) => (Some(&mut memory), key),
                _ => (None, setting.key.as_str()),
            };
            match (rules, key) {
                (None, "disable") => is_enabled = Some(!setting.is_on()?),
                (None, "enable") => is_enabled = Some(setting.is_on()?),
                (None, "evadeoom") => evades_oom = Some(setting.is_on()?),
                (Some(rules), "disable") => rules.is_disabled = setting.is_on()?,
                (Some(rules), "limit") => rules.limit = Some(setting.parse("a number")?).filter(|it| *it > 0.0),
                (Some(rules), "lowerlimit") => rules.lower_limit = Some(setting.parse("a number")?),
                (Some(_), "lowerboundduration") => patience = patience.max(Some(setting.parse("such as 600s")?)),
                _ if TUNING.contains(&key) => ignored.push(setting.name()),
                _ => {
                    return Err(setting.unknown("disable, evadeOOM, and limit, lowerLimit and more after cpu. or mem."));
                }
            }
        }
        let (spec, is_on) = (&mut self.spec, |rules: &Rules| is_enabled != Some(false) && !rules.is_disabled);
        let starts = [(&cpu, spec.cpus), (&memory, spec.memory.0 as f64 / gib(1.0).0 as f64)];
        let is_below_start = starts.iter().any(|(rules, start)| {
            is_on(rules) && [rules.limit, rules.lower_limit].into_iter().flatten().any(|limit| limit < *start)
        });
        // A job never shrinks below what it has started with, so it starts no lower than this.
        spec.cpus = spec.cpus.max(cpu.lower_limit.filter(|_| is_on(&cpu)).unwrap_or(0.0));
        spec.memory = spec.memory.max(gib(memory.lower_limit.filter(|_| is_on(&memory)).unwrap_or(0.0)));
        spec.max_cpus = cpu.limit.or(spec.max_cpus).filter(|most| is_on(&cpu) && *most > spec.cpus);
        let may_grow = evades_oom != Some(false) || (is_enabled == Some(true) && is_on(&memory));
        spec.max_memory = memory.limit.map(gib).or(spec.max_memory).filter(|most| may_grow && *most > spec.memory);
        spec.shrink_after = patience.unwrap_or(spec.shrink_after);

        let lacks_memory = evades_oom == Some(true) && spec.max_memory.is_none();
        if lacks_memory || (is_enabled == Some(true) && spec.max_memory.is_none() && spec.max_cpus.is_none()) {
            self.warn("--migratePolicy has no range to grow in. Give --mem MIN:MAX and --cpu MIN:MAX, or their limits");
        }
        if is_below_start {
            self.warn(
                "--migratePolicy has a limit below --cpu or --mem, and a job never shrinks below what it starts with",
            );
        }
        self.ignore("--migratePolicy", &ignored, "a job doubles at 80% of its memory or 90% of its CPUs");
        Ok(())
    }

    fn ignore(&mut self, flag: &str, keys: &[String], why: &str) {
        if !keys.is_empty() {
            self.warn(format!("{flag} ignores {}, since {why}", keys.join(", ")));
        }
    }
}

#[cfg(test)]
mod tests {
    use afloat_model::spec::JobSpec;

    use super::*;

    #[test]
    fn a_vm_policy_chooses_the_market() {
        let cases = [
            ("[spotOnly=true,retryLimit=3,retryInterval=900s]", Market::Spot, 1),
            ("[ONDEMAND=True]", Market::OnDemand, 0),
            ("[retryLimit=3]", Market::SpotFirst, 1),
            ("[onDemand=false]", Market::SpotFirst, 0),
        ];
        for (text, market, warnings) in cases {
            let mut draft =
                Draft { spec: JobSpec { market: Market::SpotFirst, ..JobSpec::default() }, ..Draft::default() };
            draft.add_vm_policy(text).unwrap();
            assert_eq!((draft.spec.market, draft.warnings.len()), (market, warnings), "{text}");
        }
        for bad in ["[spotOnly=true,onDemand=true]", "[spotOnly=maybe]", "[cheap=true]"] {
            assert!(Draft::default().add_vm_policy(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_migrate_policy_sets_the_ranges() {
        let tuned = "[disable=false,stepAuto=true,mem.upperBoundRatio=80,mem.upperBoundDuration=1s,mem.lowerBoundRatio=40,\
            mem.lowerBoundDuration=900s,mem.limit=128,mem.lowerLimit=32,cpu.limit=8,cpu.lowerLimit=2]";
        let cases = [
            ("[disable=true,evadeOOM=false]", (1.0, None, 1.0, None, 600)),
            ("[evadeOOM=false]", (1.0, Some(4.0), 1.0, None, 600)),
            ("[disable=true]", (1.0, None, 1.0, Some(4.0), 600)),
            ("[enable=true,cpu.disable=true]", (1.0, None, 1.0, Some(4.0), 600)),
            (tuned, (2.0, Some(8.0), 32.0, Some(128.0), 900)),
        ];
        for (text, (cpus, max_cpus, memory, max_memory, patience)) in cases {
            let spec = JobSpec { max_cpus: Some(4.0), max_memory: Some(gib(4.0)), ..JobSpec::default() };
            let mut draft = Draft { spec, ..Draft::default() };
            draft.add_migrate_policy(text).unwrap();
            let (memory, max_memory, shrink_after) = (gib(memory), max_memory.map(gib), Span::seconds(patience));
            assert_eq!(draft.spec, JobSpec { cpus, max_cpus, memory, max_memory, shrink_after, ..JobSpec::default() });
        }
    }
}
