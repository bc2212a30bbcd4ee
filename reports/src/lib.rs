//! The guarantee catalogue, verdicts and report formats of ctrlrun.
