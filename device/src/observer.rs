//! Lets a node's driver see every frame, without the device doing any I/O.

use rockfall_clock::Instant;
use rockfall_fault::{Faults, Hop, Injected, Touch};

/// A frame, and what the rules did with it.
#[derive(Clone, Copy, Debug)]
pub struct ObservedFrame<'a> {
    /// When the rules were applied to the frame.
    pub time: Instant,
    /// The frame's sender and receiver.
    pub hop: Hop,
    /// The frame's bytes.
    pub frame: &'a [u8],
    /// The rule that touched the frame, if one did, and what it did.
    pub rule: Option<(&'a str, Touch)>,
}

/// Receives every frame, in order. A capture and a scenario's checks are observers.
///
/// It is passed as `dyn`, so that the loops over frames are compiled once, and in this crate.
pub trait Observer {
    /// Receives one frame, even if a rule then keeps it from its receiver.
    fn see(&mut self, observed: &ObservedFrame<'_>);
}

/// Takes a frame through the rules, and shows it to the observer. Returns whether to deliver it.
#[inline]
pub(crate) fn apply_rules(
    faults: &mut Faults,
    time: Instant,
    hop: Hop,
    frame: &mut [u8],
    observer: &mut dyn Observer,
) -> bool {
    let verdict = faults.handle_frame(time, hop, frame);
    observer.see(&ObservedFrame {
        time,
        hop,
        frame,
        rule: verdict.rule(),
    });
    !verdict.is_taken()
}

/// Takes the next frame that a rule wrote or released, and shows it to the observer.
#[inline]
pub(crate) fn poll_injected(
    faults: &mut Faults,
    time: Instant,
    observer: &mut dyn Observer,
) -> Option<Injected> {
    let injected = faults.poll_injected()?;
    observer.see(&ObservedFrame {
        time,
        hop: injected.hop,
        frame: &injected.frame,
        rule: Some((&injected.rule, Touch::Injected)),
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
