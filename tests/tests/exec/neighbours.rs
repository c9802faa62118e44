//! `exec` among other jobs, files and users, and under a shell's limits and signals.

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rockfall_tests::tshark;

use crate::edges::{self, assert_observes};
use crate::user::{HERE, User, pings};

/// A shell condition: the process has ended, though it may be unreaped.
fn has_ended(pid: &str) -> String {
    format!("! grep -qs '^State:.[^Z]' /proc/{pid}/status")
}

#[test]
fn the_device_works_under_ulimits_on_address_space_and_file_size() {
    let user = User::with_probe();
    for limit in ["-v 16000000", "-v 1000000", "-f 1000000", "-f 4000"] {
        user.ok(&format!(
            "ulimit {limit}; rockfall exec -- sh -ec 'ibv_devinfo; ./probe send 3'"
        ))
        .said("send 3: success");
    }
    user.ok("rockfall exec -- sh -ec 'ulimit -f 1; ./probe send 3'")
        .said("send 3: success");
    user.run("ulimit -f 1; rockfall exec -- true")
        .exited(125)
        .said("File too large");
}

#[test]
fn threads_keep_the_device_after_main_has_exited() {
    let expected = ["after_the_main_thread: status=0"];
    assert_observes(&edges::user(), "rockfall exec -- ./alone", &expected);
}

/// rping closes its channel during such a wait, and fails if the wait returns an error.
#[test]
fn a_wait_for_an_event_outlasts_the_close_of_its_channel() {
    let expected = ["channel_closed_during_a_wait: returned=0"];
    assert_observes(&edges::user(), "rockfall exec -- ./alone", &expected);
}

#[test]
fn a_stopped_daemon_blocks_no_other_device() {
    let user = User::new();
    let first = user.serve("rping -s");
    let daemon = user.ok("basename rockfall/*.sock .sock").stdout;
    let daemon = Pid::from_raw(daemon.trim().parse().unwrap());
    kill(daemon, Signal::SIGSTOP).unwrap();
    let waiting = user.spawn("rockfall exec -- ibv_devinfo");
    // The second column is the number of connections that wait to be accepted.
    user.until("ss -Hxl | grep device- | grep -Eq 'LISTEN +1 '");
    let others = user
        .run("rockfall exec --private -- ibv_devinfo; rockfall exec --device other -- ibv_devinfo");
    kill(daemon, Signal::SIGCONT).unwrap();
    others.exited(0);
    waiting.wait().exited(0).said("PORT_ACTIVE");
    first.interrupt();
}

#[test]
fn a_fifo_that_nobody_reads_blocks_no_other_job() {
    let user = User::new();
    let server = user.serve("rping -s -P -S 65000");
    let ping = format!("rockfall exec -- rping -c -v -C 3 -a {HERE}");
    user.ok("mkfifo unopened unread");
    let unopened = user.spawn("rockfall exec --pcap unopened -- true");
    user.until(&format!(
        "grep -Eq 'wait_for_partner|fifo_open' /proc/{}/wchan",
        unopened.id()
    ));
    assert_eq!(pings(&user.ok(&ping)), 3);

    // These pings are more than the pipe and the capture's queue can hold.
    let _reader = user.spawn("sleep 600 <unread");
    user.run(&format!(
        "rockfall exec --pcap unread -- rping -c -S 65000 -C 300 -a {HERE}"
    ))
    .exited(125)
    .said("its reader does not keep up");
    assert_eq!(pings(&user.ok(&ping)), 3);
    server.interrupt();
}

#[test]
#[ignore = "slow"]
fn a_job_does_not_wait_for_ever_for_its_captures_reader() {
    let user = User::new();
    let server = user.serve("rping -s -S 65000");
    user.ok("mkfifo unread");
    let _reader = user.spawn("sleep 600 <unread");
    user.run(&format!(
        "rockfall exec --pcap unread -- rping -c -S 65000 -C 3 -a {HERE}"
    ))
    .exited(125)
    .said("its reader does not keep up");
    server.wait().exited(0);
}

#[test]
fn a_capture_replaces_only_a_capture_that_is_finished() {
    let user = User::with_probe();
    user.ok("echo precious >notes");
    user.run("rockfall exec --pcap notes -- true")
        .exited(125)
        .said("it exists and is not a capture");
    assert_eq!(user.ok("cat notes").stdout, "precious\n");

    let mut first =
        user.spawn("rockfall exec --pcap one.pcapng -- sh -c './probe send 5; exec sleep 600'");
    first.wait_for("send done");
    for sharing in ["", "--private"] {
        user.run(&format!(
            "rockfall exec {sharing} --pcap one.pcapng -- true"
        ))
        .exited(125)
        .said("another rockfall is writing it");
    }
    first.interrupt();
    let sends = || tshark::count(&user.admin.path("one.pcapng"), "infiniband.bth.opcode == 4");
    assert_eq!(sends(), 5);
    user.ok("rockfall exec --pcap one.pcapng -- ./probe send 2");
    assert_eq!(sends(), 2);
}

#[test]
fn temporary_folders_are_private_whatever_the_umask() {
    let user = User::new();
    let job = user.ok("umask 000; rockfall exec -- sh -c 'stat -c %a rockfall rockfall/exec-*'");
    assert_eq!(job.stdout, "700\n700\n");
    user.put(
        "path.toml",
        r#"format = 1
title = "Nobody else can write to the first folder on the PATH"
peer = { exec = true }
step = [{ peer = "stat -c %a $(echo $PATH | cut -d: -f1) >${here}/mode" }]
"#,
    );
    user.ok("umask 000; rockfall run path.toml");
    assert_eq!(user.ok("cat mode").stdout, "700\n");
}

#[test]
fn a_program_does_not_outlive_the_sigkill_of_its_exec() {
    let user = User::new();
    let mut job = user.spawn("rockfall exec -- sh -c 'echo $$ >pid; echo up; exec sleep 6000'");
    job.wait_for("up");
    job.signal(Signal::SIGKILL);
    user.until(&has_ended("$(cat pid)"));
}

/// strace stops the child at the call that sets its parent-death signal.
#[test]
fn a_program_does_not_start_if_exec_dies_before_the_death_signal_is_set() {
    let user = User::new();
    let server = user.serve("rping -s");
    let tracer = user.spawn(
        "strace -f -o trace -e trace=prctl -e inject=prctl:retval=0:signal=STOP \
         sh -c 'echo $$ >pid; exec rockfall exec -- touch started'",
    );
    user.until("grep -qs 'stopped by SIGSTOP' trace");
    user.ok("kill -KILL $(cat pid)");
    user.until(&has_ended("$(cat pid)"));
    user.ok("kill -CONT $(awk '/PR_SET_PDEATHSIG/ { print $1 }' trace)");
    tracer.wait();
    user.ok("[ ! -e started ]");
    server.interrupt();
}

#[test]
fn a_signal_to_exec_or_to_its_group_reaches_the_program_once() {
    let user = User::new();
    user.put(
        "count.py",
        r#"import signal
both = {signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, both)
print("up", flush=True)
count = 0
while signal.sigwait(both) == signal.SIGUSR1:
    count += 1
    print("got", count, flush=True)
print("in all", count)"#,
    );
    let mut job = user.spawn("setsid rockfall exec -- /usr/bin/python3 count.py");
    job.wait_for("up");
    user.until(&format!(
        "ps -o comm= --ppid {} | grep -q observer",
        job.id()
    ));
    job.signal(Signal::SIGUSR1);
    job.wait_for("got 1");
    // Two signals that are pending together would merge, so `exec` sees this one only later.
    job.signal(Signal::SIGSTOP);
    killpg(Pid::from_raw(job.id() as i32), Signal::SIGUSR1).unwrap();
    job.wait_for("got 2");
    job.signal(Signal::SIGCONT);
    job.signal(Signal::SIGUSR2);
    job.wait().exited(0).said("in all 2");
}
