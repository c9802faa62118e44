//! The measurements on the veth pairs. Each call starts new processes, and returns one sample.

use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::process::{Subprocess, cpu_time_of};
use super::veth::{HOST_B, Netns, Veth};
use crate::{Result, Setup};

const SOURCE: &str = "192.0.2.11";
const SINK: &str = "192.0.2.12";

/// The path between the two devices. The discriminant is the number in their interfaces' names.
#[derive(Clone, Copy)]
pub(super) enum VethPath {
    Direct = 0,
    ThroughProxy = 1,
}

/// The path of a baseline's TCP or UDP packets to the second namespace.
#[derive(Clone, Copy)]
pub(super) enum KernelPath {
    Veth,
    Loopback,
}

pub(super) struct VethRig<'a> {
    pub(super) setup: &'a Setup,
    pub(super) veth: Veth,
    /// Holds the control sockets, so that the user's `rockfall ctl` does not find them.
    folder: TempDir,
    sample_duration: Duration,
}

impl<'a> VethRig<'a> {
    pub(super) fn new(setup: &'a Setup) -> Result<Self> {
        Ok(Self {
            setup,
            veth: Veth::new()?,
            folder: rockfall_host::private_folder()?,
            sample_duration: setup.full_or_quick(Duration::from_secs(1), Duration::from_millis(20)),
        })
    }

    /// Measures a `JobLoad`, given by name, between two devices that both have these rules.
    pub(super) fn measure_devices(
        &self,
        load: &str,
        path: VethPath,
        rules: &[String],
    ) -> Result<f64> {
        self.run_with_sink(&format!("source {load}"), load, path, rules)
    }

    /// The 99th percentile error of a rule's 1 ms delay, in us.
    pub(super) fn delay_error_micros(&self) -> Result<f64> {
        self.run_with_sink("delayed", "ping", VethPath::Direct, &[])
    }

    /// The 99th percentile error of a 1 ms `ppoll`, in us.
    pub(super) fn ppoll_error_micros(&self) -> Result<f64> {
        self.start_timed_job(&self.veth.a, "sleep", &[])?
            .wait_for_figure()
    }

    fn run_with_sink(
        &self,
        job: &str,
        load: &str,
        path: VethPath,
        rules: &[String],
    ) -> Result<f64> {
        let (Veth { a, b }, pair) = (&self.veth, path as u8);
        let rules: Vec<_> = rules.iter().map(|it| format!("--fault={it}")).collect();
        let sink = format!("sink {load} --link raw:b{pair} --ip {SINK}/24");
        let sink = self.start_job(b, &sink, &rules)?.wait_for_output("ready")?;
        let source = format!("{job} {SINK} --link raw:a{pair} --ip {SOURCE}/24");
        let figure = self
            .start_timed_job(a, &source, &rules)?
            .wait_for_figure()?;
        sink.finish().map(|_| figure)
    }

    /// The rate between two packet sockets with no protocol, in Gb/s.
    pub(super) fn bare_sockets_gbps(&self) -> Result<f64> {
        let sink =
            (self.start_timed_job(&self.veth.b, "bare-sink b0", &[])?).wait_for_output("ready")?;
        let _source = self.start_job(&self.veth.a, "bare-source a0", &[])?;
        sink.wait_for_figure()
    }

    /// Half the round trip between two UDP sockets, in us.
    pub(super) fn udp_ping_micros(&self, path: KernelPath) -> Result<f64> {
        let echo = self.start_job(&self.veth.b, &format!("udp-echo {HOST_B}"), &[])?;
        let _echo = echo.wait_for_output("ready")?;
        (self.start_timed_job(self.start_of(path), &format!("udp-ping {HOST_B}"), &[])?)
            .wait_for_figure()
    }

    /// The rate of one TCP stream at its receiver, in Gb/s.
    pub(super) fn iperf3_gbps(&self, path: KernelPath) -> Result<f64> {
        let server = ["--server", "--one-off", "--forceflush", "--bind", HOST_B];
        let server = self.veth.b.start("iperf3", server)?;
        let _server = (server.wait_for_output("listening"))
            .map_err(|cause| format!("{cause}; this needs the package iperf3"))?;
        let amount = self.setup.full_or_quick("--time=1", "--bytes=10M");
        let client = self
            .start_of(path)
            .start("iperf3", ["--json", "--client", HOST_B, amount])?;
        let report: serde_json::Value = serde_json::from_str(&client.finish()?)?;
        let rate = report["end"]["sum_received"]["bits_per_second"].as_f64();
        Ok(rate.ok_or_else(|| format!("iperf3 gave no rate: {}", report["error"]))? / 1e9)
    }

    fn start_of(&self, path: KernelPath) -> &Netns {
        match path {
            KernelPath::Veth => &self.veth.a,
            KernelPath::Loopback => &self.veth.b,
        }
    }

    pub(super) fn start_proxy(&self) -> Result<Subprocess> {
        self.start_instance(&self.veth.a, "proxy --link raw:p0 --link raw:p1", &[])
    }

    /// The share of a core, in per cent, that `serve` uses with a connection open and no traffic.
    pub(super) fn idle_cpu_percent(&self) -> Result<f64> {
        let Veth { a, b } = &self.veth;
        let serve = format!("serve --service accept --link raw:b0 --ip {SINK}/24");
        let serve = self.start_instance(b, &serve, &[])?;
        // The client's DREQ is dropped and the client is then killed, so `serve` stays connected.
        let client = format!("connect traffic {SINK} --link raw:a0 --ip {SOURCE}/24");
        let client = self.start_instance(a, &client, &["--fault=drop cm.dreq name=last"])?;
        let socket = format!("--socket={}", self.socket_path("connect"));
        let wait = ["ctl", &socket, "wait", "last", "--timeout=60s"];
        a.start(&self.setup.program, wait)?.finish()?;
        drop(client);
        let (start, before) = (Instant::now(), cpu_time_of(serve.id())?);
        std::thread::sleep(self.sample_duration);
        Ok(100.0 * (cpu_time_of(serve.id())? - before).div_duration_f64(start.elapsed()))
    }

    /// Starts `serve`, `connect` or `proxy`, and waits until its control socket answers.
    fn start_instance(
        &self,
        netns: &Netns,
        line: &str,
        extra_arguments: &[&str],
    ) -> Result<Subprocess> {
        let command = line.split(' ').next().unwrap_or_default();
        let socket = format!("--socket={}", self.socket_path(command));
        let arguments = line
            .split(' ')
            .chain([&*socket])
            .chain(extra_arguments.iter().copied());
        let instance = netns.start(&self.setup.program, arguments)?;
        let wait = ["ctl", &socket, "wait", "ready", "--timeout=60s"];
        netns.start(&self.setup.program, wait)?.finish()?;
        Ok(instance)
    }

    fn socket_path(&self, command: &str) -> String {
        self.folder.path().join(command).display().to_string()
    }

    fn start_timed_job(
        &self,
        netns: &Netns,
        line: &str,
        extra_arguments: &[String],
    ) -> Result<Subprocess> {
        let millis = self.sample_duration.as_millis();
        self.start_job(netns, &format!("{line} --millis {millis}"), extra_arguments)
    }

    fn start_job(
        &self,
        netns: &Netns,
        line: &str,
        extra_arguments: &[String],
    ) -> Result<Subprocess> {
        let words = ["bench-job"].into_iter().chain(line.split(' '));
        netns.start(
            &self.setup.program,
            words.chain(extra_arguments.iter().map(String::as_str)),
        )
    }
}
