//! Runs each fuzz target on its seeds, and on the same mutations of them every time.
//!
//! `CTRLRUN_FUZZ_MUTATIONS` sets how many there are of each seed.

#[path = "../../../fuzz/src/lib.rs"]
mod targets;

use std::{fs, panic};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

fn mutated(seed: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let mut input = seed.to_vec();
    for _ in 0..rng.random_range(1..=3) {
        let start = rng.random_range(0..=input.len());
        let end = input.len().min(start + rng.random_range(0..3));
        let from = rng.random_range(0..=seed.len());
        let patch = match rng.random_range(0..4) {
            0 => vec![rng.random()],
            1 => vec![*b"{}[]*:.,-_0\"'\n\t\\".choose(rng).unwrap()],
            2 => vec![b'9'; rng.random_range(0..25)],
            _ => seed[from..seed.len().min(from + rng.random_range(0..12))].to_vec(),
        };
        input.splice(start..end, patch);
    }
    input
}

fn survives(name: &str, target: fn(&[u8])) {
    let count = std::env::var("CTRLRUN_FUZZ_MUTATIONS").map_or(100, |count| count.parse().unwrap());
    let folder = format!("{}/../fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
    let seeds = Vec::from_iter(
        fs::read_dir(folder).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap()),
    );
    assert!(!seeds.is_empty());
    for seed in seeds {
        let mut rng = StdRng::seed_from_u64(1);
        for input in [seed.clone()].into_iter().chain((0..count).map(|_| mutated(&seed, &mut rng)))
        {
            assert!(panic::catch_unwind(|| target(&input)).is_ok(), "on {}", input.escape_ascii());
        }
    }
}

macro_rules! smoke {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            survives(stringify!($name), targets::$name);
        }
    )*};
}

smoke!(
    scalar,
    policy,
    template,
    pattern,
    canonical_json,
    stored_grant,
    stored_receipt,
    export,
    provider_csv,
    turn_ledger,
    protocol_line,
    postgres_frames,
    redis_commands,
    gate_file,
    script
);
