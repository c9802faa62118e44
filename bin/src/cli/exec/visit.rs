//! An `exec`'s stay on a device: finding or starting the holder, and taking leave of it.

use std::fs::File;
use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, io};

use super::Failure;
use super::arguments::Arguments;
use super::messages::{self, Hello, Report, VERSION, Welcome};

const HOLDER_GONE: &str = "the process that holds the device has ended unexpectedly";

pub(super) struct Visit {
    /// Readable only once the device has ended.
    pub(super) stream: UnixStream,
    pub(super) folder: PathBuf,
    /// If we started it.
    holder: Option<Child>,
}

impl Visit {
    pub(super) fn begin(arguments: &Arguments) -> Result<Self, Failure> {
        let Some(place) = arguments.meeting_place()? else {
            return Self::start();
        };
        let unusable = |cause: io::Error| {
            Failure::cannot_run(format!(
                "cannot use {}: {cause}; set XDG_RUNTIME_DIR to a folder of yours with a short path, or give --private",
                place.display()
            ))
        };
        // Held until the holder listens, so that two who come at once start only one.
        let _turn = lock(place.parent().unwrap_or(&place)).map_err(unusable)?;
        match UnixStream::connect(&place) {
            // A holder that does not answer was ending, and has given up its link by now.
            Ok(stream) => Self::greet(stream, None)?.map_or_else(Self::start, Ok),
            Err(cause) => match cause.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Self::start(),
                _ => Err(unusable(cause)),
            },
        }
    }

    pub(super) fn end(self) -> Result<Report, Failure> {
        // A holder that has gone may have left its report.
        let _ = self.stream.shutdown(Shutdown::Write);
        let report: Option<Report> = messages::receive(&self.stream, false);
        if let Some(mut holder) = self
            .holder
            .filter(|_| report.as_ref().is_some_and(|it| it.last))
        {
            // In a container, nobody else may be there to reap it.
            let _ = holder.wait();
        }
        report.ok_or_else(|| Failure::cannot_run(HOLDER_GONE))
    }

    fn start() -> Result<Self, Failure> {
        let start = || -> io::Result<_> {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = Command::new(env::current_exe()?);
            command.arg("hold-device").stdin(OwnedFd::from(theirs));
            // Whoever reads our output to its end must not have to wait for the holder's.
            command.stdout(Stdio::null()).stderr(Stdio::null());
            Ok((ours, rockfall_verbs::detach(&mut command).spawn()?))
        };
        let (stream, holder) = start().map_err(|cause| {
            Failure::cannot_run(format!(
                "cannot start the process that holds the device: {cause}"
            ))
        })?;
        Self::greet(stream, Some(holder))?.ok_or_else(|| Failure::cannot_run(HOLDER_GONE))
    }

    fn greet(stream: UnixStream, holder: Option<Child>) -> Result<Option<Self>, Failure> {
        let hello = Hello {
            version: VERSION.into(),
            arguments: env::args_os().skip(1).collect(),
            working_folder: env::current_dir().unwrap_or_default().into(),
        };
        let welcome =
            messages::send(&stream, &hello).then(|| messages::receive::<Welcome>(&stream, true));
        let folder = welcome.flatten().transpose().map_err(Failure::bad_input)?;
        Ok(folder.map(|folder| Self {
            stream,
            folder: folder.into(),
            holder,
        }))
    }
}

fn lock(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    file.lock().map(|()| file)
}
