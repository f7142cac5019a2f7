//! Why a notice could cost the live attempt its work. Each cause is raised and cleared on its own.

use serde::{Deserialize, Serialize};

use super::Step;
use crate::{
    api::Risk,
    checkpoint::Forecast,
    event::Kind,
    ids::HostId,
    units::{Size, about},
};

/// Of several, the task shows the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RiskKind {
    Stalled,
    Unsaved,
    Unrestorable,
    Slow,
}

impl Step<'_> {
    /// Returns what it replaces.
    pub(super) fn set_risk(&mut self, kind: RiskKind, risk: Option<Risk>) -> Option<Risk> {
        let risks = &mut self.view.attempt.as_mut()?.risks;
        let before = match risk {
            Some(risk) => risks.insert(kind, risk),
            None => risks.remove(&kind),
        };
        self.view.task.at_risk = risks.values().next().cloned();
        before
    }

    /// A cause that is known already gets no second event.
    pub(super) fn raise_risk(&mut self, host: &HostId, kind: RiskKind, reason: String, forecast: Option<Forecast>) {
        let message = format!("The job is at risk on host {host}. {reason}");
        if self.set_risk(kind, Some(Risk { reason, forecast: forecast.clone() })).is_some() {
            return;
        }
        let event = self.emit(Kind::RiskRaised, message).on(host);
        if let Some(forecast) = forecast {
            event.with("needed_seconds", forecast.needed_seconds).with("notice_seconds", forecast.notice_seconds);
            event.with("pending_bytes", forecast.pending_bytes);
            event.with("store_bytes_per_second", forecast.store_bytes_per_second);
        }
    }

    pub(super) fn clear_risk(&mut self, host: &HostId, kind: RiskKind) {
        if self.set_risk(kind, None).is_none() || self.view.task.at_risk.is_some() {
            return;
        }
        let message = match kind {
            RiskKind::Stalled => "Nothing holds the job's checkpoints up any more.",
            RiskKind::Unsaved => "The job can be checkpointed again.",
            RiskKind::Unrestorable => "The job's checkpoints can be restored again.",
            RiskKind::Slow => "A checkpoint fits in a notice again.",
        };
        self.emit(Kind::RiskCleared, message).on(host);
    }

    pub(super) fn note_forecast(&mut self, host: &HostId, forecast: Option<Forecast>) {
        let Some(forecast) = forecast else { return self.clear_risk(host, RiskKind::Slow) };
        let data = format!(
            "{} is not yet in the store, which takes {}/s",
            Size(forecast.pending_bytes),
            Size(forecast.store_bytes_per_second)
        );
        let reason = format!(
            "A last checkpoint needs about {}, and a notice gives {}: {}.",
            about(forecast.needed_seconds),
            about(forecast.notice_seconds),
            forecast.main_cause.as_ref().unwrap_or(&data),
        );
        self.raise_risk(host, RiskKind::Slow, reason, Some(forecast));
    }
}
