//! The Postgres protocol, as far as the proxy has to follow it.

pub mod frames;
mod session;
mod sql;
#[cfg(test)]
mod tests;
mod upstream;

pub use session::Session;
pub use upstream::Endpoint;
