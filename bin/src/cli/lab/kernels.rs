//! `lab kernels`: what is in the cache, and what can be fetched into it.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use rockfall_lab::{Cache, DebianKernel, Kernel, KernelSpec};
use serde::Serialize;

use super::{Failure, Status, note};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// First fetch or unpack this kernel, if it is not in the cache; repeat it for more
    #[arg(long, value_name = "KERNEL")]
    fetch: Vec<KernelSpec>,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    cache: PathBuf,
    kernels: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    state: State,
}

#[derive(Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
enum State {
    Absent,
    Cached {
        release: String,
        version: String,
        image: PathBuf,
    },
    Damaged {
        reason: String,
    },
}

impl Arguments {
    pub(super) fn run(self) -> Result<Status, Failure> {
        let cache = Cache::user()?;
        for spec in &self.fetch {
            Kernel::obtain(spec, None, &cache, &mut note)?;
        }
        let report = Report::of(&cache);
        let text = match self.json {
            true => serde_json::to_string(&report).map_err(Failure::cannot_run)?,
            false => report.table(),
        };
        match writeln!(io::stdout(), "{text}") {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::cannot_run(
                format!("cannot write the list: {error}"),
            )),
            _ => Ok(Status::AsExpected),
        }
    }
}

impl Report {
    /// Debian's kernels come first, whether they are in the cache or not.
    fn of(cache: &Cache) -> Self {
        let absent = |kernel: DebianKernel| Row {
            name: kernel.name.into(),
            state: State::Absent,
        };
        let mut kernels = Vec::from(DebianKernel::ALL.map(absent));
        for (name, kernel) in Kernel::cached(cache) {
            let state = State::of(kernel);
            match kernels.iter_mut().find(|row| row.name == name) {
                Some(row) => row.state = state,
                None => kernels.push(Row { name, state }),
            }
        }
        Self {
            cache: cache.path().into(),
            kernels,
        }
    }

    fn table(&self) -> String {
        let width = self
            .kernels
            .iter()
            .map(|row| row.name.len())
            .max()
            .unwrap_or(0);
        let rows = self.kernels.iter().map(|Row { name, state }| {
            let state = match state {
                State::Absent => "not fetched yet".to_owned(),
                State::Cached {
                    release, version, ..
                } => format!("{release}  {version}"),
                State::Damaged { reason } => reason.replace('\n', "; "),
            };
            format!("{name:width$}  {state}\n")
        });
        format!(
            "{}\nThe cache is {}",
            String::from_iter(rows),
            self.cache.display()
        )
    }
}

impl State {
    fn of(kernel: rockfall_lab::Result<Kernel>) -> Self {
        match kernel {
            Ok(kernel) => Self::Cached {
                release: kernel.build().release.clone(),
                version: kernel.build().version.clone(),
                image: kernel.image().into(),
            },
            Err(error) => Self::Damaged {
                reason: error.to_string(),
            },
        }
    }
}
