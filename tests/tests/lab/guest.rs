//! The features of a guest. Booting is slow, so each test checks many things on one guest.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rockfall_inspect::kernel_log::FindingKind;
use rockfall_lab::LabError;
use rockfall_tests::guest::{self, Command, Exit, KERNELS, Link, Signal, TIMEOUT, TestGuest};
use rockfall_tests::output::assert_has;

use crate::fixtures::{qemu_pids, wait_until};
use crate::trace::calls_are_timed_and_counted;

#[test]
fn each_kernel_has_rxe_and_ftrace_and_its_panic_is_read_from_the_console() {
    for kernel in KERNELS {
        assert_has_rxe_and_ftrace_and_its_panic_is_read(
            kernel,
            kernel.strip_prefix("debian-").unwrap(),
        );
    }
}

pub(crate) fn assert_has_rxe_and_ftrace_and_its_panic_is_read(kernel: &str, series: &str) {
    let (options, _folder) = guest::lone_guest(kernel);
    let guest = guest::boot(&options);
    let build = guest.build();
    assert!(build.release.starts_with(&format!("{series}.")));
    assert_eq!(
        guest.sh("uname -rv"),
        format!("{} {}\n", build.release, build.version)
    );
    assert!(guest.port_is_active(guest.port()).unwrap());
    let gid = |index| guest.read(&format!("/sys/class/infiniband/rxe0/ports/1/gids/{index}"));
    assert!(gid(1).unwrap().ends_with(":ffff:c000:0202\n"));
    assert!(gid(2).unwrap().starts_with("2001:0db8:"));
    the_guests_clock_agrees_with_the_hosts(&guest, || calls_are_timed_and_counted(&guest));
    guest.assert_no_findings();

    let crash = guest.write("/proc/sysrq-trigger", "c");
    assert!(matches!(crash, Err(LabError::Gone { .. })), "{crash:?}");
    assert!(!guest.is_alive());
    let [panic] = &guest.console().findings()[..] else {
        panic!("not one finding")
    };
    assert_eq!(panic.kind, FindingKind::Panic);
    assert!(panic.title.ends_with("sysrq triggered crash"));
    assert!(panic.mentions("sysrq_handle_crash") && panic.mentions("write_sysrq_trigger"));
}

/// The kernel uses the clock rate that the lab gives it, and keeps correct time during `work`.
fn the_guests_clock_agrees_with_the_hosts(guest: &TestGuest, work: impl FnOnce()) {
    let arguments = guest.read("/proc/cmdline").unwrap();
    let tsc_khz = (arguments.split(' ')).find_map(|it| it.strip_prefix("tsc_early_khz="));
    let mhz = tsc_khz.unwrap().parse::<f64>().unwrap() / 1000.0;
    assert_has(guest.sh("dmesg"), &format!("Detected {mhz:.3} MHz"));

    let uptime = || {
        let (before, text) = (Instant::now(), guest.read("/proc/uptime").unwrap());
        let seconds: f64 = text.split(' ').next().unwrap().parse().unwrap();
        (before, seconds, Instant::now())
    };
    let start = uptime();
    work();
    let end = uptime();
    let [least, most] = [end.0 - start.2, end.2 - start.0].map(|it| it.as_secs_f64());
    // /proc/uptime counts hundredths of a second, and the kernel may adjust the clock rate by 1%.
    let allowed_seconds = least * 0.99 - 0.01..=most * 1.01 + 0.01;
    assert!(
        allowed_seconds.contains(&(end.1 - start.1)),
        "{start:?} {end:?}"
    );
}

#[test]
fn a_guest_runs_programs_and_shows_where_they_hang() {
    let (mut options, folder) = guest::lone_guest("debian-6.1");
    let shared = folder.path().join("it's, a $folder");
    fs::create_dir(&shared).unwrap();
    (options.shared, options.gdb, options.mtu) = (Some(shared.clone()), true, 4200);
    let guest = guest::boot(&options);
    assert!(guest.sh("ibv_devinfo").contains("active_mtu:\t\t4096"));

    processes_report_their_output_and_their_end(&guest);
    a_signal_reaches_a_shells_children(&guest);
    only_writes_to_the_shared_folder_reach_the_host(&guest, &shared);
    the_link_is_the_only_network(&guest, qemu_pids(folder.path())[0]);
    a_hung_task_has_a_stack_and_a_finding(&guest);
    the_host_kernel_is_found(&guest, options.kernel.image());
    a_guest_stopped_by_gdb_times_out(&guest);
    drop(guest);
    assert_eq!(qemu_pids(folder.path()), [0; 0]);
}

fn processes_report_their_output_and_their_end(guest: &TestGuest) {
    let output = guest
        .output("echo out; echo err >&2; exit 3", TIMEOUT)
        .unwrap();
    assert_eq!(
        (output.exit, &*output.stdout, &*output.stderr),
        (Exit::Code(3), "out\n", "err\n")
    );
    let error = guest
        .run("no-such-program", TIMEOUT)
        .unwrap_err()
        .to_string();
    assert_has(&error, "`no-such-program` failed: No such file");
    assert_eq!(
        guest.run(["echo", "$HOME; '"], TIMEOUT).unwrap().stdout,
        "$HOME; '\n"
    );
    assert!(guest.sh("rockfall --version").starts_with("rockfall "));
    assert_eq!(guest.sh("sleep 1000 & ulimit -l"), "unlimited\n");
    let size = guest.run(Command::shell("stty size").terminal(11, 99), TIMEOUT);
    assert_eq!(size.unwrap().stdout, "11 99\r\n");

    let text: String = (0..300_000).map(|line| format!("{line}\n")).collect();
    let cat = guest.spawn("cat").unwrap();
    cat.write(&text).unwrap();
    assert!(cat.finish(TIMEOUT).unwrap().stdout == text);
}

fn a_signal_reaches_a_shells_children(guest: &TestGuest) {
    let shell = guest.spawn("sleep 1000 & wait").unwrap();
    wait_until("it sleeps", || {
        shell
            .tasks()
            .unwrap()
            .iter()
            .any(|it| it.is_in("hrtimer_nanosleep"))
    });
    assert!(matches!(
        shell.wait(Duration::ZERO),
        Err(LabError::Timeout { .. })
    ));
    shell.signal(Signal::SIGKILL).unwrap();
    assert_eq!(shell.wait(TIMEOUT).unwrap(), Exit::Signal(9));
    wait_until("its child has gone", || shell.tasks().unwrap().is_empty());
}

fn only_writes_to_the_shared_folder_reach_the_host(guest: &TestGuest, shared: &std::path::Path) {
    for word in ["one", "two"] {
        fs::write(shared.join("in"), word).unwrap();
        guest.sh(r#"cd "$ROCKFALL_SHARED" && cat in >out && cat in >../outside"#);
        assert_eq!(fs::read_to_string(shared.join("out")).unwrap(), word);
    }
    assert!(!shared.join("../outside").exists());
}

fn the_link_is_the_only_network(guest: &TestGuest, qemu: i32) {
    assert_eq!(guest.sh("ls /sys/class/net"), "eth0\nlo\n");
    assert_eq!(
        guest.sh("ip route show default; ip -6 route show default"),
        ""
    );
    let unix_sockets = fs::read_to_string("/proc/net/unix").unwrap();
    let files = fs::read_dir(format!("/proc/{qemu}/fd")).unwrap().flatten();
    let sockets: Vec<_> = (files.filter_map(|file| fs::read_link(file.path()).ok()))
        .filter_map(|file| Some(file.to_str()?.strip_prefix("socket:[")?.replace(']', "")))
        .collect();
    assert!(!sockets.is_empty());
    for inode in sockets {
        assert!(unix_sockets.split_whitespace().any(|word| word == inode));
    }
}

/// A write to a frozen file system sleeps uninterruptibly.
fn a_hung_task_has_a_stack_and_a_finding(guest: &TestGuest) {
    let absent = guest.load_module("no_such_module");
    assert!(
        matches!(absent, Err(LabError::KernelLacks { .. })),
        "{absent:?}"
    );
    guest.load_module("loop").unwrap();
    guest.set("kernel.hung_task_timeout_secs", "1").unwrap();
    guest.set("kernel.hung_task_warnings", "1").unwrap();
    guest.sh(
        "cd /dev/shm && mkdir disk && truncate -s 1M image && busybox mke2fs -F image && \
         mount -t ext2 -o loop image disk && busybox fsfreeze --freeze disk",
    );
    let writer = guest.spawn("touch /dev/shm/disk/file").unwrap();
    let is_ours = |it: &rockfall_inspect::kernel_log::Finding| it.mentions("mnt_want_write");
    let finding = guest.console().wait_for_finding(is_ours, TIMEOUT).unwrap();
    assert_eq!(finding.kind, FindingKind::HungTask);
    let blocked = guest.blocked_tasks().unwrap();
    let task = blocked
        .iter()
        .find(|task| task.pid == writer.pid())
        .unwrap();
    assert!(
        task.state == 'D' && task.is_in("mnt_want_write"),
        "{task:?}"
    );
    guest.sh("busybox fsfreeze --unfreeze /dev/shm/disk");
    assert!(writer.wait(TIMEOUT).unwrap().success());
}

/// Runs in the guest, because the tests may run in a container, which has no `/boot`.
fn the_host_kernel_is_found(guest: &TestGuest, image: &std::path::Path) {
    guest.sh("mount -t tmpfs boot /boot");
    let fetch = "rockfall lab kernels --fetch host";
    let refused = guest.output(fetch, TIMEOUT).unwrap();
    assert_has(&refused.stderr, "there is no /boot/vmlinuz-6.1");
    let installed = format!("/boot/vmlinuz-{}", guest.build().release);
    guest
        .run(["ln", "-s", image.to_str().unwrap(), &installed], TIMEOUT)
        .unwrap();
    guest.sh(fetch);
}

/// A debugger stops the guest as it attaches.
fn a_guest_stopped_by_gdb_times_out(guest: &TestGuest) {
    let mut gdb = UnixStream::connect(guest.gdb().unwrap()).unwrap();
    gdb.set_read_timeout(Some(TIMEOUT)).unwrap();
    // Ask why the guest has stopped. The answer is a packet that begins with T.
    gdb.write_all(b"$?#3f").unwrap();
    let mut answer = Vec::new();
    BufReader::new(&gdb).read_until(b'T', &mut answer).unwrap();
    assert!(answer.ends_with(b"$T"), "{answer:?}");
    let error = guest
        .with_timeout(Duration::from_millis(200))
        .read("/proc/uptime")
        .unwrap_err();
    assert!(matches!(error, LabError::Timeout { .. }));
    assert_has(&error, "the console ends:\n");
    gdb.write_all(b"+$c#63").unwrap();
    guest.read("/proc/uptime").unwrap();
}

#[test]
fn two_guests_on_one_wire_reach_each_other() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["a", "b"].map(|name| folder.path().join(name));
    let listeners = paths
        .each_ref()
        .map(|path| UnixListener::bind(path).unwrap());
    let [first, second] = paths.map(Link::Stream);
    let options = guest::options("debian-6.1", first);
    let [server, client] = guest::boot_pair(&options, &guest::second(&options, second));
    let [a, b] = listeners.map(|listener| listener.accept().unwrap().0);
    for (mut from, mut to) in [(a.try_clone().unwrap(), b.try_clone().unwrap()), (b, a)] {
        thread::spawn(move || io::copy(&mut from, &mut to));
    }

    server.spawn("rping -s").unwrap();
    wait_until("rping listens", || {
        server.sh("rdma resource show cm_id").contains("LISTEN")
    });
    client.sh("busybox ping -c 1 -W 60 192.0.2.2");
    let pings = client.sh("rping -c -a 192.0.2.2 -C 3 -V -v");
    assert_eq!(pings.matches("ping data").count(), 3);
}
