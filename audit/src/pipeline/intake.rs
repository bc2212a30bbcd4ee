//! Turns rows into facts on several threads, and files each under the key that it is judged by.

use std::sync::{Mutex, mpsc};

use ctrlrun_reports::CatalogueId;

use super::filing::Files;
use super::output::Output;
use crate::error::AuditError;
use crate::facts::approval::{self, ApprovalRow, Documents};
use crate::facts::charge::LedgerRow;
use crate::facts::delegations::Announcement;
use crate::facts::document::{Body, Parsed, Readable, Reading};
use crate::facts::effect::{Continuation, Effect};
use crate::facts::event::{Event, Kind};
use crate::facts::numbering::Numbering;

use crate::facts::survey::Survey;
use crate::facts::{action, key};
use crate::findings::found::Found;
use crate::groups::{lock, on_each_core};
use crate::json::Document;
use crate::rules;
use crate::settings::Settings;
use crate::source::evidence::Medium;
use crate::source::rows::{Batch, Flaw, Row};
use crate::source::tables;
use crate::time::{Period, Stamp, Time};
use crate::workpapers::papers::Papers;
use crate::workpapers::sample::Draw;

pub struct Intake<'a> {
    pub settings: &'a Settings,
    pub period: Period,
    pub medium: Medium,
    pub reading: Reading<'a>,
    pub first_kept_seq: Option<i64>,
    pub files: &'a Files,
    pub papers: Option<&'a Papers>,
}

/// What is kept of the rows besides their facts.
#[derive(Default)]
pub struct Taken {
    pub output: Output,
    pub survey: Survey,
    pub announcements: Vec<Announcement>,
    pub event_numbers: Numbering,
    pub ledger_numbers: Numbering,
    pub draw: Draw,
}

impl Intake<'_> {
    /// Runs `read` on this thread while the others take in its batches.
    pub fn run(
        &self,
        read: impl FnOnce(&mut dyn FnMut(Batch)) -> Result<(), AuditError>,
    ) -> Result<Taken, AuditError> {
        let mut taken = Taken::default();
        let (outcome, others) = std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel::<Batch>(16);
            let workers = scope.spawn(move || {
                let receiver = Mutex::new(receiver);
                on_each_core(|| {
                    let mut taken = Taken::default();
                    let batches = std::iter::from_fn(|| lock(&receiver).recv().ok());
                    batches.for_each(|batch| self.batch(&mut taken, &batch));
                    taken
                })
            });
            let outcome = read(&mut |batch| match batch.is_large() {
                true => self.batch(&mut taken, &batch),
                // It fails only if every worker panicked, which the join then reports.
                false => drop(sender.send(batch)),
            });
            drop(sender);
            (outcome, workers.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        for other in others {
            taken.output.merge(other.output);
            taken.survey.merge(other.survey);
            taken.announcements.extend(other.announcements);
            taken.event_numbers.merge(other.event_numbers);
            taken.ledger_numbers.merge(other.ledger_numbers);
            if let Some(sample) = &self.settings.sample {
                taken.draw.merge(sample, other.draw);
            }
        }
        outcome.map(|()| taken)
    }

    fn batch(&self, taken: &mut Taken, batch: &Batch) {
        let (mut scratch, mut found) = (Vec::new(), Found::new(self.period));
        // Batches go to any thread, so no stretch of numbers may run on into the next.
        let mut numbers = Numbering::default();
        for row in batch.rows() {
            let read = match batch.table.name {
                name if name == tables::EVENTS.name => {
                    self.event(taken, &mut found, &mut numbers, row)
                }
                name if name == tables::EFFECTS.name => self.effect(row),
                name if name == tables::APPROVALS.name => self.approval(row, &mut scratch),
                name if name == tables::LEDGER.name => self.charge(&mut numbers, row),
                name if name == tables::CONTINUATIONS.name => self.continuation(row, &mut scratch),
                _ => {
                    found.add(self.receipt(taken, row, &mut scratch));
                    Ok(())
                }
            };
            read.unwrap_or_else(|flaw| found.malformed(&row, &flaw));
        }
        match batch.table.name == tables::EVENTS.name {
            true => taken.event_numbers.merge(numbers),
            false => taken.ledger_numbers.merge(numbers),
        }
        taken.output.keep(self.papers, found);
    }

    fn receipt(&self, taken: &mut Taken, row: Row, scratch: &mut Vec<u8>) -> Found {
        let parsed = Parsed::new(row, self.reading.is_export);
        let stored = parsed.read(&self.reading, scratch);
        let mut found = rules::receipts::judge(self.period, self.reading.revisions, &stored);
        if self.settings.catalogue.has(CatalogueId::G31) && !self.reading.is_export {
            found.add(rules::receipts::judge_old(self.period, &stored));
        }
        stored.link().inspect(|link| self.files.by_seq.add(&link.stretch(), link));
        if let Ok(Readable { finished, .. }) = stored.readable {
            taken.survey.see_place(stored.name, finished);
            if stored.name.seq.is_some() && stored.name.seq == self.first_kept_seq {
                taken.survey.first_kept = Some(finished);
            }
        }
        let fact = match stored.readable {
            Ok(Readable { body: Body::Prune, .. }) => return found,
            Ok(Readable { body: Body::Action { receipt, .. }, .. }) => {
                taken.survey.see_receipt(&receipt);
                if let Some(sample) = &self.settings.sample
                    && self.period.contains(receipt.finished)
                {
                    taken.draw.see(sample, &receipt, stored.action_id, row);
                }
                action::Fact::Receipt(receipt)
            }
            _ => action::Fact::UnreadableReceipt,
        };
        stored.action_id.inspect(|action| self.files.by_action.add(action, &fact));
        found
    }

    fn event(
        &self,
        taken: &mut Taken,
        found: &mut Found,
        numbers: &mut Numbering,
        row: Row,
    ) -> Result<(), Flaw> {
        let stamp = Stamp { id: row.get("event_id")?, at: row.get("ts")? };
        numbers.add(stamp, self.medium != Medium::Sqlite);
        taken.survey.see_time(stamp.at);
        let action: Option<&str> = row.nullable("action_id")?;
        let data = row.get::<Document>("data_json")?.root;
        let event = Event::read(row, stamp, &data)?;
        taken.announcements.extend(Announcement::of(&event, &data));
        if action.is_none() || event.kind == Kind::Skew {
            found.add(rules::event_order::judge_alone(self.period, action, &event));
        }
        if action.is_some() || event.key.is_some() || event.approval.is_some() {
            self.files.by_action.add(action.unwrap_or_default(), &action::Fact::Event(event));
        }
        Ok(())
    }

    fn effect(&self, row: Row) -> Result<(), Flaw> {
        let (key, effect) = (row.get("effect_key")?, Effect::read(row)?);
        self.files.by_action.add(effect.action, &action::Fact::Holds(key));
        self.files.by_key.add(key, &key::Fact::Row(effect));
        Ok(())
    }

    fn approval(&self, row: Row, scratch: &mut Vec<u8>) -> Result<(), Flaw> {
        let documents = Documents::read(row)?;
        let approval = ApprovalRow::read(row, &documents, self.reading.revisions, scratch)?;
        self.files.by_approval.add(row.get("approval_id")?, &approval::Fact::Row(approval));
        Ok(())
    }

    fn charge(&self, numbers: &mut Numbering, row: Row) -> Result<(), Flaw> {
        let charge = LedgerRow::read(row)?;
        if self.medium == Medium::Sqlite {
            // Each row's time is compared with that of its own reservation instead.
            numbers.add(Stamp { id: charge.id, at: Time(0) }, false);
        }
        self.files.by_key.add(row.get("effect_key")?, &key::Fact::Charged(charge));
        Ok(())
    }

    fn continuation(&self, row: Row, scratch: &mut Vec<u8>) -> Result<(), Flaw> {
        let (key, (held, hash)) = (row.get("effect_key")?, Continuation::read(row, scratch)?);
        self.files.by_action.add(held.action, &action::Fact::Resumes { key, hash: &hash });
        self.files.by_key.add(key, &key::Fact::Suspended(held));
        Ok(())
    }
}
