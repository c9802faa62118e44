//! Boots guests, at most two at once among all the test processes of one build folder.
//!
//! ```no_run
//! use rockfall_tests::guest::{self, Link, TIMEOUT};
//!
//! let guest = guest::boot(&guest::options("debian-6.1", Link::Relayed("link".into())));
//! assert!(guest.run("ibv_devices", TIMEOUT).unwrap().stdout.contains("rxe0"));
//! ```

mod stand_in;

use std::fs::File;
use std::ops::Deref;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use rockfall_fault::PortId;
use rockfall_lab::{Accel, Cache, GuestNic, Kernel};
pub use rockfall_lab::{Command, Exit, Guest, GuestOptions, Link, Peer, Process, Signal};
pub use stand_in::StandIn;
use tempfile::TempDir;

use crate::command::executable;

/// The kernels that interop tests run on.
pub const KERNELS: [&str; 3] = ["debian-5.10", "debian-6.1", "debian-6.12"];

/// How long a test waits for something in a guest. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(180);

const MAX_GUESTS: usize = 2;

/// A kernel from the user's cache, fetched if need be.
pub fn kernel(name: &str) -> Kernel {
    let cache = Cache::user().unwrap();
    Kernel::obtain(&name.parse().unwrap(), None, &cache, &mut drop).unwrap()
}

/// An emulated guest at 192.0.2.2 and 2001:db8::2. Change its fields, then [`boot`] it.
pub fn options(kernel_name: &str, link: Link) -> GuestOptions {
    let mut options = GuestOptions::new(kernel(kernel_name), link);
    options.accel = Accel::Tcg;
    options.rockfall = Some(executable());
    options
}

/// A guest like `first` on its own link, at 192.0.2.3 and 2001:db8::3.
pub fn second(first: &GuestOptions, link: Link) -> GuestOptions {
    let mut options = first.clone();
    (options.nics, options.qmp) = (vec![GuestNic::new(PortId::B, link)], Vec::new());
    options
}

/// Options for a guest whose link has no peer. Its sockets are in the returned folder.
pub fn lone_guest(kernel_name: &str) -> (GuestOptions, TempDir) {
    let folder = TempDir::new().unwrap();
    let link = Link::Relayed(folder.path().join("link"));
    (options(kernel_name, link), folder)
}

/// Boots a guest whose link is relayed to whoever listens at `socket`.
pub fn boot_relayed(kernel_name: &str, socket: PathBuf) -> TestGuest {
    boot(&options(kernel_name, Link::Relayed(socket)))
}

/// Waits for a free slot, and boots a guest. A test that needs two guests calls [`boot_pair`].
pub fn boot(options: &GuestOptions) -> TestGuest {
    let [slot] = slots();
    TestGuest::boot(options, slot)
}

/// Boots two guests side by side. [`second`] gives the second its addresses.
pub fn boot_pair(first: &GuestOptions, second: &GuestOptions) -> [TestGuest; 2] {
    let [first_slot, second_slot] = slots();
    thread::scope(|scope| {
        let second = scope.spawn(|| TestGuest::boot(second, second_slot));
        [TestGuest::boot(first, first_slot), second.join().unwrap()]
    })
}

/// A guest that shows the end of its console if the test fails.
pub struct TestGuest {
    guest: Guest,
    _slot: Slot,
}

impl TestGuest {
    fn boot(options: &GuestOptions, _slot: Slot) -> Self {
        let guest = Guest::boot(options, &mut drop).unwrap();
        Self { guest, _slot }
    }

    /// Runs a shell line that must succeed, and returns its standard output.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        self.run(line, TIMEOUT).unwrap().stdout
    }

    /// Starts `rping -s` with these options, and returns once any CM id in the guest listens.
    #[track_caller]
    pub fn start_rping_server(&self, options: &str) -> Process {
        let server = self.spawn(&*format!("exec rping -s {options}")).unwrap();
        self.sh("until rdma resource show cm_id | grep -q 'state LISTEN'; do sleep 0.1; done");
        server
    }

    /// Runs `rping -c`, and asserts that every ping came back with its payload.
    #[track_caller]
    pub fn assert_pings(&self, address: &str, size: usize, count: usize) {
        let output = self.sh(&format!("rping -c -V -v -a {address} -S {size} -C {count}"));
        assert_eq!(output.matches("ping data: rdma-ping-").count(), count);
    }

    /// Asserts that the console has no finding, such as a warning, an oops or a hung task.
    #[track_caller]
    pub fn assert_no_findings(&self) {
        assert_eq!(self.console().findings(), []);
    }
}

impl Deref for TestGuest {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.guest
    }
}

impl Drop for TestGuest {
    fn drop(&mut self) {
        if thread::panicking() {
            let console = self.console().text();
            let lines: Vec<_> = console.lines().collect();
            let end = lines[lines.len().saturating_sub(60)..].join("\n");
            eprintln!("the console of {} ends:\n{end}", self.build().release);
        }
    }
}

/// A lock that permits running one guest.
pub struct Slot {
    _lock: File,
}

/// Waits for `N` free slots. A test must hold them while a command that it runs boots guests. They
/// are file locks, so they work across test processes.
pub fn slots<const N: usize>() -> [Slot; N] {
    const { assert!(N <= MAX_GUESTS) };
    let open = |name: &str| File::create(executable().with_file_name(name)).unwrap();
    // One test takes slots at a time. Otherwise two tests that need both slots could deadlock.
    let queue = open(".guest-queue");
    queue.lock().unwrap();
    std::array::from_fn(|_| {
        loop {
            let mut files = (0..MAX_GUESTS).map(|slot| open(&format!(".guest-slot-{slot}")));
            match files.find(|file| file.try_lock().is_ok()) {
                Some(_lock) => break Slot { _lock },
                None => thread::sleep(Duration::from_millis(50)),
            }
        }
    })
}
