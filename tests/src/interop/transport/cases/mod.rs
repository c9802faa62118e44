//! The list of cases, each with the condition under which it fits the peer.

mod datagrams;
mod errors;
mod memory;
mod queues;
mod recovery;
mod transfers;

use rockfall_device::Profile;

use crate::interop::transport::roles::Roles;

pub(crate) struct Case {
    pub(crate) name: &'static str,
    /// Whether the case can run with this kernel, these roles and this profile of rockfall's.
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
        transfers::data_arrives_at_sizes_around_the_mtu,
        transfers::immediate_data_arrives_with_sends_and_writes,
        transfers::uc_carries_sends_and_writes,
        transfers::data_arrives_across_the_psn_wrap,
        transfers::data_is_gathered_and_scattered_in_list_order,
        transfers::an_unsignalled_inline_send_is_copied_as_it_is_posted,
        transfers::a_fenced_write_waits_for_an_earlier_read,
        transfers::reads_beyond_the_read_depth_complete_in_order,
        transfers::two_megabytes_are_written_and_read,
        queues::an_srq_supplies_receives_in_order_and_reports_its_limit,
        queues::only_a_solicited_send_notifies_a_cq_armed_for_one,
        queues::a_resized_cq_keeps_its_completions,
        queues::the_error_state_flushes_receives_and_unsignalled_sends,
        errors::a_bad_rkey_is_an_access_error,
        errors::an_address_outside_the_region_is_an_access_error,
        errors::a_region_without_the_right_gives_an_access_error,
        errors::a_bad_lkey_in_a_read_is_a_protection_error,
        recovery::a_read_survives_losing_its_first_middle_or_last_response,
        recovery::uc_drops_an_incomplete_message_and_delivers_the_next,
        recovery::sends_writes_and_reads_survive_random_loss,
    ],
    |it| it.testbed.path_mtu == 4096 => [
        transfers::data_arrives_with_each_non_default_mtu,
        datagrams::ud_delivers_data_and_addresses_up_to_the_mtu,
    ],
    |it| it.has_counters(it.requester) => [
        errors::a_lost_write_fails_when_its_retries_run_out,
        recovery::a_send_is_retried_until_a_receive_is_posted,
    ],
    |it| it.has_counters(it.responder) => [
        errors::a_send_fails_when_its_rnr_retries_run_out,
        recovery::a_lost_request_is_noticed_and_sent_again,
        recovery::a_lost_ack_causes_a_duplicate_that_is_not_delivered,
    ],
    // 5.10 panics as it sends an ATOMIC ACK to another machine.
    |it| it.kernel > (5, 10) || it.peer_is_requester() => [
        memory::atomics_return_the_old_value_and_swap_only_on_a_match,
        recovery::repeated_atomics_are_executed_once,
    ],
    |it| it.kernel >= (6, 1) => [
        memory::a_type_1_window_grants_only_its_own_rights,
        memory::a_local_invalidate_revokes_a_window,
        memory::a_send_with_invalidate_delivers_and_revokes_a_window,
    ],
    |it| it.kernel >= (6, 12) => [
        queues::a_failed_qp_reports_its_last_wqe_and_flushes_no_srq_receive,
    ],
    // The rest expect rxe's own statuses or features, or could disturb a machine or its network.
    |it| it.is_guest() => [
        datagrams::a_wrong_qkey_or_a_length_above_the_mtu_is_dropped,
        datagrams::multicast_reaches_every_attached_qp,
        queues::a_cq_overrun_raises_an_event_and_keeps_earlier_completions,
        queues::a_qp_in_sqd_responds_but_sends_nothing_until_rts,
        errors::a_qp_without_the_right_finds_the_request_invalid,
        errors::a_send_too_long_for_the_receive_fails_at_both_ends,
        errors::a_bad_lkey_in_a_send_fails_locally,
    ],
    |it| it.is_guest() && it.kernel >= (6, 1) => [
        memory::a_zero_based_window_starts_at_address_0,
        errors::invalidating_a_bad_key_fails_only_the_receive,
    ],
    |it| it.is_guest() && it.kernel >= (6, 12) => [
        transfers::over_eight_megabytes_are_written_and_read,
        memory::an_atomic_write_changes_exactly_eight_bytes,
        datagrams::one_too_long_for_the_receive_is_dropped_and_leaves_it_posted,
    ],
    // rxe accepts a FLUSH only if its ICRC is computed in rxe's own way.
    |it| it.is_guest()
        && it.kernel >= (6, 12)
        && (it.peer_is_requester() || it.testbed.profile == Profile::Rxe) => [
        memory::a_flush_succeeds_only_with_the_right_for_its_placement,
    ],
};
