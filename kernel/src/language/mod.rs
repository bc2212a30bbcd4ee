//! What a policy's rules and its grants are both written in.

mod condition;
mod hash_form;
mod schema;

pub use condition::{Condition, DATA_SCOPE, Op, Surprise};
pub use hash_form::HashForm;
pub use schema::Schema;
