//! One function for each parser. Each panics if its input breaks the parser or one of its laws.
//!
//! libFuzzer drives them from `examples/`, and `verify/tests/it/fuzz.rs` from a fixed seed.

use std::fs;

use ctrlrun_audit::{Audit, internal as audit};
use ctrlrun_harness::internal::{PostgresSession, Protocol, RedisSession};
use ctrlrun_kernel::{
    Digest, Grant, Policy, Template,
    internal::{
        authority::{Pattern, Separator},
        chain::Walk,
        json, yaml,
    },
    store::{Head, ReceiptRow},
    turn::TurnGate,
};
use ctrlrun_model::internal::protocol::{HookCall, Request, parse_reply};
use ctrlrun_scenarios::gate::{GateFile, GateScript};
use ctrlrun_scenarios::{Script, lint, solver};
use jiff::Timestamp;
use serde_json::Value;

/// An integer's canonical digits resolve to the same integer.
pub fn scalar(input: &[u8]) {
    if let Ok(yaml::Kind::Integer(number)) = yaml::resolve(&String::from_utf8_lossy(input)) {
        assert!(
            matches!(yaml::resolve(number.as_str()), Ok(yaml::Kind::Integer(again)) if again == number)
        );
    }
}

/// A policy that loads can be hashed, solved and checked. The error of one that does not is safe to print.
pub fn policy(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    // That key makes the loader open a path of the fuzzer's choosing.
    if text.contains("tls_cert_f") {
        return;
    }
    match Policy::from_yaml(&text) {
        Ok(policy) => {
            policy.hash(policy.environment());
            lint::check(&policy, policy.environment(), Timestamp::UNIX_EPOCH);
        }
        Err(error) => assert!(!error.to_string().contains(|c: char| c.is_control() && c != '\n')),
    }
}

/// A template prints as it was written, and resolves when its placeholders are filled.
pub fn template(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Ok(template) = text.parse::<Template>() else { return };
    assert_eq!(template.to_string(), text);
    let arguments = template.placeholders().map(|name| (name.into(), format!("{{{name}}}").into()));
    assert_eq!(template.resource(&arguments.collect()).as_deref(), Ok(&*text));
}

/// Lines: a parent, a child and a name. A contained pattern matches nothing that its parent does not.
pub fn pattern(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.lines();
    let [parent, child, name] = [(); 3].map(|()| lines.next().unwrap_or_default());
    for separator in [Separator::Dot, Separator::Colon, Separator::None] {
        let [Ok(parent), Ok(child)] = [parent, child].map(|text| Pattern::new(text, separator))
        else {
            continue;
        };
        let instance = solver::instance(&child);
        assert!(child.contains(&child) && child.matches(&instance));
        for name in [name, &instance] {
            assert!(parent.matches(name) || !(parent.contains(&child) && child.matches(name)));
        }
    }
}

/// Canonical bytes are their own canonical form.
pub fn canonical_json(input: &[u8]) {
    let canonical =
        |bytes: &[u8]| json::canonical(&serde_json::from_slice::<Value>(bytes).ok()?).ok();
    if let Some(bytes) = canonical(input) {
        assert_eq!(canonical(&bytes), Some(bytes));
    }
}

/// A delegation's `grant_json` that is readable is stored again as the same grant.
pub fn stored_grant(input: &[u8]) {
    let Ok(grant) = Grant::from_stored(&String::from_utf8_lossy(input)) else { return };
    assert_eq!(Grant::from_stored(&grant.stored_text()).map(|it| it.stored()), Ok(grant.stored()));
    assert_eq!(Grant::from_json(&grant.to_json()).map(|it| it.stored()), Ok(grant.stored()));
}

/// The auditor reads stored receipts, or refuses them.
pub fn export(input: &[u8]) {
    drop(Audit::new().export(input, "input"));
}

/// The auditor reads a provider's CSV, or refuses it. With no store, no key can match.
pub fn provider_csv(input: &[u8]) {
    let file = tempfile::NamedTempFile::new().expect("a scratch file");
    std::fs::write(&file, input).expect("a scratch file");
    let (units, argument_units) = (audit::Units::Major, audit::Units::Minor);
    let provider = audit::Provider {
        file: file.path().into(),
        key: "pay:{id}".parse().expect("a template"),
        amount: Some(audit::AmountColumn {
            name: "amount".into(),
            units,
            argument_units,
            minor_digits: 2,
            currency_column: None,
        }),
        status: None,
        date_column: Some("date".into()),
        decimal_mark: None,
        date_order: None,
    };
    let settings = audit::Settings { provider: Some(provider), ..Default::default() };
    if let Ok((examined, _)) =
        audit::examine(&settings, audit::Evidence::export(&b"no receipts yet"[..], ""))
    {
        let compared = examined.reconciliation.expect("it was asked for");
        assert_eq!((compared.matched, compared.differences.is_empty()), (0, compared.rows == 0));
    }
}

/// The turn gate reads a ledger, or refuses it. It counts no more turns than there are lines.
pub fn turn_ledger(input: &[u8]) {
    let folder = tempfile::tempdir().expect("a scratch folder");
    let gate = TurnGate::new(folder.path(), "run").expect("a valid run id");
    fs::create_dir(folder.path().join("run"))
        .and_then(|()| fs::write(gate.ledger(), input))
        .expect("a ledger");
    if let Ok(status) = gate.status() {
        assert!(status.granted <= input.split(|byte| *byte == b'\n').count() as u64);
    }
}

/// The kernel's chain check passes a stored receipt only under the hash of its document.
pub fn stored_receipt(input: &[u8]) {
    let mut row = ReceiptRow {
        id: "ctr_1".into(),
        action_id: None,
        effect_key: None,
        result: None,
        json: String::from_utf8_lossy(input).into(),
        at: None,
        seq: Some(1),
        prev_hash: None,
        hash: None,
    };
    let own = row.document().and_then(|document| json::hash(&document).ok());
    for hash in own.into_iter().chain([Digest::GENESIS]) {
        row.hash = Some(hash.to_string());
        let mut walk = Walk::new(None);
        walk.push(&row);
        let report = walk.finish(Some(Head { seq: 1, hash: hash.to_string() }));
        assert!(Some(hash) == own || !report.is_whole());
    }
}

/// Each kind of line in the driver protocol is read or refused. A request that is read can be sent on.
pub fn protocol_line(input: &[u8]) {
    drop(parse_reply(input));
    drop(serde_json::from_slice::<HookCall>(input));
    if let Ok(request) = serde_json::from_slice::<Request>(input) {
        assert!(serde_json::to_string(&request).is_ok());
    }
}

/// A gate file or a gate's script is read, or refused with an error that can be shown.
pub fn gate_file(input: &[u8]) {
    let source = yaml::Source::new("gate.yaml", &String::from_utf8_lossy(input));
    let script = GateScript::parse(&source, "gate.yaml".as_ref()).err();
    let errors = script.into_iter().chain(GateFile::parse(source, "gate.yaml".as_ref()).err());
    errors.for_each(|error| assert!(error.to_string().contains("gate.yaml")));
}

/// A script is read or refused. What exploring would save of it is read back as the same steps.
pub fn script(input: &[u8]) {
    let read = |text: &str| Script::parse(&yaml::Source::new("it.yaml", text), "it.yaml".as_ref());
    match read(&String::from_utf8_lossy(input)).map(|script| script.as_saved()) {
        Ok(Some(saved)) => {
            let again = read(&saved).unwrap_or_else(|error| panic!("{error}\n{saved}"));
            assert_eq!(again.as_saved(), Some(saved));
        }
        Ok(None) => {}
        Err(error) => assert!(error.to_string().contains("it.yaml")),
    }
}

/// The proxy passes on exactly the frames that it reads, whatever it makes of them.
pub fn postgres_frames(input: &[u8]) {
    relay(PostgresSession::default(), input);
}

/// The same for Redis commands.
pub fn redis_commands(input: &[u8]) {
    relay(RedisSession::default(), input);
}

fn relay<P: Protocol>(mut session: P, input: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    let (mut rest, mut passed) = (input, Vec::new());
    while let Ok(request) = runtime.block_on(session.request(&mut rest)) {
        passed.extend(request.bytes);
    }
    assert!(input.starts_with(&passed));
    let reply = runtime.block_on(P::reply(&mut &*input));
    assert!(reply.unwrap_or_default().len() <= input.len());
}
