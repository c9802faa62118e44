//! An unprivileged user, alone in a network namespace whose only interface has no peer.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rockfall_tests::command::{Finished, Running, executable};
use rockfall_tests::netns::Namespace;

/// The machine's own address.
pub(crate) const HERE: &str = "198.51.100.1";

/// The command `ucx_perftest`. If it is built with MPI, it must be told not to use it.
pub(crate) const UCX_PERFTEST: &str =
    "ucx_perftest $(ucx_perftest -h 2>&1 | grep -q 'MPI mode' && echo -P 0)";

const NOBODY: u32 = 65_534;

/// Tests run one at a time: a polling program takes a whole processor, and some have own timeouts.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

pub(crate) struct User {
    /// Runs scripts with the rights to set the namespace up.
    pub(crate) admin: Namespace,
    scripts: AtomicUsize,
    _turn: MutexGuard<'static, ()>,
}

pub(crate) fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

impl User {
    pub(crate) fn new() -> Self {
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let admin = Namespace::create();
        admin.ok(&format!(
            "ip link add near type veth peer name far
             ip address add {HERE}/24 dev near
             ip link set near up; ip link set far up"
        ));
        if is_root() {
            // The build folder may be one that only root can enter.
            let command = admin.path("bin/rockfall");
            fs::remove_file(&command).unwrap();
            let copy = |_| fs::copy(executable(), &command).map(drop);
            fs::hard_link(executable(), &command).or_else(copy).unwrap();
            chown(admin.path(""), Some(NOBODY), Some(NOBODY)).unwrap();
            fs::set_permissions(admin.path("bin"), PermissionsExt::from_mode(0o755)).unwrap();
        }
        let scripts = AtomicUsize::new(0);
        Self {
            admin,
            scripts,
            _turn,
        }
    }

    /// A user who has `./probe`.
    pub(crate) fn with_probe() -> Self {
        let user = Self::new();
        user.build_probe("");
        user
    }

    /// Starts one command, given as a shell would read it.
    #[track_caller]
    pub(crate) fn spawn(&self, line: &str) -> Running {
        self.admin.spawn(&self.as_user(&format!("exec {line}")))
    }

    /// Runs a shell script to its end, or to its first failure.
    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> Finished {
        self.admin.spawn(&self.as_user(script)).wait()
    }

    #[track_caller]
    pub(crate) fn ok(&self, script: &str) -> Finished {
        self.run(script).exited(0)
    }

    /// Polls a shell condition, and fails the test if it does not hold within about two minutes.
    #[track_caller]
    pub(crate) fn until(&self, condition: &str) {
        self.ok(&format!(
            "for _ in $(seq 3000); do if {condition}; then exit; fi; sleep 0.04; done; exit 1"
        ));
    }

    /// Waits until a counter of the shared device equals `value` exactly.
    #[track_caller]
    pub(crate) fn until_counted(&self, counter: &str, value: u64) {
        self.until(&has_count(counter, value));
    }

    /// Starts `rockfall exec`, and waits for any TCP listener or for exactly one rdma_cm listener.
    #[track_caller]
    pub(crate) fn serve(&self, arguments: &str) -> Running {
        let server = self.spawn(&format!("rockfall exec {arguments}"));
        self.until(&format!(
            "ss -Hltn | grep -q . || {}",
            has_count("exec_listeners", 1)
        ));
        server
    }

    /// Runs a server and a client, each under its own `exec`. Both must succeed.
    #[track_caller]
    pub(crate) fn pair(&self, server: &str, client: &str) -> Finished {
        let server = self.serve(server);
        let client = self.ok(&format!("rockfall exec {client}"));
        server.wait().exited(0);
        client
    }

    /// Compiles `probe.c` to `./probe`.
    #[track_caller]
    pub(crate) fn build_probe(&self, flags: &str) {
        self.put("probe.c", include_str!("probe.c"));
        self.ok(&format!(
            "cc -Wall -Werror {flags} -o probe probe.c -libverbs -lrdmacm"
        ));
    }

    pub(crate) fn put(&self, name: &str, text: &str) {
        self.put_bytes(name, text.as_bytes());
    }

    pub(crate) fn put_bytes(&self, name: &str, bytes: &[u8]) {
        let path = self.admin.path(name);
        fs::write(&path, bytes).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o644)).unwrap();
    }

    /// The command that runs a script as `nobody`, or as the caller if the caller is not root.
    fn as_user(&self, script: &str) -> String {
        let name = format!("script-{}", self.scripts.fetch_add(1, Ordering::Relaxed));
        self.put(&name, &format!("export HOME=$PWD TMPDIR=$PWD\n{script}"));
        match is_root() {
            true => {
                format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups sh -e {name}")
            }
            false => format!("sh -e {name}"),
        }
    }
}

fn has_count(counter: &str, value: u64) -> String {
    format!(r#"rockfall ctl --json stats 2>&1 | grep -Eq '"{counter}": ?{value}\b'"#)
}

/// The report that `--json` puts last on standard error.
#[track_caller]
pub(crate) fn report(finished: &Finished) -> serde_json::Value {
    let line = finished.stderr.lines().last().unwrap_or_default();
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {finished:?}"))
}

pub(crate) fn pings(finished: &Finished) -> usize {
    finished.stdout.matches("ping data: rdma-ping-").count()
}
