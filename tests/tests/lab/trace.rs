//! Measuring kernel functions with ftrace.

use rockfall_lab::LabError;
use rockfall_tests::guest::{self, TestGuest};
use rockfall_tests::output::assert_has;

/// Each read of the port's state calls this once.
const FUNCTION: &str = "rxe_query_port";
/// This function calls `FUNCTION`, so ftrace prints its entry and its exit on separate lines.
const CALLER: &str = "ib_query_port";

/// Part of the test that boots each kernel.
pub(crate) fn calls_are_timed_and_counted(guest: &TestGuest) {
    a_missing_function_leaves_ftrace_as_it_was(guest);

    let query =
        |times| (0..times).for_each(|_| assert!(guest.port_is_active(guest.port()).unwrap()));
    let trace = guest
        .trace(&[FUNCTION, CALLER, "hrtimer_nanosleep"])
        .unwrap();
    let counting = guest
        .count_calls(FUNCTION, vec!["state_show".into()])
        .unwrap();
    query(3);
    guest.sh("cat /sys/class/infiniband/rxe0/ports/1/rate; sleep 0.2");
    let calls = trace.take().unwrap();
    assert_eq!((calls.of(FUNCTION).count(), calls.lost), (4, 0));
    assert_eq!(calls.of(CALLER).count(), 4);
    for (inner, outer) in calls.of(FUNCTION).zip(calls.of(CALLER)) {
        assert!(inner.took < outer.took, "{inner:?} in {outer:?}");
    }
    let slept = calls.percentile("hrtimer_nanosleep", 100).unwrap();
    assert!(slept.as_millis() >= 199, "{slept:?}");
    query(2);
    assert_eq!(trace.finish().unwrap().calls.len(), 4);
    let count = counting.finish().unwrap();
    assert_eq!((count.calls, count.under[0].1), (6, 5));
}

fn a_missing_function_leaves_ftrace_as_it_was(guest: &TestGuest) {
    let state =
        || guest.sh("cd /sys/kernel/tracing; cat current_tracer set_ftrace_filter; ls instances");
    let before = state();
    let refusals = [
        guest.trace(&[FUNCTION, "no_such_function"]).err(),
        guest.count_calls("no_such_function", Vec::new()).err(),
    ];
    assert_kernel_lacks(refusals, "lacks a function no_such_function");
    assert!(matches!(guest.trace(&["*"]), Err(LabError::BadInput(_))));
    let pattern = guest.count_calls("*", Vec::new());
    assert!(matches!(pattern, Err(LabError::BadInput(_))));
    assert_eq!(state(), before);
}

#[test]
fn a_kernel_without_ftrace_says_so() {
    let (mut options, _folder) = guest::lone_guest("debian-6.1");
    options.append = "lockdown=confidentiality".into();
    let guest = guest::boot(&options);
    let refusals = [
        guest.trace(&[FUNCTION]).err(),
        guest.count_calls(FUNCTION, Vec::new()).err(),
    ];
    assert_kernel_lacks(refusals, "lacks ftrace; it needs CONFIG_FUNCTION");
}

#[track_caller]
fn assert_kernel_lacks(refusals: [Option<LabError>; 2], words: &str) {
    for refusal in refusals.map(Option::unwrap) {
        assert!(matches!(refusal, LabError::KernelLacks { .. }), "{refusal}");
        assert_has(refusal, words);
    }
}
