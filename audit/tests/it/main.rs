//! The auditor, on stores that the Python package wrote and on forgeries of them.

mod exports;
mod forgeries;
mod late;
mod live;
mod postgres;
mod samples;
mod sqlite;
mod support;
