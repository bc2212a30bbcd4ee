//! One of the soak's processes. It takes orders on stdin, and logs to stdout, a JSON value a line.

use std::collections::VecDeque;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ctrlrun_kernel::store::{self, StoreError};
use ctrlrun_kernel::*;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{AMOUNT, actions, charged_calls, pause, policy};

const CLIENTS: u64 = 4;
const LOST_REQUEST: &str = "the request was lost";
const LOST_REPLY: &str = "the reply was lost";

/// Resolves a lapsed lease as failed, though its worker is only slow.
pub const HASTY: &str = "hasty";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// The next executor waits until `LetGo`.
    Hold,
    LetGo,
    /// No write past a file's first page succeeds.
    FillDisk,
    FreeDisk,
    Stop,
}

/// What the soak must have come across, or it was too tame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sight {
    Held,
    LockTimeout,
    UnstoredOutcome,
    StaleResolution,
    LateSuccess,
    Revoked,
    BudgetExhausted,
    SpentApproval,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub key: String,
    pub action_id: String,
    pub token: String,
    pub approval: Option<String>,
    pub is_charged: bool,
    pub acted: bool,
    /// What its receipt has to say.
    pub result: String,
}

#[derive(Serialize, Deserialize)]
pub enum Entry {
    /// A call has had an answer other than a fault.
    Call,
    Ran(Run),
    /// The process has lived to see this action's outcome off its hands.
    Ended(String),
    Saw(Sight),
}

/// One write to a pipe, so that neither a kill nor a full disk leaves half of it.
fn log(entry: Entry) {
    std::io::stdout().lock().write_all(format!("\n{}\n", json!(entry)).as_bytes()).unwrap();
}

static IS_TO_HOLD: AtomicBool = AtomicBool::new(false);
static IS_HOLDING: AtomicBool = AtomicBool::new(false);
static IS_TO_STOP: AtomicBool = AtomicBool::new(false);

/// Not a test: the soak starts this as each of its processes.
pub fn work_if_told_to() {
    let Ok(orders) = std::env::var("CTRLRUN_SOAK_WORKER") else { return };
    let (url, folder, seed): (String, PathBuf, u64) = serde_json::from_str(&orders).unwrap();
    std::thread::spawn(obey);
    // A process may start while the store is down.
    let store =
        std::iter::repeat_with(|| store::open(&url).inspect_err(|_| pause())).find_map(Result::ok);
    let gate =
        Gate::builder(policy(), store.unwrap()).lease(Duration::from_secs(2)).build().unwrap();
    std::thread::scope(|scope| {
        for number in 0..CLIENTS {
            let random = StdRng::seed_from_u64(seed * CLIENTS + number);
            let mut client =
                Client { gate: &gate, folder: &folder, random, findings: VecDeque::new() };
            scope.spawn(move || {
                while !IS_TO_STOP.load(SeqCst) {
                    client.act();
                }
            });
        }
    });
    drop(gate);
    std::process::exit(0);
}

fn obey() {
    signal_hook::flag::register(
        signal_hook::consts::SIGXFSZ,
        std::sync::Arc::new(AtomicBool::new(false)),
    )
    .unwrap();
    let (usual, most) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
    for line in std::io::stdin().lines() {
        match serde_json::from_str(&line.unwrap()).unwrap() {
            Order::Hold => [&IS_HOLDING, &IS_TO_HOLD].iter().for_each(|it| it.store(true, SeqCst)),
            Order::LetGo => IS_HOLDING.store(false, SeqCst),
            Order::FillDisk => setrlimit(Resource::RLIMIT_FSIZE, 4096, most).unwrap(),
            Order::FreeDisk => setrlimit(Resource::RLIMIT_FSIZE, usual, most).unwrap(),
            Order::Stop => IS_TO_STOP.store(true, SeqCst),
        }
    }
    // It ends with the test, however that ends.
    std::process::exit(1);
}

/// What an executor does.
#[derive(Clone, Copy, PartialEq)]
enum Deed {
    Succeeds,
    Declines,
    LosesRequest,
    LosesReply,
    /// It acts, and reports only after it has been given up and perhaps tried again.
    Dawdles,
}

struct Client<'a> {
    gate: &'a Gate,
    folder: &'a Path,
    random: StdRng,
    /// What it has found out about attempts, and has not yet said.
    findings: VecDeque<(String, u32, Resolution)>,
}

/// What really became of an attempt that ended with this error.
fn truth(error: Option<&str>) -> Option<Resolution> {
    match error? {
        LOST_REPLY => Some(Resolution::Committed),
        LOST_REQUEST => Some(Resolution::Failed),
        _ => None,
    }
}

impl Client<'_> {
    fn act(&mut self) {
        // Most keys are near the front, where all the processes meet. Some are revisited much later.
        let front = fs::metadata(self.folder.join("calls")).map_or(0, |file| file.len()) / 2;
        let key = match self.random.random_bool(0.8) {
            true => front + self.random.random_range(0..16),
            false => self.random.random_range(0..=front),
        };
        let (key, kid) = (key.to_string(), format!("kid-{}", front / 200));
        let callers = [("pay", "bot"), ("pay", "bot"), ("refund", "bot"), ("pay", &kid)];
        let (name, agent) = match self.random.random_range(0..actions()) < charged_calls() {
            true => ("pay", "spender"),
            false => callers[self.random.random_range(0..callers.len())],
        };
        let deed = match self.random.random_range(0..100) {
            0..2 if (name, agent) == ("pay", "bot") => Deed::Dawdles,
            ..20 => Deed::Declines,
            20..35 => Deed::LosesRequest,
            35..45 => Deed::LosesReply,
            _ => Deed::Succeeds,
        };
        match self.call(name, agent, &key, deed) {
            Ok(Executed { receipt, .. }) if agent == kid && self.random.random_bool(0.2) => {
                let _ = block_on(self.gate.revoke(&receipt.authority_grant_id.unwrap(), "ops"));
            }
            Err(Error::Ambiguous(_)) => self.look_into(&key),
            Err(error) if error.kind() == ErrorKind::AuthorityDenied => {
                let grant = json!({"subject": {"agent": kid}, "actions": ["pay"], "expires_at": "8000-01-01T00:00:00Z"});
                let (grant, by) = (Grant::from_json(&grant).unwrap(), Principal::new("bot"));
                let _ = block_on(self.gate.delegate("free", &grant, &by));
            }
            _ => {}
        }
        if self.random.random_bool(0.1)
            && let Some((key, attempt, to)) = self.findings.pop_front()
            && let Err(error) =
                block_on(self.gate.operator().resolve_attempt(&key, attempt, to, "ann"))
            && error.to_string().contains("is at attempt")
        {
            log(Entry::Saw(Sight::StaleResolution));
        }
    }

    fn look_into(&mut self, key: &str) {
        if let Ok(Some(effect)) = self.gate.records().effect(key) {
            let finding = truth(effect.error.as_deref());
            self.findings.extend(finding.map(|to| (effect.key, effect.attempt, to)));
        }
    }

    /// Everyone presents the latest approval, whoever asked for it.
    fn latest_approval(&mut self, call: &Call) -> Option<String> {
        if self.random.random_bool(0.4)
            && let Err(Error::ApprovalRequired { id, .. }) =
                self.gate.call_blocking::<()>(call.clone(), |_| unreachable!())
            && block_on(self.gate.operator().answer(&id, Answer::grant("ann"))).is_ok()
        {
            fs::write(self.folder.join(&id), &id).unwrap();
            fs::rename(self.folder.join(&id), self.folder.join("approval")).unwrap();
        }
        fs::read_to_string(self.folder.join("approval")).ok()
    }

    fn call(
        &mut self,
        name: &str,
        agent: &str,
        key: &str,
        deed: Deed,
    ) -> Result<Executed<()>, Error> {
        let (gate, records) = (self.gate, self.gate.records().clone());
        let call = Call::new(name, json!({"amount": AMOUNT}))
            .principal(Principal::new(agent))
            .effect_key(key);
        let approval = (name == "refund").then(|| self.latest_approval(&call)).flatten();
        let mut call = approval.iter().fold(call, Call::approval).reconcile(move |key: String| {
            let error = records.effect(&key).ok().flatten().and_then(|effect| effect.error);
            std::future::ready(Ok(match truth(error.as_deref()) {
                Some(Resolution::Committed) => Finding::Committed,
                Some(Resolution::Failed) => Finding::NotExecuted,
                None => Finding::Unknown,
            }))
        });
        if deed == Deed::Dawdles {
            call = call.lease(Duration::from_millis(300));
        }
        let (acted, result, ending): (_, _, Result<(), BoxError>) = match deed {
            Deed::Succeeds | Deed::Dawdles => (true, "committed", Ok(())),
            Deed::Declines => (false, "failed", Err(NotExecuted::new("declined").into())),
            Deed::LosesRequest => (false, "ambiguous", Err(LOST_REQUEST.into())),
            Deed::LosesReply => (true, "ambiguous", Err(LOST_REPLY.into())),
        };
        let mut ran = None;
        let answer = gate.call_blocking(call, |action| {
            let (action_id, token) = (ran.insert(action.id.clone()).clone(), idempotency_token()?);
            approval.iter().for_each(|_| log(Entry::Saw(Sight::SpentApproval)));
            let is_charged = agent == "spender";
            log(Entry::Ran(Run {
                key: key.into(),
                action_id,
                token,
                approval,
                is_charged,
                acted,
                result: result.into(),
            }));
            if deed == Deed::Dawdles {
                self.be_given_up(key, &action.id);
            } else if IS_TO_HOLD.swap(false, SeqCst) {
                log(Entry::Saw(Sight::Held));
                while IS_HOLDING.load(SeqCst) {
                    pause();
                }
            }
            ending
        });
        assert_eq!(
            answer.as_ref().map_or_else(Error::executor_ran, |_| true),
            ran.is_some(),
            "{answer:?}"
        );
        self.report(&answer, deed);
        ran.into_iter().for_each(|action_id| log(Entry::Ended(action_id)));
        answer
    }

    fn be_given_up(&mut self, key: &str, action_id: &str) {
        let own =
            self.gate.records().effect(key).ok().flatten().filter(|it| it.action_id == action_id);
        let Some(own) = own else { return };
        while own.is_held(jiff::Timestamp::now()) {
            pause();
        }
        let _ = block_on(self.gate.operator().resolve_attempt(
            key,
            own.attempt,
            Resolution::Failed,
            HASTY,
        ));
        if self.random.random_bool(0.5) {
            let _ = self.call("pay", "bot", key, Deed::Succeeds);
        }
    }

    fn report(&self, answer: &Result<Executed<()>, Error>, deed: Deed) {
        let saw = |sight| log(Entry::Saw(sight));
        match answer {
            Err(Error::Store(error)) => {
                if ["database is locked", "lock timeout"]
                    .iter()
                    .any(|it| error.to_string().contains(it))
                {
                    saw(Sight::LockTimeout);
                }
                if let StoreError::OutcomeNotStored { .. } = error {
                    saw(Sight::UnstoredOutcome);
                }
                pause();
                while self.gate.unstored_outcomes() > 0 {
                    pause();
                }
                return;
            }
            Err(error) if deed == Deed::Dawdles && error.executor_ran() => saw(Sight::LateSuccess),
            Err(error) => match error.reason() {
                Some(Reason::Authority(AuthorityReason::Revoked)) => saw(Sight::Revoked),
                Some(Reason::BudgetExhausted) => saw(Sight::BudgetExhausted),
                _ => {}
            },
            Ok(_) => {}
        }
        log(Entry::Call);
    }
}
