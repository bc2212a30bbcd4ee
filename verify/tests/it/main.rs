//! The `ctrlrun` command, as its users run it.

mod action;
mod audit;
mod audit_quarter;
mod bench;
mod check;
mod driver;
mod fuzz;
mod install;
mod interop;
mod operator;
mod operator_views;
mod project;
mod reports;
mod retention;
mod soak;
mod turn;
mod verify;
mod walkthroughs;
