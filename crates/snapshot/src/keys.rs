//! Names of objects. Each begins with the generation that wrote it, so two attempts never write the same one.

use afloat_model::checkpoint::CheckpointId;

pub fn new_data(generation: u32) -> String {
    format!("g{generation}/data/{:016x}", rand::random::<u64>())
}

pub fn manifests(generation: u32) -> String {
    format!("g{generation}/manifests")
}

pub fn checkpoint(id: CheckpointId) -> String {
    format!("{}/{}.json", manifests(id.generation), id.number)
}

pub fn result(generation: u32) -> String {
    format!("{}/result.json", manifests(generation))
}

pub fn generation_of(key: &str) -> Option<u32> {
    key.strip_prefix('g')?.split('/').next()?.parse().ok()
}

pub fn checkpoint_of(key: &str) -> Option<CheckpointId> {
    let generation = generation_of(key)?;
    let number = key.strip_prefix(&manifests(generation))?.strip_prefix('/')?.strip_suffix(".json")?.parse().ok()?;
    Some(CheckpointId { generation, number })
}
