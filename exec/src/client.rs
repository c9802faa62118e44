//! The client's side of a job: finds or starts the daemon, and gets the job's report at the end.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use rockfall_host::control::{SOCKET_VARIABLE, inherited_socket, job_socket, runtime_folder};
use rockfall_host::{Capture, CarrierSpec, HostError, LinkSpec};

use crate::messages::{self, Hello, HelloReply, JobPaths, NewJob, VERSION};
use crate::server::{send_descriptor, wait_readable};
use crate::{DAEMON_COMMAND, JobReport, JobRequest, Sharing, launch};

/// How long a daemon that was already running may take to answer our hello.
const ANSWER_TIMEOUT_MILLIS: u16 = 60_000;
/// How often a client tries again when the daemon that it found was just ending.
const MOST_TRIES: usize = 100;
/// How long we wait to reap a daemon that has ended. It may have another job's capture to finish.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A connection to the daemon, which keeps one job on its device.
pub struct DaemonClient {
    /// While the job runs, it becomes readable only if the device ends.
    pub(crate) stream: UnixStream,
    pub(crate) paths: JobPaths,
    /// The daemon's process, if this client started it.
    daemon: Option<Child>,
}

/// What a client finds at a shared device's socket.
enum SharedSocket {
    /// A daemon listens there.
    Connected(UnixStream),
    /// No daemon listened there, so the client has bound the socket for a new daemon.
    Bound(UnixListener),
}

impl DaemonClient {
    /// Joins the device that the request names, and starts its daemon if none runs.
    pub fn begin_job(mut request: JobRequest) -> Result<Self, HostError> {
        let device = &request.device;
        if device.link.is_none() && device.carrier != CarrierSpec::default() {
            return Err(HostError::Refused(
                "--qmp and the link commands reach a peer's carrier; name the link to that peer with --link".into(),
            ));
        }
        let is_one_nic = (
            request.node.unwrap_or_default(),
            device.last_nic.unwrap_or_default(),
        ) == Default::default();
        if device.link.is_some() && !is_one_nic {
            return Err(HostError::Refused(
                "a device on a link is one host with one NIC; leave out --node and --nics, or --link".into(),
            ));
        }
        let may_nest = request.sharing == Sharing::ByAddress && device.port.addresses.is_empty();
        let name = request.device_name();
        make_paths_absolute(&mut request);
        // The client opens the capture, so that a FIFO with no reader blocks no other job.
        let capture = (request.capture.as_ref()).map(|path| Capture::begin(path.as_ref()));
        let job = NewJob {
            capture: capture.transpose()?,
            hello: Hello {
                version: VERSION.into(),
                request,
                enclosing_job: launch::enclosing_job().map(Into::into),
            },
        };
        match (inherited_socket().filter(|_| may_nest), name) {
            (Some(socket), _) => job.join_enclosing(&socket),
            (None, Some(name)) => job.join_shared(&name),
            (None, None) => job.start_daemon(None),
        }
    }

    /// Ends the job's rules and capture.
    pub fn end_job(self) -> Result<JobReport, HostError> {
        // This fails if the daemon has gone, but its report may still be there to read.
        let _ = self.stream.shutdown(Shutdown::Write);
        let report: JobReport = messages::receive(&self.stream, false).ok_or_else(daemon_gone)?;
        if let Some(mut daemon) = self.daemon.filter(|_| report.last) {
            // A container may have no init process that would reap the daemon.
            let start = Instant::now();
            while matches!(daemon.try_wait(), Ok(None)) && start.elapsed() < EXIT_TIMEOUT {
                thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(report)
    }
}

impl NewJob {
    fn join_shared(&self, name: &str) -> Result<DaemonClient, HostError> {
        // Each network namespace has its own devices.
        let namespace = fs::metadata("/proc/self/ns/net").map_or(0, |file| file.ino());
        let path = runtime_folder()?.join(format!("device-{namespace:x}-{name}"));
        let unusable = |cause: io::Error| {
            HostError::System(format!(
                "cannot use {}: {cause}; set XDG_RUNTIME_DIR to a folder of yours with a short path, or give --private",
                path.display()
            ))
        };
        for _ in 0..MOST_TRIES {
            match connect_or_bind(&path).map_err(unusable)? {
                SharedSocket::Bound(listener) => return self.start_daemon(Some(listener)),
                // A daemon that closes the stream was ending, and has closed its link by now.
                SharedSocket::Connected(stream) => {
                    if let Some(client) = self.send(stream, None)? {
                        return Ok(client);
                    }
                }
            }
        }
        Err(daemon_gone())
    }

    fn join_enclosing(&self, socket: &Path) -> Result<DaemonClient, HostError> {
        let stream = UnixStream::connect(job_socket(socket)).ok();
        let client = stream.map(|it| self.send(it, None)).transpose()?;
        client.flatten().ok_or_else(|| {
            HostError::System(format!(
                "{SOCKET_VARIABLE} is {}, and no `exec` has a device there; unset it, or give --device NAME or --private",
                socket.display()
            ))
        })
    }

    /// The daemon's standard input is the stream to this client. Its standard output is the
    /// listener, if the device is shared.
    fn start_daemon(&self, listener: Option<UnixListener>) -> Result<DaemonClient, HostError> {
        let start = || -> io::Result<_> {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = Command::new(env::current_exe()?);
            command.arg(DAEMON_COMMAND).stdin(OwnedFd::from(theirs));
            // The daemon must not keep our output open: its reader would wait for the daemon's end.
            command.stdout(listener.map_or_else(Stdio::null, |it| OwnedFd::from(it).into()));
            command.stderr(Stdio::null());
            // Under another `exec`, the daemon must not depend on the shim of that job.
            if self.hello.enclosing_job.is_some() {
                command.env_remove("LD_PRELOAD");
            }
            Ok((ours, launch::detach(&mut command).spawn()?))
        };
        let (stream, daemon) = start()
            .map_err(|cause| HostError::cannot("start the process that holds the device", cause))?;
        self.send(stream, Some(daemon))?.ok_or_else(daemon_gone)
    }

    /// Sends the hello and reads the reply. Returns `None` if the daemon closes the stream instead.
    fn send(
        &self,
        stream: UnixStream,
        daemon: Option<Child>,
    ) -> Result<Option<DaemonClient>, HostError> {
        // A daemon that refuses us may close the stream first. Its reason is still there to read.
        let _ = send_descriptor(&stream, self.capture.as_ref().map(AsFd::as_fd));
        messages::send(&stream, &self.hello);
        if daemon.is_none() && wait_readable(&stream, ANSWER_TIMEOUT_MILLIS) == Ok(0) {
            return Err(HostError::System(
                "the process that holds the device does not answer; continue it if it is stopped, or give --device NAME or --private".into(),
            ));
        }
        let paths = messages::receive::<HelloReply>(&stream, true).transpose();
        Ok(paths
            .map_err(HostError::Refused)?
            .map(|paths| DaemonClient {
                stream,
                paths,
                daemon,
            }))
    }
}

fn daemon_gone() -> HostError {
    HostError::System("the process that holds the device has ended unexpectedly".into())
}

/// Needed because the daemon may have another working folder than this client.
fn make_paths_absolute(request: &mut JobRequest) {
    let folder = env::current_dir().unwrap_or_default();
    if let Some(LinkSpec::Qemu(path)) = &mut request.device.link {
        *path = folder.join(&path);
    }
    if let CarrierSpec::Qmp(path) = &mut request.device.carrier {
        *path = folder.join(&path);
    }
    if let Some(path) = &mut request.control_socket {
        *path = folder.join(&path).into();
    }
}

/// Locks the socket's folder, so that two concurrent clients start only one daemon. No call waits
/// while the lock is held.
fn connect_or_bind(path: &Path) -> io::Result<SharedSocket> {
    let folder = File::open(path.parent().unwrap_or(path))?;
    folder.lock()?;
    match UnixStream::connect(path) {
        Ok(stream) => Ok(SharedSocket::Connected(stream)),
        Err(cause)
            if matches!(
                cause.kind(),
                ErrorKind::NotFound | ErrorKind::ConnectionRefused
            ) =>
        {
            let _ = fs::remove_file(path);
            UnixListener::bind(path).map(SharedSocket::Bound)
        }
        Err(cause) => Err(cause),
    }
}
