//! A worker's way to its store, which the grader can tear.

pub mod postgres;

use ctrlrun_model::internal::Tear;

pub trait Wire: Send {
    /// The store's URL, through the wire.
    fn url(&self) -> &str;

    /// Counts COMMITs from zero again, and tears at the one given.
    fn arm(&self, tear: Option<Tear>);

    /// Ends the plan, and says how many COMMITs it saw.
    fn disarm(&self) -> usize;

    /// Ends every connection, and says how many were open.
    fn sever(&self) -> usize;
}
