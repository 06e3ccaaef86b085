//! Which scenarios there are, and how they become tests. One that is in no list is dead code, which
//! the compiler reports.

/// What any broker can run.
macro_rules! portable_scenarios {
    ($then:ident $context:tt) => {
        $then! {
            $context
            connections {
                hello_world_is_published_confirmed_and_consumed,
                the_connection_shows_what_was_agreed,
                a_stream_of_the_callers_own_carries_a_connection,
                a_wrong_password_is_refused_with_403,
                a_refused_virtual_host_is_named,
                the_connection_goes_on_after_its_secret_is_updated,
                a_close_reaches_every_handle_and_listener,
                a_refusal_closes_its_channel_only_and_names_the_method,
                a_hard_error_ends_the_connection_with_its_reason,
                channel_numbers_are_reused_after_every_kind_of_close,
            }
            topology {
                direct_fanout_and_topic_exchanges_route_by_their_rules,
                a_headers_exchange_routes_by_the_bindings_arguments,
                bindings_route_until_they_are_undone,
                an_alternate_exchange_takes_the_unroutable,
                declare_purge_and_delete_count_messages,
                conflicting_requests_are_refused_with_their_codes,
                no_wait_requests_take_effect_or_close_the_channel,
                expired_rejected_and_overflowing_messages_are_dead_lettered,
                a_full_queue_nacks_only_what_it_refuses,
                a_priority_queue_gives_the_highest_first,
            }
            queue_types {
                a_quorum_queue_dead_letters_at_its_delivery_limit,
                a_message_tells_its_deaths_with_the_latest_first,
                a_dropped_quorum_consumer_requeues_what_it_never_gave_out,
            }
            publishing {
                confirmations_can_be_awaited_in_any_order,
                small_buffers_hold_a_publisher_back_and_lose_nothing,
                waiting_for_confirms_reports_dropped_failures_once,
                closing_a_channel_reports_dropped_failures,
                closing_a_connection_reports_failures_even_of_dropped_channels,
                a_close_right_after_publishing_loses_nothing,
                flushed_publishes_arrive_with_no_further_call,
                only_the_unroutable_mandatory_publishes_are_returned,
                every_listener_hears_of_a_return,
                a_return_that_nobody_heard_is_reported_by_close,
                nothing_succeeds_after_a_publish_to_a_missing_exchange,
                a_publish_that_cannot_be_encoded_fails_alone,
                transactional_publishes_take_effect_at_commit,
                a_rolled_back_ack_can_be_made_again,
                properties_survive_publishing_and_forwarding,
                bodies_of_every_size_arrive_intact,
            }
            consuming {
                get_takes_one_message_and_counts_the_rest,
                each_verdict_removes_or_requeues_its_message,
                a_dropped_delivery_stays_unsettled_until_acked_by_tag,
                recover_delivers_each_unsettled_message_once_more,
                a_consumer_has_a_finite_prefetch_by_default,
                a_chosen_prefetch_holds_until_an_ack,
                calls_are_answered_behind_a_backlog_of_no_ack_deliveries,
                a_consumer_goes_on_after_a_timed_receive,
                a_cancelled_consumer_gives_what_has_arrived_and_ends,
                deleting_its_queue_ends_a_consumer_with_one_error,
                a_consumer_ends_with_the_reason_of_its_channel,
                a_dropped_consumer_requeues_only_what_it_never_gave_out,
                consumers_dropped_in_mid_flow_lose_nothing,
                the_consumer_with_the_higher_priority_is_served,
                a_single_active_consumer_fails_over,
            }
            prefetch {
                consumers_that_take_a_few_and_leave_lose_nothing,
                a_message_that_kills_its_worker_takes_no_unseen_one_along,
                a_widening_consumer_keeps_its_order_its_tag_and_its_queue,
                a_single_active_consumer_widens_and_keeps_its_place,
                an_exclusive_consumer_gathers_a_batch_and_stays_alone,
                an_exclusive_consumer_of_a_quorum_queue_is_tuned_like_any,
                uncommitted_acks_do_not_stall_a_consumer,
                large_messages_that_follow_small_ones_are_given_back_in_order,
                messages_that_came_from_a_stream_are_requeued_like_any,
            }
            sharing {
                a_consumer_outlives_its_channel_and_connection_handles,
                dropping_the_last_handle_sends_everything_and_closes,
                a_dropped_channel_is_closed,
                concurrent_calls_on_one_channel_get_their_own_replies,
                many_publishers_and_consumers_pass_each_message_once,
            }
            silence {
                a_publish_to_a_mistyped_queue_is_returned,
                a_reply_to_a_caller_that_has_gone_is_no_failure,
                failures_of_dropped_confirmations_are_events_at_a_bounded_rate,
                dropped_deliveries_that_fill_the_prefetch_fail_the_consumer,
                deliveries_that_can_still_be_settled_do_not_fail_the_consumer,
                a_consumer_that_holds_up_the_others_is_named,
                the_brokers_close_of_a_channel_and_its_cancel_are_events,
                a_delivery_is_passed_on_without_what_the_broker_would_act_on,
                a_reopened_channels_prefetch_stays_global,
            }
            distance {
                a_topology_is_declared_in_one_call_and_restored,
                a_topologys_refusal_names_its_entity_and_closes_no_channel,
                publishes_and_acks_that_meet_a_commit_wait_for_it,
                a_lazy_connection_waits_for_a_broker_that_is_not_up_yet,
            }
            rpc {
                concurrent_requests_get_their_own_replies,
                a_late_reply_is_not_given_to_the_next_request,
                an_unroutable_request_fails_without_waiting,
                a_message_without_reply_to_cannot_be_answered,
            }
            exit {
                exit_right_after_a_confirm_does_not_hang,
                exit_loses_no_publish_with_confirms,
                exit_loses_no_publish_without_confirms,
                exit_with_a_handle_held_loses_no_publish_with_confirms,
                exit_with_a_handle_held_loses_no_publish_without_confirms,
            }
            reconnecting {
                a_hard_error_fails_its_call_and_is_survived,
                a_tls_connection_is_recovered,
                each_outage_is_told_in_order_with_its_attempts,
                connect_and_reconnect_pass_over_an_endpoint_that_is_down,
                an_endpoint_that_never_answers_is_passed_over,
                a_failed_first_connect_gives_each_endpoints_reason,
                giving_up_ends_every_handle_with_the_last_failure,
                a_stream_of_the_callers_own_is_not_recovered,
            }
            restoring {
                a_server_named_queue_is_renamed_and_answers_to_its_first_name,
                an_exclusive_queue_is_restored_once_the_dead_connection_lets_go,
                an_exclusive_queue_that_stays_locked_is_reported,
                a_consumer_whose_queue_has_gone_waits_for_it_and_the_rest_recovers,
                a_subscriber_that_is_back_before_its_exchange_waits_for_it,
                an_exclusive_consumer_waits_for_the_dead_connections,
                a_forgotten_queue_is_not_brought_back,
                what_was_undone_is_not_restored,
                a_consumer_is_restored_with_its_edited_arguments,
                a_refused_channel_stays_closed_until_it_is_reopened,
                a_reopened_channel_is_transactional_again,
                a_remote_call_fails_with_its_connection_and_the_next_is_answered,
            }
            guarantees {
                a_delivery_from_before_a_loss_is_stale_and_comes_again,
                no_ack_deliveries_that_have_arrived_outlive_a_loss,
                unconfirmed_publishes_end_as_unknown,
                unconfirmed_publishes_are_republished_in_order_if_asked,
                a_publisher_without_confirms_is_told_once_at_its_next_call,
                a_transaction_that_a_loss_cuts_takes_no_effect,
                a_stale_ack_aborts_the_transaction_that_it_is_part_of,
            }
            outages {
                calls_in_an_outage_wait_for_the_recovery,
                calls_in_an_outage_fail_at_once_if_asked,
                a_call_that_a_loss_cuts_off_fails_and_is_not_repeated,
                a_cancel_that_a_loss_cuts_off_ends_its_consumer,
                consumers_and_channels_end_in_an_outage_and_stay_ended,
                a_close_between_attempts_is_final,
                a_close_abandons_an_attempt_that_hangs,
                a_close_waits_for_republishing,
            }
            credentials {
                the_provider_is_asked_at_each_connect,
                a_failing_provider_fails_the_first_connect,
                refused_credentials_are_not_retried_for_ever,
            }
        }
    };
}

/// What any broker can run, but not beside other tests.
macro_rules! disruptive_scenarios {
    ($then:ident $context:tt) => {
        $then! {
            $context
            disruptions {
                a_memory_alarm_holds_back_publishes_until_it_clears,
                a_forced_close_ends_every_listener_with_its_reason,
                a_forced_close_ends_every_pending_call_and_confirmation,
                a_persistent_message_in_a_durable_queue_survives_a_restart,
                a_forced_close_is_survived,
                a_restart_is_survived,
                a_block_ends_with_the_connection_that_had_it,
            }
        }
    };
}

/// What any broker can run, and mostly waits for timers.
macro_rules! slow_scenarios {
    ($then:ident $context:tt) => {
        $then! {
            $context
            connections {
                heartbeats_flow_while_the_application_is_busy,
            }
            distance {
                a_lazy_connections_calls_time_out_with_the_brokers_refusal,
            }
            reconnecting {
                a_silent_network_is_survived,
            }
            outages {
                calls_in_an_outage_time_out,
                a_close_gives_up_on_publishes_that_await_republishing,
            }
            credentials {
                a_new_secret_is_sent_before_the_old_one_expires,
                a_slow_provider_stalls_no_heartbeat,
            }
        }
    };
}

/// What only RabbitMQ can run.
macro_rules! rabbitmq_scenarios {
    ($then:ident $context:tt) => {
        $then! {
            $context
            prefetch {
                a_stream_consumer_widens_with_no_gap_and_no_repeat,
                a_dropped_stream_consumer_leaves_nothing_to_time_out,
            }
            queue_types {
                a_stream_is_read_from_the_chosen_offset,
                consumers_that_join_a_busy_stream_miss_nothing,
                a_dropped_stream_consumer_leaves_the_connection_open,
                a_recovered_stream_consumer_resumes_after_its_last_offset,
                a_stream_consumer_that_has_had_nothing_misses_nothing_of_an_outage,
            }
            tls {
                tls_trusts_only_the_given_authority,
                tls_refuses_a_certificate_for_another_name,
                tls_sends_the_server_name_unless_told_not_to,
                tls_takes_the_callers_rustls_config,
                tls_runs_over_a_stream_of_the_callers_own,
                a_client_certificate_logs_in_with_external,
                large_bodies_cross_tls_with_nothing_to_push_them,
                a_close_right_after_a_large_publish_over_tls_loses_nothing,
            }
        }
    };
}

/// The examples, as programs.
macro_rules! example_scenarios {
    ($then:ident $context:tt) => {
        $then! {
            $context
            examples {
                each_hello_prints_its_message,
                routing_shows_what_each_binding_took,
                rpc_prints_both_replies_and_the_unroutable_request,
                shutdown_listener_tells_who_closed_what,
                event_loop_has_every_message_confirmed,
                confirms_gets_every_message_into_its_queue,
            }
            worker {
                the_worker_waits_for_a_broker_that_is_not_up_yet,
                the_worker_declares_a_deleted_queue_again,
                the_worker_takes_a_queue_with_other_arguments,
                the_worker_outlives_a_restart,
            }
        }
    };
}

/// Makes a broker's tests, with the given attributes on each.
///
/// The calling module gives `run` for the lists under `each_adapter`, whose tests are named
/// `<adapter>::<scenario>`, and `run_alone` for the rest. Under `all_adapters` the four adapters go
/// through each disruption or wait together.
macro_rules! tests {
    (
        attributes: $attributes:tt,
        each_adapter: $each:tt,
        all_adapters: [$($all:ident),*],
    ) => {
        tests!(@adapter tokio $attributes $each);
        tests!(@adapter smol $attributes $each);
        tests!(@adapter async_std $attributes $each);
        tests!(@adapter blocking $attributes $each);
        mod all_adapters {
            $($all!(on_all_adapters $attributes);)*
        }
        mod examples {
            example_scenarios!(as_programs $attributes);
        }
    };
    (@adapter $adapter:ident $attributes:tt [$($list:ident),*]) => {
        mod $adapter {
            $($list!(on_one_adapter [$adapter $attributes]);)*
        }
    };
}

macro_rules! one_test {
    ([$(#[$attribute:meta])*] $name:ident $body:block) => {
        #[test]
        $(#[$attribute])*
        fn $name() $body
    };
}

macro_rules! on_one_adapter {
    ([$adapter:ident $attributes:tt] $($module:ident { $($name:ident,)* })*) => {$($(
        one_test!($attributes $name {
            super::run(test_name!($name), scenario!($adapter $module $name));
        });
    )*)*};
}

macro_rules! on_all_adapters {
    ($attributes:tt $($module:ident { $($name:ident,)* })*) => {$($(
        one_test!($attributes $name {
            super::run_alone(test_name!($name), vec![
                ("tokio", scenario!(tokio $module $name)),
                ("smol", scenario!(smol $module $name)),
                ("async_std", scenario!(async_std $module $name)),
                ("blocking", scenario!(blocking $module $name)),
            ]);
        });
    )*)*};
}

macro_rules! as_programs {
    ($attributes:tt $($module:ident { $($name:ident,)* })*) => {$($(
        one_test!($attributes $name {
            // This builds them all, which the time limit does not cover.
            crate::programs::example("hello");
            super::run_alone(test_name!($name), vec![("the example", crate::$module::$name)]);
        });
    )*)*};
}

macro_rules! scenario {
    ($adapter:ident $module:ident $name:ident) => {
        |target| {
            use crate::adapters::$adapter::{block_on, suite};
            block_on(suite::$module::$name(target))
        }
    };
}

/// The name by which the test harness knows a test, which leaves out the crate.
macro_rules! test_name {
    ($name:ident) => {
        concat!(module_path!(), "::", stringify!($name)).split_once("::").unwrap().1
    };
}
