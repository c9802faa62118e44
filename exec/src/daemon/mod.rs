//! The daemon: the process that holds a device.
//!
//! The main thread admits jobs and ends them, and never waits for a job. The driver's thread serves
//! the programs' commands.

mod device;
mod listener;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rockfall_fault::Owner;
use rockfall_host::control::{ControlServer, Instance, job_socket};
use rockfall_host::{Capture, Driver, DriverHandle, HostError, LinkLosses, NodeEngine};

use self::listener::ClientListener;
use crate::messages::{self, Hello, HelloReply, JobPaths, NewJob, VERSION};
use crate::server::{receive_descriptor, wait_readable};
use crate::{
    Adapter, AdmittedJob, DeviceSpec, JobOptions, JobReport, JobRequest, LostFrames, Sharing,
};

/// The subcommand with which this program's executable must call [`run_daemon`].
pub const DAEMON_COMMAND: &str = "hold-device";

/// How soon we notice that the driver has stopped, or that the last background program has gone.
const POLL_INTERVAL_MILLIS: u8 = 100;
/// How long one read of a client's hello, or one write to a client, may block.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long peers are given to answer the last programs' DREQs.
const LINGER: Duration = Duration::from_secs(1);

struct Daemon {
    driver: Driver<Adapter>,
    instance: Arc<Instance<Adapter>>,
    control: ControlServer,
    device: DeviceSpec,
    listeners: Vec<ClientListener>,
    /// Clients that have not sent their hello yet, and whether each is nested.
    new_clients: Vec<(UnixStream, bool)>,
    jobs: Vec<(UnixStream, RunningJob)>,
}

struct RunningJob {
    owner: Owner,
    seed: u64,
    /// The device's losses when the job began.
    lost_before: LinkLosses,
    /// Serves [`JobRequest::control_socket`].
    _control: Option<ControlServer>,
}

/// A job whose client waits for the report.
struct EndedJob {
    stream: UnixStream,
    report: JobReport,
    capture: Option<Capture>,
}

/// Runs the daemon for the client that is on standard input, until the last job has gone.
/// `on_start` gets the handle by which a signal handler can stop the device.
pub fn run_daemon(on_start: impl FnOnce(DriverHandle<Adapter>)) -> io::Result<()> {
    let stream = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let shared = ClientListener::inherited();
    // If this fails, the first read gives the error.
    let _ = wait_readable(&stream, PollTimeout::NONE);
    let first = NewJob::receive(&stream);
    match first.and_then(|job| Ok((Daemon::open(&job.hello.request, shared)?, job))) {
        Ok((mut daemon, job)) => {
            on_start(daemon.driver.handle());
            let refused = daemon.admit(stream, Ok(job), false);
            thread::scope(|scope| daemon.serve(scope));
            // The refusal is sent after the link has closed, so that a second try can open it.
            refused.inspect(|(stream, error)| refuse(stream, error));
        }
        Err(error) => refuse(&stream, error),
    }
    Ok(())
}

fn refuse(stream: &UnixStream, reason: impl Display) {
    messages::send(stream, &HelloReply::Err(reason.to_string()));
}

impl NewJob {
    /// Reads a client's capture descriptor and hello. The stream must already be readable.
    fn receive(stream: &UnixStream) -> Result<Self, HostError> {
        let begin = || {
            stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
            stream.set_write_timeout(Some(CLIENT_TIMEOUT))?;
            receive_descriptor(stream)
        };
        let capture = begin().map_err(|cause| HostError::System(cause.to_string()))?;
        let hello = messages::receive::<Hello>(stream, false);
        let hello = hello.filter(|hello| hello.version == VERSION).ok_or_else(|| {
            HostError::Refused(format!(
                "the device is held by another build of rockfall, version {VERSION}; use that build, or give --device NAME or --private"
            ))
        })?;
        let capture = capture.map(File::from);
        Ok(Self { hello, capture })
    }
}

impl Daemon {
    fn open(request: &JobRequest, shared: Option<ClientListener>) -> Result<Self, HostError> {
        let control = ControlServer::bind(None)?;
        let nested = ClientListener::for_nested(&job_socket(control.path()))?;
        let mut device = request.device.clone();
        let driver = device.start(request.seed)?;
        let instance = Arc::new(Instance::new("exec", driver.handle()));
        Ok(Self {
            control: control.serve(instance.clone())?,
            listeners: [nested].into_iter().chain(shared).collect(),
            driver,
            instance,
            device,
            new_clients: Vec::new(),
            jobs: Vec::new(),
        })
    }

    /// Starts a client's job. If the job is refused, returns the client's stream and the reason.
    fn admit(
        &mut self,
        stream: UnixStream,
        job: Result<NewJob, HostError>,
        is_nested: bool,
    ) -> Option<(UnixStream, HostError)> {
        match job.and_then(|job| self.start_job(job, is_nested)) {
            Ok((job, admitted)) => {
                let paths = JobPaths {
                    folder: admitted.folder.into(),
                    socket: self.control.path().into(),
                    addresses: admitted.addresses,
                };
                messages::send(&stream, &HelloReply::Ok(paths));
                self.jobs.push((stream, job));
                None
            }
            Err(error) => Some((stream, error)),
        }
    }

    /// A nested client came by `ROCKFALL_SOCKET`, and so accepts the device's link and addresses.
    fn check_device(&self, request: &JobRequest, is_nested: bool) -> Result<(), HostError> {
        let mut requested = request.device.clone();
        let mut name = format!("`{}`", request.device_name().unwrap_or_default());
        if is_nested {
            requested.link = self.device.link.clone();
            requested.port.addresses = self.device.port.addresses.clone();
            name = "of the enclosing `exec`".into();
        }
        self.device.conflict_with(&requested).map_or(Ok(()), |conflict| {
            Err(HostError::Refused(format!(
                "the device {name} is running with {conflict}; give the same options, or --device NAME or --private for another device"
            )))
        })
    }

    fn start_job(
        &self,
        new: NewJob,
        is_nested: bool,
    ) -> Result<(RunningJob, AdmittedJob), HostError> {
        let request = new.hello.request;
        self.check_device(&request, is_nested)?;
        let _control = (request.control_socket)
            .map(|path| ControlServer::bind(Some(path.as_ref()))?.serve(self.instance.clone()))
            .transpose()?;
        let capture = new.capture.zip(request.capture);
        let capture = capture.map(|(file, path)| Capture::resume(file, path.as_ref()));
        let mut job = JobOptions {
            rules: request.rules,
            capture: capture.transpose()?,
            is_shared: request.sharing != Sharing::Private,
            seed: request.seed,
            cm_timeout: request.cm_timeout,
            node: request.node,
            within: new.hello.enclosing_job.map(PathBuf::from),
        };
        if let Some(capture) = job.capture.as_mut().filter(|_| job.is_shared) {
            capture.never_wait_for_a_reader();
        }
        let lost_before = self.losses();
        let admitted = self.driver.call(|adapter, now| adapter.admit(now, job))?;
        let job = RunningJob {
            owner: admitted.owner,
            seed: request.seed,
            lost_before,
            _control,
        };
        Ok((job, admitted))
    }

    /// Runs until the last program has gone, or the driver has stopped.
    fn serve<'a>(mut self, scope: &'a Scope<'a, '_>) {
        let mut ended: Vec<EndedJob> = Vec::new();
        while self.driver.check().is_ok() && self.driver.call(|adapter, _| adapter.jobs()) > 0 {
            ended.drain(..).for_each(|job| job.report(scope));
            ended = self.poll_clients();
        }
        let unfinished = std::mem::take(&mut self.jobs);
        let was_interrupted = !unfinished.is_empty();
        ended.extend(unfinished.into_iter().map(|job| self.end_job(job)));
        let failure = self.close().err().map(|error| error.to_string());
        let failure =
            failure.or(was_interrupted.then(|| "the device was stopped by a signal".into()));
        for mut job in ended {
            (job.report.last, job.report.failure) = (true, failure.clone());
            job.report(scope);
        }
    }

    /// Waits for at most one poll interval. Accepts clients, admits those that have sent a hello,
    /// and ends the jobs of those that have shut down their stream.
    fn poll_clients(&mut self) -> Vec<EndedJob> {
        let fds = (self.jobs.iter().map(|(stream, _)| stream.as_fd()))
            .chain(self.new_clients.iter().map(|(stream, _)| stream.as_fd()))
            .chain(self.listeners.iter().map(|it| it.socket.as_fd()));
        let mut fds = Vec::from_iter(fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        // If this fails, nothing is ready, and the next call tries again.
        let _ = poll(&mut fds, POLL_INTERVAL_MILLIS);
        let mut ready = Vec::from_iter(fds.iter().map(|fd| fd.any() == Some(true))).into_iter();
        let mut is_ready = || ready.next() == Some(true);
        let done = Vec::from_iter(self.jobs.extract_if(.., |_| is_ready()));
        let with_hello = Vec::from_iter(self.new_clients.extract_if(.., |_| is_ready()));
        let listeners = self.listeners.iter().filter(|_| is_ready());
        (self.new_clients)
            .extend(listeners.filter_map(|it| Some((it.accept()?, it.is_for_nested))));
        let ended = done.into_iter().map(|job| self.end_job(job)).collect();
        for (stream, is_nested) in with_hello {
            let job = NewJob::receive(&stream);
            (self.admit(stream, job, is_nested)).inspect(|(stream, error)| refuse(stream, error));
        }
        ended
    }

    fn end_job(&self, (stream, job): (UnixStream, RunningJob)) -> EndedJob {
        // The DREQs of a program that has ended belong in its capture. The driver may need one turn
        // to accept the program's last connection, and another to find it closed. If the driver has
        // failed, `close` reports that.
        let _ = self.driver.settle().and_then(|()| self.driver.settle());
        let outcome = (self.driver).call(|adapter, now| adapter.end_job(now, job.owner));
        let (now, before) = (self.losses(), job.lost_before);
        let lost = LostFrames {
            malformed: now.malformed.saturating_sub(before.malformed),
            memory_limit: outcome.rules.iter().map(|rule| rule.overflow).sum(),
            no_peer: now.no_peer.saturating_sub(before.no_peer),
            overload: now.overload.saturating_sub(before.overload),
            too_big: now.too_big.saturating_sub(before.too_big),
        };
        let report = JobReport {
            seed: job.seed,
            rules: outcome.rules,
            never_fired: outcome.never_fired,
            counters: self.instance.stats().counters,
            lost,
            stale_registrations: outcome.stale_uses,
            event_failure: outcome.event_failure,
            last: false,
            failure: None,
        };
        EndedJob {
            stream,
            report,
            capture: outcome.capture,
        }
    }

    /// The link's losses so far. The frames that the device's own full queues dropped count as overload.
    fn losses(&self) -> LinkLosses {
        let stats = self.instance.stats();
        let link = stats.links.first();
        let mut lost = link.map(|link| link.traffic.lost).unwrap_or_default();
        let counted = |name: &str| stats.counters.get(name).copied().unwrap_or(0);
        lost.overload += counted("fault_unsent") + counted("drop_reply_backlog");
        lost
    }

    /// Closes the listeners last, so that a waiting client can reopen the link.
    fn close(self) -> Result<(), HostError> {
        if self.driver.traffic().iter().any(|link| link.connected) {
            let is_quiet =
                |adapter: &mut Adapter, _| adapter.node().outstanding().is_empty().then_some(());
            // If the driver has failed, `stop` reports that.
            let _ = self.driver.wait(LINGER, is_quiet);
        }
        self.driver.call(|adapter, _| adapter.remove_all_jobs());
        let stopped = self.driver.stop();
        drop((self.control, self.listeners, self.new_clients));
        stopped
    }
}

impl EndedJob {
    /// Sends the report from a thread of its own, because a capture may take long to finish.
    fn report<'a>(mut self, scope: &'a Scope<'a, '_>) {
        let send = move || {
            let failure = self.capture.and_then(|capture| capture.finish().err());
            self.report.failure = self.report.failure.or(failure.map(|it| it.to_string()));
            messages::send(&self.stream, &self.report);
        };
        // If no thread can be started, the stream is closed, and the client reports an error.
        let _ = thread::Builder::new().spawn_scoped(scope, send);
    }
}
