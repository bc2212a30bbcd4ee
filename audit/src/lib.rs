//! Judges a ctrlrun store that it does not trust.
