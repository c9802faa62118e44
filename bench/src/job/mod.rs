//! The processes that benchmarks start. Each is one end of a measurement, or of its baseline.
//!
//! A job that waits for its peer prints `ready` first. The end that measures prints its result, the
//! "figure", last, as a number on a line of its own. Every job ends by itself.

mod bare;
mod device;
mod end;
mod lateness;
mod pattern;
mod sink;
mod source;
mod udp;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rockfall_host::DriverOptions;

use self::device::JobDevice;
use self::source::SourceJob;
use crate::Result;

/// How long a job waits for a peer that may never come, or never finish.
const TIMEOUT: Duration = Duration::from_secs(120);
/// The port of the CM's service, and of the UDP echo.
const PORT: u16 = 7471;

/// What two devices do with their connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum JobLoad {
    /// WRITEs of 64 KiB, many at a time. The figure is the payload's rate, in Gb/s.
    Write,
    /// SENDs, measured as the WRITEs are.
    Send,
    /// READs, measured as the WRITEs are.
    Read,
    /// SENDs of 64 bytes, each answered by another. The figure is half the round trip, in us.
    Ping,
}

impl JobLoad {
    fn message_len(self) -> u32 {
        match self {
            Self::Ping => 64,
            _ => 64 << 10,
        }
    }
}

/// How long a job measures, after a tenth as long to warm up.
#[derive(Clone, Copy, clap::Args)]
pub struct JobDuration {
    /// In milliseconds
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    millis: u64,
}

impl JobDuration {
    fn measured(self) -> Duration {
        Duration::from_millis(self.millis)
    }

    fn warm_up(self) -> Duration {
        self.measured() / 10
    }
}

/// One process of a benchmark.
#[derive(clap::Subcommand)]
#[expect(missing_docs, reason = "the arguments' types say what they are")]
pub enum BenchJob {
    /// A device that accepts one connection, and receives its traffic
    Sink {
        load: JobLoad,
        #[command(flatten)]
        device: JobDevice,
    },
    /// A device that connects to a sink, and sends the traffic
    Source {
        load: JobLoad,
        #[command(flatten)]
        source: SourceJob,
    },
    /// A source of pings that a rule delays by 1 ms; the figure is the 99th percentile error, in us
    Delayed(SourceJob),
    /// Sleeps of 1 ms in ppoll; the figure is the 99th percentile error, in us
    Sleep(JobDuration),
    /// A packet socket that counts what comes; the figure is in Gb/s
    BareSink {
        interface: String,
        #[command(flatten)]
        duration: JobDuration,
    },
    /// A packet socket that sends offloaded runs until it is killed
    BareSource { interface: String },
    /// A UDP socket that answers each datagram
    UdpEcho { address: IpAddr },
    /// Pings that socket; the figure is half the round trip, in us
    UdpPing {
        peer: IpAddr,
        #[command(flatten)]
        duration: JobDuration,
    },
    /// Two devices that connect this many QPs; the figure is the memory for each, in bytes
    IdleQps { connections: usize },
}

impl BenchJob {
    /// Does the job, and gives `print_line` each line of its output.
    pub fn run(self, print_line: &mut dyn FnMut(&str)) -> Result<()> {
        let mut ready = || print_line("ready");
        let service = |address| SocketAddr::new(address, PORT);
        let figure = match self {
            Self::Sink { load, device } => {
                let app = Box::new(sink::SinkApp::new(load));
                return device.run(app, DriverOptions::default(), ready).map(drop);
            }
            Self::Source { load, source } => source.run(load, DriverOptions::default())?,
            Self::Delayed(source) => lateness::rule_delay_error_micros(source)?,
            Self::Sleep(duration) => lateness::ppoll_error_micros(duration)?,
            Self::BareSink {
                interface,
                duration,
            } => bare::receive(&interface, duration, ready)?,
            Self::BareSource { interface } => return bare::send(&interface),
            Self::UdpEcho { address } => return udp::echo(service(address), &mut ready),
            Self::UdpPing { peer, duration } => udp::ping(service(peer), duration)?,
            Self::IdleQps { connections } => {
                crate::scale::connections::bytes_per_idle_qp(connections)?
            }
        };
        print_line(&figure.to_string());
        Ok(())
    }
}

fn gigabits_a_second(bytes: u64, time: Duration) -> f64 {
    bytes as f64 * 8.0 / time.as_nanos() as f64
}

fn one_way_micros(round_trips: u64, time: Duration) -> f64 {
    time.as_secs_f64() * 1e6 / (2 * round_trips) as f64
}
