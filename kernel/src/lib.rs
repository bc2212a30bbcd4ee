//! An execution gate for AI agents: approvals, effects that run once, and a receipt chain.
