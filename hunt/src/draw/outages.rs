//! Faults that take a link, a device or a host away, and the harm that each can do.

use std::time::Duration;

use rand::RngExt;
use rockfall_fault::HostEventKind;

use super::packets::{CM_TIMEOUT, DATAGRAMS, ms};
use super::{DrawnFault, FaultPicker, FrameMatch, TrialPlace};
use crate::schedule::{FaultAction, Harm, Raise, in_one_unit};

/// In seconds. The long ones pass rxe's 50 s, the 60 s of NFS, and the CM's 69 s or, in a kernel, 98 s.
const LENGTHS_ON_A_KERNEL: [u64; 10] = [1, 1, 3, 3, 6, 6, 15, 30, 65, 105];
const LENGTHS_ELSEWHERE: [u64; 6] = [1, 1, 6, 6, 40, 75];
/// One for each way in which a smaller MTU matters: no MAD fits; a MAD fits, and no path MTU does;
/// a smaller path MTU fits.
const MTUS: [u32; 3] = [200, 330, 1000];

impl FaultPicker<'_> {
    /// The length of an outage, and its harm.
    fn pick_length(&mut self) -> (Duration, Harm) {
        let seconds = match self.targets.place {
            TrialPlace::Guests => self.pick(&LENGTHS_ON_A_KERNEL),
            _ => self.pick(&LENGTHS_ELSEWHERE),
        };
        let length = self.pick_or_long(
            &[Duration::from_secs(seconds); 4],
            &[ms(1), ms(10), ms(100_000)],
        );
        let harm = Harm {
            losses: 1 + (length.as_millis() / 500) as u32,
            silence: length + CM_TIMEOUT,
            ..Harm::delay(length + CM_TIMEOUT)
        };
        match self.targets.traffic_profile.has_any(DATAGRAMS) {
            true => (length, harm.and(Harm::SILENT)),
            false => (length, harm),
        }
    }

    /// The keys that name a host, and perhaps one of its NICs. Empty if there is only one link.
    fn pick_port_keys(&mut self) -> String {
        self.pick(&self.targets.port_keys)
    }

    /// `pause` is left out: rxe ignores a pause, and the simulator treats a pause as a stall.
    pub(super) fn outage(&mut self) -> DrawnFault {
        let (length, harm) = self.pick_length();
        if self.rng.random_ratio(1, 5) {
            let (step, after) = self.pick_step_and_delay();
            let (after, until) = (in_one_unit(after), in_one_unit(after + length));
            return super::rule(format!("drop any after={after} until={until}"), step, harm);
        }
        let action = match self.targets.place {
            TrialPlace::Exec => "link-down",
            _ => self.pick(&["link-down", "stall"]),
        };
        let keys = format!("for={}{}", in_one_unit(length), self.pick_port_keys());
        self.triggered_action(action, &keys, harm)
    }

    /// rockfall's own device forgets its connections.
    pub(super) fn reboot(&mut self) -> DrawnFault {
        let keys = self.pick(&["qpns=same", "qpns=new"]);
        let drawn = self.triggered_action("reboot", keys, Harm::SILENT);
        drawn.filter(|_| self.targets.can_reboot)
    }

    pub(super) fn host_event(&mut self) -> DrawnFault {
        use HostEventKind::{DeviceRemoval, GidChange, InterfaceDown, MtuChange};
        let events = &self.targets.host_events;
        let event = (!events.is_empty()).then(|| self.pick(events))?;
        let (length, mut harm) = self.pick_length();
        let mut keys = self.pick_port_keys();
        if event == MtuChange {
            keys += &format!(" mtu={}", self.pick(&MTUS));
        }
        // After any other event, a listener may be gone for good, or a program get no error.
        if !matches!(event, InterfaceDown | MtuChange) {
            harm = harm.and(Harm::SILENT);
        }
        harm.stops_host = event.stops_the_host();
        // An event takes time. A held packet keeps a handshake in its state until the event is over.
        let may_hold = matches!(event, DeviceRemoval | GidChange | InterfaceDown | MtuChange);
        let (trigger, step) = if may_hold && self.rng.random_ratio(1, 3) {
            let FrameMatch { text, step, .. } = self.pick_match(&["cm"])?;
            (text + " hold=true", step)
        } else {
            self.pick_trigger()?
        };
        let raise = Raise {
            event,
            trigger: Some(trigger),
            keys,
            // A GID cannot move back while a connection still holds its old index.
            length: (event.can_be_undone() && event != GidChange).then_some(length),
        };
        Some((FaultAction::Raise(raise), step, harm))
    }

    /// An action that happens once.
    fn triggered_action(&mut self, action: &str, keys: &str, harm: Harm) -> DrawnFault {
        let (trigger, step) = self.pick_trigger()?;
        super::rule(format!("{action} {trigger} {keys}"), step, harm)
    }

    /// A frame or the start of a step, as a rule spells it, and the step before which the rule is added.
    fn pick_trigger(&mut self) -> Option<(String, usize)> {
        let FrameMatch { text, step, .. } = match self.rng.random_range(0..5) {
            _ if self.aims_at_recovery => self.pick_match(&["cm"])?,
            0..2 => self.match_commonest()?,
            2 => self.pick_match(super::packets::ROCE)?,
            _ => return Some(self.pick_delay_trigger()),
        };
        Some((text, step))
    }

    pub(super) fn pick_delay_trigger(&mut self) -> (String, usize) {
        // Without a delay, the step that adds a `raise` would wait for the event.
        let (step, after) = self.pick_step_and_delay();
        let after = after.max(ms(u64::from(self.targets.place != TrialPlace::Simulator)));
        (format!("after={}", in_one_unit(after)), step)
    }
}
