//! The invariants.

use std::collections::BTreeMap;

use afloat_model::{
    checkpoint::{CheckpointState, Proof},
    host::Owner,
    task::{JobState, TaskView},
    volume::VolumePhase,
};

use crate::world::{POOL, World};

fn has_proven(view: &TaskView) -> bool {
    view.checkpoints.iter().any(|it| it.state == CheckpointState::Kept && it.proof == Proof::Proven)
}

impl World {
    pub fn check_decision(&self, before: &TaskView, after: &TaskView) {
        let (was, task) = (&before.task, &after.task);
        assert!(task.generation >= was.generation, "generations only rise");
        assert!(!was.state.is_final() || task.state == was.state, "a final state is final");
        assert!(task.reason.is_some() || task.state == JobState::Running, "every wait has a reason");
        assert!(task.admitted || after.attempt.is_none(), "a task runs out of turn");
        let stored = self.stores.get(&task.id).map_or(&[][..], |store| &store.checkpoints);
        assert!(
            after.checkpoints.iter().all(|kept| stored.contains(&kept.info)),
            "a kept checkpoint is not in the store"
        );
        let is_any = |state| after.checkpoints.iter().any(|it| it.state == state);
        let may_have_none = is_any(CheckpointState::Abandoned) || !is_any(CheckpointState::Kept);
        assert!(!has_proven(before) || has_proven(after) || may_have_none, "the last proven checkpoint has expired");
        let earlier = after.spec.after.iter().map(|id| self.db.jobs[id].tally.state());
        assert!(
            after.attempt.is_none() || earlier.into_iter().all(|state| state == JobState::Succeeded),
            "a job runs too early"
        );
    }

    pub fn check_machines(&self) {
        for task in self.stores.keys() {
            let copies: usize = self.machines.values().map(|machine| machine.copies_of(task)).sum();
            assert!(copies <= 1, "{task} runs twice at once");
        }
    }

    pub fn check_database(&self) {
        let mut by_user = BTreeMap::<&str, u32>::new();
        for (id, job) in &self.db.jobs {
            let (mut counts, mut waiting, mut admitted) = (BTreeMap::new(), 0, 0);
            for task in self.db.tasks.values().map(|row| &row.task).filter(|task| task.job_id == *id) {
                *counts.entry(task.state).or_default() += 1;
                (waiting, admitted) = (waiting + u32::from(task.is_waiting()), admitted + u32::from(task.admitted));
            }
            assert_eq!(
                (&job.tally.counts, job.tally.waiting, job.tally.admitted),
                (&counts, waiting, admitted),
                "a tally is wrong"
            );
            assert!(admitted <= job.spec.max_parallel.unwrap_or(self.policy.max_parallel));
            *by_user.entry(job.owner).or_default() += admitted;
        }
        assert!(by_user.values().all(|tasks| *tasks <= self.policy.max_tasks_per_user), "a user is past their limit");
        for host in self.db.present() {
            assert!(self.db.tenants(&host.id).count() as f64 <= host.capacity.cpus, "a host has more tasks than room");
        }
        assert!(
            self.db.open_instances(&Owner::Pool(POOL.into())).len() as u32 <= self.db.pool.max_size,
            "the pool is too large"
        );
    }

    pub fn nothing_is_left(&self) -> bool {
        let mut volumes = self.db.tasks.values().filter_map(|row| row.volume.as_ref());
        let is_known_gone =
            volumes.all(|it| it.phase == VolumePhase::Deleted) && self.db.present().all(|host| host.joined.is_some());
        let is_gone = self.machines.values().all(|machine| machine.joined_as.is_some() || machine.ended.is_some());
        assert!(!is_known_gone || (is_gone && self.cloud.volumes.is_empty()), "something has leaked");
        is_known_gone
    }

    pub fn check_results(&self) {
        for task in self.db.tasks.values().map(|row| &row.task) {
            let results = self.stores.get(&task.id).map_or(&[][..], |store| &store.results);
            let successes = results.iter().filter(|(_, code)| *code == 0).count();
            // A rank that has ended is run again if the others go back.
            let is_rank = self.db.jobs[&task.job_id].group.is_some();
            assert!(
                is_rank || (successes <= 1 && results.len() as u32 <= task.retries + 1),
                "{} has run to its end twice",
                task.id
            );
            assert!(task.state != JobState::Succeeded || successes >= 1, "{} has succeeded without a result", task.id);
            let may_fail = self.is_harsh || task.started_at.is_none();
            assert!(
                task.state != JobState::Failed || may_fail,
                "losing hosts has failed {}: {:?}",
                task.id,
                task.reason
            );
        }
    }
}
