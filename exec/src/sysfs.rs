//! The files that describe a NIC in a job's replacement for sysfs.

use std::fs::{self, File};
use std::io;
use std::net::Ipv6Addr;
use std::os::unix::fs::{FileExt, symlink};

use rockfall_wire::Gid;

use crate::folder::{COUNTERS, JobFolder, RXE_ABI};
use crate::nic::JobNic;
use crate::protocol::UVERBS_DEVICE;

/// A PCI domain and bus that no real machine has, so that no program mistakes a NIC for hardware.
const PCI_BUS: &str = "00fa:00";

fn class_path(nic: &JobNic) -> String {
    format!("sys/class/infiniband/{}", nic.name())
}

fn uverbs_path(nic: &JobNic) -> String {
    format!("sys/class/infiniband_verbs/uverbs{}", nic.index())
}

/// The folder of the PCI function of a node's NIC, relative to `sys`.
fn function_path(nic: &JobNic) -> String {
    format!("devices/pci{PCI_BUS}/{PCI_BUS}:{:02x}.0", nic.index() + 1)
}

impl JobFolder {
    pub(crate) fn write_port_state(&self, nic: &JobNic, is_active: bool) -> io::Result<()> {
        let (state, physical) = match is_active {
            true => ("4: ACTIVE", "5: LinkUp"),
            false => ("1: DOWN", "3: Disabled"),
        };
        self.write_attribute(nic, "ports/1/state", state)?;
        self.write_attribute(nic, "ports/1/phys_state", physical)
    }

    /// Overwrites the file without truncating it, so that a reader never finds it empty. A count
    /// only grows, so the new text is never shorter.
    pub(crate) fn write_counter(&self, nic: &JobNic, name: &str, count: u64) -> io::Result<()> {
        let path = format!("{}/ports/1/hw_counters/{name}", class_path(nic));
        let file = File::options().write(true).open(self.path().join(path))?;
        file.write_all_at(format!("{count}\n").as_bytes(), 0)
    }

    pub(crate) fn remove_device(&self, nic: &JobNic) -> io::Result<()> {
        fs::remove_dir_all(self.path().join(uverbs_path(nic)))?;
        fs::remove_dir_all(self.path().join(class_path(nic)))?;
        match nic.is_of_node {
            true => fs::remove_dir_all(self.path().join("sys").join(function_path(nic))),
            false => Ok(()),
        }
    }

    pub(crate) fn add_device(&self, nic: &JobNic) -> io::Result<()> {
        if nic.is_of_node {
            self.add_pci_function(nic)?;
        }
        let guid = colon_hex(&[48, 32, 16, 0].map(|shift| (nic.guid.0 >> shift) as u16));
        for (name, value) in [
            ("node_type", "1: CA"),
            ("node_desc", "rockfall"),
            ("fw_ver", ""),
            ("parent", nic.port.main_interface().unwrap_or("lo")),
            ("node_guid", &guid),
            ("sys_image_guid", &guid),
            ("ports/1/link_layer", "Ethernet"),
            ("ports/1/rate", "10 Gb/sec (4X SDR)"),
            ("ports/1/lid", "0x0"),
            ("ports/1/lid_mask_count", "0"),
            ("ports/1/sm_lid", "0x0"),
            ("ports/1/sm_sl", "0"),
            ("ports/1/cap_mask", "0x00010000"),
            ("ports/1/hw_counters/lifespan", "10"),
            ("ports/1/pkeys/0", "0xffff"),
        ] {
            self.write_attribute(nic, name, value)?;
        }
        for name in COUNTERS {
            self.write_attribute(nic, &format!("ports/1/hw_counters/{name}"), "0")?;
        }
        self.write_port_state(nic, true)?;
        if let Some(interface) = nic.port.main_interface() {
            self.write_attribute(nic, &format!("device/net/{interface}/dev_port"), "0")?;
        }
        (0..nic.port.table_len()).try_for_each(|index| self.write_gid(nic, index))?;
        let ((major, minor), uverbs) = (UVERBS_DEVICE, uverbs_path(nic));
        let minor = minor + nic.index();
        self.put(&format!("{uverbs}/abi_version"), format!("{RXE_ABI}\n"))?;
        self.put(&format!("{uverbs}/ibdev"), nic.name() + "\n")?;
        self.put(&format!("{uverbs}/dev"), format!("{major}:{minor}\n"))
    }

    /// Programs choose among NICs by their place on the PCI bus. As for hardware, the class's entry
    /// is a link into the function's folder. All NICs are equally near to the processors.
    fn add_pci_function(&self, nic: &JobNic) -> io::Result<()> {
        let function = function_path(nic);
        for (name, value) in [
            ("numa_node", "0"),
            ("vendor", "0xffff"),
            ("device", "0x0000"),
            ("current_link_speed", "16.0 GT/s PCIe"),
            ("current_link_width", "16"),
            ("net/lo/dev_port", "0"),
        ] {
            self.put(&format!("sys/{function}/{name}"), format!("{value}\n"))?;
        }
        let device = format!("{function}/infiniband/{}", nic.name());
        let folder = self.path().join("sys").join(&device);
        fs::create_dir_all(&folder)?;
        symlink("../..", folder.join("device"))?;
        fs::create_dir_all(self.path().join("sys/class/infiniband"))?;
        symlink(format!("../../{device}"), self.path().join(class_path(nic)))
    }

    pub(crate) fn write_gid(&self, nic: &JobNic, index: usize) -> io::Result<()> {
        let (port, ip) = (&nic.port, nic.port.gid(index));
        let ndev = format!("ports/1/gid_attrs/ndevs/{index}");
        if let Some(ip) = ip {
            let interface = port.interface_of(ip).or(port.main_interface());
            self.write_attribute(nic, &ndev, interface.unwrap_or("lo"))?;
        } else {
            // The file exists only if the entry was in use.
            let _ = fs::remove_file(self.path().join(class_path(nic)).join(ndev));
        }
        // For an unused entry the kernel fails this read, and libibverbs then assumes RoCE v1.
        let kind = ip.map_or("IB/RoCE v1", |_| "RoCE v2");
        self.write_attribute(nic, &format!("ports/1/gid_attrs/types/{index}"), kind)?;
        let gid = Ipv6Addr::from(ip.map(Gid::from).unwrap_or_default().0);
        let name = format!("ports/1/gids/{index}");
        self.write_attribute(nic, &name, &colon_hex(&gid.segments()))
    }

    /// A file that exists is replaced in one step, so that a reader never finds it empty.
    fn write_attribute(&self, nic: &JobNic, name: &str, value: &str) -> io::Result<()> {
        const DRAFT: &str = "attribute";
        let (name, text) = (format!("{}/{name}", class_path(nic)), format!("{value}\n"));
        let path = self.path().join(&name);
        if !path.exists() {
            return self.put(&name, text);
        }
        self.put(DRAFT, text)?;
        fs::rename(self.path().join(DRAFT), path)
    }
}

fn colon_hex(groups: &[u16]) -> String {
    Vec::from_iter(groups.iter().map(|group| format!("{group:04x}"))).join(":")
}
