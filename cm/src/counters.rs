//! What QP 1 counts, and the names under which it reports that.

use rockfall_wire::mad::cm::Kind;

macro_rules! counters {
    ($($name:ident),+ $(,)?) => {
        /// `docs/device.md` says what each one counts.
        #[derive(Debug, Default)]
        pub(crate) struct GsiCounters {
            $(pub(crate) $name: u64,)+
            by_kind: [[u64; 2]; Kind::ALL.len()],
        }

        impl GsiCounters {
            fn totals(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($name), self.$name)),+].into_iter()
            }
        }
    };
}

counters! {
    mad_sent,
    mad_received,
    mad_retries,
    mad_timeouts,
    mad_drop_malformed,
    mad_drop_bad_key,
    mad_drop_no_agent,
    mad_drop_unmatched,
    mad_drop_limit,
    mad_drop_queue_full,
    rmpp_refused_limit,
    rmpp_timeouts,
    rmpp_violations,
    cm_retries,
    cm_timeouts,
    cm_duplicates,
    cm_unexpected,
    cm_refused_no_listener,
    cm_refused_invalid,
    cm_refused_stale,
    cm_refused_limit,
}

macro_rules! sent_and_received {
    ($($kind:literal),+) => {
        [$([concat!("cm_", $kind, "_sent"), concat!("cm_", $kind, "_received")]),+]
    };
}

const SENT_COLUMN: usize = 0;
const RECEIVED_COLUMN: usize = 1;

/// The counters' names, sent and received, in the order of [`Kind::ALL`].
const NAMES_BY_KIND: [[&str; 2]; Kind::ALL.len()] = sent_and_received!(
    "req", "mra", "rej", "rep", "rtu", "dreq", "drep", "sidr_req", "sidr_rep", "lap", "apr"
);

impl GsiCounters {
    pub(crate) fn count_sent(&mut self, kind: Option<Kind>) {
        self.mad_sent += 1;
        self.count(kind, SENT_COLUMN);
    }

    pub(crate) fn count_received(&mut self, kind: Option<Kind>) {
        self.mad_received += 1;
        self.count(kind, RECEIVED_COLUMN);
    }

    fn count(&mut self, kind: Option<Kind>, column: usize) {
        if let Some(kind) = kind {
            self.by_kind[kind as usize - Kind::Req as usize][column] += 1;
        }
    }

    pub(crate) fn named(&self) -> Vec<(&'static str, u64)> {
        let names = NAMES_BY_KIND.into_iter().flatten();
        self.totals()
            .chain(names.zip(self.by_kind.into_iter().flatten()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_counted_under_its_own_name() {
        for kind in Kind::ALL {
            let mut counters = GsiCounters::default();
            counters.count_received(Some(kind));
            let mut named = counters.named();
            named.retain(|&(_, count)| count != 0);
            let name = format!("cm_{}_received", kind.name().replace('-', "_"));
            assert_eq!(named, [("mad_received", 1), (name.as_str(), 1)]);
        }
    }
}
