//! Policies, authority and the hashes over them.

mod decisions;
mod delegations;
mod loading;
mod properties;
mod python;
mod vectors;
