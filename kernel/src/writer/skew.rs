//! Noticing that this host and its database disagree about the time. It decides nothing.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::document::Object;
use crate::store::Store;
use crate::{Clock, Event, EventKind, time};

/// The difference that is reported, unless a gate is built with another.
pub const SKEW_THRESHOLD: Duration = Duration::from_secs(1);

/// The least time between two measurements that lapsed leases prompt.
const INTERVAL: SignedDuration = SignedDuration::from_mins(5);

pub struct Skew {
    threshold_us: i128,
    measured: bool,
    measured_again_at: Option<Timestamp>,
    /// What the first measurement found, until a call has stored it.
    pub unreported: Option<Event>,
}

impl Skew {
    pub fn new(threshold: Duration) -> Self {
        let threshold_us = threshold.as_micros().cast_signed();
        Self { threshold_us, measured: false, measured_again_at: None, unreported: None }
    }

    /// One for another batch writer of the same gate, which leaves the first measurement to this one.
    pub fn another(&self) -> Self {
        Self { measured: true, unreported: None, ..*self }
    }

    pub fn measure_once(&mut self, store: &dyn Store, clock: &dyn Clock) {
        if !std::mem::replace(&mut self.measured, true) {
            self.unreported = self.measure(store, clock, "open");
        }
    }

    pub fn measure_again(&mut self, store: &dyn Store, clock: &dyn Clock) -> Option<Event> {
        let now = clock.now();
        if self.measured_again_at.is_some_and(|last| now.duration_since(last).abs() < INTERVAL) {
            return None;
        }
        self.measured_again_at = Some(now);
        self.measure(store, clock, "lease_expired")
    }

    fn measure(&self, store: &dyn Store, clock: &dyn Clock, trigger: &str) -> Option<Event> {
        let before = clock.now();
        let theirs =
            store.clock().inspect_err(|e| tracing::warn!("skew not measured: {e}")).ok()??;
        let half_trip = clock.now().duration_since(before) / 2;
        let ours = before.checked_add(half_trip).ok()?;
        let (skew, bound) = (ours.duration_since(theirs).as_micros(), half_trip.abs().as_micros());
        (skew.abs() > self.threshold_us + bound).then(|| Event {
            id: 0,
            at: time::to_micros(ours),
            kind: EventKind::ClockSkewDetected,
            action_id: None,
            effect_key: None,
            approval_id: None,
            data_json: Object::new()
                .raw("skew_us", skew)
                .raw("bound_us", bound)
                .raw("threshold_us", self.threshold_us)
                .text("direction", if skew > 0 { "ahead" } else { "behind" })
                .text("trigger", trigger)
                .time("measured_at", ours)
                .finish(),
        })
    }
}
