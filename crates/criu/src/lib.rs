//! What Afloat must know of CRIU, which it runs unmodified: its stages, its images and its log.

pub mod fixes;
pub mod ghosts;
pub mod handshake;
mod image;
mod log;
pub mod page_stream;
pub mod pages;
pub mod version;

pub use log::Refusal;
