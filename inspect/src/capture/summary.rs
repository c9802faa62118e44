//! What a capture was found to hold. Times are seconds since its first frame.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rockfall_wire::keywords;
use serde::{Deserialize, Serialize};

use super::{OtherProtocol, Unchecked};

/// The counts, connections, violations and warnings of one capture.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    /// Frames of any kind.
    pub frames: u64,
    /// The frames that are RoCEv1 or RoCEv2.
    pub roce_packets: u64,
    /// The RoCE packets that were followed in a connection, and checked.
    pub checked_packets: u64,
    /// The other RoCE packets, by reason.
    pub unchecked: BTreeMap<Unchecked, u64>,
    /// The frames that are not RoCE, by what they are.
    pub other_frames: BTreeMap<OtherProtocol, u64>,
    /// The RoCEv2 packets that are whole and have a wrong ICRC.
    pub bad_icrc: u64,
    /// The seconds from the first frame to the last.
    pub seconds: f64,
    /// In the order in which they began.
    pub connections: Vec<ConnectionSummary>,
    /// The connections that were checked, but are not listed.
    pub connections_omitted: u64,
    /// The violations in frame order: at most 1,000, and a few for each check of a connection.
    pub violations: Vec<Violation>,
    /// The violations that are not listed.
    pub violations_omitted: u64,
    /// Defects of the capture, and unusual traffic that is no violation.
    pub warnings: Vec<String>,
}

/// A QP pair with its CM messages, or one host's datagrams to one QP.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ConnectionSummary {
    /// `RC`, `UC`, `UD`, `MAD`, `SIDR`, `CNP`, or `CM` if only the CM's messages were seen.
    pub service: &'static str,
    /// The active end, or else the end that sent the first request, and then the other end.
    pub ends: [ConnectionEnd; 2],
    /// The rdma_cm port that was asked for.
    pub port: Option<u16>,
    /// Its first frame's number.
    pub first_frame: u64,
    /// The time of the first frame.
    pub start: f64,
    /// The time of the last frame.
    pub end: f64,
    /// Its CM messages, in the order in which each first came.
    pub handshake: Vec<CmMessageSummary>,
    /// The requests of each end that sent any, and what became of them.
    pub traffic: Vec<TrafficSummary>,
    /// Why it ended, or where it stopped.
    pub ending: String,
    /// Rules that would cause the same trouble, for a device that replaces the second end.
    pub rules: Vec<String>,
    /// How each end marked its packets: the first 32 markings, in order of appearance.
    pub markings: Vec<Marking>,
    /// For each end that sent any, its packets that were larger than the MTU.
    pub oversized: Vec<Oversized>,
}

/// One way in which an end marked one class of its packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Marking {
    /// The sender's index in [`ConnectionSummary::ends`].
    pub from: usize,
    /// The class of the packets.
    pub class: PacketClass,
    /// The DSCP.
    pub dscp: u8,
    /// The id in the innermost VLAN tag, if the capture shows one.
    pub vlan: Option<u16>,
    /// The priority in that tag.
    pub priority: Option<u8>,
}

keywords! {
    /// The packets that an end may mark differently.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum PacketClass {
        /// CM messages and other MADs.
        Mads = "MADs",
        /// Requests and datagrams.
        Requests = "requests",
        /// ACKs, NAKs and the answers to READs and atomics.
        Responses = "responses",
        /// Congestion notifications.
        Cnps = "CNPs",
    }
}

/// One end's packets whose payload is larger than the MTU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Oversized {
    /// The sender's index in [`ConnectionSummary::ends`].
    pub from: usize,
    /// The number of such packets.
    pub packets: u64,
    /// The largest payload, in bytes.
    pub largest: usize,
    /// The MTU of the REQ, or 4,096 if no REQ was seen.
    pub mtu: usize,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ConnectionEnd {
    /// Its address.
    pub ip: IpAddr,
    /// Its QP, if the capture tells.
    pub qpn: Option<u32>,
}

/// One kind of CM message from one end.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CmMessageSummary {
    /// Such as `REQ`.
    pub message: String,
    /// The index of the end that sent it.
    pub from: usize,
    /// How often the message was sent.
    pub count: u64,
    /// The time of the first copy.
    pub start: f64,
    /// The time of the last copy.
    pub end: f64,
    /// The message's main fields, in words.
    pub detail: String,
}

/// One end's requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TrafficSummary {
    /// The sender's index in [`ConnectionSummary::ends`].
    pub from: usize,
    /// The operations, by name. A retransmission is not counted.
    pub operations: BTreeMap<&'static str, Operations>,
    /// Its request packets, retransmissions included.
    pub packets: u64,
    /// The request packets that were repeated, or that came after a higher PSN.
    pub retransmissions: u64,
    /// Timeouts past the REQ's retry count, by a requester with adaptive retransmission.
    pub adaptive_retries: u64,
    /// Further request packets, which a rule copied, wrote or released.
    pub injected: u64,
    /// The other end's ACKs, NAKs and responses.
    pub responses: u64,
    /// The NAKs among them.
    pub naks: u64,
    /// The RNR NAKs among them.
    pub rnr_naks: u64,
    /// The time from each RNR NAK to the next try, summed.
    pub rnr_wait: f64,
    /// This end's packets that were marked Congestion Experienced.
    pub ecn_marks: u64,
    /// The CNPs that this end received.
    pub cnps: u64,
    /// How many times its PSNs skipped forward.
    pub gaps: u64,
    /// Packets that were acknowledged and are not in the capture.
    pub missed_by_capture: u64,
    /// The longest time that a request was outstanding with no progress.
    pub longest_wait: f64,
}

/// Operations of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Operations {
    /// How many were seen to their last packet.
    pub count: u64,
    /// Their bytes.
    pub bytes: u64,
}

/// A violation of the protocol.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    /// The check that it fails.
    pub check: ProtocolCheck,
    /// The frame that shows it.
    pub frame: u64,
    /// The time of that frame.
    pub time: f64,
    /// The source address of that frame.
    pub from: IpAddr,
    /// What is wrong.
    pub text: String,
    /// A rule of ours that had changed or written one of the connection's frames.
    pub rule: Option<String>,
}

keywords! {
    /// What is checked.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum ProtocolCheck {
        /// The ICRC is right.
        Icrc = "icrc",
        /// Each message runs First, Middle, Last.
        OpcodeOrder = "opcode-order",
        /// After a NAK, the requester goes back to the packet that it names.
        GoBackN = "go-back-n",
        /// After an RNR NAK, the requester waits as long as it asks.
        RnrDelay = "rnr-delay",
        /// Nothing is sent more often than the REQ and the REP allow.
        RetryLimit = "retry-limit",
        /// Each end sends only the CM messages that its role and state allow.
        CmOrder = "cm-order",
    }
}
