//! From measured rates: how long a last checkpoint would take, and whether to copy ahead first.

use std::time::Duration;

use afloat_model::{
    checkpoint::Forecast,
    units::{MIB, Size, about},
};
use afloat_snapshot::write::Written;

/// A shorter write says more about latency than about the rate.
const MEASURABLE: u64 = 4 * MIB;
/// CRIU's own time, and making the manifest durable.
const FIXED_SECONDS: f64 = 0.4;
/// Copying ahead begins when a last checkpoint would take this share of the notice.
const COMFORTABLE: f64 = 0.3;
/// Beyond this share the job is at risk. The rest is for noticing the notice, and for what changes meanwhile.
const RISKY: f64 = 0.8;

/// In bytes a second, until it is measured.
const GPU_COPY_RATE: f64 = (1024 * MIB) as f64;
/// Periodic checkpoints are spaced so that moving GPU memory takes at most one part in this many of the job's time.
const GPU_COPY_SPACING: u32 = 20;

/// The job's data, and the part of it that the store lacks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub total_bytes: u64,
    pub pending_bytes: u64,
    /// Beyond those. It can be neither looked at nor copied ahead.
    pub gpu_bytes: u64,
    /// Of the files that it is writing on S3 mounts.
    pub upload_bytes: u64,
    pub objects: Objects,
}

/// What takes CRIU time whatever its size.
#[derive(Clone, Copy, Debug, Default)]
pub struct Objects {
    pub processes: usize,
    pub threads: usize,
    pub descriptors: usize,
}

impl Objects {
    /// On a slow host, until a pause has shown better.
    fn usual_seconds(self) -> f64 {
        0.008 * self.processes as f64 + 0.001 * self.threads as f64 + 0.000_06 * self.descriptors as f64
    }
}

#[derive(Clone)]
pub struct Pacing {
    /// Of the job's bytes, before compression.
    store_rate: Option<f64>,
    scan_rate: f64,
    upload_rate: Option<f64>,
    /// How many times their usual time the job's objects have taken.
    object_factor: f64,
    last_pause: Duration,
    /// What was pending again right after a copy ahead. Copying that ahead is wasted.
    hot_bytes: u64,
    /// What the last checkpoint took before the freeze, to move this much off the GPUs or to have the job save.
    preparation: Option<(Duration, u64)>,
    /// The part of the GPUs' memory that was new to the store then.
    gpu_churn: f64,
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            store_rate: None,
            scan_rate: (1024 * MIB) as f64,
            upload_rate: None,
            object_factor: 1.0,
            last_pause: Duration::ZERO,
            hot_bytes: 0,
            preparation: None,
            gpu_churn: 1.0,
        }
    }
}

impl Pacing {
    pub fn needs_probe(&self, backlog: Backlog) -> bool {
        self.store_rate.is_none() && backlog.pending_bytes + backlog.gpu_bytes > 4 * MEASURABLE
    }

    pub fn wrote(&mut self, written: &Written) {
        if written.stored_bytes >= MEASURABLE {
            self.store_rate = Some(written.new_bytes as f64 / written.store_time.as_secs_f64().max(1e-3));
        }
    }

    /// Learns from a pause, of which the store may have caused some.
    pub fn paused(&mut self, pause: Duration, backlog: Backlog, new_bytes: u64) {
        let total_bytes = backlog.total_bytes + backlog.gpu_bytes;
        let unexplained = pause.as_secs_f64() - self.write_seconds(new_bytes) - FIXED_SECONDS / 2.0;
        let scanning = total_bytes as f64 / self.scan_rate;
        let usual = backlog.objects.usual_seconds();
        // Whichever should have taken longer is taken to have caused the difference.
        if usual > scanning.max(FIXED_SECONDS) {
            self.object_factor = ((unexplained - scanning) / usual).max(0.25);
        } else if total_bytes >= 64 * MEASURABLE && unexplained > pause.as_secs_f64() / 4.0 {
            self.scan_rate = total_bytes as f64 / unexplained;
        }
        self.last_pause = pause;
        self.hot_bytes /= 2;
    }

    /// A flush that was quick may have had nothing to send.
    pub fn uploaded(&mut self, took: Duration, bytes: u64) {
        if bytes >= MEASURABLE && took > Duration::from_secs(1) {
            self.upload_rate = Some(bytes as f64 / took.as_secs_f64());
        }
    }

    pub fn prepared(&mut self, took: Duration, gpu_bytes: u64, new_bytes: u64) {
        self.preparation = Some((took, gpu_bytes));
        self.gpu_churn = if gpu_bytes > 0 { (new_bytes as f64 / gpu_bytes as f64).min(1.0) } else { 1.0 };
    }

    /// The time until the next periodic checkpoint, after one whose copies off the GPUs and back took this long.
    pub fn period(wished: Duration, gpu_seconds: f64) -> Duration {
        wished.max(Duration::from_secs_f64(gpu_seconds) * GPU_COPY_SPACING)
    }

    fn preparing_seconds(&self, backlog: Backlog) -> f64 {
        let (took, moved) = self.preparation.unwrap_or_default();
        let grown = backlog.gpu_bytes.saturating_sub(moved);
        let new_bytes = (backlog.gpu_bytes - grown) as f64 * self.gpu_churn + grown as f64;
        took.as_secs_f64()
            + grown as f64 / GPU_COPY_RATE
            + backlog.gpu_bytes as f64 / self.scan_rate
            + new_bytes / self.rate()
    }

    pub fn copied_ahead(&mut self, left: Backlog) {
        self.hot_bytes = left.pending_bytes;
    }

    fn rate(&self) -> f64 {
        // That of the smallest cloud volume, until it is measured.
        self.store_rate.unwrap_or((125 * MIB) as f64)
    }

    fn write_seconds(&self, bytes: u64) -> f64 {
        bytes as f64 / self.rate()
    }

    fn scan_seconds(&self, backlog: Backlog) -> f64 {
        backlog.total_bytes as f64 / self.scan_rate
    }

    fn object_seconds(&self, backlog: Backlog) -> f64 {
        backlog.objects.usual_seconds() * self.object_factor
    }

    fn upload_seconds(&self, backlog: Backlog) -> f64 {
        backlog.upload_bytes as f64 / self.upload_rate.unwrap_or(self.rate())
    }

    fn data_seconds(&self, backlog: Backlog) -> f64 {
        self.scan_seconds(backlog) + self.write_seconds(backlog.pending_bytes)
    }

    /// Never less than the last pause took, since that may have had a cause which nothing here counts.
    pub fn needed_seconds(&self, backlog: Backlog) -> f64 {
        let counted = FIXED_SECONDS
            + self.preparing_seconds(backlog)
            + self.data_seconds(backlog)
            + self.object_seconds(backlog)
            + self.upload_seconds(backlog);
        counted.max(self.last_pause.as_secs_f64())
    }

    /// None where it is the job's data.
    fn main_cause(&self, backlog: Backlog) -> Option<String> {
        let Objects { processes, threads, descriptors } = backlog.objects;
        let last_pause = self.last_pause.as_secs_f64();
        let causes = [
            (self.data_seconds(backlog) + self.preparing_seconds(backlog), None),
            (
                self.object_seconds(backlog),
                Some(format!("it has {processes} processes, {threads} threads and {descriptors} open files")),
            ),
            (
                self.upload_seconds(backlog),
                Some(format!("it is writing {} on S3 mounts, which must be uploaded", Size(backlog.upload_bytes))),
            ),
            (last_pause / 2.0, Some(format!("its last pause took {}", about(last_pause)))),
        ];
        causes.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?.1
    }

    /// A copy ahead costs a scan of everything, and writes the busiest pages twice.
    pub fn shortens_the_pause(&self, backlog: Backlog) -> bool {
        let gain = backlog.pending_bytes.saturating_sub(self.hot_bytes * 5 / 4);
        let much = gain > (backlog.total_bytes / 8).max(64 * MIB);
        much || (self.store_rate.is_some() && self.write_seconds(gain) > 0.5 + self.scan_seconds(backlog))
    }

    pub fn must_copy_ahead(&self, backlog: Backlog, notice: Duration) -> bool {
        let (notice, gain) = (notice.as_secs_f64(), backlog.pending_bytes.saturating_sub(self.hot_bytes * 5 / 4));
        self.needed_seconds(backlog) > COMFORTABLE * notice && self.write_seconds(gain) > notice / 20.0
    }

    /// Ample time for a copy ahead of this backlog.
    pub fn slice(&self, backlog: Backlog, notice: Duration) -> Duration {
        (notice / 8).max(Duration::from_secs_f64(1.25 * self.needed_seconds(backlog)))
    }

    /// A job changes its ways, so what was hot is tried again after a while.
    pub fn cool_down(&mut self) {
        self.hot_bytes -= self.hot_bytes / 32;
    }

    /// Some if a last checkpoint might not fit. A job that is at risk must get well clear, so that it does not flap.
    pub fn risk(&self, backlog: Backlog, notice: Duration, was_at_risk: bool) -> Option<Forecast> {
        let (needed_seconds, notice_seconds) = (self.needed_seconds(backlog), notice.as_secs_f64());
        let share = if was_at_risk { RISKY * 0.75 } else { RISKY };
        let store_bytes_per_second = self.rate() as u64;
        let forecast = Forecast {
            pending_bytes: backlog.pending_bytes + (backlog.gpu_bytes as f64 * self.gpu_churn) as u64,
            store_bytes_per_second,
            needed_seconds,
            notice_seconds,
            main_cause: self.main_cause(backlog),
        };
        (needed_seconds > share * notice_seconds).then_some(forecast)
    }

    /// How long before the reclaim the job is frozen, if no replacement is ready by then.
    /// It allows for a wrong estimate, and for a volume to be detached while the instance lives.
    pub fn lead(&self, backlog: Backlog, notice: Duration) -> Duration {
        Duration::from_secs_f64(1.5 * self.needed_seconds(backlog) + (notice.as_secs_f64() / 8.0).clamp(1.0, 15.0))
    }
}

#[cfg(test)]
mod tests {
    use afloat_model::units::GIB;

    use super::*;

    const NOTICE: Duration = Duration::from_secs(120);

    fn measured(bytes_per_second: u64) -> Pacing {
        let mut pacing = Pacing::default();
        pacing.wrote(&Written {
            new_bytes: bytes_per_second,
            stored_bytes: bytes_per_second,
            store_time: Duration::from_secs(1),
        });
        pacing
    }

    #[test]
    fn a_few_changed_pages_are_written_in_the_pause() {
        let backlog = Backlog { total_bytes: 2 * GIB, pending_bytes: 100 * MIB, ..Backlog::default() };
        assert!(!measured(500 * MIB).shortens_the_pause(backlog));
        assert!(measured(10 * MIB).shortens_the_pause(backlog));
    }

    #[test]
    fn a_job_that_would_not_fit_is_copied_ahead_and_at_risk_until_then() {
        let (pacing, backlog) =
            (measured(100 * MIB), Backlog { total_bytes: 16 * GIB, pending_bytes: 16 * GIB, ..Backlog::default() });
        assert!(pacing.must_copy_ahead(backlog, NOTICE));
        assert_eq!(pacing.risk(backlog, NOTICE, false).unwrap().needed_seconds.round(), 180.0);
        assert_eq!(pacing.risk(Backlog { pending_bytes: GIB, ..backlog }, NOTICE, true), None);
    }

    #[test]
    fn memory_that_changes_again_at_once_is_not_copied_over_and_over() {
        let (mut pacing, backlog) =
            (measured(100 * MIB), Backlog { total_bytes: 16 * GIB, pending_bytes: 16 * GIB, ..Backlog::default() });
        pacing.copied_ahead(backlog);
        assert!(!pacing.must_copy_ahead(backlog, NOTICE));
        (0..30).for_each(|_| pacing.cool_down());
        assert!(pacing.must_copy_ahead(backlog, NOTICE));
    }

    #[test]
    fn many_processes_count_before_any_pause_and_a_pause_corrects_that() {
        let mut pacing = measured(100 * MIB);
        let objects = Objects { processes: 1500, threads: 1500, descriptors: 450_000 };
        let backlog = Backlog { objects, ..Backlog::default() };
        assert!(pacing.needed_seconds(backlog) > 28.0);
        pacing.paused(Duration::from_secs(100), backlog, 0);
        assert!(pacing.risk(backlog, NOTICE, false).unwrap().main_cause.unwrap().contains("1500 processes"));
    }

    #[test]
    fn the_forecast_is_never_less_than_the_last_pause() {
        let mut pacing = measured(100 * MIB);
        pacing.paused(Duration::from_secs(110), Backlog::default(), 0);
        let forecast = pacing.risk(Backlog::default(), NOTICE, false).unwrap();
        assert_eq!(forecast.needed_seconds, 110.0);
        assert!(forecast.main_cause.unwrap().contains("last pause"));
    }

    #[test]
    fn files_on_s3_mounts_count_at_the_rate_that_their_flush_has_shown() {
        let mut pacing = measured(100 * MIB);
        let backlog = Backlog { upload_bytes: 150 * MIB, ..Backlog::default() };
        assert_eq!(pacing.risk(backlog, NOTICE, false), None);
        pacing.uploaded(Duration::from_secs(10), 10 * MIB);
        assert!(pacing.risk(backlog, NOTICE, false).unwrap().main_cause.unwrap().contains("S3 mounts"));
    }

    #[test]
    fn gpu_memory_counts_in_a_notice_by_how_much_of_it_changes() {
        let (mut pacing, backlog) = (measured(200 * MIB), Backlog { gpu_bytes: 20 * GIB, ..Backlog::default() });
        assert!(pacing.risk(backlog, NOTICE, false).is_some());
        pacing.prepared(Duration::from_secs(10), 20 * GIB, GIB);
        assert_eq!(pacing.needed_seconds(backlog).round(), 36.0);
        pacing.prepared(Duration::from_secs(90), 20 * GIB, GIB);
        assert!(pacing.risk(backlog, NOTICE, false).is_some());
    }
}
