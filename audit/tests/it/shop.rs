//! A shop's work through the reference kernel, which leaves every kind of row and event.

use std::sync::Arc;
use std::time::Duration;

use ctrlrun_kernel::*;
use serde_json::json;

pub const POLICY: &str = "
schema: ctrlrun.policy/v8
controls:
  FIN-1: {title: A second look, approver_role: finance}
actions:
  look: {decision: allow}
  wipe: {decision: deny}
  pay: {decision: allow, effect: 'pay:{id}', max_attempts: 2}
  refund: {decision: approve, effect: 'refund:{id}', controls: [FIN-1]}
  wire: {decision: approve, effect: 'wire:{id}', approvals_required: 2}
authority:
  max_delegation_depth: 400
  grants:
    - {id: all, subject: {agent: bot}, actions: ['**']}
    - id: capped
      subject: {agent: lead}
      actions: [pay]
      delegable: true
      expires_at: '2999-01-01T00:00:00Z'
      budgets: [{metric: amount, limit: 900, window: PT1H}]
";

pub type Ending = Result<(), BoxError>;

pub struct Shop {
    pub gate: Gate,
    pub clock: Arc<ManualClock>,
}

pub fn policy() -> Policy {
    Policy::from_yaml(POLICY).unwrap()
}

pub fn call(agent: &str, action: &str, id: &str, amount: i64) -> Call {
    Call::new(action, json!({"id": id, "amount": amount})).principal(Principal::new(agent))
}

pub fn declined() -> Ending {
    Err(NotExecuted::new("declined").into())
}

pub fn timed_out() -> Ending {
    Err("no reply".into())
}

impl Shop {
    pub fn open(url: &str) -> Shop {
        let clock = Arc::new(ManualClock::new("2030-01-01T00:00:00Z".parse().unwrap()));
        let store = store::Options::new().durability(store::Durability::Normal).open(url).unwrap();
        let gate = Gate::builder(policy(), store).environment("production").clock(clock.clone());
        Shop { gate: gate.approver_identity("roles").build().unwrap(), clock }
    }

    pub fn wait(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    /// Gives the id of the approval that it asks for, if it does.
    pub fn run(&self, call: Call, executor: impl FnOnce() -> Ending) -> String {
        self.wait(70);
        let ended = self.gate.call_blocking(call, |_| {
            self.wait(2);
            executor()
        });
        match ended {
            Err(Error::ApprovalRequired { id, .. }) => id,
            _ => String::new(),
        }
    }

    pub fn answer(&self, id: &str, name: &str, answer: fn(String) -> Answer) {
        self.wait(70);
        let mut person = Principal::new(name);
        person.claims.insert("roles".into(), "finance".into());
        block_on(self.gate.operator().answer(id, answer(name.into()).verified(person))).unwrap();
    }

    pub fn resolve(&self, key: &str, to: Resolution) {
        self.wait(70);
        block_on(self.gate.operator().resolve(key, to, "ops")).unwrap();
    }

    pub fn delegate(&self, parent: &str, holder: &str, agent: &str) -> String {
        self.wait(70);
        let grant = json!({
            "subject": {"agent": agent},
            "actions": ["pay"],
            "delegable": true,
            "expires_at": "2999-01-01T00:00:00Z",
            "budgets": [{"metric": "amount", "limit": 500, "window": "PT1H"}],
        });
        let (grant, holder) = (Grant::from_json(&grant).unwrap(), Principal::new(holder));
        block_on(self.gate.delegate(parent, &grant, &holder)).unwrap().id
    }

    /// One of everything. Rounds share no key and no agent of their own.
    pub fn round(&self, round: u32) {
        let id = |name: &str| format!("{name}{round}");
        let pay = |agent: &str, name: &str, amount| call(agent, "pay", &id(name), amount);
        self.run(call("bot", "look", "", 0), || Ok(()));
        self.run(call("bot", "wipe", "", 0), || Ok(()));
        self.run(call("stranger", "look", "", 0), || Ok(()));
        for _ in 0..2 {
            self.run(pay("bot", "twice", 10), || Ok(()));
            self.run(pay("lead", "lost", 11), timed_out);
        }
        for _ in 0..3 {
            self.run(pay("lead", "declined", 12), declined);
        }
        for (name, to) in [("found", Resolution::Committed), ("undone", Resolution::Failed)] {
            self.run(pay("lead", name, 13), timed_out);
            self.resolve(&format!("pay:{}", id(name)), to);
            self.run(pay("lead", name, 13), || Ok(()));
        }
        self.run(pay("bot", "asked", 14), timed_out);
        self.run(pay("bot", "asked", 14).reconcile(async |_| Ok(Finding::NotExecuted)), || Ok(()));
        self.run(pay("bot", "paused", 15), || Err(Suspended::new(id("more")).into()));
        self.wait(70);
        block_on(self.gate.resume(&id("more"), async |_| Ok(()))).unwrap();
        self.run(pay("lead", "too-much", 901), || Ok(()));

        self.approvals(round);

        let helper = self.delegate("capped", "lead", &id("helper"));
        self.delegate(&helper, &id("helper"), &id("intern"));
        self.run(pay(&id("intern"), "handed-on", 16), || Ok(()));
        self.wait(70);
        block_on(self.gate.revoke(&helper, &id("ops"))).unwrap();
        self.run(pay(&id("intern"), "revoked", 17), || Ok(()));
        self.wait(86_400);
        self.run(call("bot", "look", "", 0), || Ok(()));
    }

    fn approvals(&self, round: u32) {
        let refund = |name: &str| call("bot", "refund", &format!("{name}{round}"), 20);
        let checked = || refund("checked").precondition(async |_| Ok(json!({"balance": 5})));
        let wire = || call("bot", "wire", &round.to_string(), 30);
        let approved = |call: &dyn Fn() -> Call, people: &[&str], answer, wait| {
            let id = self.run(call(), || Ok(()));
            people.iter().for_each(|name| self.answer(&id, name, answer));
            self.wait(wait);
            self.run(call().approval(&id), || Ok(()));
            id
        };
        let spent = approved(&|| refund("plain"), &["ann"], Answer::grant, 0);
        self.run(refund("plain").approval(spent), || Ok(()));
        approved(&checked, &["bob"], Answer::grant, 0);
        approved(&wire, &["ann", "cy"], Answer::grant, 0);
        approved(&|| refund("refused"), &["cy"], Answer::deny, 0);
        approved(&|| refund("late"), &["bob"], Answer::grant, 3600);
        self.run(refund("unanswered"), || Ok(()));
    }
}
