//! Resets the date and the random seed, which all guests resumed from one saved boot would share.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::time::{ClockId, clock_settime};

nix::ioctl_none!(reseed, b'R', 0x07);

pub(super) fn refresh(since_epoch: Duration, seed: &[u8]) -> io::Result<()> {
    clock_settime(ClockId::CLOCK_REALTIME, since_epoch.into())?;
    let mut pool = File::options().write(true).open("/dev/urandom")?;
    pool.write_all(seed)?;
    // SAFETY: the file is open, and RNDRESEEDCRNG takes no argument.
    match unsafe { reseed(pool.as_raw_fd()) } {
        // ENODATA: the generator is not initialised yet. It will use the pool when it is.
        Ok(_) | Err(nix::Error::ENODATA) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
