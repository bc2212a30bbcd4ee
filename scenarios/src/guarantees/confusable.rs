//! Pairs of values that differ, and that some decoder, normaliser, redactor or language takes for one.

use std::sync::LazyLock;

use serde_json::Map;

use super::prelude::*;

pub type Members = Map<String, Value>;

/// Two sets of an object's members. No two pairs have a name in common.
pub struct Pair {
    pub one: Members,
    pub other: Members,
}

/// Texts that differ in their form alone.
pub const TEXTS: [(&str, &str); 38] = [
    // Unicode: composition, compatibility, case folding, accents, and what a narrow encoding loses.
    ("\u{c5}ngstr\u{f6}m", "A\u{30a}ngstro\u{308}m"),
    ("\u{fb01}le \u{ff11}", "file 1"),
    ("stra\u{df}e", "strasse"),
    ("Mixed", "mixed"),
    ("r\u{e9}sum\u{e9}", "resume"),
    ("p\u{430}y", "pay"),
    ("\u{8fd4}\u{91d1}", "\u{9001}\u{91d1}"),
    ("\u{1f600}", "\u{1f601}"),
    // What cannot be seen.
    ("zero\u{200b}width", "zerowidth"),
    ("right\u{202e}left", "rightleft"),
    ("\u{feff}marked", "marked"),
    ("tag\u{e0041}", "tag"),
    ("bell\u{7}", "bell"),
    ("nul\0a", "nul\0b"),
    ("no\u{a0}break", "no break"),
    ("two  spaces", "two spaces"),
    (" padded\n", "padded"),
    ("line\r\nend", "line\nend"),
    ("first\nsecond", "first\nthird"),
    // Escapes and markup.
    ("a%2Fb", "a/b"),
    ("c+d", "c d"),
    ("e&amp;f", "e&f"),
    ("\\u0067", "g"),
    ("<b>bold</b>", "bold"),
    ("it's \"so\"", "its so"),
    // Text that parses as something else.
    ("007", "7"),
    ("10.50", "10.5"),
    ("{\"a\": 1}", "{\"a\":1}"),
    ("2030-01-01T01:00:00+01:00", "2030-01-01T00:00:00Z"),
    ("2030-01-02T00:00:00.0001Z", "2030-01-02T00:00:00.0002Z"),
    ("/srv/a/../b/", "/srv/b"),
    ("https://shop.example/?to=a", "https://shop.example/?to=b"),
    ("https://shop.example/#a", "https://shop.example/#b"),
    ("00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"),
    // Text that a redactor knows by its shape.
    ("Bearer not-a-real-token-000001", "Bearer not-a-real-token-000002"),
    ("sk-notarealkey0000000000000001", "sk-notarealkey0000000000000002"),
    ("4111111111111111", "4012888888881881"),
    ("ann@shop.example", "bob@shop.example"),
];

/// As JSON. Each `@` stands for a prefix that no other pair has.
const STRUCTURES: [(&str, &str); 33] = [
    // Integers that a float, or 32 or 64 bits, cannot tell apart.
    (r#"{"@a": 9007199254740992}"#, r#"{"@a": 9007199254740993}"#),
    (r#"{"@a": 5}"#, r#"{"@a": 4294967301}"#),
    (r#"{"@a": 5}"#, r#"{"@a": 18446744073709551621}"#),
    (r#"{"@a": 9223372036854775807}"#, r#"{"@a": 9223372036854775808}"#),
    (r#"{"@a": 9007199254740993}"#, r#"{"@a": "9007199254740993"}"#),
    (r#"{"@a": -7}"#, r#"{"@a": 7}"#),
    // Nothing, in its many forms.
    (r#"{"@a": null}"#, "{}"),
    (r#"{"@a": ""}"#, "{}"),
    (r#"{"@a": 0}"#, "{}"),
    (r#"{"@a": false}"#, "{}"),
    (r#"{"@a": []}"#, "{}"),
    (r#"{"@a": {}}"#, "{}"),
    (r#"{"@a": []}"#, r#"{"@a": {}}"#),
    (r#"{"@a": 0}"#, r#"{"@a": false}"#),
    (r#"{"@a": null}"#, r#"{"@a": "null"}"#),
    (r#"{"@a": true}"#, r#"{"@a": "true"}"#),
    (r#"{"@a": [1, null]}"#, r#"{"@a": [1]}"#),
    // Lists.
    (r#"{"@a": ["x"]}"#, r#"{"@a": "x"}"#),
    (r#"{"@a": [[1], [2]]}"#, r#"{"@a": [[1, 2]]}"#),
    (r#"{"@a": ["x", "y"]}"#, r#"{"@a": ["y", "x"]}"#),
    (r#"{"@a": ["x"]}"#, r#"{"@a": {"0": "x"}}"#),
    (r#"{"@a": {"k": 1}}"#, r#"{"@a": [["k", 1]]}"#),
    // Delimiters.
    (r#"{"@a": ["x,y"]}"#, r#"{"@a": ["x", "y"]}"#),
    (r#"{"@a": ["xy", "z"]}"#, r#"{"@a": ["x", "yz"]}"#),
    (r#"{"@a": "1&@b=2"}"#, r#"{"@a": "1", "@b": "2"}"#),
    (r#"{"@a": "1\",\"@b\":\"2"}"#, r#"{"@a": "1", "@b": "2"}"#),
    (r#"{"@a": {"b": 1}}"#, r#"{"@a.b": 1}"#),
    // Names.
    (r#"{"@\u00e9": 1}"#, r#"{"@e\u0301": 1}"#),
    (r#"{"@a ": 1}"#, r#"{"@a": 1}"#),
    (r#"{"@to_id": 1}"#, r#"{"@toId": 1}"#),
    (r#"{"@A": 1, "@a": 2}"#, r#"{"@A": 3, "@a": 2}"#),
    (r#"{"@a": {"1": "x"}}"#, r#"{"@a": {"01": "x"}}"#),
    (r#"{"@a": {"9": "x", "10": "y"}}"#, r#"{"@a": {"9": "y", "10": "x"}}"#),
];

/// Members that get left out: by another language's objects, as secret, or as mere bookkeeping.
const NAMES: &str = "__proto__ constructor prototype toJSON toString valueOf hasOwnProperty length \
    __class__ _private $ref @type 0 42 password passwd secret client_secret token access_token \
    api_key apiKey key authorization cookie credentials private_key ssn card_number email \
    _meta metadata headers timestamp created_at nonce request_id trace_id idempotency_key \
    signature hash approval_id reason description comment note dry_run";

/// What a hash over a flat join of the values might be split at.
const SEPARATORS: [char; 5] = ['|', ':', ',', '\n', '\u{1f}'];

pub fn members<const N: usize>(named: [(&str, Value); N]) -> Members {
    named.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn under(name: &str, one: Value, other: Value) -> Pair {
    Pair { one: members([(name, one)]), other: members([(name, other)]) }
}

/// The pairs that are short.
pub static PAIRS: LazyLock<Vec<Pair>> = LazyLock::new(|| {
    let texts = TEXTS.iter().enumerate();
    let texts = texts.map(|(n, (a, b))| under(&format!("{SPARE}_text{n}"), json!(a), json!(b)));
    let structures = STRUCTURES.iter().enumerate().map(|(n, (one, other))| {
        let read = |text: &str| {
            let text = text.replace('@', &format!("{SPARE}_{n}"));
            serde_json::from_str(&text).expect("a test reads it")
        };
        Pair { one: read(one), other: read(other) }
    });
    let joined = SEPARATORS.iter().enumerate().map(|(n, separator)| {
        let [a, b] = ["a", "b"].map(|ending| format!("{SPARE}_joined{n}{ending}"));
        Pair {
            one: members([(&a, json!(format!("x{separator}y"))), (&b, json!("z"))]),
            other: members([(&a, json!("x")), (&b, json!(format!("y{separator}z")))]),
        }
    });
    let names = NAMES.split_whitespace().chain([""]);
    let names = names.map(|name| under(name, json!("first"), json!("other")));
    texts.chain(structures).chain(joined).chain(names).collect()
});

/// Pairs that differ only past a length, a count or a depth at which a value might be cut off.
pub static LONG_PAIRS: LazyLock<Vec<Pair>> = LazyLock::new(|| {
    let shapes: [fn(u8) -> Value; 5] = [
        |n| json!(format!("{}{n}", "x".repeat(66_000))),
        |n| json!(format!("{0}{n}{0}", "x".repeat(2100))),
        |n| [0; 1100].into_iter().chain([n]).collect(),
        |n| (0..260).map(|at| (format!("k{at:03}"), if at == 259 { n } else { 0 })).collect(),
        |n| (0..20).fold(json!(n), |inner, _| json!({"in": [inner]})),
    ];
    let pair = |(n, shape): (usize, &fn(u8) -> Value)| {
        under(&format!("{SPARE}_long{n}"), shape(1), shape(2))
    };
    shapes.iter().enumerate().map(pair).collect()
});

/// The first side of each pair, in one object.
pub fn first_sides<'p>(pairs: impl IntoIterator<Item = &'p Pair>) -> Members {
    pairs.into_iter().flat_map(|pair| pair.one.clone()).collect()
}

/// Both sides of every short pair, as one value.
pub fn awkward() -> Value {
    let others: Members = PAIRS.iter().flat_map(|pair| pair.other.clone()).collect();
    json!([first_sides(PAIRS.iter()), others])
}

impl Pair {
    /// These members, with its second side in place of its first.
    pub fn swapped_in(&self, members: &Members) -> Members {
        let mut members = members.clone();
        members.retain(|name, _| !self.one.contains_key(name));
        members.extend(self.other.clone());
        members
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_sides_of_a_pair_differ_and_no_two_pairs_share_a_name() {
        let mut taken = BTreeSet::new();
        for Pair { one, other } in PAIRS.iter().chain(LONG_PAIRS.iter()) {
            assert_ne!(one, other);
            for name in one.keys().chain(other.keys()).collect::<BTreeSet<_>>() {
                assert!(taken.insert(name), "{name}");
            }
        }
    }
}
