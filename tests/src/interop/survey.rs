//! `./x interop`: the cases that fit a user's machine, and one file with all that they showed.

use std::error::Error;
use std::fs::{self, File};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rockfall_device::{DeviceConfig, IpNet};
use rockfall_host::{Cable, LinkOptions, LinkSpec};
use rockfall_lab::{Peer, RemoteMachine, RemoteOptions};
use rockfall_wire::Mtu;

use super::{CaseRunner, Testbed, cm, transport};
use crate::command::executable;
use crate::device::TestDevice;
use crate::guest::TIMEOUT;
use crate::verbs_peer;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Describes the peer's device `$1` on its interface `$2`.
const DESCRIBE_PEER: &str = r#"
uname -srvm; grep PRETTY_NAME /etc/os-release
ibv_devinfo -v -d "$1"; ethtool -i "$2"; ethtool -a "$2"
cd "/sys/class/infiniband/$1" && grep -r . ports/1/hw_counters
"#;

/// Tests rockfall against another machine's RDMA device, and writes the results to one file.
#[derive(clap::Parser)]
#[command(name = "./x interop", bin_name = "./x interop")]
pub struct Survey {
    /// rockfall's link, such as raw:eth1.
    #[arg(long, value_name = "LINK")]
    on: LinkSpec,
    /// rockfall's address, which no machine may have.
    #[arg(long, value_name = "ADDR/LEN")]
    ip: IpNet,
    /// The peer's RoCE address.
    #[arg(long, value_name = "ADDR")]
    peer_ip: IpAddr,
    /// A command that runs its arguments on the peer as root, such as 'ssh root@host'.
    #[arg(long, value_name = "CMD")]
    peer_shell: String,
    /// The peer's RDMA device, if several have that address.
    #[arg(long, value_name = "NAME")]
    peer_device: Option<String>,
    /// The file to write. It must not exist.
    #[arg(long, value_name = "FILE", default_value = "rockfall-interop.tar.gz")]
    out: PathBuf,
}

impl Survey {
    /// Runs the cases and writes the file. Returns whether all of them passed.
    pub fn run(&self) -> Result<bool> {
        let out = self.out.display();
        let archive = File::create_new(&self.out)
            .map_err(|error| format!("cannot create {out}: {error}; give another --out"))?;
        let folder = tempfile::tempdir()?;
        let runner = self.run_cases(folder.path()).inspect_err(|_| {
            let _ = fs::remove_file(&self.out);
        })?;
        let mut tar = Command::new("tar");
        tar.args(["-cz", "--owner=0", "--group=0", "-f-", "."]);
        if !tar.current_dir(&folder).stdout(archive).status()?.success() {
            return Err(format!("tar could not write {out}").into());
        }
        println!("{}.\nThe results are in {out}.", runner.summary());
        Ok(runner.has_passed())
    }

    /// Leaves the files for the archive in `folder`.
    fn run_cases(&self, folder: &Path) -> Result<CaseRunner> {
        let link_options = LinkOptions {
            addresses: vec![self.ip.addr()],
            ..LinkOptions::default()
        };
        let cable = Cable::open(&self.on, &link_options)?;
        let mut options = RemoteOptions::new(&self.peer_shell, self.peer_ip);
        (options.device, options.rockfall) = (self.peer_device.clone(), Some(executable()));
        let peer = RemoteMachine::connect(&options, &mut drop)?;
        let path_mtu = path_mtu(&cable, &peer)?;
        let verbs_peer = copy_verbs_peer(&peer)?;
        let description = describe(&peer)?;

        let config = DeviceConfig::new(self.ip);
        let profile = config.profile;
        let device = TestDevice::start(config, cable, &folder.join("capture.pcapng"));
        let testbed = Testbed {
            device: &device,
            peer: &peer,
            is_guest: false,
            verbs_peer,
            addresses: vec![[self.ip.addr(), self.peer_ip]],
            profile,
            path_mtu,
        };
        let mut runner = CaseRunner::default();
        runner.attempt_suite(|runner| transport::run(&testbed, runner));
        runner.attempt_suite(|runner| cm::run(&testbed, runner));

        let counters = device.driver.call(|node, _| node.counters());
        let counters = counters.iter().map(|(name, it)| format!("{name} {it}\n"));
        let version = env!("CARGO_PKG_VERSION");
        let ours = format!("rockfall {version}, path MTU {path_mtu}\n");
        let afterwards = describe(&peer).unwrap_or_else(|error| error.to_string());
        for (name, text) in [
            ("results.txt", runner.report()),
            ("rockfall.txt", ours + &String::from_iter(counters)),
            ("peer-before.txt", description),
            ("peer-after.txt", afterwards),
            ("kernel.log", peer.console().text()),
        ] {
            fs::write(folder.join(name), text)?;
        }
        // Neither failure makes the results worthless.
        let errors = [
            device.driver.stop().err().map(|it| it.to_string()),
            peer.close().err().map(|it| it.to_string()),
        ];
        for error in errors.iter().flatten() {
            eprintln!("warning: {error}");
        }
        Ok(runner)
    }
}

fn path_mtu(cable: &Cable, peer: &Peer) -> Result<u32> {
    let theirs = peer.read(&format!("/sys/class/net/{}/mtu", peer.port().interface))?;
    let mtu = cable.mtu().min(theirs.trim().parse()?);
    // Most cases use a path MTU of 1024.
    match Mtu::fitting(mtu as usize).map(Mtu::bytes) {
        Some(bytes @ 1024..) => Ok(bytes as u32),
        _ => Err(format!("the link's MTU is {mtu}; set 1500 or more at both ends").into()),
    }
}

/// Puts `verbs-peer` in the agent's folder, which is removed when the agent exits. Returns its path.
fn copy_verbs_peer(peer: &Peer) -> Result<String> {
    let copy = peer.spawn(
        r#"copy=$(dirname "$(command -v rockfall)")/verbs-peer
        cat >"$copy" && chmod 700 "$copy" && "$copy" </dev/null && printf %s "$copy""#,
    )?;
    for part in fs::read(verbs_peer::program())?.chunks(1 << 20) {
        copy.write(part)?;
    }
    let output = copy.finish(TIMEOUT)?;
    match output.exit.success() {
        true => Ok(output.stdout),
        false => Err(format!("the test program ended on the peer with {output}").into()),
    }
}

fn describe(peer: &Peer) -> Result<String> {
    let port = peer.port();
    let script = [
        "sh",
        "-c",
        DESCRIBE_PEER,
        "sh",
        &port.device,
        &port.interface,
    ];
    let output = peer.output(script, TIMEOUT)?;
    Ok(output.stdout + &output.stderr)
}
