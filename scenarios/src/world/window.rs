//! Races that are forced, not hoped for.
//!
//! One racer is held between its reads and a write while a rival goes by. A scenario does not know
//! which write is the careless one, so it is tried at each in turn, and then once undisturbed, as
//! its control.
//!
//! On SQLite the grader steps the racer from knock to knock, holding the write lock in between.
//! When the racer queues for the lock it has read and not written, and SIGSTOP keeps it there. On
//! Postgres a trigger parks the racer's statement on an advisory lock. A sound racer may hold locks
//! of its own there, so it is let go as soon as a rival has to wait for it.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::flight::FAST_POLL;
use super::{Errand, Hold, Lane, Outcome, Ticket, World};
use crate::halt::{Checked, Halt};
use crate::process::Activity;
use crate::protocol::{Hook, Kind};
use crate::scratch::{File, Scratch, Table};

/// A racer that neither runs nor knocks for this long is taken to be queued, where no sleep shows.
const STILLNESS: Duration = Duration::from_millis(400);

/// Which of a request's writes are of interest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Span {
    /// Those before the executor, which for an answer is all of them.
    Admission,
    /// Those after it.
    Settlement,
}

/// One place at which a racer can be held.
#[derive(Clone, Copy)]
pub struct Window {
    span: Span,
    index: usize,
    /// On Postgres, what the racer is about to write. None is the undisturbed run.
    tables: Option<&'static [Table]>,
}

impl<'a> World<'a> {
    /// Runs `trial` once for each window. On Postgres there is one for each entry of `tables`.
    pub fn each_window(
        &mut self,
        span: Span,
        tables: &[&'static [Table]],
        mut trial: impl FnMut(&mut Self, Window) -> Checked,
    ) -> Checked {
        self.openings = None;
        for index in 0.. {
            trial(self, Window { span, index, tables: tables.get(index).copied() })?;
            match self.openings {
                Some(0) => return Err(Halt::error("the racer could not be held before any write")),
                Some(_) => break,
                None => {}
            }
        }
        Ok(())
    }

    /// Starts a request in the other process and holds it in the window. Past the last window
    /// there is nothing to hold: the request runs undisturbed, and has to get through.
    pub fn hold(&mut self, window: Window, racer: impl Into<Errand>) -> Checked<Option<Ticket>> {
        self.ready(&[Lane::FIRST, Lane::OTHER])?;
        let racer = racer.into().on(Lane::OTHER);
        let (ticket, held) = match self.bench.scratch {
            Scratch::Sqlite(_) => self.hold_on_sqlite(window, racer)?,
            Scratch::Postgres(_) => self.hold_on_postgres(window, racer)?,
        };
        if held {
            let place =
                format!("holds {} before a write (window {})", Lane::OTHER, window.index + 1);
            self.log("grader", place);
            return Ok(Some(ticket));
        }
        self.openings = Some(window.index);
        let outcome = self.finish(ticket)?;
        let through = matches!(outcome.kind(), None | Some(Kind::NotExecuted));
        outcome.check("undisturbed, the racer gets through", through).map_err(Halt::in_control)?;
        Ok(None)
    }

    /// Lets the held racer write, and run to its end.
    pub fn release(&mut self, racer: Ticket) -> Checked<Outcome<'_, 'a>> {
        self.log("grader", format!("lets {} go on", Lane::OTHER));
        self.close_window()?;
        self.finish(racer)
    }

    pub(super) fn close_window(&mut self) -> Checked {
        match &mut self.bench.scratch {
            Scratch::Postgres(schema) => schema.unpark(),
            Scratch::Sqlite(file) => {
                let racer = self.seats.get(Lane::OTHER.0).and_then(|seat| seat.process.as_ref());
                racer.inspect(|racer| racer.signal(Signal::SIGCONT));
                file.unlock()
            }
        }
    }

    fn hold_on_postgres(&mut self, window: Window, racer: Errand) -> Checked<(Ticket, bool)> {
        let Some(tables) = window.tables else { return Ok((self.start(racer)?, false)) };
        let ticket = if window.span == Span::Settlement {
            let ticket = self.start_held(Hook::Execute, racer)?;
            self.schema()?.park_next_writer(tables)?;
            self.let_go(ticket, Hold::Nothing);
            ticket
        } else {
            self.schema()?.park_next_writer(tables)?;
            self.start(racer)?
        };
        self.until(ticket, 2 * FAST_POLL, |world| {
            Ok(world.flight(ticket).rests() || world.schema()?.has_parked()?)
        })?;
        if !self.flight(ticket).rests() {
            return Ok((ticket, true));
        }
        self.close_window()?;
        let outcome = self.finish(ticket)?;
        outcome
            .check("the racer gets to its write", outcome.ran() || outcome.reply.is_ok())
            .map_err(Halt::in_control)?;
        Err(Halt::error(format!(
            "the racer never wrote to {}, so it was not held",
            tables[0].name()
        )))
    }

    pub fn schema(&mut self) -> Checked<&mut crate::scratch::Schema> {
        match &mut self.bench.scratch {
            Scratch::Postgres(schema) => Ok(schema),
            Scratch::Sqlite(_) => Err(Halt::NotApplicable("it needs Postgres".into())),
        }
    }

    pub(super) fn unpark_if_in_the_way(&mut self) -> Checked {
        if self.schema()?.parked_blocks_another()? {
            self.log(
                "grader",
                "sees the rival wait for the racer's lock, and lets the racer go on",
            );
            self.schema()?.unpark()?;
        }
        Ok(())
    }

    fn file(&mut self) -> &mut File {
        match &mut self.bench.scratch {
            Scratch::Sqlite(file) => file,
            Scratch::Postgres(_) => unreachable!("`hold` chose by the backend"),
        }
    }

    fn hold_on_sqlite(&mut self, window: Window, racer: Errand) -> Checked<(Ticket, bool)> {
        let mut locked = window.span == Span::Admission && self.file().try_lock()?;
        let ticket = self.start(Errand { hold: Hold::Everything, ..racer })?;
        let mut passed = 0;
        loop {
            if self.until_rest_or_queued(ticket, locked)? {
                if passed == window.index {
                    self.stop_racer(ticket)?;
                    self.file().unlock()?;
                    self.flight(ticket).errand.hold = Hold::Nothing;
                    return Ok((ticket, true));
                }
                (passed, locked) = (passed + 1, false);
                self.file().unlock()?;
                continue;
            }
            let flight = self.flight(ticket);
            let in_span = flight.has_executed() == (window.span == Span::Settlement);
            if flight.reply.is_some() || (window.span == Span::Admission && !in_span) {
                self.file().unlock()?;
                return Ok((ticket, false));
            }
            // The lock is taken already if the racer knocks from inside a write.
            locked = in_span && self.file().try_lock()?;
            self.flight(ticket).answer_held();
        }
    }

    fn racer_activity(&self) -> Activity {
        self.seats[Lane::OTHER.0].process.as_ref().map_or(Activity::Stopped, |it| it.activity())
    }

    /// Whether the racer came to wait for the grader's lock before it knocked or replied.
    fn until_rest_or_queued(&mut self, ticket: Ticket, locked: bool) -> Checked<bool> {
        if !locked {
            return self.until_rest(ticket).map(|()| false);
        }
        let (mut still_since, mut first) = (Instant::now(), true);
        self.until(ticket, FAST_POLL, |world| {
            // Most steps end in a knock at once, which is cheaper to wait for than to look for.
            if std::mem::take(&mut first) || world.flight(ticket).rests() {
                return Ok(world.flight(ticket).rests());
            }
            let activity = world.racer_activity();
            if activity == Activity::Running {
                still_since = Instant::now();
            }
            Ok(activity == Activity::Sleeping || still_since.elapsed() > STILLNESS)
        })?;
        Ok(!self.flight(ticket).rests())
    }

    /// The signal takes a moment, in which the racer must not get the lock.
    fn stop_racer(&mut self, ticket: Ticket) -> Checked {
        self.seats[Lane::OTHER.0].process.as_ref().inspect(|racer| racer.signal(Signal::SIGSTOP));
        let sent = Instant::now();
        self.until(ticket, FAST_POLL / 4, |world| {
            Ok(match world.racer_activity() {
                Activity::Stopped => true,
                Activity::Waiting => sent.elapsed() > STILLNESS,
                Activity::Sleeping | Activity::Running => false,
            })
        })
    }
}
