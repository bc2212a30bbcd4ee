//! Which policy was in force when, and in which mode.

use std::collections::HashMap;

use ctrlrun_reports::internal::PolicySpan;

use crate::facts::known::Known;
use crate::facts::link::Link;

/// During a rolling deploy two policies take turns. Past this many spans in one stretch of the
/// chain, each policy gets one, and they overlap.
const MOST_TURNS: usize = 16;

fn is_same_policy(one: &PolicySpan, other: &PolicySpan) -> bool {
    one.policy_hash == other.policy_hash && one.environment == other.environment
}

fn extend(span: &mut PolicySpan, later: &PolicySpan) {
    (span.last_seq, span.to) = (later.last_seq, later.to);
    span.receipts += later.receipts;
    // The mode is part of a policy's hash, and a few receipts of observe mode do not show it.
    span.mode = span.mode.max(later.mode);
}

/// The spans of some links that are in order.
pub fn of_stretch(known: &Known, links: &[Link]) -> Vec<PolicySpan> {
    let decided = links.iter().filter_map(|link| Some((link.seq, link.decided?)));
    let decided: Vec<_> = decided.filter(|(_, under)| known.period.contains(under.at)).collect();
    let turns = decided.chunk_by(|(_, a), (_, b)| {
        (a.policy_hash, a.environment) == (b.policy_hash, b.environment)
    });
    let spans = join(
        turns
            .map(|turn| {
                let ((first_seq, first), (last_seq, last)) = (turn[0], turn[turn.len() - 1]);
                let observes = turn.iter().any(|(_, under)| under.observed)
                    || first.revision.is_some_and(|revision| !known.revisions.enforces(revision));
                PolicySpan {
                    from: first.at.timestamp(),
                    to: last.at.timestamp(),
                    first_seq,
                    last_seq,
                    receipts: turn.len() as u64,
                    policy_hash: first.policy_hash.to_owned(),
                    policy_version: first.version.map(str::to_owned),
                    policy: first
                        .revision
                        .map(|revision| known.revisions.policy(revision).file().to_owned()),
                    environment: first.environment.to_owned(),
                    mode: if observes { "observe" } else { "enforce" },
                }
            })
            .collect(),
    );
    if spans.len() <= MOST_TURNS {
        return spans;
    }
    let mut each: Vec<PolicySpan> = Vec::new();
    for span in spans {
        match each.iter_mut().find(|earlier| is_same_policy(earlier, &span)) {
            Some(earlier) => extend(earlier, &span),
            None => each.push(span),
        }
    }
    each
}

/// Joins two spans of a policy unless another of their environment lies wholly between them.
pub fn join(mut spans: Vec<PolicySpan>) -> Vec<PolicySpan> {
    spans.sort_by(|a, b| (a.first_seq, &a.policy_hash).cmp(&(b.first_seq, &b.policy_hash)));
    let mut joined: Vec<PolicySpan> = Vec::new();
    // By environment: where its latest span began, and the place of each policy's latest.
    let mut environments: HashMap<String, (i64, HashMap<String, usize>)> = HashMap::new();
    for span in spans {
        let (latest_start, places) = environments.entry(span.environment.clone()).or_default();
        match places.get(&span.policy_hash).map(|place| &mut joined[*place]) {
            Some(earlier) if earlier.last_seq >= *latest_start => extend(earlier, &span),
            _ => {
                *latest_start = span.first_seq;
                places.insert(span.policy_hash.clone(), joined.len());
                joined.push(span);
            }
        }
    }
    joined
}
