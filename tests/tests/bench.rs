//! The benchmarks run, and give a figure for every row. These tests do not check speed.

use rockfall_tests::command::{finish, rockfall, run};
use rockfall_tests::guest;

/// Runs the named benchmarks, checks that each row has a figure, and returns the number of rows.
fn run_and_count_rows(names: &[&str]) -> usize {
    let arguments = ["bench", "--quick", "--json", "--accel", "tcg"];
    let outcomes = run(arguments.iter().chain(names)).exited(0).json();
    let outcomes = outcomes.as_array().unwrap();
    assert!(outcomes.iter().map(|it| &it["name"]).eq(names));
    let rows: Vec<_> = (outcomes.iter())
        .flat_map(|outcome| outcome["rows"].as_array().unwrap())
        .collect();
    for row in &rows {
        assert!(row["measure"]["median"].as_f64() >= Some(0.0), "{row}");
        let has_baseline = row["baseline"]["median"].as_f64() > Some(0.0);
        assert_eq!(has_baseline, row["ratio"].is_f64(), "{row}");
    }
    rows.len()
}

#[test]
fn the_veth_benchmarks_run() {
    let names = ["throughput", "latency", "rules", "proxy", "delay", "idle"];
    assert_eq!(run_and_count_rows(&names), 11);
}

#[test]
fn the_benchmarks_of_stock_programs_run() {
    let names = ["exec-throughput", "exec-latency", "exec-connections"];
    assert_eq!(run_and_count_rows(&names), 5);
}

#[test]
fn the_guest_benchmarks_run() {
    let _room = guest::slots::<2>();
    assert_eq!(run_and_count_rows(&["boot", "guests"]), 2);
}

#[test]
fn the_table_has_each_measure_beside_its_baseline() {
    let table = run(["bench", "latency", "--quick", "--rounds", "2"]).exited(0);
    let row = table.stdout.lines().nth(1).unwrap();
    assert!(
        row.starts_with("64-byte SEND") && row.contains("UDP ping-pong"),
        "{row}"
    );
    assert!(row.ends_with("<= 1.00x"), "{row}");
}

#[test]
fn a_benchmark_that_cannot_run_here_says_why() {
    let mut command = rockfall(["bench", "latency", "--quick"]);
    let finished = finish(command.env("PATH", "/nonexistent"));
    finished
        .exited(3)
        .said("cannot run unshare")
        .said("not measured");
}

#[test]
fn the_scale_benchmarks_run() {
    assert_eq!(
        run_and_count_rows(&["tracker", "connections", "simulator", "clients", "inspect"]),
        7
    );
}

#[test]
fn the_exec_benchmark_runs_in_a_guest() {
    let _room = guest::slots::<1>();
    assert_eq!(run_and_count_rows(&["exec"]), 1);
}
