//! The client against real servers, and against what `psql` makes of the same URL.
