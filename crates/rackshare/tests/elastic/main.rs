//! `rackshare elastic`, with stand-ins for clusters and with real ones.

#[path = "../common/mod.rs"]
mod common;
#[path = "../lab/rig.rs"]
#[allow(dead_code)]
mod lab;

mod agreement;
mod faults;
mod kubernetes;
mod moves;
mod nova;
mod openstack;
mod queue;
mod rig;
mod slurm;

use libtest_mimic::{Arguments, Trial};

macro_rules! trials {
    ($($module:ident::$test:ident),* $(,)?) => {
        [$(Trial::test(concat!(stringify!($module), "::", stringify!($test)), || {
            $module::$test();
            Ok(())
        })),*]
    };
}

fn main() {
    let quick = trials![
        moves::a_node_is_lent_recalled_drained_and_back_on_its_old_volume,
        moves::work_is_preempted_when_the_notice_runs_out,
        moves::one_controller_serves_two_projects_through_an_auction,
        moves::a_bid_is_withdrawn_when_its_demand_has_gone,
        moves::a_lease_is_renewed_until_its_offer_ends,
        moves::a_need_is_booked_ahead_once,
        moves::an_adopted_node_is_lent_from_its_home,
        faults::killing_the_controller_and_the_site_loses_nothing_and_buys_nothing_twice,
        faults::a_deadline_is_met_while_the_site_is_down,
        faults::a_cluster_that_does_not_answer_keeps_its_nodes,
        faults::a_node_that_does_not_join_is_given_up_and_tried_again,
        faults::a_node_that_the_cluster_has_lost_is_given_up,
        faults::a_node_with_a_members_name_is_not_borrowed,
        faults::work_on_a_node_that_was_lent_is_left_alone,
        faults::a_dry_run_changes_nothing,
        faults::a_bad_configuration_is_refused,
        nova::a_host_is_emptied_by_migration,
        nova::what_cannot_be_seen_is_not_taken_for_idle,
    ];
    // These take minutes, or need Slurm and root, or Kubernetes.
    let slow = trials![
        agreement::a_live_run_agrees_with_the_simulator,
        slurm::an_offered_window_is_reserved_and_long_jobs_stay_off_it,
        slurm::a_preempted_job_goes_back_to_the_queue,
        slurm::a_backlog_borrows_a_lab_machine_and_gives_it_back_drained,
        kubernetes::pending_pods_get_a_node_which_is_drained_within_their_budget,
    ];
    let all = quick.into_iter().chain(slow.map(|trial| trial.with_ignored_flag(true)));
    // They spend their time waiting for the controller's rounds.
    libtest_mimic::run(&Arguments { test_threads: Some(16), ..Arguments::from_args() }, all.collect()).exit();
}
