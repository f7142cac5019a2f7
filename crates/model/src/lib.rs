//! Afloat's types and decisions. Nothing here does I/O or reads a clock: time and ids come in as arguments.

pub mod admission;
pub mod api;
pub mod checkpoint;
pub mod cost;
pub mod document;
pub mod event;
pub mod gpu;
pub mod group;
pub mod hook;
pub mod host;
pub mod host_view;
pub mod ids;
pub mod job;
mod lenient;
pub mod local;
pub mod overview;
pub mod placement;
pub mod policy;
pub mod pool;
pub mod protocol;
pub mod service;
pub mod sizing;
pub mod spec;
pub mod task;
pub mod timeline;
pub mod units;
pub mod users;
pub mod volume;

pub type Time = chrono::DateTime<chrono::Utc>;

/// Seconds from `start` to `end`, and zero if `end` comes first.
pub fn seconds_between(start: Time, end: Time) -> f64 {
    (end - start).as_seconds_f64().max(0.0)
}

pub fn seconds_before(time: Time, seconds: f64) -> Time {
    time.checked_sub_signed(chrono::TimeDelta::microseconds((seconds * 1e6) as i64)).unwrap_or(time)
}

/// Libraries wrap the telling error in several that say only "request failed".
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
