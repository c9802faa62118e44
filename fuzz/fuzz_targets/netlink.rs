//! Gives libFuzzer's inputs to [`rockfall_fuzz::verbs::netlink`].

#![no_main]

use rockfall_fuzz::verbs::netlink::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.write_corpus(), |input: &[u8]| TARGET.run(input));
