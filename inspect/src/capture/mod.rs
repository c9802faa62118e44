//! Reads a capture, ours or anyone's: says what each connection did, and checks the protocol.
//!
//! A capture may have missed frames, begin in mid-connection or show one direction only. So a
//! violation is only ever something that was seen and that no missing frame could explain; what is
//! merely absent becomes a warning. Memory grows with the connections, up to a limit, and never
//! with the packets.

mod analysis;
mod connection;
mod connections;
mod draft;
mod editcap;
mod ending;
mod file;
mod handshake;
mod icrcs;
mod layers;
mod link;
mod losses;
mod marking;
mod merge;
mod packet;
mod reasons;
mod rebuild;
mod request_flow;
mod requester;
mod reset;
mod summary;
mod text;
mod versions;
mod violations;
mod warnings;

use std::io::Read;

pub use analysis::{Analysis, FrameOutcome};
pub use draft::draft;
pub use editcap::read_converted;
pub(crate) use file::is_capture;
pub use file::{CaptureError, CapturedFrame, read_frames};
pub use reasons::{OtherProtocol, Unchecked};
pub use summary::{
    CmMessageSummary, ConnectionEnd, ConnectionSummary, Marking, Operations, Oversized,
    PacketClass, ProtocolCheck, Summary, TrafficSummary, Violation,
};
pub use text::counted;

/// Reads a pcap or pcapng stream to its end, or to where it is cut.
pub fn analyse(input: impl Read) -> Result<Summary, CaptureError> {
    let mut analysis = Analysis::of_sniffer();
    let warnings = read_frames(input, |record| analysis.see(record))?;
    Ok(analysis.finish(warnings))
}
