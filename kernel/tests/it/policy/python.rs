//! Documents nobody wrote by hand, loaded here and by the Python package.
//!
//! `CTRLRUN_YAML_ROUNDS` multiplies how many are tried.

use std::{fs, process::Command};

use ctrlrun_kernel::Policy;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

const HASH_EACH: &str = r#"
import json, sys
from ctrlrun import Authority, Policy
from ctrlrun.policy import hash_with_authority

def load(text):
    try:
        policy = Policy.from_yaml(text)
        authority = Authority.from_yaml(text) if "\nauthority:" in text else None
        return hash_with_authority(policy, authority, "production")
    except Exception:
        return None

json.dump([load(text) for text in json.load(open(sys.argv[1], encoding="utf-8"))], sys.stdout)
"#;

/// Each document, with our hash of it and theirs.
fn hashes(
    count: usize,
    mut make: impl FnMut(&mut StdRng) -> String,
) -> Vec<(String, [Option<String>; 2])> {
    let rounds = std::env::var("CTRLRUN_YAML_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let mut rng = StdRng::seed_from_u64(1);
    let documents = Vec::from_iter((0..count * rounds).map(|_| make(&mut rng)));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, serde_json::to_vec(&documents).unwrap()).unwrap();
    let python = Command::new(ctrlrun_testbed::peer_python())
        .args(["-c", HASH_EACH])
        .arg(file.path())
        .output();
    let theirs: Vec<Option<String>> = serde_json::from_slice(&python.unwrap().stdout).unwrap();
    assert!(theirs.iter().flatten().count() > documents.len() / 20, "too few documents load");
    let both = |(text, theirs): (String, _)| {
        let ours = Policy::from_yaml(&text).ok().map(|it| it.hash("production").to_string());
        (text, [ours, theirs])
    };
    documents.into_iter().zip(theirs).map(both).collect()
}

fn joined(rng: &mut StdRng, pieces: &str, most: usize) -> String {
    let pieces = Vec::from_iter(pieces.split('¦'));
    (0..rng.random_range(1..=most)).map(|_| *pieces.choose(rng).unwrap()).collect()
}

fn with_operand(operand: &str) -> String {
    format!(
        "schema: ctrlrun.policy/v1\nactions:\n a:\n  rules:\n  - decision: deny\n    when:\n     v_in:\n     - {operand}"
    )
}

#[track_caller]
fn assert_none(differing: impl Iterator<Item = (String, [Option<String>; 2])>) {
    let differing = Vec::from_iter(
        differing.map(|(text, hashes)| format!("{text:?} {:?}", hashes.map(|it| it.is_some()))),
    );
    assert!(
        differing.is_empty(),
        "{} differ:\n{}",
        differing.len(),
        differing[..differing.len().min(40)].join("\n")
    );
}

#[test]
#[ignore = "needs the Python package, in CTRLRUN_PEER_PYTHON"]
fn scalars_are_typed_alike() {
    let pieces =
        "0¦0¦1¦7¦9¦59¦60¦_¦.¦.¦:1¦:60¦-1¦+¦e¦e+1¦0x¦0b¦0o¦f¦inf¦NaN¦No¦y¦~¦2030-01-02¦T3:04:05¦Z";
    let all = hashes(500, |rng| with_operand(&joined(rng, pieces, 4)));
    assert_none(all.into_iter().filter(|(_, [ours, theirs])| ours != theirs));
}

#[test]
#[ignore = "needs the Python package, in CTRLRUN_PEER_PYTHON"]
fn times_and_durations_are_read_alike() {
    let all = hashes(500, |rng| {
        let mut parts = [
            "2030-01-02¦2030-1-2¦2030-02-30¦0001-01-01¦9999-12-31¦20300102",
            "T¦T¦t¦ ",
            "03:04:05¦3:04:05¦03:04¦03¦24:00:00¦23:59:60¦03:04:05.5¦03:04:05.0000009¦03:04:05.1234567891",
            "Z¦Z¦z¦ Z¦¦+02¦-5¦+0230¦-00:00¦ -05:30¦+24:00¦UTC",
        ]
        .map(|choices| joined(rng, choices, 1))
        .concat();
        let mut window = "P1D".to_string();
        if rng.random_bool(0.3) {
            parts = "2030-01-02T03:04:05Z".into();
            window = format!("P{}", joined(rng, "T¦T¦1D¦0D¦2H¦3M¦04S¦1W¦1.5S¦36500D¦D", 4));
        }
        let quote = joined(rng, "'¦", 1);
        format!(
            "schema: ctrlrun.policy/v7\nactions: {{}}\nauthority:\n grants:\n - id: g\n   subject: {{agent: a}}\n   \
             actions: [a]\n   budgets: [{{metric: m, limit: 1, window: {window}}}]\n   expires_at: {quote}{parts}{quote}"
        )
    });
    // Python alone refuses a space between a short fraction and the offset.
    let all =
        all.into_iter().filter(|(text, [_, theirs])| theirs.is_some() || !text.contains(".5 "));
    assert_none(all.filter(|(_, [ours, theirs])| ours != theirs));
}

#[test]
#[ignore = "needs the Python package, in CTRLRUN_PEER_PYTHON"]
fn what_both_load_hashes_alike() {
    let pieces = "a¦b¦1¦ ¦ ¦\n¦\r\n¦\n       ¦\n        ¦\n     - ¦\t¦\u{feff}¦: ¦:¦- ¦? ¦?¦,¦[¦]¦{¦}¦'¦\"¦\\¦#¦ #¦\
        |¦>¦|+\n       ¦>-\n       ¦|2\n       ¦&x ¦*x¦! ¦!!str ¦!!int ¦---¦...¦%¦\\n¦\\x41¦\\_";
    let all = hashes(1000, |rng| {
        let (open, close) =
            *[("", ""), ("", "\n"), ("[", "]"), ("{", "}"), ("\"", "\""), ("'", "'")]
                .choose(rng)
                .unwrap();
        with_operand(&format!("{open}{}{close}", joined(rng, pieces, 6)))
    });
    assert_none(
        all.into_iter()
            .filter(|(_, [ours, theirs])| ours.is_some() && theirs.is_some() && ours != theirs),
    );
}
