//! A blocking session on the first server that suits.

use std::convert::Infallible;
use std::time::Duration;

use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use rand::seq::SliceRandom;

use crate::hosts::Host;
use crate::login::{Welcome, login};
use crate::socket::dial_host;
use crate::wire::{Report, Row, Wire};
use crate::{Address, Error, Patience};

/// `pg_hba.conf` has no line for a connection of this kind.
const NOT_AUTHORISED: &str = "28000";

/// What a connection is for, which decides among several hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Purpose {
    /// Any server will do.
    Reading,
    /// A server that takes writes is preferred.
    Writing,
}

/// What one statement did.
#[derive(Default)]
#[non_exhaustive]
pub struct Outcome {
    /// What it returned.
    pub rows: Vec<Row>,
    /// How many rows it wrote or returned.
    pub affected: u64,
    /// Whether the server had a warning about it.
    pub was_warned_of: bool,
}

impl Outcome {
    /// A column of the first row.
    pub fn value(&self, column: usize) -> Option<String> {
        self.rows.first()?.text(column).map(Into::into)
    }
}

/// A session.
pub struct Connection {
    /// `None` once it is lost.
    wire: Option<Wire>,
    pub(crate) host: Host,
    encoding: String,
    backend: Option<i32>,
    completed: usize,
}

enum Fit {
    Good,
    LastResort,
    Unfit,
}

impl Address {
    /// Forgets every server but the one that a connection reached.
    pub fn keep_to(&mut self, connection: &Connection) {
        self.hosts = vec![connection.host.clone()];
    }
}

impl Connection {
    /// Tries each host in turn. `patience` is for each one, unless `connect_timeout` is set.
    pub fn open(address: &Address, purpose: Purpose, patience: &Patience) -> Result<Self, Error> {
        let patience = address.connect_timeout.map_or(patience.clone(), |it| patience.lasting(it));
        let mut hosts: Vec<_> = address.hosts.iter().collect();
        if address.parameters.get("load_balance_hosts") == Some("random") {
            hosts.shuffle(&mut rand::rng());
        }
        let (mut last_resort, mut failures) = (None, Vec::new());
        for host in hosts {
            let reached = Self::reach(address, host, &patience)
                .and_then(|mut it| Ok((it.fit(address, purpose)?, it)));
            match reached {
                Ok((Fit::Good, connection)) => return Ok(connection),
                Ok((Fit::LastResort, connection)) => last_resort = last_resort.or(Some(connection)),
                Ok((Fit::Unfit, _)) => {
                    let why = "the server is not of the kind that target_session_attrs asks for";
                    failures.push((host, Error::Link(why.to_owned())));
                }
                Err(error) => failures.push((host, error)),
            }
        }
        last_resort.ok_or_else(|| match &failures[..] {
            [(_, only)] => only.clone(),
            all => {
                let each: Vec<_> = all.iter().map(|(host, why)| format!("{host}: {why}")).collect();
                Error::Link(each.join("; "))
            }
        })
    }

    fn reach(address: &Address, host: &Host, patience: &Patience) -> Result<Self, Error> {
        let attempt = |&encryption| {
            let dialled = dial_host(address, host, encryption, patience)?;
            let mut wire = Wire::new(dialled, patience.clone())?;
            let Welcome { encoding, backend } = login(&mut wire, address, host)?;
            Ok(Self { wire: Some(wire), host: host.clone(), encoding, backend, completed: 0 })
        };
        let first: Result<Self, Error> = attempt(&address.tls.attempts[0]);
        match (first, address.tls.attempts.get(1)) {
            (Err(why), Some(other)) if why.code() == Some(NOT_AUTHORISED) => {
                attempt(other).or(Err(why))
            }
            (first, _) => first,
        }
    }

    fn fit(&mut self, address: &Address, purpose: Purpose) -> Result<Fit, Error> {
        let target = address.parameters.get("target_session_attrs").unwrap_or("any");
        if target == "any" && (purpose == Purpose::Reading || address.hosts.len() == 1) {
            return Ok(Fit::Good);
        }
        let ask = "SELECT current_setting('transaction_read_only')::bool, pg_is_in_recovery()";
        let answer = self.run(ask)?;
        let [is_read_only, is_standby] =
            [0, 1].map(|column| answer.iter().any(|it| it.value(column).as_deref() == Some("t")));
        let (is_good, otherwise) = match target {
            "read-write" => (!is_read_only, Fit::Unfit),
            "read-only" => (is_read_only, Fit::Unfit),
            "primary" => (!is_standby, Fit::Unfit),
            "standby" => (is_standby, Fit::Unfit),
            "prefer-standby" => (is_standby, Fit::LastResort),
            _ => (!is_read_only, Fit::LastResort),
        };
        Ok(if is_good { Fit::Good } else { otherwise })
    }

    /// The database's encoding, such as `UTF8`.
    pub fn encoding(&self) -> &str {
        &self.encoding
    }

    /// The process id that was announced at the login. A pooler makes one up.
    pub fn backend(&self) -> Option<i32> {
        self.backend
    }

    /// How many statements of the last round trip the server reported done.
    pub fn completed(&self) -> usize {
        self.completed
    }

    /// Sets how long the server may stay silent from now on.
    pub fn wait_at_most(&mut self, silence: Duration) {
        if let Some(wire) = &mut self.wire {
            wire.socket.patience = wire.socket.patience.lasting(silence);
        }
    }

    /// Whether the session is over. The server then rolls back what it had not committed.
    pub fn is_lost(&self) -> bool {
        self.wire.is_none()
    }

    /// Ends the session.
    pub fn close(&mut self) {
        if let Some(mut wire) = self.wire.take() {
            wire.socket.patience = Patience::of(Duration::ZERO);
            let _ = wire.send(|out| {
                frontend::terminate(out);
                Ok(())
            });
        }
    }

    /// Runs statements in one round trip. The server stops at the first that fails.
    pub fn run(&mut self, sql: &str) -> Result<Vec<Outcome>, Error> {
        let Ok(outcomes) = self.exchange(sql, |row, outcome| {
            outcome.rows.push(row);
            Ok::<_, Infallible>(())
        })?;
        Ok(outcomes)
    }

    /// Runs statements and passes on each row as it comes. If `each` fails, the session is over.
    pub fn each_row<E>(
        &mut self,
        sql: &str,
        mut each: impl FnMut(&Row) -> Result<(), E>,
    ) -> Result<Result<(), E>, Error> {
        Ok(self.exchange(sql, |row, _| each(&row))?.map(drop))
    }

    fn exchange<E>(
        &mut self,
        sql: &str,
        mut each: impl FnMut(Row, &mut Outcome) -> Result<(), E>,
    ) -> Result<Result<Vec<Outcome>, E>, Error> {
        // It is put back only once the server is ready for more, or a later query would read
        // this one's answer.
        self.completed = 0;
        let lost = || Error::Link("the connection was lost earlier".to_owned());
        let mut wire = self.wire.take().ok_or_else(lost)?;
        wire.send(|out| frontend::query(sql, out))?;
        let (mut outcomes, mut outcome) = (Vec::new(), Outcome::default());
        let mut refusal: Option<Error> = None;
        loop {
            let message = wire.receive().map_err(|why| refusal.take().unwrap_or(why.into()))?;
            match message {
                Message::DataRow(body) => {
                    if let Err(stop) = each(Row::new(body)?, &mut outcome) {
                        return Ok(Err(stop));
                    }
                }
                Message::CommandComplete(body) => {
                    let count =
                        body.tag().ok().and_then(|tag| tag.rsplit(' ').next()?.parse().ok());
                    outcome.affected = count.unwrap_or(0);
                    outcomes.push(std::mem::take(&mut outcome));
                    self.completed += 1;
                }
                Message::NoticeResponse(body) => {
                    let notice = Report::read(body.fields())?;
                    outcome.was_warned_of |= notice.severity == "WARNING";
                }
                Message::ErrorResponse(body) => {
                    refusal = Some(Report::read(body.fields())?.into());
                }
                Message::ReadyForQuery(_) => break,
                _ => {}
            }
        }
        self.wire = Some(wire);
        refusal.map_or(Ok(Ok(outcomes)), Err)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}
