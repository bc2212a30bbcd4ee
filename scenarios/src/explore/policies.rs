//! The user's policy, and each variant of it that a history has asked for.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ctrlrun_harness::internal::lock;

use crate::not_passed::Checked;
use crate::solved_policy::{Overrides, SolvedPolicy};

/// A policy of many actions has many variants, and each is as large as the policy.
const MOST_KEPT: usize = 128;

pub struct Policies {
    pub own: Arc<SolvedPolicy>,
    variants: Mutex<HashMap<Overrides, Arc<SolvedPolicy>>>,
}

impl Policies {
    pub fn new(own: Arc<SolvedPolicy>) -> Self {
        Self { own, variants: Mutex::default() }
    }

    pub fn with(&self, overrides: &Overrides) -> Checked<Arc<SolvedPolicy>> {
        if *overrides == Overrides::default() {
            return Ok(Arc::clone(&self.own));
        }
        let mut variants = lock(&self.variants);
        if let Some(known) = variants.get(overrides) {
            return Ok(Arc::clone(known));
        }
        if variants.len() == MOST_KEPT {
            variants.clear();
        }
        let variant = self.own.overridden(overrides)?;
        variants.insert(overrides.clone(), Arc::clone(&variant));
        Ok(variant)
    }
}
