//! Runs each target on its seeds, and on the inputs that exposed earlier bugs.

use rockfall_fuzz::TARGETS;

#[test]
fn no_seed_and_no_kept_input_causes_a_panic() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{}", target.name);
        for (index, seed) in seeds.iter().enumerate() {
            println!("{}: seed {index}", target.name);
            target.run(seed);
        }
        for file in target.kept() {
            println!("{}", file.display());
            target.run(&std::fs::read(file).unwrap());
        }
    }
}
