//! Follows the kernel's log, for a peer whose console the lab cannot see.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::thread;

use super::channel::Channel;
use super::protocol::AgentMessage;

/// A read of `/dev/kmsg` fails unless a whole record fits.
const MAX_RECORD_BYTES: usize = 8192;

/// Starts a thread that sends each new kernel message to the lab.
pub(super) fn follow(channel: Channel) -> io::Result<()> {
    let mut log = File::open("/dev/kmsg")?;
    log.seek(SeekFrom::End(0))?;
    thread::Builder::new().spawn(move || {
        let mut record = [0; MAX_RECORD_BYTES];
        loop {
            let lines = match log.read(&mut record) {
                Ok(0) => return,
                Ok(len) => console_lines(&String::from_utf8_lossy(&record[..len])),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    Some("rockfall: the kernel overwrote messages before they were read\n".into())
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => None,
                Err(_) => return,
            };
            if let Some(lines) = lines {
                channel.send(&AgentMessage::Log, lines.as_bytes());
            }
        }
    })?;
    Ok(())
}

/// Turns `level,sequence,microseconds,flags;text` into what a console would show.
fn console_lines(record: &str) -> Option<String> {
    let (fields, text) = record.lines().next()?.split_once(';')?;
    let micros: u64 = fields.split(',').nth(2)?.parse().ok()?;
    let stamp = format!("[{:5}.{:06}]", micros / 1_000_000, micros % 1_000_000);
    let text = text.replace("\\x09", "\t");
    let lines = text.split("\\x0a").map(|line| format!("{stamp} {line}\n"));
    Some(lines.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kmsg_record_becomes_timestamped_console_lines() {
        assert_eq!(
            console_lines("6,339,5140900,-;one; two\\x0athree\n SUBSYSTEM=net\n").unwrap(),
            "[    5.140900] one; two\n[    5.140900] three\n"
        );
    }
}
