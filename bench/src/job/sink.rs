//! The passive end of a measured connection. It finishes when the source disconnects.

use rockfall_clock::Instant;
use rockfall_device::cm::{self, ConnParam};
use rockfall_device::verbs::{self, WcOpcode};
use rockfall_device::{App, Device, DeviceEvent, Interest};

use super::end::JobEndpoint;
use super::{JobLoad, PORT};
use crate::Result;

pub(super) struct SinkApp {
    load: JobLoad,
    end: Option<JobEndpoint>,
    is_finished: bool,
}

impl SinkApp {
    pub(super) fn new(load: JobLoad) -> Self {
        Self {
            load,
            end: None,
            is_finished: false,
        }
    }
}

impl App for SinkApp {
    fn start(&mut self, _: Instant, device: &mut Device) -> Result<()> {
        Ok(device.listen(PORT)?)
    }

    fn handle_event(
        &mut self,
        now: Instant,
        device: &mut Device,
        event: &DeviceEvent,
    ) -> Result<Interest> {
        match (event, &mut self.end) {
            (DeviceEvent::Cm(cm::GsiEvent::Request(request)), None) => {
                let end = self.end.insert(JobEndpoint::new(device, self.load)?);
                let param = ConnParam {
                    private_data: end.offer(),
                    ..ConnParam::new(end.qpn)
                };
                device.accept(now, request.id, &param)?;
            }
            (DeviceEvent::Cm(cm::GsiEvent::Disconnected { .. }), _) => self.is_finished = true,
            (DeviceEvent::Verbs(verbs::Event::Completion(_)), Some(end)) => {
                while let Some(completion) = end.poll(device)? {
                    if completion.opcode != WcOpcode::Recv {
                        continue;
                    }
                    end.post_receive(device)?;
                    if self.load == JobLoad::Ping {
                        end.post(device, None)?;
                    }
                }
            }
            _ => return Ok(Interest::NotMine),
        }
        Ok(Interest::Mine)
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}
