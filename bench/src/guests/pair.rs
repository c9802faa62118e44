//! WRITEs between two guests: rockfall in both, and rxe in both, over the same NICs and wire.

use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};
use std::{io, thread};

use rockfall_fault::PortId;
use rockfall_lab::{Guest, GuestNic, Link, Process};

use crate::{BenchRow, BenchTarget, Result, Setup, perftest};

/// Large enough for a path MTU of 4096.
const ETHERNET_MTU: u32 = 4200;
/// rockfall's devices have addresses of their own, beside the kernels'.
const SINK: &str = "192.0.2.12";
const SOURCE: &str = "192.0.2.13";
const TIMEOUT: Duration = Duration::from_secs(300);
/// How often to look for perftest's socket. perftest prints that it waits before the socket exists.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) fn measure(setup: &Setup) -> Result<Vec<BenchRow>> {
    let pair = GuestPair::boot(setup)?;
    let (millis, messages) = setup.full_or_quick((3000, 1000), (20, 5));
    let labels = [
        "64 KiB WRITE between two guests",
        "ib_write_bw on rxe in both",
    ];
    let round = || Ok([pair.rockfall_gbps(millis)?, pair.rxe_gbps(messages)?]);
    setup.compare("Gb/s", labels, BenchTarget::RatioAtLeast(2.0), round)
}

struct GuestPair {
    target: Guest,
    writer: Guest,
}

impl GuestPair {
    fn boot(setup: &Setup) -> Result<Self> {
        let folder = rockfall_host::private_folder()?;
        let [a, b] = ["a", "b"].map(|name| folder.path().join(name));
        let listeners = [UnixListener::bind(&a)?, UnixListener::bind(&b)?];
        let mut options = super::guest_options(setup, Link::Stream(a))?;
        options.mtu = ETHERNET_MTU;
        let target = Guest::boot(&options, &mut drop)?;
        options.nics = vec![GuestNic::new(PortId::B, Link::Stream(b))];
        let writer = Guest::boot(&options, &mut drop)?;
        let [a, b] = [
            last_connection(&listeners[0])?,
            last_connection(&listeners[1])?,
        ];
        for (from, mut to) in [(a.try_clone()?, b.try_clone()?), (b, a)] {
            let mut from = io::BufReader::with_capacity(1 << 18, from);
            // This thread ends when the guests close their sockets.
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
        Ok(Self { target, writer })
    }

    fn rockfall_gbps(&self, millis: u32) -> Result<f64> {
        let (job, link) = ("rockfall bench-job", "--link raw:eth0 --ip");
        let sink = (self.target).spawn(format!("{job} sink write {link} {SINK}/24"))?;
        sink.wait_for_output("ready", TIMEOUT)?;
        let source = format!("{job} source write {SINK} {link} {SOURCE}/24 --millis {millis}");
        let figure = self.writer.run(source, TIMEOUT)?.stdout;
        wait_for_success(&sink)?;
        Ok(figure.trim().parse()?)
    }

    fn rxe_gbps(&self, messages: u32) -> Result<f64> {
        let perftest = perftest::write_bw(messages);
        let server = (self.target.spawn(&perftest))
            .map_err(|cause| format!("{cause}; this needs the package perftest"))?;
        self.wait_until_listening(&server)?;
        let address = self.target.port().addresses[0];
        let report = self.writer.run(format!("{perftest} {address}"), TIMEOUT)?;
        wait_for_success(&server)?;
        perftest::parse_gbps(&report.stdout, messages)
    }

    fn wait_until_listening(&self, server: &Process) -> Result<()> {
        let start = Instant::now();
        while !self
            .target
            .read("/proc/net/tcp")?
            .contains(perftest::LISTENING)
        {
            if server.exit().is_some() || start.elapsed() > TIMEOUT {
                return Err(format!("ib_write_bw does not listen: {}", server.stderr()).into());
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

/// Any earlier connection is from a QEMU that failed to boot and was replaced.
fn last_connection(listener: &UnixListener) -> Result<UnixStream> {
    listener.set_nonblocking(true)?;
    let streams = listener.incoming().map_while(io::Result::ok);
    Ok(streams.last().ok_or("QEMU did not connect to its link")?)
}

fn wait_for_success(process: &Process) -> Result<()> {
    let output = process.finish(TIMEOUT)?;
    match output.exit.success() {
        true => Ok(()),
        false => Err(format!("the target's end of the WRITEs ended with {output}").into()),
    }
}
