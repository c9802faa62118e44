//! A program that dies, misbehaves or is refused harms neither the device nor other programs.

use nix::sys::signal::Signal;
use rockfall_tests::command::Running;

use crate::user::{HERE, User, is_root, pings};

/// Keeps the device running, and holds nothing on it.
fn bystander(user: &User) -> Running {
    let bystander = user.spawn("rockfall exec -- sleep 600");
    user.until_counted("exec_jobs", 1);
    bystander
}

#[track_caller]
fn assert_all_is_freed(user: &User) {
    user.until_counted("exec_jobs", 1);
    user.until_counted("exec_objects", 0);
    user.until_counted("device_objects", 0);
}

#[test]
fn a_killed_programs_peer_is_disconnected() {
    let user = User::new();
    let _bystander = bystander(&user);
    let mut server = user.serve("-- stdbuf -oL rping -s -v");
    let client = user.spawn(&format!("rockfall exec -- rping -c -a {HERE}"));
    server.wait_for("ping data");
    client.signal(Signal::SIGKILL);
    server.wait_for("DISCONNECT EVENT");
    drop(server);
    user.until_counted("cm_dreq_received", 1);
    assert_all_is_freed(&user);
}

#[test]
fn a_program_killed_at_any_call_frees_all_that_it_held() {
    let user = User::with_probe();
    let _bystander = bystander(&user);
    let server = user.serve("rping -s -P");
    // strace counts the commands, which the shim first tries as writes.
    user.ok(&format!(
        "for call in $(seq 1 2 45) $(seq 48 8 110); do
             die=\"strace -o /dev/null -e inject=write:signal=KILL:when=$call\"
             rockfall exec -- $die ./probe features >/dev/null 2>&1 || :
             [ $call -gt 45 ] || rockfall exec -- $die rping -c -C 2 -a {HERE} >/dev/null 2>&1 || :
         done"
    ));
    server.signal(Signal::SIGKILL);
    assert_all_is_freed(&user);
}

#[test]
fn a_misbehaving_program_harms_nobody_else() {
    let user = User::with_probe();
    let _bystander = bystander(&user);
    let server = user.serve("rping -s -V");
    let mut client = user.spawn(&format!(
        "rockfall exec -- stdbuf -oL rping -c -V -v -a {HERE}"
    ));
    client.wait_for("rdma-ping-0:");
    for misdeed in ["scribble", "wild", "unmap"] {
        user.ok(&format!("rockfall exec -- ./probe {misdeed}"))
            .said(&format!("{misdeed} done"));
    }
    client.wait_for("rdma-ping-200:");
    assert_eq!(client.interrupt().exited(130).stderr, "");
    server.interrupt();
    assert_all_is_freed(&user);
}

#[test]
fn the_device_answers_for_a_program_that_is_stopped() {
    let user = User::with_probe();
    let mut stopped =
        user.spawn("rockfall exec --fault 'hold rc.send count=1 name=held' -- ./probe stop");
    stopped.wait_for("stopping");
    assert_eq!(
        pings(&user.pair("rping -s", &format!("rping -c -v -C 3 -a {HERE}"))),
        3
    );
    // The program's send was held, and completes while the program is still stopped.
    user.ok("rockfall ctl release held");
    user.until_counted("rdma_recvs", 13);
    user.ok("kill -CONT $(cat pid)");
    stopped.wait().exited(0).said("stop done");
}

#[test]
fn exec_ends_its_program_and_says_why_if_the_device_is_killed() {
    let user = User::new();
    let program = bystander(&user);
    user.ok("kill -KILL $(basename rockfall/*.sock .sock)");
    program
        .wait()
        .exited(125)
        .said("holds the device has ended");
    user.ok("rockfall exec -- ibv_devinfo");
    user.until("rockfall exec -- true; [ -z \"$(ls -A rockfall)\" ]");
}

#[test]
fn another_user_cannot_join() {
    let user = User::new();
    let _bystander = bystander(&user);
    assert_eq!(user.ok("stat -c %a rockfall").stdout, "700\n");
    // Only root can act as two users. Folder permissions do not stop root, so the device itself
    // must refuse.
    if is_root() {
        let intrusion = user
            .admin
            .run("LD_PRELOAD=$(echo $PWD/rockfall/exec-*/*.so) ibv_devinfo");
        assert_ne!(intrusion.said("Failed to open device").code, Some(0));
        let script = "import glob, socket
listener = socket.socket(socket.AF_UNIX)
listener.connect(glob.glob(\"rockfall/device-*\")[0])
print(listener.recv(99))";
        user.admin
            .ok(&format!("/usr/bin/python3 -c '{script}'"))
            .said("another user");
    }
}

#[test]
fn a_program_that_the_shim_cannot_reach_is_refused_with_the_reason() {
    let user = User::new();
    user.ok("echo 'int main() { return 0; }' | cc -static -o static -xc -");
    user.run("rockfall exec -- ./static")
        .exited(125)
        .said("statically linked");
    user.ok("rockfall exec -- env ./static");
    if is_root() {
        user.run("rockfall exec -- mount")
            .exited(125)
            .said("is setuid");
    }
}

#[test]
fn a_missing_prerequisite_is_reported_with_the_remedy() {
    let user = User::new();
    let unshared = |script: &str| {
        user.admin
            .run(&format!("unshare --mount sh -ec '{script}'"))
    };
    unshared(
        "mkdir run; export XDG_RUNTIME_DIR=$PWD/run
            mount -t tmpfs none /usr/lib/*/libibverbs; rockfall exec -- ibv_devinfo",
    )
    .said("install ibverbs-providers");
    unshared("mount -t tmpfs -o noexec none run; XDG_RUNTIME_DIR=$PWD/run rockfall exec -- true")
        .exited(125)
        .said("mounted noexec");
    user.run("mkdir 'a b'; XDG_RUNTIME_DIR=\"$PWD/a b\" rockfall exec -- true")
        .exited(125)
        .said("set XDG_RUNTIME_DIR");
}
