//! Afloat's types and decisions. Nothing here does I/O or reads a clock: time and ids come in as arguments.

pub mod api;
pub mod checkpoint;
pub mod document;
pub mod event;
pub mod host;
pub mod host_view;
pub mod ids;
pub mod local;
pub mod placement;
pub mod policy;
pub mod protocol;
pub mod spec;
pub mod task;
pub mod units;
pub mod volume;

pub type Time = chrono::DateTime<chrono::Utc>;

/// Seconds from `start` to `end`, and zero if `end` comes first.
pub fn seconds_between(start: Time, end: Time) -> f64 {
    (end - start).as_seconds_f64().max(0.0)
}
