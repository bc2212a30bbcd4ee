//! A receipt as the chain sees it.

use serde::{Deserialize, Serialize};

use crate::time::Time;

/// Rows arrive in any order, so the chain is brought together in stretches of this many bits of `seq`.
const STRETCH_BITS: u32 = 9;

#[derive(Serialize, Deserialize)]
pub struct Link<'a> {
    pub seq: i64,
    pub id: &'a str,
    /// Or why the receipt cannot be read.
    pub content: Result<Content, &'a str>,
    pub decided: Option<DecidedUnder<'a>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Content {
    /// Recomputed from the document.
    pub hash: [u8; 32],
    pub previous: Option<[u8; 32]>,
    pub stored: Stored,
}

/// How the `hash` column compares with the recomputed hash.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stored {
    Fits,
    Differs,
    Absent,
}

/// The policy that a receipt shows to have been in force.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DecidedUnder<'a> {
    pub at: Time,
    pub policy_hash: &'a str,
    pub version: Option<&'a str>,
    pub environment: &'a str,
    pub revision: Option<usize>,
    pub observed: bool,
}

impl Link<'_> {
    pub fn stretch(&self) -> String {
        (self.seq >> STRETCH_BITS).to_string()
    }
}
