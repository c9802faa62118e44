//! Drives the fault engine as a device or a proxy does, in virtual time.

use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_fault::{
    Abilities, Ability, Effect, FaultConfig, FaultError, Faults, FrameVerdict, Injected,
    LinkCommand, PortId, Ports, RuleName, Side,
};

use crate::frames::{CONN, DirectedFrame, TestConnection};

pub(crate) struct EngineBench {
    pub(crate) faults: Faults,
    pub(crate) now: Instant,
}

/// The settings of an owner that can reboot, and can cut, stall and pause both of its links.
fn with_every_ability() -> FaultConfig {
    let of_port = |port| {
        [
            Ability::Carrier(port),
            Ability::Stall(port),
            Ability::Pause(port),
        ]
    };
    let all = [of_port(PortId::A), of_port(PortId::B)]
        .concat()
        .into_iter();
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

impl EngineBench {
    /// Adds the rules to an engine whose settings `change` has adjusted.
    pub(crate) fn with(change: impl FnOnce(&mut FaultConfig), rules: &[&str]) -> Self {
        let mut config = with_every_ability();
        change(&mut config);
        let mut bench = Self {
            faults: Faults::new(config),
            now: Instant::ZERO,
        };
        rules.iter().for_each(|rule| bench.add(rule));
        bench
    }

    pub(crate) fn new(rules: &[&str]) -> Self {
        Self::with(|_| (), rules)
    }

    /// Connects [`CONN`], and then adds the rules.
    pub(crate) fn connected(rules: &[&str]) -> Self {
        let mut bench = Self::new(&[]);
        bench.connect(CONN);
        rules.iter().for_each(|rule| bench.add(rule));
        bench
    }

    pub(crate) fn add(&mut self, rule: &str) {
        self.try_add(rule).unwrap();
    }

    pub(crate) fn try_add(&mut self, rule: &str) -> Result<RuleName, FaultError> {
        self.faults.add(self.now, rule.parse().unwrap())
    }

    /// Gives a command to the link of side a.
    pub(crate) fn link(
        &mut self,
        command: LinkCommand,
        length: Option<Duration>,
    ) -> Result<(), FaultError> {
        self.faults.link(self.now, command, (Side::A, None), length)
    }

    pub(crate) fn connect(&mut self, pair: TestConnection) {
        for frame in [pair.req(), pair.rep(), pair.rtu()] {
            assert!(self.passes(frame));
        }
    }

    pub(crate) fn verdict(&mut self, frame: &mut DirectedFrame) -> FrameVerdict {
        self.faults.handle_frame(self.now, frame.0, &mut frame.1)
    }

    /// Sends a frame, and returns the frames that arrive at either end.
    pub(crate) fn send(&mut self, mut frame: DirectedFrame) -> Vec<DirectedFrame> {
        let delivered = (!self.verdict(&mut frame).is_taken()).then_some(frame);
        delivered.into_iter().chain(self.take_injected()).collect()
    }

    /// Whether the frame arrives as it is, and nothing else does.
    pub(crate) fn passes(&mut self, frame: DirectedFrame) -> bool {
        self.send(frame.clone()) == [frame]
    }

    /// Sends the SENDs of [`CONN`] that have these packet numbers. Returns the numbers of those
    /// that were dropped, held or changed, or that caused another frame.
    pub(crate) fn touched_among(&mut self, numbers: impl IntoIterator<Item = u32>) -> Vec<u32> {
        (numbers.into_iter().filter(|&n| !self.passes(CONN.send(n)))).collect()
    }

    pub(crate) fn take_injected(&mut self) -> Vec<DirectedFrame> {
        let injected = std::iter::from_fn(|| self.faults.poll_injected());
        injected
            .map(|Injected { hop, frame, .. }| DirectedFrame(hop.direction, frame))
            .collect()
    }

    pub(crate) fn take_effects(&mut self) -> Vec<Effect> {
        std::iter::from_fn(|| self.faults.poll_effect()).collect()
    }

    /// Advances by `time`. Collects what `take` finds at each deadline, with the time of the run.
    pub(crate) fn collect_for<T>(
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

    /// Lets time pass, and returns the frames that rules injected, each with its time.
    pub(crate) fn wait(&mut self, time: Duration) -> Vec<(Duration, DirectedFrame)> {
        self.collect_for(time, Self::take_injected)
    }

    /// Lets time pass, and checks the effects, each with its time in milliseconds.
    #[track_caller]
    pub(crate) fn expect_effects(&mut self, time: Duration, expected: &[(u64, Effect)]) {
        let expected = Vec::from_iter(expected.iter().map(|&(at, effect)| (ms(at), effect)));
        assert_eq!(self.collect_for(time, Self::take_effects), expected);
    }

    pub(crate) fn matches_and_hits(&self) -> Vec<(u64, u64)> {
        self.faults
            .rules()
            .map(|rule| (rule.matches, rule.hits))
            .collect()
    }
}
