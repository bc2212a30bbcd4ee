//! The auditor, on stores that the Python package wrote and on forgeries of them.

mod edits;
mod exports;
mod forgeries;
mod handover;
mod honest;
mod late;
mod live;
mod postgres;
mod samples;
mod shop;
mod sqlite;
mod support;
mod witnesses;
