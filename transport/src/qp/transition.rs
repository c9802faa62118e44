//! The transitions of the QP state machine, and the attributes that each requires and allows.

use rockfall_wire::Mtu;

use crate::error::{Result, check_range, require};
use crate::{MAX_RD_ATOMIC, QpAttr, QpState, QpType, VerbsError};

/// Lists the optional fields of [`QpAttr`], each with its bit in `Fields`.
macro_rules! attributes {
    ($($field:ident: $flag:ident = $bit:literal,)*) => {
        bitflags::bitflags! {
            /// A set of the fields of [`QpAttr`].
            #[derive(Clone, Copy)]
            struct Fields: u16 { $(const $flag = 1 << $bit;)* }
        }

        impl QpAttr {
            /// Copies every attribute that `change` sets. `state` becomes `None`.
            pub(super) fn update(&mut self, change: &Self) {
                *self = Self { state: None, $($field: change.$field.or(self.$field),)* };
            }

            /// Each field's bit, its name, and whether it is set.
            fn fields(&self) -> impl IntoIterator<Item = (Fields, &'static str, bool)> {
                [$((Fields::$flag, stringify!($field), self.$field.is_some())),*]
            }
        }
    };
}

attributes! {
    access: ACCESS = 0,
    qkey: QKEY = 1,
    path: PATH = 2,
    path_mtu: PATH_MTU = 3,
    dest_qpn: DEST_QPN = 4,
    rq_psn: RQ_PSN = 5,
    max_dest_rd_atomic: MAX_DEST_RD_ATOMIC = 6,
    min_rnr_timer: MIN_RNR_TIMER = 7,
    sq_psn: SQ_PSN = 8,
    timeout: TIMEOUT = 9,
    retry_cnt: RETRY_CNT = 10,
    rnr_retry: RNR_RETRY = 11,
    max_rd_atomic: MAX_RD_ATOMIC = 12,
}

impl Fields {
    /// The fields that apply to a QP of this type.
    fn for_type(qp_type: QpType) -> Self {
        let peer = Self::PATH | Self::PATH_MTU | Self::DEST_QPN | Self::RQ_PSN;
        match qp_type {
            QpType::Rc => !Self::QKEY,
            QpType::Uc => peer | Self::ACCESS | Self::SQ_PSN,
            QpType::Ud => Self::QKEY | Self::SQ_PSN,
        }
    }

    /// The required and the optional fields of a transition. `None` if it is not allowed.
    fn for_transition(from: QpState, to: QpState) -> Option<(Self, Self)> {
        use QpState::*;
        let none = Self::empty();
        let rights = Self::ACCESS | Self::QKEY;
        let peer = Self::PATH | Self::PATH_MTU | Self::DEST_QPN | Self::RQ_PSN;
        let receiving = Self::MAX_DEST_RD_ATOMIC | Self::MIN_RNR_TIMER;
        let sending = Self::TIMEOUT | Self::RETRY_CNT | Self::RNR_RETRY | Self::MAX_RD_ATOMIC;
        Some(match (from, to) {
            (Reset, Error) => return None,
            (_, Reset | Error) | (Rts, Sqd) => (none, none),
            (Reset, Init) => (rights, none),
            (Init, Init) | (Sqe, Rts) => (none, rights),
            (Init, Rtr) => (peer | receiving, rights),
            (Rtr, Rts) => (Self::SQ_PSN | sending, rights | Self::MIN_RNR_TIMER),
            (Rts | Sqd, Rts) => (none, rights | Self::MIN_RNR_TIMER),
            (Sqd, Sqd) => (none, rights | Self::PATH | receiving | sending),
            _ => return None,
        })
    }
}

impl QpAttr {
    /// The state that this change leads to, if it is allowed.
    pub(crate) fn check(&self, qp_type: QpType, from: QpState, port_mtu: Mtu) -> Result<QpState> {
        let to = self.state.unwrap_or(from);
        let (needed, optional) =
            Fields::for_transition(from, to).ok_or(VerbsError::Transition { from, to })?;
        let relevant = Fields::for_type(qp_type);
        for (field, name, is_set) in self.fields() {
            if is_set && !((needed | optional) & relevant).contains(field) {
                return Err(VerbsError::UnexpectedAttribute { name, to });
            }
            if !is_set && (needed & relevant).contains(field) {
                return Err(VerbsError::MissingAttribute { name, to });
            }
        }
        self.check_values(port_mtu).map(|()| to)
    }

    fn check_values(&self, port_mtu: Mtu) -> Result<()> {
        for (name, value, max) in [
            ("retry_cnt", self.retry_cnt, 7),
            ("rnr_retry", self.rnr_retry, 7),
            ("max_rd_atomic", self.max_rd_atomic, MAX_RD_ATOMIC),
            ("max_dest_rd_atomic", self.max_dest_rd_atomic, MAX_RD_ATOMIC),
        ] {
            check_range(name, value.unwrap_or(0), 0, max)?;
        }
        if let Some(mtu) = self.path_mtu {
            check_range("path_mtu", mtu.bytes() as u64, 256, port_mtu.bytes() as u64)?;
        }
        self.path.as_ref().map_or(Ok(()), |path| {
            super::post::check_path(path)?;
            require(
                !path.remote.is_multicast(),
                "a connection cannot lead to a multicast group: use a UD queue pair",
            )
        })
    }
}
