//! A real kernel joined to a device that runs in the test's own process.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use rockfall_device::{DeviceConfig, IpNet};
use rockfall_host::{Cable, CarrierSpec, LinkOptions, LinkSpec};
use tempfile::TempDir;

use crate::device::TestDevice;
use crate::guest::{self, Link, TestGuest};

/// The device's IPv4 address.
pub const OUR_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
/// The guest's IPv4 address.
pub const PEER_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
/// The device's IPv6 address.
pub const OUR_IP6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
/// The guest's IPv6 address.
pub const PEER_IP6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2));

/// A device on a `qemu:` link to a guest. The link supports every link fault.
pub struct Rig {
    /// Dropped before the guest, so that it can restore the carrier.
    device: TestDevice,
    /// The guest.
    pub guest: TestGuest,
    folder: TempDir,
}

impl Rig {
    /// Boots a kernel with the default settings on both ends.
    pub fn boot(kernel: &str) -> Self {
        Self::boot_with(kernel, |_| ())
    }

    /// Boots a kernel after changing the device's settings. The guest takes the device's MTU.
    pub fn boot_with(kernel: &str, change: impl FnOnce(&mut DeviceConfig)) -> Self {
        let folder = TempDir::new().unwrap();
        let (link, qmp) = (folder.path().join("link"), folder.path().join("qmp"));
        let mut config = DeviceConfig::new(IpNet::new_assert(OUR_IP, 24));
        config.addresses.push(IpNet::new_assert(OUR_IP6, 64));
        let mut options = guest::options(kernel, Link::Stream(link.clone()));
        options.qmp.push(qmp.clone());
        change(&mut config);
        options.mtu = config.mtu as u32;

        let link_options = LinkOptions {
            mtu: Some(options.mtu),
            addresses: vec![OUR_IP],
            carrier: CarrierSpec::Qmp(qmp),
        };
        let cable = Cable::open(&LinkSpec::Qemu(link), &link_options).unwrap();
        Self {
            device: TestDevice::start(config, cable, &capture_in(folder.path())),
            guest: guest::boot(&options),
            folder,
        }
    }

    /// Stops both ends, asserts that the console has no finding, and returns the capture.
    #[track_caller]
    pub fn finish(self) -> Recording {
        self.device.driver.stop().unwrap();
        self.guest.assert_no_findings();
        Recording(self.folder)
    }
}

impl Deref for Rig {
    type Target = TestDevice;

    fn deref(&self) -> &TestDevice {
        &self.device
    }
}

/// A finished capture, which is deleted when this is dropped.
pub struct Recording(TempDir);

impl Recording {
    /// The pcapng file.
    pub fn path(&self) -> PathBuf {
        capture_in(self.0.path())
    }
}

fn capture_in(folder: &Path) -> PathBuf {
    folder.join("capture.pcapng")
}
