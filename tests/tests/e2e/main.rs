//! The whole product, with real Postgres, runc, CRIU and MinIO. Every test ends by checking for leaks.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test itself would")]

mod api;
mod arrays;
mod bundles;
mod cloud_faults;
mod control;
mod cooperative;
mod crashes;
mod data;
mod deadlines;
mod fixtures;
mod float_cli;
mod floats;
mod gpus;
mod hooks;
mod http;
mod images;
mod input;
mod inside;
mod insight;
mod joined;
mod lazy_restore;
mod limits;
mod markets;
mod pools;
mod programs;
mod ranks;
mod replicas;
mod resizing;
mod rollbacks;
mod sandbox;
mod service;
mod services;
mod stores;
mod turns;
mod users;
