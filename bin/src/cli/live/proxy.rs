//! `proxy`: the rules between two links.

use clap::Args;
use rockfall_device::Proxy;
use rockfall_fault::Role;
use rockfall_host::control::Instance;
use rockfall_host::{Cable, LinkOptions, LinkSpec, Standby};

use super::options::FaultOptions;
use super::session::Preparation;
use super::{Failure, Status};
use crate::cli::text::note;

#[derive(Args)]
pub(in crate::cli) struct ProxyArguments {
    /// tap:NAME, raw:IFACE or qemu:PATH; give side a, then side b
    #[arg(long = "link", value_name = "LINK", required = true)]
    links: Vec<LinkSpec>,
    #[command(flatten)]
    faults: FaultOptions,
}

impl ProxyArguments {
    pub(in crate::cli) fn run(self) -> Result<Status, Failure> {
        let (a, b) = match &self.links[..] {
            [a, b] if !is_same_interface(a, b) => (a, b),
            _ => {
                return Err(Failure::bad_input(
                    "a proxy joins two different links; give --link twice",
                ));
            }
        };
        let [carrier_a, carrier_b] = self.faults.carriers()?;
        let preparation = Preparation::new(&self.faults)?;
        let open = |link, carrier| {
            let options = LinkOptions {
                carrier,
                ..LinkOptions::default()
            };
            Cable::open(link, &options)
        };
        let cables = [open(a, carrier_a)?, open(b, carrier_b)?];
        warn_of_mtu(&cables);
        let faults = preparation.faults(Role::Proxy, Cable::proxy_abilities(&cables))?;
        let standby = Standby::engine(Proxy { faults }, cables)?;
        let instance = Instance::new("proxy", standby.handle());
        let session = preparation.launch(standby, instance)?;
        session.announce(format_args!(
            "forwarding between {a} (side a) and {b} (side b)"
        ));
        session.log_events_until(|_| false);
        session.finish()
    }
}

/// `tap:x` and `raw:x` are two ends of one interface, and frames would go round for ever.
fn is_same_interface(a: &LinkSpec, b: &LinkSpec) -> bool {
    use LinkSpec::{Raw, Tap, Udp};
    match (a, b) {
        (Tap(a) | Raw(a), Tap(b) | Raw(b)) => a == b,
        // Let this pass: opening a `udp` link for a proxy fails with a clearer message.
        (Udp, Udp) => false,
        _ => a == b,
    }
}

fn warn_of_mtu([a, b]: &[Cable; 2]) {
    let is_raw = |cable: &Cable| matches!(cable.spec(), LinkSpec::Raw(_));
    let (small, large) = if a.mtu() < b.mtu() { (a, b) } else { (b, a) };
    if is_raw(small) && small.mtu() < large.mtu() {
        let (link, mtu, other) = (small.spec(), small.mtu(), large.mtu());
        note(format_args!(
            "warning: {link} has an MTU of {mtu} and the other link {other}; larger frames will be lost"
        ));
    }
}
