//! One function for each parser. Each panics if its input breaks the parser or one of its laws.
//!
//! libFuzzer drives them from `fuzz_targets/`, and `verify/tests/it/fuzz.rs` from a fixed seed.

use std::fs;

use ctrlrun_audit::Audit;
use ctrlrun_kernel::{
    Grant, Policy, Template,
    internal::{
        authority::{Pattern, Separator},
        json, yaml,
    },
    turn::TurnGate,
};
use ctrlrun_scenarios::{lint, solver};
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
