//! All that names one action.

use serde::{Deserialize, Serialize};

use super::event::{Data, Event, Kind};
use super::known::Known;
use super::receipt::Receipt;
use crate::groups::Group;
use crate::time::{Stamp, Time};
use crate::words::Named;

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "facts are stored encoded, and read one at a time")]
pub enum Fact<'a> {
    Event(#[serde(borrow)] Event<'a>),
    Receipt(Receipt<'a>),
    UnreadableReceipt,
    /// The effect row of this key names it.
    Holds(&'a str),
    /// The continuation of this key would resume it, as the action with this hash.
    Resumes {
        key: &'a str,
        hash: &'a str,
    },
}

/// Callers may retry under one id, so an action can have several calls, and they can overlap.
pub struct Action<'a> {
    pub name: Named<'a>,
    /// In order.
    pub events: Vec<Event<'a>>,
    /// In the order of the chain.
    pub receipts: Vec<Receipt<'a>>,
    pub unreadable: usize,
    pub held: Vec<&'a str>,
    pub resumes: Vec<(&'a str, &'a str)>,
    counts: [u32; Kind::ALL.len()],
    /// The places of the events, by kind and then in order.
    by_kind: Vec<u32>,
    /// The hashes and the keys that it was proposed with, sorted.
    hashes: Vec<&'a str>,
    keys: Vec<Option<&'a str>>,
    /// Whether it spent an approval that it did not need.
    pub spent_unneeded: bool,
    /// The grant that every call ran under, if they agree.
    pub sole_grant: Option<&'a str>,
}

impl<'a> Action<'a> {
    pub fn gather(known: &Known, group: &Group<'a>) -> Action<'a> {
        let (mut events, mut receipts) = (Vec::with_capacity(group.len()), Vec::new());
        let (mut unreadable, mut held, mut resumes) = (0, Vec::new(), Vec::new());
        for fact in group.facts() {
            match fact {
                Fact::Event(event) => events.push(event),
                Fact::Receipt(receipt) => {
                    receipts.push(Receipt { ending: known.ending_of(&receipt), ..receipt })
                }
                Fact::UnreadableReceipt => unreadable += 1,
                Fact::Holds(key) => held.push(key),
                Fact::Resumes { key, hash } => resumes.push((key, hash)),
            }
        }
        events.sort_unstable_by_key(|event| event.stamp);
        receipts.sort_unstable_by_key(|receipt| receipt.name);
        let mut by_kind: Vec<u32> = (0..).take(events.len()).collect();
        by_kind.sort_by_key(|place| events[*place as usize].kind as u8);

        let (mut counts, mut spent_unneeded) = ([0; Kind::ALL.len()], false);
        let (mut hashes, mut keys, mut grants) = (Vec::new(), Vec::new(), Vec::new());
        for event in &events {
            counts[event.kind as usize] += 1;
            match event.data {
                Data::Proposed { hash } => {
                    hashes.push(hash);
                    keys.push(event.key);
                }
                Data::Authority(said) if event.kind == Kind::Authorised => grants.push(said.grant),
                Data::Consumed { needed, .. } => spent_unneeded |= !needed,
                _ => {}
            }
        }
        hashes.sort_unstable();
        keys.sort_unstable();
        // A lone call's later grants are those that it resumed under.
        let agree = hashes.len() == 1 || grants.windows(2).all(|pair| pair[0] == pair[1]);
        Action {
            name: Named("action", group.key),
            sole_grant: grants.first().copied().flatten().filter(|_| agree),
            events,
            receipts,
            unreadable,
            held,
            resumes,
            counts,
            by_kind,
            hashes,
            keys,
            spent_unneeded,
        }
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.counts[kind as usize] as usize
    }

    fn places(&self, kind: Kind) -> &[u32] {
        let start = self.counts[..kind as usize].iter().sum::<u32>() as usize;
        &self.by_kind[start..start + self.count(kind)]
    }

    /// Its events of one kind, in order.
    pub fn of(&self, kind: Kind) -> impl DoubleEndedIterator<Item = &Event<'a>> + Clone {
        self.places(kind).iter().map(|place| &self.events[*place as usize])
    }

    /// The last event of a kind among those at the start for which `is_early` holds.
    pub fn last(&self, kind: Kind, is_early: impl Fn(Stamp) -> bool) -> Option<&Event<'a>> {
        let places = self.places(kind);
        let early = places.partition_point(|place| is_early(self.events[*place as usize].stamp));
        places[..early].last().map(|place| &self.events[*place as usize])
    }

    /// Up to `reach` events of a kind from an instant on, and then as many before it, nearest first.
    pub fn around(&self, kind: Kind, at: Time, reach: usize) -> impl Iterator<Item = &Event<'a>> {
        let (places, event) = (self.places(kind), |place: &u32| &self.events[*place as usize]);
        let (before, after) = places.split_at(places.partition_point(|it| event(it).stamp.at < at));
        after.iter().take(reach).chain(before.iter().rev().take(reach)).map(event)
    }

    pub fn endings(&self) -> impl Iterator<Item = Stamp> {
        self.events.iter().filter(|event| event.kind.outcome().is_some()).map(|event| event.stamp)
    }

    pub fn calls(&self) -> usize {
        self.count(Kind::Proposed)
    }

    pub fn was_resumed(&self) -> bool {
        self.count(Kind::Resumed) > 0
    }

    pub fn proposes(&self, hash: &str) -> bool {
        self.hashes.binary_search(&hash).is_ok()
    }

    pub fn proposes_key(&self, key: Option<&str>) -> bool {
        self.keys.binary_search(&key).is_ok()
    }
}
