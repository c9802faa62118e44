//! Why a frame was not checked. Each frame of a capture is checked, or has one of these reasons.

use rockfall_wire::keywords;
use serde::Serialize;

keywords! {
    /// Why a RoCE packet was not followed in a connection.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Unchecked {
        /// Only RoCEv2 is checked.
        Rocev1 = "RoCEv1",
        /// The frame ends within the headers, or within the fields of a CM message.
        CutInHeaders = "cut within the headers",
        /// GRO or GSO made one frame of several packets.
        MergedByOffload = "merged by offload",
        /// The opcode or the transport version is not that of RC, UC, UD or a CNP.
        UnknownOpcode = "with an unknown opcode",
        /// The lengths or the padding disagree, or the packet has IP options.
        Malformed = "malformed",
        /// Another frame holds the same packet, and that one was checked.
        CapturedTwice = "captured twice",
    }
}

keywords! {
    /// The protocol of a frame that is not RoCE, after any tags and tunnels are removed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum OtherProtocol {
        /// ARP.
        Arp = "ARP",
        /// ICMP or ICMPv6, which includes NDP.
        Icmp = "ICMP",
        /// TCP.
        Tcp = "TCP",
        /// UDP to another port.
        Udp = "UDP to other ports",
        /// Ethernet flow control, for the link or for a priority.
        Pause = "PFC or pause",
        /// LLDP, which includes DCBX.
        Lldp = "LLDP",
        /// An IP fragment other than the first.
        Fragment = "later IP fragments",
        /// Another IP protocol.
        OtherIp = "of other IP protocols",
        /// Another EtherType.
        OtherEthernet = "of other EtherTypes",
        /// The frame is cut or damaged before the field that names its protocol.
        Unreadable = "unreadable",
        /// The frame's interface has a link type that is not read.
        UnknownLinkType = "of an unknown link type",
    }
}

impl OtherProtocol {
    /// Whether such a frame may have been RoCE after all.
    pub(super) fn may_hide_roce(self) -> bool {
        matches!(self, Self::Unreadable | Self::UnknownLinkType)
    }
}
