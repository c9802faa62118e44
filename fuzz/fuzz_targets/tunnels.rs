//! Gives libFuzzer's inputs to [`rockfall_fuzz::tunnels`].

#![no_main]

use rockfall_fuzz::tunnels::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.write_corpus(), |input: &[u8]| TARGET.run(input));
