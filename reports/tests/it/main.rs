//! Verdicts, and the formats that carry them.

mod formats;
mod samples;
mod verdicts;
