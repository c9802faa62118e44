//! An interface's driver and its private flags, read with the ioctl that `ethtool` uses.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

use super::netlink::field;

// From `linux/ethtool.h`.
const GDRVINFO: u32 = 0x03;
const GSTRINGS: u32 = 0x1b;
const GPFLAGS: u32 = 0x27;
const SS_PRIV_FLAGS: u32 = 2;
const STRING_LEN: usize = 32;
/// Offsets in `ethtool_drvinfo`.
const DRIVER_OFFSET: usize = 4;
const FLAG_COUNT_OFFSET: usize = 176;
/// An offset in `ethtool_gstrings`.
const STRINGS_OFFSET: usize = 12;
/// `GPFLAGS` gives one word of flags.
const MAX_FLAGS: usize = 32;
/// The ioctl takes no buffer length. The longest reply is that of `GSTRINGS`, and this has room for
/// many more flags than a driver can have.
const REPLY_BYTES: usize = 64 << 10;

/// The driver of a network interface.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct NicDriver {
    /// As in `ethtool -i`.
    pub(crate) name: String,
    /// The flags that `ethtool --show-priv-flags` shows as on.
    pub(crate) flags_on: Vec<String>,
}

impl NicDriver {
    /// `socket` is any socket in the interface's network namespace.
    pub(super) fn read(socket: BorrowedFd, interface: &str) -> io::Result<Self> {
        let query = |words: &[u32]| request(socket, interface, words);
        let info = query(&[GDRVINFO])?;
        let flags_on = match u32_at(&info, FLAG_COUNT_OFFSET) as usize {
            1..=MAX_FLAGS => flags_on(&query(&[GSTRINGS, SS_PRIV_FLAGS])?, &query(&[GPFLAGS])?),
            _ => Vec::new(),
        };
        Ok(Self {
            name: c_string(&info[DRIVER_OFFSET..][..STRING_LEN]),
            flags_on,
        })
    }
}

/// The names of the flags that are on, from the replies to `GSTRINGS` and `GPFLAGS`. Bit N is the
/// flag with the Nth name.
fn flags_on(names: &[u8], value: &[u8]) -> Vec<String> {
    let bits = u32_at(value, 4);
    let on = (0..MAX_FLAGS)
        .zip(strings(names))
        .filter(|(bit, _)| bits >> bit & 1 == 1);
    on.map(|(_, name)| name).collect()
}

fn strings(reply: &[u8]) -> impl Iterator<Item = String> {
    let strings = reply[STRINGS_OFFSET..].chunks(STRING_LEN);
    strings.take(u32_at(reply, 8) as usize).map(c_string)
}

fn u32_at(reply: &[u8], offset: usize) -> u32 {
    field(reply, offset).map_or(0, u32::from_ne_bytes)
}

fn c_string(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

/// Sends a structure that begins with `words`, and returns it as the kernel has filled it.
fn request(socket: BorrowedFd, interface: &str, words: &[u32]) -> io::Result<Vec<u8>> {
    let mut buffer = Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
    buffer.resize(REPLY_BYTES, 0);
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_data: buffer.as_mut_ptr().cast(),
        },
    };
    let name = request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut();
    (name.zip(interface.bytes())).for_each(|(place, byte)| *place = byte as libc::c_char);
    // SAFETY: the kernel uses only `request`, which is a live `ifreq`, and the `buffer` that it
    // points to, which is longer than the reply to any of our commands.
    let result =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    Errno::result(result)?;
    Ok(buffer)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::process::Command;

    use super::*;
    use crate::sys::interface::Interface;
    use crate::sys::netlink;

    #[test]
    fn bit_n_is_the_flag_with_the_nth_name() {
        let mut names = [GSTRINGS, SS_PRIV_FLAGS, 3].map(u32::to_ne_bytes).concat();
        for name in ["first", "second", &"x".repeat(STRING_LEN), "beyond"] {
            names.extend(format!("{name:\0<STRING_LEN$}").bytes());
        }
        let value = [GPFLAGS, 0b1110].map(u32::to_ne_bytes).concat();
        assert_eq!(
            flags_on(&names, &value),
            ["second", &"x".repeat(STRING_LEN)]
        );
    }

    /// The test starts itself again, in a network namespace of its own.
    #[test]
    fn a_veth_has_its_driver_and_no_private_flag() {
        const INSIDE: &str = "ROCKFALL_TEST_HAS_VETH";
        if std::env::var_os(INSIDE).is_none() {
            let script = r#"PATH=$PATH:/usr/sbin:/sbin; ip link add near type veth && exec "$@""#;
            let mut rerun = Command::new("unshare");
            if !nix::unistd::geteuid().is_root() {
                rerun.args(["--user", "--map-root-user"]);
            }
            rerun
                .args(["--net", "sh", "-c", script, "sh"])
                .env(INSIDE, "1");
            rerun
                .arg(std::env::current_exe().unwrap())
                .arg("a_veth_has_its_driver");
            let output = rerun.output().unwrap();
            let stdout = String::from_utf8_lossy(&output.stdout);
            return assert!(stdout.contains("ok. 1 passed"), "{output:?}");
        }
        let driver = Interface::named("near").unwrap().unwrap().driver().unwrap();
        assert_eq!((&*driver.name, driver.flags_on.len()), ("veth", 0));

        // The names of a veth's statistics come in the same form as those of private flags.
        const SS_STATS: u32 = 1;
        let socket = netlink::open(netlink::NO_GROUPS).unwrap();
        let query = |words: &[u32]| request(socket.as_fd(), "near", words).unwrap();
        let names = Vec::from_iter(strings(&query(&[GSTRINGS, SS_STATS])));
        assert_eq!(names[0], "peer_ifindex");
        // `n_stats` follows `n_priv_flags`.
        assert_eq!(
            u32_at(&query(&[GDRVINFO]), FLAG_COUNT_OFFSET + 4) as usize,
            names.len()
        );
    }
}
