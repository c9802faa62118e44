//! Lets a node's driver see every frame, without the device doing any I/O.

use rockfall_clock::Instant;
use rockfall_fault::{Faults, FrameVerdict, Hop, Injected, RuleName, Touch};

/// What the fault layer did with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameFate<'a> {
    /// No rule touched it.
    Passed,
    /// The rule changed the frame. The observer sees the changed frame.
    Altered(&'a RuleName),
    /// The rule dropped, held or answered it.
    Taken(&'a RuleName),
    /// The rule wrote the frame, or released it after holding it.
    Injected(&'a RuleName),
}

impl<'a> From<&'a FrameVerdict> for FrameFate<'a> {
    fn from(verdict: &'a FrameVerdict) -> Self {
        match verdict {
            FrameVerdict::Pass => Self::Passed,
            FrameVerdict::Altered(rule) => Self::Altered(rule),
            FrameVerdict::Taken(rule) => Self::Taken(rule),
        }
    }
}

impl<'a> FrameFate<'a> {
    /// What was done, for a capture to record.
    pub fn touch(self) -> Option<Touch> {
        match self {
            Self::Passed => None,
            Self::Altered(_) => Some(Touch::Altered),
            Self::Taken(_) => Some(Touch::Taken),
            Self::Injected(_) => Some(Touch::Injected),
        }
    }

    /// The rule that touched the frame.
    pub fn rule(self) -> Option<&'a RuleName> {
        match self {
            Self::Passed => None,
            Self::Altered(rule) | Self::Taken(rule) | Self::Injected(rule) => Some(rule),
        }
    }
}

/// A frame, and what the rules did with it.
#[derive(Clone, Copy, Debug)]
pub struct ObservedFrame<'a> {
    /// When the rules were applied to the frame.
    pub time: Instant,
    /// The frame's sender and receiver.
    pub hop: Hop,
    /// The frame's bytes.
    pub frame: &'a [u8],
    /// What the rules did with the frame.
    pub fate: FrameFate<'a>,
}

/// Receives every frame, in order. A capture and a scenario's checks are observers.
pub trait Observer {
    /// Receives one frame.
    fn see(&mut self, observed: &ObservedFrame<'_>);
}

/// Takes a frame through the rules, and shows it to the observer. Returns whether to deliver it.
#[inline]
pub(crate) fn apply_rules(
    faults: &mut Faults,
    time: Instant,
    hop: Hop,
    frame: &mut [u8],
    observer: &mut impl Observer,
) -> bool {
    let verdict = faults.handle_frame(time, hop, frame);
    let fate = FrameFate::from(&verdict);
    observer.see(&ObservedFrame {
        time,
        hop,
        frame,
        fate,
    });
    !verdict.is_taken()
}

/// Takes the next frame that a rule wrote or released, and shows it to the observer.
#[inline]
pub(crate) fn poll_injected(
    faults: &mut Faults,
    time: Instant,
    observer: &mut impl Observer,
) -> Option<Injected> {
    let injected = faults.poll_injected()?;
    observer.see(&ObservedFrame {
        time,
        hop: injected.hop,
        frame: &injected.frame,
        fate: FrameFate::Injected(&injected.rule),
    });
    Some(injected)
}

/// An observer that ignores every frame.
impl Observer for () {
    fn see(&mut self, _: &ObservedFrame<'_>) {}
}

impl<W: Observer> Observer for Option<W> {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        if let Some(observer) = self {
            observer.see(observed);
        }
    }
}

impl<W: Observer + ?Sized> Observer for Box<W> {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        (**self).see(observed);
    }
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        self.0.see(observed);
        self.1.see(observed);
    }
}

impl<W: Observer + ?Sized> Observer for &mut W {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        (**self).see(observed);
    }
}
