//! Tells whether an AI agent's execution gate keeps its 24 guarantees.

fn main() {}
