//! Drives the fault engine as a device or a proxy does, in virtual time.

use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_fault::{
    Abilities, Ability, Effect, FaultConfig, Faults, FrameVerdict, Injected, PortId, Ports,
};

use crate::frames::{Frame, PAIR, Pair};

pub(crate) struct Bench {
    pub(crate) faults: Faults,
    pub(crate) now: Instant,
}

/// The settings of a port that can reboot, and can cut, stall and pause both of its links.
pub(crate) fn with_every_ability() -> FaultConfig {
    let each = |port| {
        [
            Ability::Carrier(port),
            Ability::Stall(port),
            Ability::Pause(port),
        ]
    };
    let all = [each(PortId::A), each(PortId::B)].concat().into_iter();
    FaultConfig {
        abilities: all.fold(
            Abilities::default()
                .with_ports(Ports::of_hosts([1, 1]))
                .allow(Ability::Reboot),
            Abilities::allow,
        ),
        ..FaultConfig::default()
    }
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl Bench {
    pub(crate) fn with(config: FaultConfig, rules: &[&str]) -> Self {
        let mut bench = Self {
            faults: Faults::new(config),
            now: Instant::ZERO,
        };
        rules.iter().for_each(|rule| bench.add(rule));
        bench
    }

    pub(crate) fn new(rules: &[&str]) -> Self {
        Self::with(with_every_ability(), rules)
    }

    /// Connects [`PAIR`], and then adds the rules.
    pub(crate) fn connected(rules: &[&str]) -> Self {
        let mut bench = Self::new(&[]);
        bench.connect(PAIR);
        rules.iter().for_each(|rule| bench.add(rule));
        bench
    }

    pub(crate) fn add(&mut self, rule: &str) {
        self.faults.add(self.now, rule.parse().unwrap()).unwrap();
    }

    pub(crate) fn connect(&mut self, pair: Pair) {
        for frame in [pair.req(), pair.rep(), pair.rtu()] {
            assert!(self.passes(frame));
        }
    }

    pub(crate) fn verdict(&mut self, frame: &mut Frame) -> FrameVerdict {
        self.faults.handle_frame(self.now, frame.0, &mut frame.1)
    }

    /// Sends a frame, and returns the frames that arrive at either end.
    pub(crate) fn send(&mut self, mut frame: Frame) -> Vec<Frame> {
        let delivered = (!self.verdict(&mut frame).is_taken()).then_some(frame);
        delivered.into_iter().chain(self.injected()).collect()
    }

    /// Whether the frame arrives as it is, and nothing else does.
    pub(crate) fn passes(&mut self, frame: Frame) -> bool {
        self.send(frame.clone()) == [frame]
    }

    /// Sends these packets of [`PAIR`], and returns the numbers of those that do not pass.
    pub(crate) fn stopped(&mut self, numbers: impl IntoIterator<Item = u32>) -> Vec<u32> {
        (numbers.into_iter().filter(|&n| !self.passes(PAIR.send(n)))).collect()
    }

    pub(crate) fn injected(&mut self) -> Vec<Frame> {
        let injected = std::iter::from_fn(|| self.faults.poll_injected());
        injected
            .map(|Injected { hop, frame, .. }| Frame(hop.direction, frame))
            .collect()
    }

    pub(crate) fn effects(&mut self) -> Vec<Effect> {
        std::iter::from_fn(|| self.faults.poll_effect()).collect()
    }

    /// Lets time pass, and collects what `take` finds at each deadline, with the time.
    pub(crate) fn watch<T>(
        &mut self,
        time: Duration,
        take: fn(&mut Self) -> Vec<T>,
    ) -> Vec<(Duration, T)> {
        let (end, mut found) = (self.now + time, Vec::new());
        loop {
            let now = self.now.since_start();
            found.extend(take(self).into_iter().map(|it| (now, it)));
            match self
                .faults
                .next_deadline()
                .filter(|&deadline| deadline <= end)
            {
                Some(deadline) => self.now = self.now.max(deadline),
                None if self.now < end => self.now = end,
                None => return found,
            }
            self.faults.handle_timeout(self.now);
        }
    }

    pub(crate) fn wait(&mut self, time: Duration) -> Vec<(Duration, Frame)> {
        self.watch(time, Self::injected)
    }

    /// The matches and hits of each rule.
    pub(crate) fn counts(&self) -> Vec<(u64, u64)> {
        self.faults
            .rules()
            .map(|rule| (rule.matches, rule.hits))
            .collect()
    }
}
