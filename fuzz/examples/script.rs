#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ctrlrun_fuzz::script(input));
