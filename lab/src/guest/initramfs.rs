//! A guest's initramfs: busybox, our init and the modules to load; and the settings for that init.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{GuestNic, GuestOptions, needs, qemu};
use crate::error::IoContext;
use crate::tools::{self, BUSYBOX, RDMA, Tool};
use crate::{LabError, Result};

pub(super) const INIT: &str = include_str!("init.sh");
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// 9p's mount options. `msize` is the largest message that its virtio transport takes.
const P9_OPTIONS: &str = "trans=virtio,version=9p2000.L,msize=512000";

const FOLDER_MODE: u32 = 0o040_755;
const PROGRAM_MODE: u32 = 0o100_755;

pub(super) fn build(options: &GuestOptions) -> Result<Vec<u8>> {
    let mut archive = Archive::default();
    for folder in ["bin", "modules", "proc", "sys", "host", "changes", "root"] {
        archive.add(folder, FOLDER_MODE, &[]);
    }
    archive.add("init", PROGRAM_MODE, INIT.as_bytes());
    archive.add("bin/busybox", PROGRAM_MODE, &busybox()?);
    let files = needs::module_files(options)?;
    for (index, file) in files.iter().enumerate() {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let name = name.split('.').next().unwrap_or_default();
        archive.add(
            &format!("modules/{index:03}-{name}.ko"),
            PROGRAM_MODE,
            &read_module(file)?,
        );
    }
    archive.add("TRAILER!!!", 0, &[]);
    Ok(archive.bytes)
}

/// The settings for `init.sh`: a line with a length, and then that many bytes of shell assignments.
pub(super) fn settings(options: &GuestOptions, rockfall: &Path) -> Result<Vec<u8>> {
    let nics: Vec<_> = options.nics.iter().map(nic_setting).collect();
    let shared = (options.shared.as_ref()).map(|it| it.canonicalize().context("share", it));
    let mut path = OsString::from(SYSTEM_PATH);
    if let Some(host_path) = env::var_os("PATH") {
        path.extend([":".into(), host_path]);
    }
    let settings: [(&str, OsString); 11] = [
        ("release", (&options.kernel.build().release).into()),
        (
            "modules",
            options
                .kernel
                .module_folder()
                .unwrap_or(Path::new(""))
                .into(),
        ),
        ("p9", P9_OPTIONS.into()),
        ("shared", shared.transpose()?.unwrap_or_default().into()),
        ("mtu", options.mtu.to_string().into()),
        ("nics", nics.join(" ").into()),
        ("bond", options.bond.to_string().into()),
        ("rdma", RDMA.find()?.into()),
        ("rockfall", rockfall.into()),
        ("folder", env::current_dir().unwrap_or("/".into()).into()),
        ("path", path),
    ];
    let lines = settings.map(|(name, value)| shell_assignment(name, value.as_bytes()));
    let lines = lines.concat();
    Ok([format!("{}\n", lines.len()).into_bytes(), lines].concat())
}

/// The MAC address, and then each IP address after a comma.
fn nic_setting(nic: &GuestNic) -> String {
    let addresses = nic.addresses.iter().map(|(ip, len)| format!(",{ip}/{len}"));
    qemu::mac_text(nic.mac) + &addresses.collect::<String>()
}

fn shell_assignment(name: &str, value: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = value.split(|&byte| byte == b'\'').collect();
    [name.as_bytes(), b"='", &pieces.join(&br"'\''"[..]), b"'\n"].concat()
}

/// Reads busybox, which must be statically linked, as the initramfs has no libraries.
pub(crate) fn busybox() -> Result<Vec<u8>> {
    let path = BUSYBOX.find()?;
    let program = fs::read(&path).context("read", &path)?;
    let headers = &program[..program.len().min(4096)];
    match headers.windows(4).any(|bytes| bytes == b"/ld-") {
        true => Err(LabError::MissingProgram {
            program: "a statically linked busybox",
            package: "busybox-static",
        }),
        false => Ok(program),
    }
}

/// Reads a module. The host decompresses it, since the guest's CPU may be emulated and slow.
fn read_module(file: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(file).context("read", file)?;
    let Some(tool) = Tool::decompressor(&bytes) else {
        return Ok(bytes);
    };
    let mut command = tool.command()?;
    command
        .arg("-dc")
        .stdin(File::open(file).context("read", file)?);
    tools::run(&mut command, Path::new(""), |stderr| {
        LabError::Start(format!("{} is damaged:{stderr}", file.display()))
    })
}

/// A cpio archive in the "newc" format. The kernel's own initramfs supplies `/dev/console`.
#[derive(Default)]
struct Archive {
    bytes: Vec<u8>,
}

impl Archive {
    fn add(&mut self, name: &str, mode: u32, content: &[u8]) {
        let (mode, links, size, name_size) = (mode as usize, 1, content.len(), name.len() + 1);
        // The zeros: inode; uid and gid; mtime; four device numbers; checksum.
        let fields = [0, mode, 0, 0, links, 0, size, 0, 0, 0, 0, name_size, 0];
        let fields = fields.map(|field| format!("{field:08x}")).concat();
        self.append(format!("070701{fields}{name}\0").as_bytes());
        self.append(content);
    }

    fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
    }
}
