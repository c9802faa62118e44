//! Stock programs under `rockfall exec`, in a network namespace of the benchmark's own.
//!
//! Each sample has a new device. Each program is a job of its own on that device, as when a user
//! starts a server and a client in two terminals.

use std::fs;
use std::time::Duration;

use rockfall_host::control::{ControlClient, ControlRequest, Stats};
use tempfile::TempDir;

use super::RATE_UNIT;
use super::process::{Subprocess, cpu_time_of};
use super::rig::{KernelPath, VethRig};
use super::veth::{HOST_B, Netns};
use crate::{BenchRow, BenchTarget, Result, Series, Setup, perftest};

/// It is for the packets that are sent, and only its QP number differs.
const RULE_THAT_MISSES: &[&str] = &["--fault=drop rc.write dest-qp=1000"];
const ADDRESS_OF_NODE_2: &str = "127.0.0.4";
const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn throughput(setup: &Setup) -> Result<Vec<BenchRow>> {
    let rig = VethRig::new(setup)?;
    let (device, messages) = (|| ExecDevice::start(&rig), setup.full_or_quick(50_000, 5));
    device()?.check_data()?;
    let write = |options| device()?.write_gbps([options; 2], HOST_B, messages);
    let write_among = |nodes| {
        let mut device = device()?;
        let _idle = device.start_idle_nodes(3..=nodes)?;
        device.write_gbps([&["--node=2"], &["--node=1"]], ADDRESS_OF_NODE_2, messages)
    };
    let [tcp, plain, with_rule, two, eight] = setup.sample(|| {
        Ok([
            rig.iperf3_gbps(KernelPath::Loopback)?,
            write(&[])?,
            write(RULE_THAT_MISSES)?,
            write_among(2)?,
            write_among(8)?,
        ])
    })?;
    let row = |(label, ours), (baseline, theirs), least_ratio| {
        let (ours, theirs) = (Series::new(label, ours), Series::new(baseline, theirs));
        BenchRow::new(
            RATE_UNIT,
            ours,
            Some(theirs),
            BenchTarget::RatioAtLeast(least_ratio),
        )
    };
    Ok(vec![
        row(
            ("ib_write_bw under exec", &plain),
            ("iperf3 on loopback", &tcp),
            0.5,
        ),
        row(
            ("with a rule that never matches", &with_rule),
            ("no rule", &plain),
            0.95,
        ),
        row(("on two of eight nodes", &eight), ("two nodes", &two), 0.9),
    ])
}

pub(crate) fn latency(setup: &Setup) -> Result<Vec<BenchRow>> {
    let (rig, messages) = (VethRig::new(setup)?, setup.full_or_quick(20_000, 5));
    let labels = ["ib_send_lat -e under exec", "UDP ping-pong on loopback"];
    setup.compare("us", labels, BenchTarget::RatioAtMost(4.0), || {
        let program = perftest::send_lat(messages);
        let report = ExecDevice::start(&rig)?.run_perftest(&program, [&[]; 2], HOST_B)?;
        Ok([
            perftest::parse_micros(&report, messages)?,
            rig.udp_ping_micros(KernelPath::Loopback)?,
        ])
    })
}

pub(crate) fn connections(setup: &Setup) -> Result<Vec<BenchRow>> {
    let (rig, [many, few]) = (
        VethRig::new(setup)?,
        setup.full_or_quick([2000, 500], [8, 2]),
    );
    let labels = [
        &format!("device's CPU for each of ucmatose's {many} connections"),
        &*format!("with {few}"),
    ];
    let micros = |count| ExecDevice::start(&rig)?.micros_per_connection(count);
    let round = || Ok([micros(many)?, micros(few)?]);
    setup.compare("us", labels, BenchTarget::RatioAtMost(1.2), round)
}

struct ExecDevice<'a> {
    control: ControlClient,
    daemon_pid: u32,
    /// The job that keeps the device running.
    _first_job: Subprocess,
    jobs: JobLauncher<'a>,
}

struct JobLauncher<'a> {
    setup: &'a Setup,
    netns: &'a Netns,
    /// The jobs' `XDG_RUNTIME_DIR`, so that no job of the user's joins their device.
    folder: TempDir,
}

impl JobLauncher<'_> {
    fn start(&self, options: &[&str], script: &str) -> Result<Subprocess> {
        let folder = format!("XDG_RUNTIME_DIR={}", self.folder.path().display());
        let program = self.setup.program.display().to_string();
        let exec = ["-u", "ROCKFALL_SOCKET", &folder, &program, "exec"];
        let script = format!("exec {script}");
        (self.netns).start(
            "env",
            [&exec, options, &["--", "sh", "-c", &script]].concat(),
        )
    }
}

impl<'a> ExecDevice<'a> {
    fn start(rig: &'a VethRig) -> Result<Self> {
        let jobs = JobLauncher {
            setup: rig.setup,
            netns: &rig.veth.b,
            folder: rockfall_host::private_folder()?,
        };
        let socket = jobs.folder.path().join("control");
        let option = format!("--socket={}", socket.display());
        let first_job = jobs.start(&[&option], "sh -c 'echo ready; exec sleep 1d'")?;
        let _first_job = first_job.wait_for_output("ready")?;
        let (control, greeting) = ControlClient::connect(Some(&socket), TIMEOUT)?;
        Ok(Self {
            control,
            daemon_pid: greeting.pid,
            _first_job,
            jobs,
        })
    }

    /// perftest does not check its data. rping does, with the same kind of WRITE.
    fn check_data(&mut self) -> Result<()> {
        let rping = format!("rping -V -C 3 -S 65000 -a {HOST_B}");
        let server = self.start_listener(&[], &format!("{rping} -s"))?;
        self.jobs.start(&[], &format!("{rping} -c"))?.finish()?;
        server.finish().map(drop)
    }

    fn write_gbps(&self, options: [&[&str]; 2], server: &str, messages: u32) -> Result<f64> {
        let report = self.run_perftest(&perftest::write_bw(messages), options, server)?;
        perftest::parse_gbps(&report, messages)
    }

    /// Runs a server and its client, each with its options for `exec`. Returns the client's report.
    fn run_perftest(
        &self,
        program: &str,
        [for_server, for_client]: [&[&str]; 2],
        address: &str,
    ) -> Result<String> {
        let sockets = format!("/proc/{}/net/tcp", self.daemon_pid);
        let listens = || Ok(fs::read_to_string(&sockets)?.contains(perftest::LISTENING));
        let server = self.jobs.start(for_server, program)?.wait_until(listens)?;
        let client = (self.jobs).start(for_client, &format!("{program} {address}"))?;
        let report = client.finish()?;
        server.finish().map(|_| report)
    }

    /// Each connection is made, carries one message each way, and is closed.
    fn micros_per_connection(&mut self, connections: u32) -> Result<f64> {
        let program = format!("ucmatose -c {connections} -C 1");
        let before = cpu_time_of(self.daemon_pid)?;
        let server = self.start_listener(&[], &program)?;
        (self.jobs.start(&[], &format!("{program} -s {HOST_B}"))?).finish()?;
        server.finish()?;
        let spent = cpu_time_of(self.daemon_pid)? - before;
        Ok(spent.as_secs_f64() * 1e6 / f64::from(connections))
    }

    fn start_idle_nodes(&mut self, nodes: impl Iterator<Item = u8>) -> Result<Vec<Subprocess>> {
        let start = |node| self.start_listener(&[&format!("--node={node}")], "rping -s");
        nodes.map(start).collect()
    }

    /// Starts a program, and waits until it listens with rdma_cm.
    fn start_listener(&mut self, options: &[&str], program: &str) -> Result<Subprocess> {
        let mut listeners = || -> Result<Option<u64>> {
            let stats: Stats = self.control.request(&ControlRequest::Stats {})?;
            Ok(stats.counters.get("exec_listeners").copied())
        };
        let before = listeners()?;
        (self.jobs.start(options, program)?).wait_until(|| Ok(listeners()? > before))
    }
}
