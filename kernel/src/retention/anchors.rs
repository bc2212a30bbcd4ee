//! Making an anchor, and holding a store to the anchors that its provider lists.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::evidence::{Evidence, Standing, without_rows};
use super::provider;
use super::survey::Survey;
use super::{Anchor, AnchorKind, AnchorProvider, MOST_TRIES, Retention, WRITE};
use super::{again_on_conflict, tables};
use crate::names::spelled;
use crate::store::Head;
use crate::store::sql::queries;
use crate::store::sql::session::{Intent, Session};
use crate::{BoxError, Error};

spelled! {
    /// A way in which a store and its provider can differ.
    #[derive(PartialOrd, Ord)]
    #[non_exhaustive]
    AnchorBreakKind {
        /// An anchored receipt, or one before it, is gone or changed; or a checkpoint has no anchor.
        Broken = "anchor_broken",
        /// The store lacks the row of an anchor, or there is no anchor at all.
        Missing = "anchor_missing",
        /// The provider does not vouch for an anchor of the store.
        Repudiated = "anchor_repudiated",
    }
}

/// One such difference.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AnchorBreak {
    /// What is wrong.
    pub kind: AnchorBreakKind,
    /// Where.
    pub seq: Option<i64>,
    /// The same, as a sentence.
    pub detail: String,
}

/// What showing a store to its provider found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AnchorReport {
    /// Why the provider could not be asked. Nothing is then known either way.
    pub unavailable: Option<String>,
    /// Anchors that the chain and the provider both bear out.
    pub checked: u64,
    /// Anchors whose receipts an anchored prune has deleted.
    pub superseded: u64,
    /// The breaks, by kind and then `seq`.
    pub breaks: Vec<AnchorBreak>,
}

impl AnchorReport {
    /// Whether the provider answered, and there is no break.
    pub fn is_ok(&self) -> bool {
        self.unavailable.is_none() && self.breaks.is_empty()
    }
}

/// How much longer whoever made the newest of these anchors may need to store its row.
pub fn time_to_store<'a>(anchors: impl IntoIterator<Item = &'a Anchor>) -> Duration {
    const USUALLY_WITHIN: Duration = Duration::from_secs(1);
    let ages = anchors.into_iter().map(|it| Timestamp::now().duration_since(it.at).unsigned_abs());
    ages.min().map_or(Duration::ZERO, |age| USUALLY_WITHIN.saturating_sub(age))
}

/// Holds a store to the anchors that its provider has listed, and to the `seq` of its latest.
/// Only those through a `seq` are judged, and the provider is asked to vouch for each that is there.
pub fn judge(
    evidence: Evidence<'_>,
    (listed, latest): (&[Anchor], Option<i64>),
    through: i64,
    provider: &dyn AnchorProvider,
) -> Result<AnchorReport, BoxError> {
    use AnchorBreakKind::{Broken, Missing, Repudiated};
    let (mut report, mut breaks) = (AnchorReport::default(), Vec::new());
    let mut found = |kind, seq, detail: String| breaks.push(AnchorBreak { kind, seq, detail });
    if listed.is_empty() && evidence.stored.is_empty() {
        found(Missing, None, "neither the store nor the provider has an anchor".to_owned());
    }
    let pruned_through = evidence.pruned_through(listed);
    let rowless: HashSet<_> = without_rows(listed, evidence.stored).map(|it| &it.token).collect();
    for anchor @ Anchor { seq, hash, token, .. } in listed.iter().filter(|it| it.seq <= through) {
        let has_row = !rowless.contains(token);
        if !has_row {
            found(Missing, Some(*seq), format!("the store lacks the row of the anchor at {seq}"));
        }
        match evidence.standing(anchor, pruned_through) {
            Standing::Superseded => report.superseded += 1,
            Standing::Broken(detail) => found(Broken, Some(*seq), detail),
            Standing::Present if !has_row => {}
            Standing::Present if provider.check(*seq, hash, token)? => report.checked += 1,
            Standing::Present => {
                found(Repudiated, Some(*seq), format!("the provider disowns its anchor at {seq}"));
            }
        }
    }
    if let Some(Head { seq, .. }) = evidence.checkpoint.filter(|_| pruned_through.is_none()) {
        found(Broken, Some(*seq), format!("the provider has no anchor of the checkpoint at {seq}"));
    }
    if let Some(seq) = latest.filter(|seq| listed.iter().all(|it| it.seq != *seq)) {
        found(
            Missing,
            Some(seq),
            format!("the provider does not list its latest anchor, at {seq}"),
        );
    }
    let by_token: HashMap<_, _> = listed.iter().map(|it| (&it.token, (it.seq, &it.hash))).collect();
    for Anchor { seq, hash, token, .. } in evidence.stored.iter().filter(|it| it.seq <= through) {
        if by_token.get(token) != Some(&(*seq, hash)) {
            let detail = format!("the provider does not list the store's anchor at {seq}");
            found(Repudiated, Some(*seq), detail);
        }
    }
    breaks.sort_by_key(|it| (it.kind, it.seq));
    breaks.dedup_by_key(|it| (it.kind, it.seq));
    Ok(AnchorReport { breaks, ..report })
}

impl Retention {
    /// Anchors the head of the chain. It is refused if no receipt has come since the last anchor.
    pub fn anchor(&self, provider: &dyn AnchorProvider) -> Result<Anchor, Error> {
        let earlier = self.session(Intent::Read, |session| Ok(tables::anchors(session)?))?;
        let listed = provider::list(provider, &earlier)?;
        let (head, mut stored, lost) = self.session(Intent::Read, |session| {
            let (head, stored) = (session.one::<Head>(queries::HEAD)?, tables::anchors(session)?);
            let lost = match without_rows(&listed, &stored).map(|it| it.seq).max() {
                Some(seq) => {
                    Survey::through(session, seq, &listed, drop)?.evidence().lost_rows(&listed)
                }
                None => Vec::new(),
            };
            Ok((head.ok_or_else(queries::no_head)?, stored, lost))
        })?;
        self.store_anchors(&lost)?;
        stored.extend(lost);

        let last =
            stored.iter().filter(|it| it.kind == AnchorKind::Interval).map(|it| it.seq).max();
        match (head.seq, last) {
            (..1, _) => return Err(Error::invalid("the chain is empty, so nothing is anchored")),
            (seq, Some(last)) if seq <= last => {
                return Err(Error::invalid(format!(
                    "the chain ends at {seq} and is anchored at {last}, so there is nothing new"
                )));
            }
            _ => {}
        }
        let anchor = provider::make(provider, &head, AnchorKind::Interval, &stored)?;
        self.store_anchors(std::slice::from_ref(&anchor)).map(|()| anchor)
    }

    fn store_anchors(&self, anchors: &[Anchor]) -> Result<(), Error> {
        let add_all = |session: &mut dyn Session| {
            Ok(anchors.iter().try_for_each(|anchor| tables::add(session, anchor).map(drop))?)
        };
        if anchors.is_empty() { Ok(()) } else { again_on_conflict(|| self.session(WRITE, add_all)) }
    }

    /// Shows the store to its provider. Each hash up to the last anchor is recomputed, and nothing
    /// is written.
    pub fn check_anchors(&self, provider: &dyn AnchorProvider) -> Result<AnchorReport, Error> {
        let down = |why: BoxError| AnchorReport {
            unavailable: Some(format!("the anchor provider could not be asked: {why}")),
            ..AnchorReport::default()
        };
        // The latest first: an anchor that is made in between is then among those listed.
        let list = || Ok::<_, BoxError>((provider.latest()?.map(|it| it.0), provider.since(0)?));
        let (mut listing, mut tries) = (list(), 1..MOST_TRIES);
        loop {
            let (latest, listed) = match listing {
                Ok(listing) => listing,
                Err(why) => return Ok(down(why)),
            };
            let last = listed.iter().map(|it| it.seq).max().unwrap_or(0);
            let survey = self.session(Intent::Read, |session| {
                Ok(Survey::through(session, last, &listed, drop)?)
            })?;
            let report = judge(survey.evidence(), (&listed, latest), i64::MAX, provider);
            let report = report.unwrap_or_else(down);
            if report.breaks.is_empty() || tries.next().is_none() {
                return Ok(report);
            }
            // An anchor whose row is on its way, or that came after the listing, looks like a break.
            let wait = time_to_store(without_rows(&listed, &survey.stored));
            std::thread::sleep(wait);
            listing = list();
            if wait.is_zero() && !listing.as_ref().is_ok_and(|(_, now)| now.len() > listed.len()) {
                return Ok(report);
            }
        }
    }
}
