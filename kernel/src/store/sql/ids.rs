//! A set of row ids, at a bit each where they are dense.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Ids(BTreeMap<i64, u64>);

impl Ids {
    pub fn insert(&mut self, id: i64) {
        *self.0.entry(id >> 6).or_default() |= 1 << (id & 63);
    }

    pub fn count(&self) -> i64 {
        self.0.values().map(|bits| i64::from(bits.count_ones())).sum()
    }

    /// The first and the last id of each unbroken run, in order.
    pub fn runs(&self) -> impl Iterator<Item = (i64, i64)> {
        let ids = self.0.iter().flat_map(|(word, bits)| {
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| word << 6 | bit)
        });
        let mut ids = ids.peekable();
        std::iter::from_fn(move || {
            let first = ids.next()?;
            let mut last = first;
            while let Some(next) = ids.next_if(|next| next - 1 == last) {
                last = next;
            }
            Some((first, last))
        })
    }
}
