//! The progress of one large read or write, during which its thread may never wake.
//!
//! The kernel has no progress counter for such a call. Disk statistics do not help, since NVMe may
//! complete all the requests of one write together. Only the network's byte counters grow steadily.

use std::fs;

use super::protocol::Transfer;

/// A call up to this size takes only a few requests, and its thread wakes as they complete.
const MAX_SMALL_CALL_BYTES: u64 = 1 << 20;
const IO_SYSCALLS: [i64; 4] = [
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
];

/// The large read or write in progress, if any. `syscall` is `/proc/PID/task/TID/syscall`'s text.
pub(super) fn in_progress(syscall: &str) -> Option<Transfer> {
    let size = call_size(syscall).filter(|size| *size > MAX_SMALL_CALL_BYTES)?;
    let net_dev = fs::read_to_string("/proc/net/dev").ok()?;
    Some(Transfer {
        size,
        network_bytes: network_bytes(&net_dev),
    })
}

fn call_size(syscall: &str) -> Option<u64> {
    let mut words = syscall.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let size = words.nth(2)?.strip_prefix("0x")?;
    (u64::from_str_radix(size, 16).ok()).filter(|_| IO_SYSCALLS.contains(&number))
}

/// After an interface's name, the first and ninth numbers are the bytes received and sent.
fn network_bytes(net_dev: &str) -> u64 {
    let interfaces = net_dev.lines().filter_map(|line| line.split_once(':'));
    let bytes = interfaces.flat_map(|(_, numbers)| numbers.split_whitespace().step_by(8));
    (bytes.filter_map(|it| it.parse().ok())).fold(0, u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reads_and_writes_have_a_size() {
        assert_eq!(call_size("1 0x1 0x7f00 0xc800000 0x0 0x0"), Some(200 << 20));
        for other in [
            "7 0x1 0x2 0xffffffff 0x0",
            "-1 0x7ffc 0x7f00",
            "running",
            "",
        ] {
            assert_eq!(call_size(other), None, "{other}");
        }
    }

    #[test]
    fn the_bytes_of_every_interface_count_in_both_directions() {
        let net_dev = " face |bytes packets\n  eth0: 1 9 9 9 9 9 9 9 20 9 9 9 9 9 9 9\n";
        assert_eq!(network_bytes(&net_dev.repeat(2)), 42);
    }
}
