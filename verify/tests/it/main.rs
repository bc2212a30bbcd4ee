//! The `ctrlrun` command, as its users run it.

mod audit;
mod bench;
mod check;
mod fuzz;
mod interop;
mod operator;
mod site;
mod soak;
mod turn;
mod verify;
