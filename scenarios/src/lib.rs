//! The grader of ctrlrun: attacks a deployment and says which guarantees hold.

#[doc(hidden)]
pub mod lint;
#[doc(hidden)]
pub mod solver;
