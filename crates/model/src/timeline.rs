//! A job's events as a picture: a lane for each instance along one time axis.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Time,
    event::{Event, Kind},
    ids::HostId,
    seconds_before, seconds_between,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    /// opcenter's clock. Whatever has no end lasts until now.
    #[schema(value_type = String, format = DateTime)]
    pub now: Time,
    /// In the order of launch.
    pub lanes: Vec<Lane>,
    pub floats: Vec<Float>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Lane {
    pub host_id: HostId,
    pub instance_type: String,
    pub zone: String,
    #[schema(value_type = String, format = DateTime)]
    pub start: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub end: Option<Time>,
    /// `checkpoint`, `lost_work` and the end of a `restore` lie over `run`. Gaps are waits.
    pub spans: Vec<LaneSpan>,
    pub marks: Vec<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SpanKind {
    Boot,
    /// Until every page is in. The job may run before that.
    Restore,
    /// A restore that its host's loss, or a fault, cut short.
    InterruptedRestore,
    /// A cooperative job gets its files back, and is started again.
    Restart,
    InterruptedRestart,
    Run,
    Checkpoint,
    /// Running time that a rollback has undone.
    LostWork,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LaneSpan {
    pub kind: SpanKind,
    #[schema(value_type = String, format = DateTime)]
    pub start: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub end: Option<Time>,
    /// The `seq` of the event that tells of it.
    pub event: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MarkKind {
    Notice,
    /// A rebalance recommendation, or planned maintenance.
    Advice,
    Checkpoint,
    /// A checkpoint, an attempt, the host or the job has failed.
    Failure,
    /// The instance went while the job needed it.
    HostLost,
    Exit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Mark {
    pub kind: MarkKind,
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    /// The `seq` of the event that tells of it.
    pub event: u64,
}

/// One hop: from where the job last was, to where it next began to restore or start. A resume is one too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Float {
    pub from: HostId,
    #[schema(value_type = String, format = DateTime)]
    pub left_at: Time,
    pub to: HostId,
    #[schema(value_type = String, format = DateTime)]
    pub arrived_at: Time,
    /// None if the job started over.
    pub checkpoint: Option<u32>,
    /// The `seq` of the event that tells of it.
    pub event: u64,
}

impl Lane {
    fn open(&mut self, kind: SpanKind, event: &Event) {
        self.spans.push(LaneSpan { kind, start: event.at, end: None, event: event.seq });
    }

    fn close(&mut self, kind: SpanKind, at: Time) -> Option<&mut LaneSpan> {
        let span = self.spans.iter_mut().find(|span| span.kind == kind && span.end.is_none())?;
        span.end = Some(at.max(span.start));
        Some(span)
    }

    fn close_all(&mut self, at: Time) {
        self.spans.iter_mut().for_each(|span| span.end = span.end.or(Some(at.max(span.start))));
    }

    fn cut_short(&mut self, kind: SpanKind, becomes: SpanKind, event: &Event) {
        // The host's loss may have been told first, and have closed it.
        if let Some(span) = self.spans.iter_mut().rfind(|span| span.kind == kind) {
            (span.kind, span.event) = (becomes, event.seq);
        }
        self.close_all(event.at);
    }

    fn mark(&mut self, kind: MarkKind, event: &Event) {
        self.marks.push(Mark { kind, at: event.at, event: event.seq });
    }

    fn last_activity(&self) -> Option<Time> {
        self.spans.iter().filter(|span| span.kind != SpanKind::Boot).filter_map(|span| span.end).max()
    }

    fn take(&mut self, kind: Kind, event: &Event) {
        let at = event.at;
        match kind {
            Kind::HostReady => drop(self.close(SpanKind::Boot, at)),
            Kind::TaskStarted | Kind::RestoreResumed => {
                self.close(SpanKind::Run, at);
                self.open(SpanKind::Run, event);
            }
            // A rank that goes back with the others stays on its host.
            Kind::RestoreStarted => {
                self.close_all(at);
                self.open(SpanKind::Restore, event);
            }
            Kind::RestoreFinished => drop(self.close(SpanKind::Restore, at)),
            Kind::RestoreInterrupted | Kind::RestoreFailed => {
                self.cut_short(SpanKind::Restore, SpanKind::InterruptedRestore, event)
            }
            Kind::RestartStarted => {
                self.close_all(at);
                self.open(SpanKind::Restart, event);
            }
            Kind::RestartFinished => {
                self.close(SpanKind::Restart, at);
                self.open(SpanKind::Run, event);
            }
            Kind::RestartInterrupted | Kind::RestartFailed => {
                self.cut_short(SpanKind::Restart, SpanKind::InterruptedRestart, event)
            }
            Kind::CheckpointCommitted => self.take_checkpoint(event),
            Kind::NoticeReceived => self.mark(MarkKind::Notice, event),
            Kind::RebalanceReceived | Kind::MaintenanceScheduled | Kind::HostDraining => {
                self.mark(MarkKind::Advice, event)
            }
            Kind::CheckpointFailed
            | Kind::CheckpointUnrestorable
            | Kind::HostUnfit
            | Kind::PrologFailed
            | Kind::HelperFailed
            | Kind::EpilogFailed => self.mark(MarkKind::Failure, event),
            Kind::TaskExited | Kind::TaskRetried | Kind::TaskFailed | Kind::AttemptFailed => {
                self.mark(if kind == Kind::TaskExited { MarkKind::Exit } else { MarkKind::Failure }, event);
                self.close_all(at);
            }

            Kind::HostLost | Kind::HostTerminated | Kind::HostLeft => {
                if kind == Kind::HostLost {
                    self.mark(MarkKind::HostLost, event);
                }
                self.close_all(event.time("ran_until").unwrap_or(at));
                self.end = Some(at);
            }
            _ => {}
        }
    }

    fn take_checkpoint(&mut self, event: &Event) {
        let taken_at = event.time("taken_at").unwrap_or(event.at);
        // One that was found in the store is told of long after it was written.
        let end = self.end.map_or(event.at, |gone| taken_at.min(gone));
        let start = seconds_before(end, event.number("duration_seconds")).max(self.start);
        self.spans.push(LaneSpan { kind: SpanKind::Checkpoint, start, end: Some(end), event: event.seq });
        self.marks.push(Mark { kind: MarkKind::Checkpoint, at: end, event: event.seq });
        if event.text("trigger") == "final" {
            let run = self.spans.iter_mut().rfind(|span| span.kind == SpanKind::Run);
            run.into_iter().for_each(|run| run.end = Some(taken_at.clamp(run.start, end.max(run.start))));
        }
    }
}

impl Timeline {
    /// `events` are one task's, in order.
    pub fn of(events: &[Event], now: Time) -> Self {
        let mut timeline = Self { now, lanes: Vec::new(), floats: Vec::new() };
        let mut is_retry = false;
        for event in events {
            let Some(kind) = Kind::ALL.iter().copied().find(|kind| kind.as_str() == event.kind) else { continue };
            match (kind, &event.host_id) {
                (Kind::HostLaunched | Kind::HostAssigned, Some(host)) => timeline.add_lane(host, event),
                (Kind::WorkLost, _) => timeline.undo(event),
                (Kind::JobSucceeded | Kind::JobFailed | Kind::JobCancelled | Kind::TaskEnded, _) => {
                    for lane in timeline.lanes.iter_mut().filter(|lane| lane.end.is_none()) {
                        lane.close_all(event.at);
                        lane.end = Some(event.at);
                    }
                }
                (Kind::TaskRetried, _) => is_retry = true,
                (Kind::TaskStarted, _) if is_retry => is_retry = false,
                (Kind::TaskStarted | Kind::RestoreStarted | Kind::RestartStarted, Some(host)) => {
                    timeline.link(host, event)
                }
                _ => {}
            }
            if let Some(lane) = timeline.lanes.iter_mut().rfind(|lane| Some(&lane.host_id) == event.host_id.as_ref()) {
                lane.take(kind, event);
            }
        }
        timeline
    }

    fn add_lane(&mut self, host: &HostId, event: &Event) {
        let lane = self.lanes.push_mut(Lane {
            host_id: host.clone(),
            instance_type: event.text("instance_type").into(),
            zone: event.text("zone").into(),
            start: event.at,
            end: None,
            spans: Vec::new(),
            marks: Vec::new(),
        });
        if event.kind == Kind::HostLaunched.as_str() {
            lane.open(SpanKind::Boot, event);
        }
    }

    /// Attempts follow one another, so whatever an earlier lane still has open ends here at the latest.
    fn link(&mut self, to: &HostId, event: &Event) {
        let has_worked = |lane: &&mut Lane| lane.spans.iter().any(|span| span.kind != SpanKind::Boot);
        let Some(from) = self.lanes.iter_mut().rfind(has_worked) else { return };
        from.close_all(event.at);
        if from.host_id == *to {
            return;
        }
        self.floats.push(Float {
            from: from.host_id.clone(),
            left_at: from.last_activity().unwrap_or(event.at),
            to: to.clone(),
            arrived_at: event.at,
            checkpoint: event.data.get("checkpoint").and_then(|number| number.as_u64()).map(|number| number as u32),
            event: event.seq,
        });
    }

    /// Covers the newest running time that is not yet lost, going back over as many lanes as it takes.
    fn undo(&mut self, event: &Event) {
        let mut seconds = event.number("lost_seconds");
        for lane in self.lanes.iter_mut().rev() {
            let Some(run) = lane.spans.iter().rfind(|span| span.kind == SpanKind::Run) else { continue };
            let lost = lane.spans.iter().filter(|span| span.kind == SpanKind::LostWork).map(|span| span.start);
            let end = lost.filter(|start| *start >= run.start).fold(run.end.unwrap_or(event.at), Time::min);
            let undone = seconds_between(run.start, end).min(seconds);
            // Clocks differ by a little, which is not worth a sliver on the lane before.
            if undone > 0.005 {
                let start = seconds_before(end, undone).max(run.start);
                lane.spans.push(LaneSpan { kind: SpanKind::LostWork, start, end: Some(end), event: event.seq });
                seconds -= undone;
            }
        }
    }
}
