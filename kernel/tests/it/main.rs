//! The kernel, through its interfaces.

mod identity;
mod policy;
mod transport;
mod web;
