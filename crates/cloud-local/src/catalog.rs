//! The local cloud's instance types, zones and made-up prices.

use afloat_model::{
    gpu::Gpu,
    placement::{Architecture, Catalog, Offering, Pool, StoragePrices},
    units::{GIB, MIB, Size},
};

use crate::gpus;

/// With the share of the on-demand price that spot costs there.
const ZONES: [(&str, f64); 3] = [("local-a", 0.30), ("local-b", 0.33), ("local-c", 0.36)];
const ON_DEMAND_USD_PER_CPU_HOUR: f64 = 0.02;

const ON_DEMAND_USD_PER_GPU_HOUR: f64 = 1.0;

pub fn catalog() -> Catalog {
    // Sparse files cost little.
    let storage = StoragePrices { volume_gib: 0.0008, object_gib: 0.0002, ..StoragePrices::default() };
    Catalog { offerings: offerings(), storage, ..Catalog::default() }
}

fn offerings() -> Vec<Offering> {
    let offer = |doublings: u32, (zone, spot_share): (&str, f64)| {
        let (cpus, memory) = (f64::from(1u32 << doublings), (512 * MIB) << doublings);
        let size = if memory < GIB { format!("{}m", memory / MIB) } else { format!("{}g", memory / GIB) };
        Offering {
            pool: Pool { instance_type: format!("local.{size}"), zone: zone.to_owned() },
            architecture: Architecture::OWN,
            cpus,
            memory: Size(memory),
            gpus: 0,
            gpu_model: None,
            gpu_memory: Size(0),
            volume_throughput: None,
            spot_usd_per_hour: Some((cpus * ON_DEMAND_USD_PER_CPU_HOUR * spot_share * 1e6).round() / 1e6),
            on_demand_usd_per_hour: Some(cpus * ON_DEMAND_USD_PER_CPU_HOUR),
        }
    };
    let offer_gpus = |gpus: u32, gpu: &Gpu, (zone, spot_share): (&str, f64)| {
        let (largest, usd) = (offer(5, (zone, spot_share)), f64::from(gpus) * ON_DEMAND_USD_PER_GPU_HOUR);
        Offering {
            pool: Pool { instance_type: format!("local.{gpus}gpu"), zone: zone.to_owned() },
            memory: Size(largest.memory.0 + gpu.memory.0 * u64::from(gpus)),
            gpus,
            gpu_model: Some(gpu.model.clone()),
            gpu_memory: gpu.memory,
            spot_usd_per_hour: Some(usd * spot_share),
            on_demand_usd_per_hour: Some(usd),
            ..largest
        }
    };
    let with_gpus =
        (1..).zip(gpus::of_machine()).flat_map(|(count, gpu)| ZONES.map(|zone| offer_gpus(count, gpu, zone)));
    (0..6).flat_map(|doublings| ZONES.map(|zone| offer(doublings, zone))).chain(with_gpus).collect()
}
