//! `rockfall ctl` stalls a real kernel's traffic, and changes its carrier.

use rockfall_tests::guest::{self, Link, Signal, TIMEOUT, TestGuest};
use rockfall_tests::netns::{Namespace, example};
use rockfall_tests::output::assert_has;

#[test]
fn ctl_stalls_stock_rping_and_reaches_the_guests_link() {
    let net = Namespace::create();
    let server = net
        .start("serve --service rping --link qemu:nic --ip 192.0.2.1/24 --qmp qmp --require-hits");
    let mut options = guest::options("debian-6.1", Link::Stream(net.path("nic")));
    options.qmp.push(net.path("qmp"));
    let guest = guest::boot(&options);

    the_script_stalls_rping(&net, &guest);
    a_stall_delays_frames_and_loses_none(&net, &guest);
    for (request, is_active) in [("link down", false), ("clear", true), ("link down", false)] {
        net.ctl(request);
        guest.wait_for_port(is_active, TIMEOUT).unwrap();
    }
    server.interrupt().exited(0);
    guest.wait_for_port(true, TIMEOUT).unwrap();
    guest.assert_no_findings();
}

fn the_script_stalls_rping(net: &Namespace, guest: &TestGuest) {
    guest.sh("ping -c 1 -w 120 192.0.2.1");
    let rping = guest.spawn("rping -c -V -a 192.0.2.1 -C 1000000").unwrap();
    let script = net.ok(&example("stall-rping.sh")).said("going on at");
    eprint!("{}", script.stdout);
    assert_eq!(rping.exit(), None, "{}", rping.stderr());
    rping.signal(Signal::SIGTERM).unwrap();
    rping.wait(TIMEOUT).unwrap();
}

fn a_stall_delays_frames_and_loses_none(net: &Namespace, guest: &TestGuest) {
    let frames_in = || net.ctl("stats")["links"][0]["frames_in"].clone();
    net.ctl("link stall");
    let before = frames_in();
    let ping = guest.spawn("ping -c 5 -l 5 -W 150 192.0.2.1").unwrap();
    guest.sh(
        "until [ $(nstat -asz IcmpOutEchos | awk '/Echos/ {print $2}') -gt 5 ]; do sleep 0.1; done",
    );
    assert_eq!(frames_in(), before);
    net.ctl("link resume");
    assert_has(ping.finish(TIMEOUT).unwrap().stdout, " 0% packet loss");
}
