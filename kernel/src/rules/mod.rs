//! The rules: functions of rows and a time, with no I/O.

pub mod approval;
pub mod chain;
pub mod derived;
pub mod effect;

#[cfg(test)]
mod tests;
