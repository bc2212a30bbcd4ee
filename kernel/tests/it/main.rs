//! The kernel, through its interfaces.

mod gate;
mod identity;
mod policy;
mod transport;
mod web;
