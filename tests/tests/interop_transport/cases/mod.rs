//! The list of cases, each with the condition under which rxe supports it.

mod datagrams;
mod errors;
mod memory;
mod queues;
mod recovery;
mod transfers;

use rockfall_device::Profile;

use crate::roles::Roles;

pub(crate) struct Case {
    pub(crate) name: &'static str,
    /// Whether the case can run on the given kernel and in the given roles.
    pub(crate) applies: fn(&Roles) -> bool,
    pub(crate) run: fn(&Roles),
}

macro_rules! cases {
    ($($applies:expr => [$($case:path,)*],)*) => {
        &[$($(Case { name: stringify!($case), applies: $applies, run: $case },)*)*]
    };
}

pub(crate) const ALL: &[Case] = cases! {
    |_| true => [
        transfers::every_size,
        transfers::every_mtu,
        transfers::immediate_data,
        transfers::uc,
        transfers::psn_wrap,
        transfers::scatter_and_gather,
        transfers::inline_and_unsignalled,
        transfers::fence,
        transfers::read_depth,
        transfers::two_megabytes,
        datagrams::ud,
        datagrams::wrong_qkey_or_above_the_mtu,
        datagrams::multicast,
        queues::srq_and_its_limit,
        queues::solicited_event,
        queues::cq_resize,
        queues::cq_overrun,
        queues::send_queue_drain,
        queues::flush_on_error,
        errors::bad_rkey,
        errors::out_of_bounds,
        errors::region_without_the_right,
        errors::qp_without_the_right,
        errors::short_receive,
        errors::bad_lkey_in_a_read,
        errors::bad_lkey_in_a_send,
        errors::retries_run_out,
        errors::rnr_retries_run_out,
        recovery::lost_request,
        recovery::lost_ack,
        recovery::lost_read_response,
        recovery::receiver_not_ready,
        recovery::uc_loses_one_message,
        recovery::random_loss,
    ],
    // 5.10 panics as it sends an ATOMIC ACK to another machine.
    |it| it.kernel > (5, 10) || it.rxe_is_requester() => [
        memory::atomics,
        recovery::repeated_atomics,
    ],
    |it| it.kernel >= (6, 1) => [
        memory::type_1_window,
        memory::zero_based_window,
        memory::local_invalidate,
        memory::send_with_invalidate,
        errors::invalidating_a_bad_key,
    ],
    |it| it.kernel >= (6, 12) => [
        transfers::beyond_eight_megabytes,
        memory::atomic_write,
        datagrams::short_receive,
        queues::last_wqe_reached,
    ],
    // rxe accepts a FLUSH only if its ICRC is computed in rxe's own way.
    |it| it.kernel >= (6, 12) && (it.rxe_is_requester() || it.profile == Profile::Rxe) => [
        memory::flush,
    ],
};
