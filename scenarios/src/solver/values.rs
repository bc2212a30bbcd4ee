//! The values worth trying for one argument: one from each class that its tests tell apart.

use std::collections::{BTreeSet, HashSet};

use ctrlrun_kernel::internal::json;
use num_bigint::{BigInt, Sign};
use serde_json::Value;

use super::{INVENTED, formula::Test, glob::Glob};

/// What fills a wildcard. The second escapes a pattern such as `c*`, which the first falls into.
pub const FILLERS: [&str; 2] = [INVENTED, "_ctrlrun-verify"];

/// How many segments fill a `**`. The last outruns the patterns that have a fixed number.
pub const DEPTHS: [usize; 3] = [1, 2, 16];

/// An `i128` has no more digits than this.
const DIGITS: usize = 39;

/// The values for an argument with these tests, the most ordinary first. A class that has enough
/// members gives at least `spare` of them.
pub fn candidates(name: &str, tests: &[Test], spare: usize) -> Vec<Value> {
    let mut constants: Vec<&Value> = Vec::new();
    let mut globs: Vec<&Glob> = Vec::new();
    let mut landmarks = BTreeSet::from([BigInt::ZERO]);
    for test in tests {
        match test {
            Test::Holds(condition) => constants.extend(condition.operands()),
            Test::Equals(value) => constants.push(value),
            Test::Between(low, high) => landmarks.extend([low, high].map(|end| BigInt::from(*end))),
            Test::Matches(glob) => globs.push(glob),
            Test::Present | Test::Integer | Test::Boolean | Test::Renders => {}
        }
    }
    let mut seen = HashSet::new();
    globs.retain(|glob| seen.insert(*glob));
    landmarks.extend(constants.iter().copied().filter_map(integer));
    let digits =
        landmarks.iter().map(|number| number.bits() as usize / 3 + 2).fold(DIGITS, usize::max);
    landmarks.extend(globs.iter().flat_map(|glob| spans(&glob.prefix(), digits)));

    let taken = constants.iter().filter(|it| it.as_str().is_some_and(|it| it.contains(INVENTED)));
    let strings = strings(name, &globs, spare + taken.count());
    let integers = integers(&landmarks, spare);
    let booleans = vec![true.into(), false.into()];
    let all =
        |kind: fn(&Value) -> bool| !constants.is_empty() && constants.iter().all(|it| kind(it));
    let named = constants.iter().copied().cloned().collect();
    let groups = if is_numeric(tests) || all(Value::is_number) {
        [integers, named, strings, booleans]
    } else if all(Value::is_boolean) {
        [booleans, named, strings, integers]
    } else {
        [strings, named, integers, booleans]
    };
    let mut seen = HashSet::new();
    groups.into_iter().flatten().filter(|value| seen.insert(value.clone())).collect()
}

/// Whether some test takes the argument for an integer.
pub fn is_numeric(tests: &[Test]) -> bool {
    tests.iter().any(|test| match test {
        Test::Holds(condition) => condition.op.is_numeric(),
        _ => matches!(test, Test::Between(..)),
    })
}

pub fn integer(value: &Value) -> Option<BigInt> {
    json::digits(value.as_number()?)?.parse().ok()
}

/// Each landmark and its neighbours: small positive ones first, then zero, then the negative ones.
fn integers(landmarks: &BTreeSet<BigInt>, spare: usize) -> Vec<Value> {
    let reach = spare as i64;
    let near =
        landmarks.iter().flat_map(|landmark| (-reach..=reach).map(move |step| landmark + step));
    let mut numbers = Vec::from_iter(BTreeSet::from_iter(near));
    let positive = numbers.partition_point(|number| number.sign() != Sign::Plus);
    numbers[..positive].reverse();
    numbers.rotate_left(positive);
    let fits = |value: &Value| json::canonical(value).is_ok();
    numbers.iter().map(json::integer).filter(fits).collect()
}

/// The ends of the runs of integers whose text starts with the prefix: 12, 120 to 129, and so on.
fn spans(prefix: &str, digits: usize) -> Vec<BigInt> {
    let Some(first) = prefix.parse::<BigInt>().ok().filter(|first| first.to_string() == prefix)
    else {
        return Vec::new();
    };
    let next = &first + if first.sign() == Sign::Minus { -1 } else { 1 };
    let scales = (0..=digits as u32).map(|power| BigInt::from(10).pow(power));
    scales.flat_map(|scale| [&first * &scale, &next * &scale]).collect()
}

/// Invented strings: plain ones, then matches of each glob, then ones that slip past the globs.
fn strings(name: &str, globs: &[&Glob], count: usize) -> Vec<Value> {
    // The name makes one argument's value differ from another's, so a swap would show.
    let label: String =
        name.chars().filter(|c| c.is_alphanumeric() || *c == '_').take(24).collect();
    let words = |filler: &str| {
        let stem = if label.is_empty() { filler.to_string() } else { format!("{filler}-{label}") };
        Vec::from_iter(
            (1..=count).map(|n| if n == 1 { stem.clone() } else { format!("{stem}-{n}") }),
        )
    };
    if globs.is_empty() {
        return words(INVENTED).into_iter().map(Value::from).collect();
    }
    let anything = Glob::starting("");
    let mut strings = Vec::new();
    for words in FILLERS.map(words) {
        for depth in DEPTHS {
            for glob in [&anything].iter().chain(globs) {
                strings.extend(words.iter().map(|word| Value::from(glob.filled(word, depth))));
            }
        }
    }
    strings
}
