//! The engine by itself, on files, with a store that can be made to fail.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test itself would")]

mod format;
mod histories;
mod rig;
