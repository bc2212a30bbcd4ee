//! Verdicts, and the formats that carry them.

mod explored;
mod formats;
mod samples;
mod verdicts;
