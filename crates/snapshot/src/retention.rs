//! Carries out opcenter's decision on which checkpoints stay.

use std::collections::{HashMap, HashSet};

use afloat_model::checkpoint::CheckpointId;

use crate::{Engine, Error, Interrupt, Result, keys, manifest::Manifest};

impl Engine {
    /// Forgets the packs that the store has lost, so that their pages are written again. Returns their keys.
    pub fn forget_lost_packs(&mut self) -> Result<Vec<String>> {
        let listed: HashMap<String, u64> = self.store.list("")?.into_iter().map(|it| (it.key, it.len)).collect();
        Ok(self.index.get_mut().forget_lost(|pack| listed.get(&pack.key) != Some(&pack.len)))
    }

    /// Forgets every pack, for when one has proved damaged.
    pub fn forget_all_packs(&mut self) {
        self.index.get_mut().forget_lost(|_| true);
    }

    /// Makes it as if the checkpoint had never been taken.
    pub fn withdraw(&self, id: CheckpointId) -> Result<()> {
        self.store.delete(&keys::checkpoint(id))
    }

    /// Deletes the checkpoints numbered up to `decided` that are not in `keep`, and then all data that nothing uses.
    /// `&mut` rules out a session, and what was copied ahead is safe because the index still names it.
    pub fn collect(&mut self, keep: &[CheckpointId], decided: u32, interrupt: Interrupt<'_>) -> Result<()> {
        let mut keys: Vec<String> = self.store.list("")?.into_iter().map(|object| object.key).collect();
        keys.retain(|key| keys::generation_of(key).is_some_and(|generation| generation <= self.generation));
        let mut needed: HashSet<String> = self.index.get_mut().pack_keys().map(String::from).collect();

        for key in &keys {
            let undecided = |id: CheckpointId| id.generation == self.generation && id.number > decided;
            let stays = keys::checkpoint_of(key).is_some_and(|id| keep.contains(&id) || undecided(id));
            if !stays && *key != keys::result(self.generation) {
                continue;
            }
            needed.insert(key.clone());
            match Manifest::read(&*self.store, key) {
                Ok(manifest) => {
                    needed.extend(manifest.packs.into_iter().map(|pack| pack.key).chain([manifest.catalog.key]))
                }
                // It may read well next time, and nobody knows which data it names.
                Err(Error::Damaged(_)) => {
                    needed.extend(keys.iter().filter(|it| keys::checkpoint_of(it).is_none()).cloned())
                }
                Err(other) => return Err(other),
            }
        }

        keys.retain(|key| !needed.contains(key));
        // Manifests go first, so that none is ever left without its data.
        keys.sort_by_key(|key| keys::checkpoint_of(key).is_none());
        keys.iter().try_for_each(|key| if interrupt() { Err(Error::Interrupted) } else { self.store.delete(key) })
    }
}
