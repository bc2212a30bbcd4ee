//! The thread that groups requests into transactions.
//!
//! A request is a pure function of a [`View`], and may be judged more than once. Its caller hears
//! the last judgement, and only after the commit.

mod backlog;
mod batch;
mod budgets;
mod needs;
mod overlap;
mod queue;
mod skew;
mod view;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{self, Arc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::store::{Store, StoreError};
use crate::{Clock, Receipt};
use backlog::Backlog;
use batch::BatchWriter;
pub use needs::Needs;
use overlap::Overlap;
use queue::Queue;
pub use skew::SKEW_THRESHOLD;
pub use view::View;

/// How many requests may be queued or in a transaction. Further callers wait for room.
const CAPACITY: usize = 1024;

/// How long the writer stays awake for the next of the callers that it has just answered.
const LULL: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// No lock is taken, and what the request writes is thrown away.
    Read,
    Write,
}

/// The places in the chain that a transaction gave its receipts, by receipt id.
#[derive(Default)]
pub struct Links(HashMap<String, (i64, String)>);

impl Links {
    pub fn fill(&mut self, receipt: &mut Receipt) {
        (receipt.seq, receipt.prev_hash) = self.0.remove(&receipt.id).unwrap_or_default();
    }
}

trait Job: Send {
    fn judge(&mut self, view: &mut View<'_>);
    fn finish(self: Box<Self>, links: &mut Links);
    /// Gives the caller an error, unless it has had one.
    fn fail(&mut self, error: &StoreError);
}

/// What becomes of a request when the store fails.
pub enum Duty {
    /// Its caller hears the error.
    Ask,
    /// It follows an executor's run, so another request's trouble must not fail it.
    Report,
    /// The same, and it is tried until the receipt with this id is stored.
    Settle(String),
}

struct Request {
    mode: Mode,
    needs: Needs,
    job: Box<dyn Job>,
    duty: Duty,
    /// Where its receipt stands in the chain, if a commit of unknown fate took effect.
    maybe_at: Vec<i64>,
    _room: Option<OwnedSemaphorePermit>,
}

struct Closures<J, F, T, U> {
    judge: J,
    finish: F,
    judgement: Option<T>,
    reply: Option<queue::Sender<Result<U, StoreError>>>,
}

impl<J, F, T: Send, U: Send> Job for Closures<J, F, T, U>
where
    J: Fn(&mut View<'_>) -> T + Send,
    F: FnOnce(T, &mut Links) -> U + Send,
{
    fn judge(&mut self, view: &mut View<'_>) {
        self.judgement = Some((self.judge)(view));
    }

    fn finish(self: Box<Self>, links: &mut Links) {
        if let Some((reply, judgement)) = self.reply.zip(self.judgement) {
            reply.send(Ok((self.finish)(judgement, links)));
        }
    }

    fn fail(&mut self, error: &StoreError) {
        if let Some(reply) = self.reply.take() {
            reply.send(Err(error.clone()));
        }
    }
}

/// A way to reach the writer that does not keep it alive.
#[derive(Clone)]
pub struct Inbox(Arc<Queue<Request>>);

impl Inbox {
    /// Queues a write at once, however full the queue is: an outcome must never be turned away.
    pub fn report<J, F, T, U>(
        &self,
        duty: Duty,
        needs: Needs,
        judge: J,
        finish: F,
    ) -> impl Future<Output = Result<U, StoreError>> + use<J, F, T, U>
    where
        J: Fn(&mut View<'_>) -> T + Send + 'static,
        F: FnOnce(T, &mut Links) -> U + Send + 'static,
        T: Send + 'static,
        U: Send + 'static,
    {
        hear(self.push(Mode::Write, duty, needs, judge, finish, None))
    }

    fn push<T: Send + 'static, U: Send + 'static>(
        &self,
        mode: Mode,
        duty: Duty,
        needs: Needs,
        judge: impl Fn(&mut View<'_>) -> T + Send + 'static,
        finish: impl FnOnce(T, &mut Links) -> U + Send + 'static,
        room: Option<OwnedSemaphorePermit>,
    ) -> queue::Receiver<Result<U, StoreError>> {
        let (reply, answer) = queue::reply();
        let job = Box::new(Closures { judge, finish, judgement: None, reply: Some(reply) });
        self.0.push(Request { mode, needs, job, duty, maybe_at: Vec::new(), _room: room });
        answer
    }
}

async fn hear<U>(answer: queue::Receiver<Result<U, StoreError>>) -> Result<U, StoreError> {
    let silence = || StoreError::UnknownCommit("it never asked the rules".to_owned());
    answer.await.ok_or_else(silence)?
}

/// Owns the thread. Dropping it waits until the queue is drained, and the backlog has had a try.
pub struct Writer {
    inbox: Inbox,
    backlog: Arc<Backlog>,
    room: Arc<Semaphore>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(
        store: Arc<dyn Store>,
        clock: Arc<dyn Clock>,
        skew_threshold: Duration,
    ) -> Result<Self, StoreError> {
        let queue = Arc::new(Queue::new());
        let inbox = Inbox(queue.clone());
        let mut writer = BatchWriter::new(store, clock, skew_threshold);
        let backlog = Arc::new(Backlog::new(writer.another()));
        let unstored = backlog.clone();
        let mut overlap = (writer.is_concurrent())
            .then(|| Overlap::new(writer.another(), queue.clone(), backlog.clone()));
        let work = move || {
            while let Some(requests) = overlap.as_mut().map_or_else(|| queue.take(), Overlap::take)
            {
                serve(&mut writer, requests, &queue, &unstored);
            }
        };
        let thread = new_thread().spawn(|| as_writer(work));
        let thread = thread.map_err(|error| StoreError::Unavailable(error.to_string()))?;
        Ok(Self { inbox, backlog, room: Arc::new(Semaphore::new(CAPACITY)), thread: Some(thread) })
    }

    pub fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    pub fn unstored_outcomes(&self) -> usize {
        self.backlog.len()
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        mode: Mode,
        needs: impl Into<Needs>,
        judge: impl Fn(&mut View<'_>) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        self.ask_then(mode, needs.into(), judge, |judgement, _| judgement).await
    }

    /// `finish` runs once, after the commit, even if the caller has gone.
    pub async fn ask_then<T: Send + 'static, U: Send + 'static>(
        &self,
        mode: Mode,
        needs: Needs,
        judge: impl Fn(&mut View<'_>) -> T + Send + 'static,
        finish: impl FnOnce(T, &mut Links) -> U + Send + 'static,
    ) -> Result<U, StoreError> {
        let room = self.room.clone().acquire_owned().await.ok();
        hear(self.inbox.push(mode, Duty::Ask, needs, judge, finish, room)).await
    }
}

thread_local! {
    static IS_WRITER: Cell<bool> = const { Cell::new(false) };
}

fn new_thread() -> thread::Builder {
    thread::Builder::new().name("ctrlrun-writer".to_owned())
}

fn as_writer(work: impl FnOnce()) {
    IS_WRITER.set(true);
    work();
}

fn serve(
    writer: &mut BatchWriter,
    requests: Vec<Request>,
    queue: &Queue<Request>,
    backlog: &Arc<Backlog>,
) {
    let answered = requests.len();
    backlog.take_over(writer.serve(requests));
    gather(queue, answered);
}

/// Lets the callers that were just answered come back, for as long as they keep coming.
///
/// Taking the first alone would spend a whole commit on it, and split busy callers into two groups
/// for good. A lone caller is not delayed, and is spared waking the writer.
fn gather(queue: &Queue<Request>, answered: usize) {
    let (mut waiting, mut last_arrival) = (0, Instant::now());
    while waiting < answered && last_arrival.elapsed() < LULL {
        thread::yield_now();
        let now_waiting = queue.waiting();
        if now_waiting > waiting {
            (waiting, last_arrival) = (now_waiting, Instant::now());
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.inbox.0.close();
        // Waking a caller can drop the last handle on a thread that the writer waits for.
        if let Some(writer) = self.thread.take().filter(|_| !IS_WRITER.get()) {
            let _ = writer.join();
            self.backlog.try_now();
        }
    }
}
