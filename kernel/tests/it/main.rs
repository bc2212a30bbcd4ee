//! The kernel, through its interfaces.

mod policy;
