//! QEMU's command line.
//!
//! The machine has only the devices listed here. Each NIC is on its link, every socket is a Unix
//! socket, and the host's files are read-only except for the shared folder.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rockfall_agent::tsc;
use rockfall_fault::{Nic, PortId, Side};
use rockfall_format::LabAddress;

use super::scratch::Scratch;
use super::{Accel, GuestOptions, Link};

/// `panic=-1` with `-no-reboot` makes QEMU exit on a panic, and `unknown_nmi_panic` is for
/// [`crate::Peer::expose_hard_lockup`]. The rest speeds up an emulated guest,
/// or disables timer checks that fail on a busy host.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=6 printk.time=1 panic=-1 nokaslr \
    mitigations=off cryptomgr.notests no_timer_check tsc=reliable net.ifnames=0 unknown_nmi_panic";
/// Five-level paging, `rep movsb` and carry-less multiplication are slow to emulate. QEMU 10 also
/// offers FSRM, and Linux 6.1 hangs as it boots on a CPU that has FSRM without ERMS.
const EMULATED_CPU: &str = "max,la57=off,erms=off,fsrm=off,pclmulqdq=off,vpclmulqdq=off";

/// How QEMU starts the guest.
#[derive(Clone, Copy)]
pub(super) enum StartMode {
    /// Boots the kernel, with the initramfs in the scratch folder.
    Cold,
    /// Waits for the incoming migration of a saved boot.
    Resume,
}

pub(super) fn arguments(
    options: &GuestOptions,
    accel: Accel,
    mode: StartMode,
    scratch: &Scratch,
) -> Vec<OsString> {
    let mut args = QemuArguments(hardware(options, accel));
    args.add("-kernel", options.kernel.boot_image());
    match mode {
        StartMode::Cold => {
            args.add("-initrd", scratch.initramfs());
            args.add("-append", tsc_argument(accel) + &kernel_arguments(options));
        }
        StartMode::Resume => args.add("-incoming", "defer"),
    }
    args.export_9p("host", "readonly=on,", "/");
    if let Some(shared) = &options.shared {
        args.export_9p("shared", "", shared);
    }
    for (id, nic) in Nic::all().zip(&options.nics) {
        args.add_netdev(id, &nic.link, scratch);
    }
    for (index, path) in options.qmp.iter().chain([&scratch.qmp()]).enumerate() {
        args.add_listening_socket(&format!("qmp{index}"), path);
        args.add("-qmp", format!("chardev:qmp{index}"));
    }
    if options.gdb {
        args.add_listening_socket("gdb", scratch.gdb());
        args.add("-gdb", "chardev:gdb");
    }
    // The agent's socket is last: once QEMU has connected to it, the others are listening.
    args.add_escaped("-chardev", "socket,id=agent,path=", scratch.agent());
    args.0
}

/// The arguments that define the guest's virtual hardware.
pub(super) fn hardware(options: &GuestOptions, accel: Accel) -> Vec<OsString> {
    let mut args = QemuArguments::default();
    args.add_machine(options, accel);
    args.add("-serial", "stdio");
    args.add("-device", "virtio-serial-pci,max_ports=2");
    args.add("-device", "virtserialport,chardev=agent");
    args.add("-device", "virtio-9p-pci,fsdev=host,mount_tag=host");
    if options.shared.is_some() {
        args.add("-device", "virtio-9p-pci,fsdev=shared,mount_tag=shared");
    }
    if options.vmcore.is_some() {
        // The kernel tells this device where its VMCOREINFO is, which a debugger needs.
        args.add("-device", "vmcoreinfo");
        args.add("-action", "shutdown=pause");
    }
    Nic::all()
        .take(options.nics.len())
        .for_each(|nic| args.add_nic(nic));
    args.0
}

/// QEMU's name for a NIC: `nic`, `nic2` and so on.
pub(super) fn nic_id(nic: Nic) -> String {
    match nic {
        Nic::FIRST => "nic".into(),
        _ => format!("nic{nic}"),
    }
}

pub(super) fn mac_text(mac: [u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}

pub(super) fn kernel_arguments(options: &GuestOptions) -> String {
    let (cpus, added) = (options.cpus, options.added_arguments());
    format!("{KERNEL_ARGUMENTS} possible_cpus={cpus} {added}")
}

/// The kernel argument that gives an emulated guest its TSC rate. On a busy host, the kernel's own
/// calibration can be wrong by a large factor, and so can all its timeouts. KVM passes the rate
/// itself.
fn tsc_argument(accel: Accel) -> String {
    let khz = (accel == Accel::Tcg).then(tsc::khz).flatten();
    khz.map_or_else(String::new, |khz| format!("tsc_early_khz={khz} "))
}

#[derive(Default)]
struct QemuArguments(Vec<OsString>);

impl QemuArguments {
    fn add_machine(&mut self, options: &GuestOptions, accel: Accel) {
        self.0
            .extend(["-nodefaults", "-no-user-config", "-no-reboot"].map(OsString::from));
        self.add("-display", "none");
        self.add("-machine", "q35,sata=off,smbus=off,usb=off");
        let (accelerator, cpu, cpus) = match (accel, options.cpus) {
            (Accel::Kvm, cpus) => ("kvm", "host", cpus.to_string()),
            // TCG emits memory barriers only if several CPUs could run in parallel, hence
            // `maxcpus=2`. Without barriers, QEMU and the guest can miss a virtio notification.
            (_, 1) => ("tcg,thread=multi", EMULATED_CPU, "1,maxcpus=2".into()),
            // With a thread per CPU, one CPU can run a stale translation of code that another is
            // patching. The kernel then crashes on an int3 when a tracer or a static key is
            // switched.
            (_, cpus) => ("tcg,thread=single", EMULATED_CPU, cpus.to_string()),
        };
        self.add("-accel", accelerator);
        self.add("-cpu", cpu);
        self.add("-smp", cpus);
        self.add("-m", format!("{}M", options.memory_mib));
    }

    fn export_9p(&mut self, tag: &str, access: &str, folder: impl AsRef<OsStr>) {
        let prefix = format!("local,id={tag},security_model=none,multidevs=remap,{access}path=");
        self.add_escaped("-fsdev", &prefix, folder);
    }

    fn add_netdev(&mut self, nic: Nic, link: &Link, scratch: &Scratch) {
        let stream = format!("stream,id=link{nic},server=off,addr.type=unix,addr.path=");
        let tap = format!("tap,id=link{nic},script=no,downscript=no,vnet_hdr=off,ifname=");
        match link {
            Link::Stream(path) => self.add_escaped("-netdev", &stream, path),
            Link::Relayed(_) => self.add_escaped("-netdev", &stream, scratch.relay(nic)),
            Link::Tap { name, .. } => self.add_escaped("-netdev", &tap, name),
        }
    }

    /// Every guest starts with host a's MAC addresses, and its init sets the real ones. So all
    /// guests can use the same saved boot.
    fn add_nic(&mut self, nic: Nic) {
        let (id, mac) = (
            nic_id(nic),
            mac_text(LabAddress::of(PortId::new(Side::A, nic)).mac),
        );
        // Without a speed, the kernel logs a line for each query of the RDMA port.
        let device = format!(
            "virtio-net-pci,id={id},netdev=link{nic},mac={mac},romfile=,speed=10000,duplex=full"
        );
        self.add("-device", device);
    }

    fn add_listening_socket(&mut self, id: &str, path: impl AsRef<OsStr>) {
        let prefix = format!("socket,id={id},server=on,wait=off,path=");
        self.add_escaped("-chardev", &prefix, path);
    }

    fn add(&mut self, option: &str, value: impl AsRef<OsStr>) {
        self.0.extend([option.into(), value.as_ref().into()]);
    }

    /// Adds an option whose value is `prefix` and then `text`. QEMU needs commas in `text` doubled.
    fn add_escaped(&mut self, option: &str, prefix: &str, text: impl AsRef<OsStr>) {
        let pieces: Vec<_> = text.as_ref().as_bytes().split(|&it| it == b',').collect();
        let value = [prefix.as_bytes(), &pieces.join(&b",,"[..])].concat();
        self.add(option, OsString::from_vec(value));
    }
}
