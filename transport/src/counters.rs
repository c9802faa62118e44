//! rxe's counters under rxe's names, and every dropped packet by its reason.

/// Why a well-formed packet was discarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DropReason {
    /// No QP has that number.
    UnknownQp,
    /// The opcode belongs to another service type than the QP's.
    WrongService,
    /// The QP's state does not accept this kind of packet.
    WrongState,
    /// The addresses are not those of the QP's connection.
    WrongAddress,
    /// The partition key is not the default one.
    BadPkey,
    /// The Q_Key is not the QP's.
    BadQkey,
    /// No QP is attached to the multicast group.
    NoGroup,
    /// An earlier packet is missing.
    OutOfSequence,
    /// A response to a request that is finished, or was never sent.
    UnexpectedResponse,
    /// A repeated READ or atomic that is no longer remembered, or differs from the original.
    StaleDuplicate,
    /// A UC or UD message found no receive posted.
    NoReceive,
    /// A UC or UD packet is too long or too short, or a datagram exceeds its receive buffer or,
    /// on its way out, the port's MTU.
    BadLength,
    /// A UC WRITE is not allowed by its key, its range or the QP.
    AccessDenied,
    /// Too many replies are waiting for the link, more than any read depth allows.
    Backlog,
}

impl DropReason {
    const NAMES: [&str; Self::Backlog as usize + 1] = [
        "drop_unknown_qp",
        "drop_wrong_service",
        "drop_wrong_qp_state",
        "drop_wrong_peer",
        "drop_bad_pkey",
        "drop_bad_qkey",
        "drop_no_multicast_group",
        "drop_out_of_sequence",
        "drop_unexpected_response",
        "drop_stale_duplicate",
        "drop_no_receive",
        "drop_bad_length",
        "drop_access_denied",
        "drop_reply_backlog",
    ];
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Totals since the transport was made. QP 1's traffic is not among them.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
            drops: [u64; DropReason::NAMES.len()],
        }

        impl Counters {
            /// Every counter with its name, the drops last.
            pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                let drops = DropReason::NAMES.into_iter().zip(self.drops);
                [$((stringify!($name), self.$name)),*].into_iter().chain(drops)
            }
        }
    };
}

counters! {
    /// Packets sent.
    sent_pkts,
    /// Packets that reached a QP.
    rcvd_pkts,
    /// Request packets that had been executed already.
    duplicate_request,
    /// Gaps in the PSNs of a peer's requests, each answered with one NAK.
    out_of_seq_request,
    /// RNR NAKs received.
    rcvd_rnr_err,
    /// RNR NAKs sent.
    send_rnr_err,
    /// Sequence NAKs received.
    rcvd_seq_err,
    /// Response packets that reached a QP.
    ack_deferred,
    /// Work requests that ran out of retries.
    retry_exceeded_err,
    /// Work requests that ran out of RNR retries.
    retry_rnr_exceeded_err,
    /// Retransmissions begun for a timeout or a gap.
    completer_retry_err,
    /// SENDs completed without error.
    rdma_sends,
    /// Receives completed without error.
    rdma_recvs,
    /// Packets that arrived marked Congestion Experienced. The name is mlx5's, as are the next two.
    np_ecn_marked_roce_packets,
    /// CNPs sent.
    np_cnp_sent,
    /// CNPs received.
    rp_cnp_handled,
}

impl Counters {
    /// How many packets were dropped for `reason`.
    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.drops[reason as usize]
    }

    pub(crate) fn count_drop(&mut self, reason: DropReason) {
        self.drops[reason as usize] += 1;
    }
}
