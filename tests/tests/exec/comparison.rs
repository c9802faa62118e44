//! One probe of edge cases runs on a real kernel's rxe and under `exec`. Both must observe the
//! same, except for the differences listed here. docs/exec.md gives the reasons.

use std::process::Command;

use rockfall_tests::command::finish;
use rockfall_tests::guest;

use crate::edges::{self, Observations};
use crate::user::User;

/// In each case whose name contains one of `cases`, `exec` observes `ours` and rxe `theirs`.
#[derive(Debug)]
struct Difference {
    cases: &'static [&'static str],
    ours: &'static str,
    theirs: &'static str,
}

const fn differ(
    cases: &'static [&'static str],
    ours: &'static str,
    theirs: &'static str,
) -> Difference {
    Difference {
        cases,
        ours,
        theirs,
    }
}

#[rustfmt::skip]
const FROM_EVERY_KERNEL: &[Difference] = &[
    // A request that fails before it is sent has its own status.
    differ(&["send/bad-lkey", "write/bad-lkey", "write-imm/bad-lkey", "send/unsignalled-bad-lkey", "send/local-"], "#1=LOC_PROT", "#1=FLUSH"),
    differ(&["/plain", "send/ah-"], "#1=LOC_QP_OP", "#1=FLUSH"),
    differ(&["window"], "bind=MW_BIND", "bind=FLUSH"),
    differ(&["window"], "invalidate=LOC_QP_OP", "invalidate=FLUSH"),
    // `exec` refuses meaningless arguments.
    differ(&["rc/read/no-depth"], "a.send#1=LOC_QP_OP a.send#2=FLUSH a.recv#10=FLUSH a=ERR", "a=RTS"),
    differ(&["iova/wraps"], "cannot mr: EINVAL", "REM_ACCESS b"),
    differ(&["value/mtu-0", "value/mtu-above", "value/peer-depth-129", "value/pkey-1", "retries-8", "value/rnr-timer-32"], "EINVAL", "ok"),
    // `exec` enforces InfiniBand's rules.
    differ(&["/bound"], "beyond=REM_ACCESS b=ERR", "beyond=SUCCESS"),
    differ(&["window2/invalidated-by-the-peer"], "flags=9", "flags=5"),
    differ(&["receive_posted_after_the_flush"], " a.recv#11=FLUSH", ""),
    differ(&["cq_overrun"], "b!QP_FATAL", "!CQ_ERR"),
    // A datagram's completion names its kind of header.
    differ(&["ud/send"], " sl=10", ""),
    // Each kind of object has its own handles.
    differ(&["handle_of_another_kind"], "ok", "EINVAL"),
    // Pages are lost if the program unmaps them by a call that the shim does not see.
    differ(&["file_over_an_ended_threads_stack"], "write=REM_ACCESS", "write=SUCCESS"),
];

const NO_ACCESS_EVENT: Difference = differ(&["rc/"], " b!QP_ACCESS_ERR", "");
const ON_DEMAND_PAGING: Difference = differ(&["reg_mr/on-demand"], "EOPNOTSUPP", "ok");

impl Difference {
    /// Converts what `exec` observed to what rxe should observe, if this difference applies.
    fn apply(&self, case: &str, observed: &str) -> Option<String> {
        let applies = self.cases.iter().any(|part| case.contains(part));
        (applies && observed.contains(self.ours)).then(|| observed.replace(self.ours, self.theirs))
    }
}

/// Runs `./edges` on rxe and under `exec`, asserts only the listed differences, and returns ours.
fn compare(user: &User, kernel: &str, of_this_kernel: &Difference) -> Observations {
    let guest = guest::boot_relayed(kernel, user.admin.path("link"));
    let ours = user.spawn("rockfall exec --mtu 1500 -- ./edges");
    // At idle priority, rxe finishes its work before a case concludes that no event came.
    let program = user.admin.path("edges");
    let theirs = edges::parse(&guest.sh(&format!("chrt --idle 0 {}", program.display())));
    let ours = edges::parse(&ours.wait().exited(0).stdout);
    assert!(ours.keys().eq(theirs.keys()) && ours.len() > 680);

    let differences = Vec::from_iter(FROM_EVERY_KERNEL.iter().chain([of_this_kernel]));
    let (mut is_used, mut unexplained) = (vec![false; differences.len()], String::new());
    let mut same = 0;
    for ((case, ours), theirs) in ours.iter().zip(theirs.values()) {
        let mut expected = ours.clone();
        for (difference, is_used) in differences.iter().zip(&mut is_used) {
            if let Some(changed) = difference.apply(case, &expected) {
                (expected, *is_used) = (changed, true);
            }
        }
        // rxe accepted a change that `exec` refused, and so also prints the new attributes.
        let is_accepted = expected == "ok" && ours == "EINVAL" && theirs.starts_with("ok state=");
        if expected != *theirs && !is_accepted {
            unexplained += &format!("{case}\n  exec: {ours}\n  rxe:  {theirs}\n");
        }
        same += usize::from(ours == theirs);
    }
    println!("{kernel}: {same} of {} cases are the same", ours.len());
    assert!(unexplained.is_empty(), "{unexplained}");
    for (difference, is_used) in differences.iter().zip(is_used) {
        assert!(is_used, "no case has {difference:?}");
    }
    ours
}

#[test]
fn edge_cases_are_as_on_linux_6_12() {
    compare(&edges::user(), "debian-6.12", &NO_ACCESS_EVENT);
}

#[test]
#[ignore = "slow"]
fn edge_cases_are_as_on_the_newest_linux() {
    compare(&edges::user(), "debian-latest", &ON_DEMAND_PAGING);
}

/// Needs `micromamba`, to install conda-forge's rdma-core.
#[test]
#[ignore = "slow"]
fn edge_cases_and_new_calls_are_as_on_linux_with_rdma_core_65() {
    let user = User::new();
    let prefix = user.admin.path("rdma-core").display().to_string();
    let mut install = Command::new("micromamba");
    install.args([
        "create",
        "-qy",
        "-c",
        "conda-forge",
        "-p",
        &prefix,
        "rdma-core=65",
    ]);
    finish(&mut install).exited(0);
    let flags = [
        format!("-I{prefix}/include"),
        format!("-L{prefix}/lib"),
        format!("-Wl,-rpath,{prefix}/lib"),
    ];
    let program = edges::build(&[&edges::COMPARED[..], &["newer"]].concat(), &flags);
    edges::install(&user, "edges", &program);
    let observed = compare(&user, "debian-latest", &ON_DEMAND_PAGING);
    assert_eq!(observed["flush/within"], "SUCCESS");
    assert_eq!(observed["flush/beyond"], "REM_ACCESS");
    assert_eq!(observed["child_reads_a_region"], "status=0");
    assert_eq!(observed["own_cm_event"], "is_user=1 status=7 arg=42");
}
