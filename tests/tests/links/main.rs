//! The four kinds of link: against rxe, against rockfall itself, and when they cannot be opened.

mod carrier;
mod endings;
mod refusals;
mod rxe;
mod tap;
mod traffic;

use rockfall_tests::netns::Namespace;

/// A veth pair from `near` to `far`, on which this machine sends no frames of its own.
const CREATE_VETH: &str = "
    ip link add near type veth peer name far
    for end in near far; do ip link set $end addrgenmode none; ip link set $end up; done";

fn namespace_with_veth() -> Namespace {
    let net = Namespace::create();
    net.ok(CREATE_VETH);
    net
}
