//! Laws that hold for every input, tried on seeded random ones.

use ctrlrun_kernel::{
    Action, Grant, Principal,
    internal::{
        authority::{Pattern, Patterns, Separator},
        json::{canonical, canonical_text},
    },
};
use jiff::Timestamp;
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Map, Value, json};

fn value() -> impl Strategy<Value = Value> {
    let text = || vec(any::<char>(), 0..5).prop_map(String::from_iter);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i128>().prop_map(|number| serde_json::from_str(&number.to_string()).unwrap()),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(text(), inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// The canonical form, written the slow way from its definition.
fn by_definition(value: &Value) -> String {
    let escape = |c: char| match "\"\\\u{8}\t\n\u{c}\r".find(c) {
        Some(index) => format!("\\{}", &"\"\\btnfr"[index..=index]),
        None if c < ' ' => format!("\\u{:04x}", u32::from(c)),
        None => c.to_string(),
    };
    let quoted = |text: &str| format!("\"{}\"", text.chars().map(escape).collect::<String>());
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(by_definition)).join(","))
        }
        Value::Object(members) => {
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|(key, _)| Vec::from_iter(key.chars()));
            let member =
                |(key, value): (&String, _)| format!("{}:{}", quoted(key), by_definition(value));
            format!("{{{}}}", Vec::from_iter(members.into_iter().map(member)).join(","))
        }
        other => other.to_string(),
    }
}

fn pattern() -> impl Strategy<Value = Pattern> {
    vec(select(&["a", "ab", "b", "a*", "ab*", "*", "**"]), 1..4)
        .prop_filter_map("invalid", |parts| Pattern::new(&parts.join("."), Separator::Dot).ok())
}

/// Enough names to tell any two such patterns apart.
fn names() -> Vec<String> {
    let mut names = Vec::from(["a", "ab", "ax", "abx", "b", ""].map(String::from));
    let segments = names.clone();
    for index in 0..6 + 36 + 216 {
        let stem = names[index].clone();
        names.extend(segments.iter().map(|segment| format!("{stem}.{segment}")));
    }
    names
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn canonical_json_follows_its_definition_and_loses_nothing(value in value()) {
        let text = canonical_text(&value).unwrap();
        prop_assert_eq!(&text, &by_definition(&value));
        prop_assert_eq!(&serde_json::from_str::<Value>(&text).unwrap(), &value);
        let hiding_a_float = json!([value, {"deep": [1.0]}]);
        prop_assert!(canonical(&hiding_a_float).is_err());
    }

    #[test]
    fn a_contained_pattern_matches_nothing_more(parent in pattern(), child in pattern()) {
        let only_child = names().into_iter().find(|name| child.matches(name) && !parent.matches(name));
        prop_assert_eq!(parent.contains(&child), only_child.is_none(), "{:?}", only_child);
    }

    #[test]
    fn an_indexed_list_matches_what_its_patterns_do(list in vec(pattern(), 1..3), filler in 17..20) {
        let mut long = Vec::from_iter((0..filler).map(|n| Pattern::new(&format!("z{n}*"), Separator::Dot).unwrap()));
        long.extend(list.clone());
        let long = Patterns::new(long);
        for name in &names()[..258] {
            prop_assert_eq!(long.matches(name), list.iter().any(|pattern| pattern.matches(name)));
        }
    }
}

#[test]
fn a_contained_child_never_permits_what_its_parent_refuses() {
    let choices = json!({
        "subject": [{"agent": "a"}, {"agent": "a", "user": "u"}, {"agent": "a", "user": "u*"}, {"agent": "a", "user": "v"}],
        "actions": [["p.a"], ["p.*"], ["p.**"], ["**"], ["p.a*", "q"]],
        "resources": [null, null, ["r:1"], ["r:*"], ["r:**"]],
        "constraints": [
            null, null, {"n_lte": 1}, {"n_lte": 2}, {"n_lt": 2}, {"n_gt": 0}, {"n_gt": 1}, {"n_gte": 1, "n_lte": 1},
            {"n_in": [1]}, {"n_in": [1, true]}, {"n_eq": 1}, {"n_eq": true}, {"n_neq": 1}, {"n_neq": 2},
        ],
        "environments": [null, null, ["e"], ["e", "f"]],
        "expires_at": [null, "1970-01-01T00:00:01Z", "1970-01-01T01:00:02+01:00"],
        "tasks": [null, null, ["t"], ["t*"]],
    });
    let mut rng = StdRng::seed_from_u64(1);
    let mut contained = 0;
    for _ in 0..2000 {
        // The child starts as the parent: two independent grants are hardly ever nested.
        let (mut parent, mut child) = (Map::new(), Map::new());
        for (key, values) in choices.as_object().unwrap() {
            let [own, other] =
                [(); 2].map(|()| values.as_array().unwrap().choose(&mut rng).unwrap());
            let theirs = if rng.random_bool(0.3) { other } else { own };
            for (grant, value) in [(&mut parent, own), (&mut child, theirs)] {
                grant.extend((!value.is_null()).then(|| (key.clone(), value.clone())));
            }
        }
        let [parent, child] = [parent, child].map(|grant| Grant::from_json(&grant.into()).unwrap());
        if parent.widened_by(&child).is_some() {
            continue;
        }
        for _ in 0..400 {
            let mut pick = |options: &[Option<&'static str>]| *options.choose(&mut rng).unwrap();
            let mut principal = Principal::new("a");
            principal.user = pick(&[None, Some("u"), Some("v")]).map(String::from);
            let name = pick(&["p.a", "p.ab", "p.a.b", "q"].map(Some)).unwrap();
            let resource = pick(&[None, Some("r:1"), Some("r:2"), Some("r:1:2")]).map(String::from);
            let n = pick(&[None, Some("0"), Some("1"), Some("2"), Some("true")]);
            let arguments = n.map(|n| ("n".into(), n.parse().unwrap())).into_iter().collect();
            let environment = pick(&["e", "f"].map(Some)).unwrap();
            let task = pick(&[None, Some("t"), Some("tt")]);
            let now = Timestamp::from_second(rng.random_range(1..4)).unwrap();
            let action = Action::new(name, arguments, principal, resource, environment);
            let permits = |grant: &Grant| {
                grant.mismatch(&action).is_none()
                    && grant.serves(task)
                    && grant.accepts(&action.arguments)
                    && !grant.is_expired(now)
            };
            if permits(&child) {
                contained += 1;
                assert!(
                    permits(&parent),
                    "{} under {}: {action:?}",
                    child.stored(),
                    parent.stored()
                );
            }
        }
    }
    assert!(contained > 1000, "only {contained} permitted actions were tried");
}
