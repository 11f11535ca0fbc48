//! Each scenario is written once, and runs against the simulator and against a real API server.

mod access;
mod apply;
mod control_plane;
mod drain;
mod faults;
mod ground;
mod helm;
mod objects;
mod prune;
mod sources;
mod wait;

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use ground::Ground;

macro_rules! scenarios {
    ($($module:ident::$name:ident,)*) => {
        $(
            #[tokio::test]
            async fn $name() {
                $module::$name(&Ground::simulated().await).await;
            }
        )*

        /// They share one control plane, which takes seconds to start, and keep to their own names.
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs etcd, kube-apiserver and kube-controller-manager"]
        async fn every_scenario_holds_on_a_real_api_server() {
            let ground = Ground::real(true).await;
            let mut failed = Vec::new();
            $(
                if AssertUnwindSafe($module::$name(&ground)).catch_unwind().await.is_err() {
                    failed.push(stringify!($name));
                }
            )*
            assert!(failed.is_empty(), "{failed:#?}");
        }
    };
}

scenarios! {
    access::a_generated_kubeconfig_connects_with_verification_on,
    access::wrong_credentials_are_named_and_never_shown,
    apply::a_second_apply_writes_nothing_and_the_plan_is_empty,
    apply::drift_is_mended_and_dropped_fields_go,
    apply::a_resource_ahead_of_its_definition_is_planned_and_applied_in_one_call,
    apply::a_kind_that_comes_late_is_awaited_and_one_that_never_comes_is_named,
    apply::all_failures_are_reported_together_with_no_secret_content,
    apply::bad_bundles_are_refused_before_any_write,
    apply::a_plan_reports_objects_that_hold_placeholders,
    apply::awkward_text_arrives_as_it_is,
    apply::many_objects_are_observed_with_one_list,
    drain::a_drain_evicts_all_but_daemon_set_and_static_pods,
    drain::a_blocking_budget_is_named_and_the_node_is_uncordoned,
    drain::pods_are_awaited_only_while_their_node_is_ready,
    objects::kinds_are_found_as_kubectl_finds_them,
    objects::a_patch_writes_only_when_it_changes_something,
    objects::a_secret_is_masked_however_it_is_read,
    objects::a_deletion_asks_and_waits_for_finalizers,
    prune::what_is_no_longer_given_is_pruned_after_asking,
    prune::namespaces_claims_and_definitions_are_pruned_only_by_name,
    prune::an_object_that_changed_hands_is_not_pruned,
    prune::objects_of_a_failed_apply_are_still_recorded,
    wait::many_waits_share_one_watch,
    wait::a_timeout_says_which_objects_lack_what,
    wait::a_plan_looks_once_and_defers_a_wait,
}
