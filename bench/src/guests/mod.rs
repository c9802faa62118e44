//! Benchmarks with real kernels, in guests.

pub(crate) mod boot;
pub(crate) mod exec;
pub(crate) mod pair;

use rockfall_lab::{Cache, GuestOptions, Kernel, Link};

use crate::{Result, Setup};

/// The options of the first guest, with the kernel that `setup` names. Fetches a missing kernel.
fn guest_options(setup: &Setup, link: Link) -> Result<GuestOptions> {
    let kernel = Kernel::obtain(&setup.kernel, None, &Cache::user()?, &mut drop)?;
    let mut options = GuestOptions::new(kernel, link);
    (options.accel, options.rockfall) = (setup.accel, Some(setup.program.clone()));
    Ok(options)
}
