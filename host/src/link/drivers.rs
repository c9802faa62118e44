//! Detects NIC drivers that would keep a fault from reaching the peer.

use crate::sys::ethtool::NicDriver;

/// Intel's 700 and 800 series. Both add a switch rule that drops every sent frame with the EtherType
/// of pause frames, and both leave the PHY on when the interface is set down.
const INTEL_DRIVERS: [&str; 2] = ["i40e", "ice"];
const LINK_DOWN_ON_CLOSE: &str = "link-down-on-close";
/// An i40e flag with the effect of `link-down-on-close`. Only the NIC's firmware sets it.
const TOTAL_PORT_SHUTDOWN: &str = "total-port-shutdown";

impl NicDriver {
    /// Why no pause frame would leave `interface`, and the remedy.
    pub(crate) fn why_no_pause(&self, interface: &str) -> Option<String> {
        let name = self.name.as_str();
        INTEL_DRIVERS.contains(&name).then(|| {
            format!(
                "{interface} has the driver {name}, which drops the pause frames that software \
                 sends; use a NIC with another driver, or `stall` on a qemu: link"
            )
        })
    }

    /// Why the peer would keep its carrier if `interface` were set down, and the remedy.
    pub(crate) fn why_carrier_stays(&self, interface: &str) -> Option<String> {
        let name = self.name.as_str();
        let is_on = |flag| self.flags_on.iter().any(|it| it == flag);
        let carrier_stays = INTEL_DRIVERS.contains(&name)
            && !is_on(LINK_DOWN_ON_CLOSE)
            && !is_on(TOTAL_PORT_SHUTDOWN);
        carrier_stays.then(|| {
            format!(
                "{interface} has the driver {name}, so the peer would keep its carrier; run \
                 `ethtool --set-priv-flags {interface} {LINK_DOWN_ON_CLOSE} on` and start rockfall \
                 again, or give --link-down-cmd and --link-up-cmd"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn driver(name: &str, flags_on: &[&str]) -> NicDriver {
        NicDriver {
            name: name.into(),
            flags_on: flags_on.iter().map(|&it| it.into()).collect(),
        }
    }

    #[test]
    fn no_flag_lets_pause_frames_out_of_an_intel_nic() {
        for name in ["i40e", "ice"] {
            let why = driver(name, &["link-down-on-close"]).why_no_pause("eth1");
            assert!(
                why.unwrap()
                    .starts_with(&format!("eth1 has the driver {name}"))
            );
        }
    }

    #[test]
    fn an_intel_nic_keeps_the_carrier_unless_a_flag_is_on() {
        for name in ["i40e", "ice"] {
            let why = driver(name, &["legacy-rx"])
                .why_carrier_stays("eth1")
                .unwrap();
            assert!(why.contains("`ethtool --set-priv-flags eth1 link-down-on-close on`"));
            assert!(why.contains("--link-down-cmd"));
            let with_flag = driver(name, &["legacy-rx", "link-down-on-close"]);
            assert_eq!(with_flag.why_carrier_stays("eth1"), None);
        }
        let by_firmware = driver("i40e", &["total-port-shutdown"]);
        assert_eq!(by_firmware.why_carrier_stays("eth1"), None);
    }

    #[test]
    fn other_drivers_are_not_refused() {
        for other in ["mlx5_core", "veth", ""].map(|name| driver(name, &[])) {
            assert_eq!(other.why_no_pause("eth1"), None);
            assert_eq!(other.why_carrier_stays("eth1"), None);
        }
    }
}
