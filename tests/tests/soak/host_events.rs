//! One `rockfall lab shell` with two NICs, which take turns to suffer each host event.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rockfall_tests::guest::{self, TIMEOUT};
use rockfall_tests::netns::Namespace;

use crate::{MISMATCH, run_rounds};

/// Their count is odd, so each meets both NICs.
const EVENTS: [&str; 5] = [
    "device-removal",
    "interface-down",
    "mtu-change mtu=700",
    "address-removal",
    "gid-change",
];
/// rockfall's address on the network of each NIC.
const ADDRESSES: [&str; 2] = ["192.0.2.1", "198.51.100.1"];
const PINGS: usize = 5;

/// Defines `pings`. A device that is added again reuses its QP numbers, so rockfall may reject one
/// connect as stale (reason 10), as Linux would. Only that connect is repeated.
///
/// Also traces each MAD that rxe cannot build, which ends with status 2, `LOC_QP_OP_ERR`.
const SETUP: &str = r#"
cd /sys/kernel/tracing/events/ib_mad/ib_mad_send_done_handler
echo 'wc_status == 2' >filter
echo 1 >enable
cd "$ROCKFALL_SHARED"
pings() {
    { errors=$(stdbuf -oL rping -c -V -v "$@" 2>&1 >&3); } 3>&1
    echo "$errors"
    case $errors in *"REJECTED, error 10"*) stdbuf -oL rping -c -V -v "$@" ;; esac
}
"#;

/// The shell in the guest. It reads its commands from a FIFO, and answers in the shared folder.
struct GuestShell<'a> {
    net: &'a Namespace,
    input: File,
    lines_sent: usize,
}

impl GuestShell<'_> {
    /// Runs a line that must succeed, and returns its output.
    #[track_caller]
    fn run(&mut self, line: &str) -> String {
        // No name is used twice. A background job keeps its file open, and while it does, 9p keeps
        // the name that the host has removed.
        self.lines_sent += 1;
        let name = format!("done-{}", self.lines_sent);
        let script =
            format!("{{ {line}; }} </dev/null >out 2>&1; echo \"exit $?\" >>out; mv out {name}");
        writeln!(self.input, "{script}").unwrap();
        let done = self.net.path("shared").join(name);
        let deadline = Instant::now() + TIMEOUT;
        while !done.exists() {
            assert!(Instant::now() < deadline, "`{line}` does not end");
            sleep(Duration::from_millis(20));
        }
        let output = fs::read_to_string(&done).unwrap();
        fs::remove_file(done).unwrap();
        assert!(output.ends_with("exit 0\n"), "{line}: {output}");
        output
    }

    #[track_caller]
    fn assert_pings(&mut self, address: &str) {
        let output = self.run(&format!("pings -a {address} -S 3000 -C {PINGS}"));
        assert_eq!(output.matches("ping data: ").count(), PINGS, "{output}");
        assert!(!output.contains(MISMATCH));
    }

    /// Whether rxe has failed to build a MAD since the last call.
    fn has_failed_a_mad(&mut self) -> bool {
        let trace = self.run("cat /sys/kernel/tracing/trace; : >/sys/kernel/tracing/trace");
        trace.contains("ib_mad_send_done_handler")
    }
}

#[test]
#[ignore = "slow"]
fn the_other_nic_works_during_each_event_and_both_work_after_it() {
    guest::kernel("debian-6.1");
    let (net, _slot) = (Namespace::create(), guest::slots::<1>());
    net.ok("mkdir shared; mkfifo input");
    let lab = net.spawn("rockfall lab shell --accel tcg --nics 2 --share shared -- sh <input");
    let input = File::create(net.path("input")).unwrap();
    let mut shell = GuestShell {
        net: &net,
        input,
        lines_sent: 0,
    };
    shell.input.write_all(SETUP.as_bytes()).unwrap();
    ADDRESSES.iter().for_each(|it| shell.assert_pings(it));
    assert!(!shell.has_failed_a_mad(), "the trace shows sound MADs too");
    net.ctl("add drop rc chance=0.5%");

    run_rounds("host events", &lab, 2 * EVENTS.len(), |round| {
        let (event, nic) = (EVENTS[round % EVENTS.len()], round % 2);
        let victim = format!("pings -S 100 -a {}", ADDRESSES[nic]);
        shell.run(&format!(
            "{victim} >/tmp/victim 2>&1 & until grep -q data /tmp/victim; do sleep 0.1; done"
        ));
        let raise = |event| {
            net.ctl(&format!(
                "add raise event={event} nic={} name=event",
                nic + 1
            ))
        };
        raise(event);
        shell.assert_pings(ADDRESSES[1 - nic]);
        // Stock rping may wait for ever on a broken connection, so it is killed.
        let mut end_victim = || {
            shell.run("pkill -KILL -x rping; :");
            shell.run(&format!(
                "wait $!; ! grep '{MISMATCH}' /tmp/victim && rm /tmp/victim"
            ));
        };
        if event == "gid-change" {
            // The GID cannot move back while the victim holds the old one.
            end_victim();
            net.ctl("remove event");
        } else {
            // The victim's DREQ should not leave during the event.
            net.ctl("remove event");
            end_victim();
        }
        // If the event broke the victim's QP, it sent its DREQ at once. That stops QP 1 for good, by
        // the kernel's bug `mad-without-gid`, and only a new device connects again.
        if shell.has_failed_a_mad() {
            println!("host events: {event} met mad-without-gid");
            raise("device-removal");
            net.ctl("remove event");
        }
        ADDRESSES.iter().for_each(|it| shell.assert_pings(it));
    });
    let log = shell.run("dmesg");
    assert_eq!(rockfall_inspect::kernel_log::findings(&log), []);
    drop(shell);
    lab.wait().exited(0);
}
