//! Gives libFuzzer's inputs to [`rockfall_fuzz::log_forms`].

#![no_main]

use rockfall_fuzz::log_forms::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.write_corpus(), |input: &[u8]| TARGET.run(input));
