//! What the `afloat` and `float` commands share.

pub mod input;
pub mod print;
pub mod requests;
