//! The active end of a measured connection: it keeps requests outstanding, and counts completions.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_device::verbs::{self, Remote, WcOpcode};
use rockfall_device::{App, Device, DeviceEvent, Interest, cm};
use rockfall_host::DriverOptions;
use rockfall_wire::CommId;

use super::device::JobDevice;
use super::end::{DEPTH, JobEndpoint};
use super::{JobDuration, JobLoad, PORT, gigabits_a_second, one_way_micros};
use crate::Result;

/// The sink's address, the source's own device, and how long the source sends.
#[derive(clap::Args)]
pub struct SourceJob {
    peer: IpAddr,
    #[command(flatten)]
    pub(super) device: JobDevice,
    #[command(flatten)]
    duration: JobDuration,
}

impl SourceJob {
    /// Sends `load` to the sink. Returns Gb/s or, for pings, half the round trip in us.
    pub(super) fn run(&self, load: JobLoad, options: DriverOptions) -> Result<f64> {
        let source = SourceApp {
            load,
            peer: SocketAddr::new(self.peer, PORT),
            duration: self.duration,
            connection: None,
            remote: None,
            outstanding: 0,
            phase: LoadPhase::Connecting,
        };
        let status = self.device.run(Box::new(source), options, || ())?;
        let [(_, messages), (_, nanos)] = status.counts[..] else {
            return Err("the source counted nothing".into());
        };
        let time = Duration::from_nanos(nanos);
        Ok(match load {
            JobLoad::Ping => one_way_micros(messages, time),
            _ => gigabits_a_second(messages * u64::from(load.message_len()), time),
        })
    }
}

#[derive(Clone, Copy)]
enum LoadPhase {
    Connecting,
    WarmingUp { until: Instant },
    Measuring { since: Instant, messages: u64 },
    Disconnecting(SourceCounts),
    Disconnected(SourceCounts),
}

#[derive(Clone, Copy)]
struct SourceCounts {
    messages: u64,
    time: Duration,
}

impl LoadPhase {
    /// The phase once one more message has completed.
    fn after_message(self, now: Instant, duration: JobDuration) -> Self {
        match self {
            Self::WarmingUp { until } if now >= until => Self::Measuring {
                since: now,
                messages: 0,
            },
            Self::Measuring { since, messages } => {
                let (messages, time) = (messages + 1, now - since);
                match time < duration.measured() {
                    true => Self::Measuring { since, messages },
                    false => Self::Disconnecting(SourceCounts { messages, time }),
                }
            }
            other => other,
        }
    }
}

struct SourceApp {
    load: JobLoad,
    peer: SocketAddr,
    duration: JobDuration,
    connection: Option<(CommId, JobEndpoint)>,
    remote: Option<Remote>,
    outstanding: u32,
    phase: LoadPhase,
}

impl SourceApp {
    /// Takes the completions, and then fills the send queue or, at the end, disconnects.
    fn poll_and_refill(&mut self, now: Instant, device: &mut Device) -> Result<()> {
        let Some((id, end)) = &mut self.connection else {
            return Ok(());
        };
        let outstanding_before = self.outstanding;
        while let Some(completion) = end.poll(device)? {
            if completion.opcode == WcOpcode::Recv {
                end.post_receive(device)?;
            } else if self.load == JobLoad::Ping {
                continue;
            }
            self.outstanding = self.outstanding.saturating_sub(1);
            self.phase = self.phase.after_message(now, self.duration);
        }
        if let LoadPhase::Disconnecting(_) | LoadPhase::Disconnected(_) = self.phase {
            if outstanding_before > 0 && self.outstanding == 0 {
                device.disconnect(now, *id)?;
            }
            return Ok(());
        }
        let depth = if self.load == JobLoad::Ping { 1 } else { DEPTH };
        while self.outstanding < depth {
            end.post(device, self.remote)?;
            self.outstanding += 1;
        }
        Ok(())
    }
}

impl App for SourceApp {
    fn start(&mut self, now: Instant, device: &mut Device) -> Result<()> {
        let end = JobEndpoint::new(device, self.load)?;
        let request = device.request_to(self.peer, end.qpn)?;
        self.connection = Some((device.connect(now, &request)?, end));
        Ok(())
    }

    fn handle_event(
        &mut self,
        now: Instant,
        device: &mut Device,
        event: &DeviceEvent,
    ) -> Result<Interest> {
        match (event, self.phase) {
            (DeviceEvent::Cm(cm::GsiEvent::Reply(reply)), _) => {
                self.remote = rockfall_apps::offered_region(&reply.peer.private_data);
            }
            (DeviceEvent::Cm(cm::GsiEvent::Established { .. }), _) => {
                let until = now + self.duration.warm_up();
                self.phase = LoadPhase::WarmingUp { until };
                self.poll_and_refill(now, device)?;
            }
            (
                DeviceEvent::Cm(cm::GsiEvent::Disconnected { .. }),
                LoadPhase::Disconnecting(counts),
            ) => {
                self.phase = LoadPhase::Disconnected(counts);
            }
            (DeviceEvent::Cm(event), _)
                if event.ends() || matches!(event, cm::GsiEvent::Disconnected { .. }) =>
            {
                return Err("the sink is not there, or left early".into());
            }
            (DeviceEvent::Verbs(verbs::Event::Completion(_)), _) => {
                self.poll_and_refill(now, device)?
            }
            _ => return Ok(Interest::NotMine),
        }
        Ok(Interest::Mine)
    }

    fn is_finished(&self) -> bool {
        matches!(self.phase, LoadPhase::Disconnected(_))
    }

    fn counts(&self) -> Vec<(&'static str, u64)> {
        match self.phase {
            LoadPhase::Disconnected(SourceCounts { messages, time }) => {
                vec![("messages", messages), ("nanos", time.as_nanos() as u64)]
            }
            _ => Vec::new(),
        }
    }
}
