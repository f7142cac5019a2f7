//! The Linux interfaces that Afloat builds on. Its `unsafe` is all in `sys`.

pub mod anonymous_devices;
pub mod cgroup;
pub mod files;
pub mod links;
pub mod logging;
pub mod loop_device;
pub mod namespace;
pub mod nvidia;
pub mod process;
pub mod procfs;
pub mod registry;
#[allow(unsafe_code)]
pub mod sys;
pub mod tools;
pub mod userfault;
