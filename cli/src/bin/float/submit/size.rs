//! CPUs, memory and instance types.

use afloat_cli::requests::collect;
use afloat_client::Client;
use afloat_model::{
    api::OfferingQuery,
    placement::{Offering, allows},
    sizing::TaskSize,
    spec::JobSpec,
};
use anyhow::{Result, bail};

use super::Draft;
use crate::{
    args::SubmitOptions,
    fault::Fault,
    grammar::{gib, items},
};

pub async fn offerings(client: &Client) -> Result<Vec<Offering>> {
    let page = async |limit, cursor| client.offerings(&OfferingQuery { each_type_once: true, limit, cursor }).await;
    collect(usize::MAX, page).await
}

pub fn needs_offerings(spec: &JobSpec) -> bool {
    !spec.instance_types.is_empty() || spec.max_cpus.is_some() || spec.max_memory.is_some()
}

pub fn find<'a>(offerings: &'a [Offering], name: &str) -> Result<&'a Offering> {
    let found = offerings.iter().find(|it| it.pool.instance_type.eq_ignore_ascii_case(name.trim()));
    Ok(found.ok_or_else(|| Fault::no_type_fits(format!("--instType {name} is not on offer here")))?)
}

pub fn all_of(offering: &Offering, spec: &JobSpec) -> TaskSize {
    TaskSize { cpus: offering.cpus, memory: offering.memory_for(spec) }
}

impl Draft {
    pub(super) fn add_size(&mut self, options: &SubmitOptions) -> Result<()> {
        let spec = &mut self.spec;
        if let Some(cpus) = options.cpu {
            (spec.cpus, spec.max_cpus) = (cpus.least, cpus.most);
        }
        if let Some(memory) = options.mem {
            (spec.memory, spec.max_memory) = (gib(memory.least), memory.most.map(gib));
        }
        spec.gpus = options.gpu_count.unwrap_or(0);
        spec.zones = options.zone.iter().flat_map(|zones| items(zones)).map(String::from).collect();
        spec.instance_types = options.allow_list.iter().flat_map(|list| items(list)).map(String::from).collect();
        if let Some(name) = options.inst_type.as_deref().map(str::trim) {
            if !allows(&spec.instance_types, name) {
                bail!(Fault::no_type_fits(format!("--instType {name} is not in --allowList")));
            }
            spec.instance_types = vec![name.into()];
        }
        Ok(())
    }

    pub(super) fn fit(&mut self, options: &SubmitOptions, offerings: &[Offering]) -> Result<()> {
        if let Some(offering) = options.inst_type.as_deref().map(|name| find(offerings, name)).transpose()? {
            let spec = &mut self.spec;
            spec.gpus = options.gpu_count.unwrap_or(offering.gpus);
            let whole = all_of(offering, spec);
            spec.cpus = options.cpu.map_or(whole.cpus, |_| spec.cpus);
            // A type is sold with more memory than it has left for a job, and scripts give the figure of sale.
            let is_all = options.mem.is_none() || (spec.memory > whole.memory && spec.memory.0 <= as_sold(offering));
            spec.memory = if is_all { whole.memory } else { spec.memory };
        }
        let allowed = offerings.iter().filter(|it| allows(&self.spec.instance_types, &it.pool.instance_type));
        self.spec.architecture = allowed.map(|it| it.architecture).min();
        self.lower_tops(offerings);
        Ok(())
    }

    /// Engines ask for up to four times what a task needs, whether or not there is such a type.
    fn lower_tops(&mut self, offerings: &[Offering]) {
        // Each type is listed in one zone only, so opcenter is left to judge those.
        let least = JobSpec { zones: Vec::new(), ..self.spec.clone() };
        let (asked, fitting) = (least.at_most().size(), offerings.iter().filter(|it| it.fits(&least)));
        let reach =
            |it: &Offering| TaskSize { cpus: it.cpus.min(asked.cpus), memory: it.memory_for(&least).min(asked.memory) };
        let best = fitting.map(reach).max_by(|a, b| a.memory.cmp(&b.memory).then(a.cpus.total_cmp(&b.cpus)));
        // With none, opcenter says which of the least needs is too much.
        let top = best.unwrap_or(least.size());
        self.spec.max_cpus = (top.cpus > least.cpus).then_some(top.cpus);
        self.spec.max_memory = (top.memory > least.memory).then_some(top.memory);
        if top != asked {
            self.warn(format!("the job can grow to {top} only, since no type that it may use is larger"));
        }
    }
}

/// A host keeps less than this for itself.
fn as_sold(offering: &Offering) -> u64 {
    offering.memory.0 + offering.memory.0 / 10 + gib(1.0).0
}
