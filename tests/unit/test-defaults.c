/* An upgrade with no settings, and the gate under the bridge. */

#include "core/repair/guard.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/upgrade.h"
#include "suites.h"
#include "world.h"

#define FIXED_DRIVER "535.3"

/* Healthy and kept. */
static World world_with_defaults(bool in_cluster) {
        World w = world_new(in_cluster);

        w.installed = w.loaded;
        w.keeps = true;
        world_run(&w, 5 * USEC_PER_SEC);
        return w;
}

static void run_steps(World *w, int n) {
        while (n-- > 0)
                world_step(w);
}

static void compute_wrongly(World *w, const char *version) {
        w->cuda[streq(version, NEW_DRIVER)][1] = PROOF_WRONG;
}

static Rollout rollout_of(const World *w) {
        return w->rollout ? rollout_parse(scratch, w->rollout, "1") : (Rollout){};
}

static void assert_is_on_kept_driver(World *w) {
        ASSERT_TEXT(w->reason, name_of(&result_names, w->record.last.result), "rolled-back");
        ck_assert(streq(w->loaded, OLD_DRIVER) && world_facts(w).diagnosis->bridged);
        ck_assert(w->record.state == STATE_IDLE && world_is_as_found(w) && w->outlook == OUTLOOK_NEEDS_PERSON);
}

START_TEST(the_bridge_is_up_only_from_the_upgrade_until_the_reload) {
        World w = world_with_defaults(false);

        ck_assert(w.kept && !w.bridge);

        w.stranger = true;
        w.installed = NEW_DRIVER;
        run_steps(&w, 10);
        ck_assert(world_facts(&w).diagnosis->bridged && w.record.state == STATE_WAITING);

        w.stranger = false;
        world_run_with_reboots(&w);
        ck_assert(w.record.last.result == RESULT_REPAIRED && !w.bridge && !w.spare);
        ASSERT_TEXT("kept", w.kept, NEW_DRIVER);
}
END_TEST

START_TEST(it_stays_down_where_we_only_report) {
        World w = world_new(true);

        w.installed = w.loaded;
        w.keeps = true;
        w.settings.mode = _i == 0 ? MODE_REPORT : MODE_AUTO;
        w.policy_forbidden = _i == 1;
        run_steps(&w, 5);

        w.installed = NEW_DRIVER;
        run_steps(&w, 20);
        ck_assert(w.kept && !w.bridge && !w.node.unschedulable);
}
END_TEST

START_TEST(after_a_week_on_the_bridge_a_person_is_needed) {
        World w = world_with_defaults(false);

        w.stranger = true;
        w.installed = NEW_DRIVER;
        w.bridged_since = w.uptime;
        world_run(&w, 6 * USEC_PER_DAY);
        ck_assert(w.outlook == OUTLOOK_BUSY);

        world_run(&w, USEC_PER_DAY + USEC_PER_HOUR);
        ck_assert(w.outlook == OUTLOOK_NEEDS_PERSON);
        ASSERT_SAYS("reason", w.reason, "for over a week");
}
END_TEST

static const struct {
        const char *says;
        bool computes_wrongly, fails_smi, does_not_load, alone;
} defects[] = {
        { "CUDA fails on GPU-1", .computes_wrongly = true },
        { "CUDA fails on GPU-1", .computes_wrongly = true, .alone = true },
        { "exited 255", .fails_smi = true },
        { "it said no", .does_not_load = true },
};

static void spoil_new_driver(World *w, int row) {
        if (defects[row].computes_wrongly)
                compute_wrongly(w, NEW_DRIVER);
        w->bad_version = defects[row].fails_smi ? NEW_DRIVER : NULL;
        w->unloadable = defects[row].does_not_load ? NEW_DRIVER : NULL;
}

START_TEST(a_bad_driver_is_undone_and_a_fixed_one_is_taken) {
        World w = world_with_defaults(!defects[_i].alone);

        spoil_new_driver(&w, _i);
        w.installed = NEW_DRIVER;
        world_run(&w, 15 * USEC_PER_MINUTE);

        assert_is_on_kept_driver(&w);
        ASSERT_SAYS("result", w.record.last.message, defects[_i].says);
        ASSERT_SAYS("reason", w.reason, "A reboot would load it");
        ck_assert_uint_eq(w.reloads, 2);
        ck_assert_uint_eq(rollout_of(&w).rejections.n, !defects[_i].alone);

        w.installed = FIXED_DRIVER;
        world_run_with_reboots(&w);
        ck_assert(w.record.last.result == RESULT_REPAIRED && streq(w.loaded, FIXED_DRIVER) && !w.spare);
}
END_TEST

START_TEST(the_kept_driver_is_not_loaded_once_the_bridge_is_ruled_out) {
        World w = world_with_defaults(false);

        compute_wrongly(&w, NEW_DRIVER);
        w.installed = NEW_DRIVER;
        for (int i = 0; i < 100 && w.record.rollback.state != ROLLBACK_STATE_KEPT; i++)
                world_step(&w);
        ck_assert(w.record.rollback.state == ROLLBACK_STATE_KEPT && streq(w.loaded, NEW_DRIVER));

        w.settings.bridge = ANSWER_NO;
        world_run(&w, USEC_PER_HOUR);
        ASSERT_TEXT(w.reason, w.loaded, NEW_DRIVER);
        ASSERT_SAYS("reason", w.reason, "Bridge=no");
        ck_assert(w.outlook == OUTLOOK_NEEDS_PERSON);
}
END_TEST

START_TEST(a_power_cut_after_any_step_ends_on_the_kept_driver) {
        World w = world_with_defaults(true);

        compute_wrongly(&w, NEW_DRIVER);
        w.installed = NEW_DRIVER;
        run_steps(&w, _i);
        world_boot(&w);
        world_run_with_reboots(&w);

        assert_is_on_kept_driver(&w);
        ck_assert_uint_eq(rollout_of(&w).rejections.n, 1);
}
END_TEST

START_TEST(a_boot_into_a_bad_driver_goes_back_with_no_window_and_no_slot) {
        World w = world_with_defaults(true);

        spoil_new_driver(&w, _i);
        windows_parse(scratch, "23:00-23:01", &w.settings.calendar.windows);
        w.installed = NEW_DRIVER;
        world_boot(&w);

        for (int i = 0; i < 1000 && w.record.last.result != RESULT_ROLLED_BACK; i++) {
                world_step(&w);
                ck_assert(!w.has_slot && w.uptime < USEC_PER_HOUR);
        }

        run_steps(&w, 10);
        assert_is_on_kept_driver(&w);
}
END_TEST

static const char *causes_of(const World *w) {
        return strings_join(scratch, w->record.person_causes, ",");
}

START_TEST(a_bad_driver_calls_for_a_person_only_once_the_host_is_back) {
        World w = world_with_defaults(true);

        compute_wrongly(&w, NEW_DRIVER);
        w.installed = NEW_DRIVER;
        if (_i == 1)
                world_boot(&w);

        for (int i = 0; w.record.last.result != RESULT_ROLLED_BACK; i++) {
                ck_assert(i < 1000 && w.record.person_causes.n == 0);
                world_step(&w);
        }

        run_steps(&w, 10);
        ASSERT_TEXT("causes", causes_of(&w), "driver-rejected");
}
END_TEST

START_TEST(an_unload_that_hangs_fails_at_once_and_blames_no_driver) {
        World w = world_with_defaults(_i == 1);

        w.unload_hangs = true;
        w.installed = NEW_DRIVER;
        world_run_until(&w, STATE_RELOADING);

        usec_t began = w.uptime;
        world_run_until(&w, STATE_FAILED);
        ck_assert(w.uptime < began + 5 * USEC_PER_MINUTE && w.record.rejections.n == 0);

        run_steps(&w, 5);
        ASSERT_TEXT("causes", causes_of(&w), "repair-failed");
}
END_TEST

START_TEST(a_failed_proof_stands_until_one_passes) {
        World w = world_with_defaults(false);

        w.settings.rollback = ROLLBACK_NO;
        compute_wrongly(&w, NEW_DRIVER);
        w.installed = NEW_DRIVER;
        world_run_until(&w, STATE_FAILED);

        world_ask(&w, (Request){ .verb = VERB_CANCEL });
        run_steps(&w, 20);
        world_ask(&w, (Request){ .verb = VERB_RESUME });
        world_ask(&w, (Request){ .verb = VERB_APPROVE, .version = NEW_DRIVER });
        world_step(&w);
        world_boot(&w);
        run_steps(&w, 20);
        ck_assert(failed_proof_stands(w.record.failed_proof, world_facts(&w).diagnosis));
        ck_assert(w.outlook == OUTLOOK_NEEDS_PERSON);

        w.cuda[1][1] = PROOF_PASSED;
        world_ask(&w, (Request){ .verb = VERB_APPROVE, .version = NEW_DRIVER });
        run_steps(&w, 20);
        ck_assert_msg(!w.record.failed_proof.version && w.outlook == OUTLOOK_SETTLED, "%s", w.reason);
}
END_TEST

START_TEST(a_paused_host_with_a_failed_proof_says_how_to_repeat_it) {
        World w = world_with_defaults(false);

        world_ask(&w, (Request){ .verb = VERB_PAUSE });
        w.record.failed_proof = (FailedProof){ OLD_DRIVER, "It was wrong." };
        run_steps(&w, 10);
        ASSERT_SAYS("cause", w.reason, "has failed its proof");
        ASSERT_SAYS("advice", w.reason, "lockstepctl resume");
}
END_TEST

START_TEST(a_request_repeats_the_failed_proof_of_a_driver_that_is_not_new) {
        World w = world_with_defaults(false);

        compute_wrongly(&w, OLD_DRIVER);
        w.record.failed_proof = (FailedProof){ OLD_DRIVER, "It was wrong." };
        world_run(&w, USEC_PER_HOUR);
        ASSERT_TEXT("causes", causes_of(&w), "proof-failed");
        ck_assert_uint_eq(w.proofs, 1);

        w.cuda[0][1] = PROOF_PASSED;
        world_ask(&w, (Request){ .verb = VERB_REPAIR });
        run_steps(&w, 20);
        ck_assert(!w.record.failed_proof.version && w.outlook == OUTLOOK_SETTLED);
}
END_TEST

START_TEST(a_fault_that_may_pass_needs_a_person_after_an_hour) {
        World w = world_with_defaults(true);

        w.api_down = true;
        w.installed = NEW_DRIVER;
        world_run(&w, 50 * USEC_PER_MINUTE);
        ck_assert(w.outlook == OUTLOOK_BUSY);

        world_run(&w, 15 * USEC_PER_MINUTE);
        ASSERT_TEXT("causes", causes_of(&w), "cluster-unreadable");

        world_restart_daemon(&w);
        run_steps(&w, 10);
        ASSERT_TEXT("after a restart", causes_of(&w), "cluster-unreadable");

        w.api_down = false;
        world_run(&w, 15 * USEC_PER_MINUTE);
        ck_assert(w.record.person_causes.n == 0 && w.outlook == OUTLOOK_SETTLED);
}
END_TEST

START_TEST(nvidia_smi_needs_a_person_only_if_it_keeps_failing) {
        World w = world_with_defaults(false);

        w.bad_version = OLD_DRIVER;
        world_restart_daemon(&w);
        run_steps(&w, 4);
        ck_assert(world_facts(&w).diagnosis->verdict == VERDICT_BROKEN && w.record.person_causes.n == 0);

        world_run(&w, 3 * USEC_PER_MINUTE);
        ASSERT_TEXT("causes", causes_of(&w), "driver-not-loadable");
}
END_TEST

START_TEST(a_mistake_in_the_settings_holds_a_rollback_up_unless_it_is_wanted_now) {
        World w = world_behind_gate(NEW_DRIVER);

        w.saved = OLD_DRIVER;
        world_run(&w, USEC_PER_HOUR);
        w.settings.error = "a mistake";
        world_ask(&w, (Request){ .verb = VERB_ROLLBACK });
        world_run(&w, USEC_PER_HOUR);
        ck_assert(streq(w.loaded, NEW_DRIVER));
        ASSERT_SAYS("reason", w.reason, "--now");

        world_ask(&w, (Request){ .verb = VERB_ROLLBACK, .options.now = true });
        world_run(&w, USEC_PER_HOUR);
        ck_assert(w.record.last.result == RESULT_ROLLED_BACK && streq(w.loaded, OLD_DRIVER));
        ASSERT_TEXT("causes", causes_of(&w), "configuration");
}
END_TEST

START_TEST(a_repair_that_is_wanted_now_does_not_succeed_while_the_driver_is_too_young) {
        World w = world_behind_gate(NEW_DRIVER);

        w.settings.min_age = USEC_PER_DAY;
        w.pending.too_young = true;
        w.pending.ripe_at = w.uptime + USEC_PER_DAY;
        world_ask(&w, (Request){ .verb = VERB_REPAIR, .options.now = _i == 1 });
        world_run_until(&w, STATE_WAITING);
        world_run_until(&w, STATE_IDLE);

        ck_assert(w.record.last.result == (_i == 1 ? RESULT_NOT_POSSIBLE : RESULT_NOT_NEEDED));
        ASSERT_SAYS("message", w.record.last.message, "MinAge=");
}
END_TEST

START_TEST(a_good_driver_that_a_boot_brings_is_proved_in_service) {
        World w = world_with_defaults(true);

        w.installed = NEW_DRIVER;
        world_boot(&w);
        world_step(&w);
        ck_assert(w.outlook == OUTLOOK_BUSY && streq(w.spare, OLD_DRIVER));

        run_steps(&w, 20);
        ck_assert(w.proofs == 1 && !w.spare && w.outlook == OUTLOOK_SETTLED);
        ck_assert(w.record.last.result == RESULT_NONE && w.evictions == 0);
}
END_TEST

START_TEST(with_nothing_to_compare_a_proof_that_cannot_start_closes_no_host) {
        World w = world_with_defaults(true);

        w.cuda[1][0] = w.cuda[1][1] = PROOF_ERROR;
        w.spare_blocker = "it is for another kernel";
        w.installed = NEW_DRIVER;
        world_boot(&w);
        world_run(&w, USEC_PER_DAY);

        ck_assert(w.record.rejections.n == 0 && !w.node.unschedulable && w.outlook == OUTLOOK_NEEDS_PERSON);
        ASSERT_SAYS("reason", w.reason, "Verify=no");
        ck_assert_uint_lt(w.proofs, 60);
}
END_TEST

START_TEST(a_fault_that_both_drivers_have_rejects_neither) {
        World w = world_with_defaults(true);

        w.installed = NEW_DRIVER;
        world_run_until(&w, STATE_VALIDATING);
        w.bad_driver = true;
        world_run_until(&w, STATE_FAILED);
        run_steps(&w, 10);

        ck_assert(streq(w.loaded, OLD_DRIVER) && w.node.unschedulable && w.slot.failure);
        ck_assert(w.record.rejections.n == 0 && rollout_of(&w).rejections.n == 0);
        ASSERT_SAYS("reason", w.reason, "Both drivers fail");

        w.bad_driver = false;
        world_ask(&w, (Request){ .verb = VERB_RETRY });
        world_run_with_reboots(&w);
        ck_assert(w.record.last.result == RESULT_REPAIRED && streq(w.loaded, NEW_DRIVER));
}
END_TEST

START_TEST(a_proof_that_fails_on_both_gives_the_host_back) {
        World w = world_with_defaults(true);

        compute_wrongly(&w, OLD_DRIVER);
        compute_wrongly(&w, NEW_DRIVER);
        w.installed = NEW_DRIVER;
        world_run_with_reboots(&w);

        assert_is_on_kept_driver(&w);
        ck_assert(w.record.rejections.n == 0 && rollout_of(&w).rejections.n == 0 && w.reloads == 2);
        ASSERT_SAYS("reason", w.reason, "the proof of CUDA fails on driver " NEW_DRIVER " and on " OLD_DRIVER);
}
END_TEST

START_TEST(a_module_that_will_not_unload_blames_no_driver) {
        World w = world_with_defaults(true);

        w.unload_fails = true;
        w.installed = NEW_DRIVER;
        world_run_until(&w, STATE_RESTORING);
        world_run_until(&w, STATE_WAITING);
        ck_assert(w.record.last.result == RESULT_BACKED_OUT && w.record.rejections.n == 0 && world_is_as_found(&w));
}
END_TEST

START_TEST(a_stale_spec_blames_no_driver) {
        World w = world_with_defaults(true);

        w.installed = NEW_DRIVER;
        world_run_until(&w, STATE_VALIDATING);
        w.stale_spec_on = NEW_DRIVER;
        world_run_to_result(&w);
        ck_assert(w.record.last.result == RESULT_ROLLED_BACK && w.record.rejections.n == 0);

        world_run(&w, 2 * USEC_PER_HOUR);
        ck_assert(w.record.paused && w.record.rejections.n == 0 && streq(w.loaded, OLD_DRIVER));
        ASSERT_SAYS("reason", w.reason, "has been undone 3 times");
}
END_TEST

static const struct {
        bool is_cured, next_kernel_differs;
        unsigned reboots;
} reboots[] = {
        { .is_cured = true, .reboots = 1 },
        { .reboots = 1 },
        { .next_kernel_differs = true },
};

START_TEST(a_reboot_is_tried_before_the_blame_if_the_way_back_survives_it) {
        World w = world_with_defaults(true);

        w.settings.reboot = REBOOT_WHEN_NEEDED;
        w.next_kernel = reboots[_i].next_kernel_differs ? "6.2" : NULL;
        w.bad_version = w.installed = NEW_DRIVER;
        for (int i = 0; i < 2000; i++) {
                world_step(&w);
                if (w.going_down && reboots[_i].is_cured)
                        w.bad_version = NULL;
                if (w.going_down)
                        world_boot(&w);
        }

        ck_assert_uint_eq(w.reboots, reboots[_i].reboots);
        if (reboots[_i].is_cured)
                ck_assert(w.record.last.result == RESULT_REPAIRED && w.record.rejections.n == 0);
        else
                assert_is_on_kept_driver(&w);
}
END_TEST

START_TEST(saved_packages_follow_the_kept_driver_or_take_its_place) {
        World w = world_with_defaults(true);

        w.saved = OLD_DRIVER;
        w.kept_load_fails = _i == 1;
        compute_wrongly(&w, NEW_DRIVER);
        w.installed = NEW_DRIVER;
        while (w.rollbacks == 0 && w.uptime < USEC_PER_DAY)
                world_step(&w);
        ck_assert(w.node.unschedulable == w.kept_load_fails);

        world_run_with_reboots(&w);
        ck_assert(w.record.last.result == RESULT_ROLLED_BACK && streq(w.installed, OLD_DRIVER) && !w.bridge);
        ASSERT_SAYS("result", w.record.last.message, "CUDA fails on GPU-1");
        ck_assert(streq(w.loaded, OLD_DRIVER) && rollout_of(&w).rejections.n == 1 && world_is_as_found(&w));
}
END_TEST

/* rpm shows no sign that a package's scripts have not run. */
START_TEST(saved_packages_that_a_power_cut_interrupts_are_installed_again) {
        World w = world_with_defaults(false);

        w.saved = OLD_DRIVER;
        compute_wrongly(&w, NEW_DRIVER);
        w.installed = NEW_DRIVER;
        while (w.rollbacks == 0 && w.uptime < USEC_PER_DAY)
                world_step(&w);
        world_boot(&w);
        world_run_with_reboots(&w);

        ck_assert_uint_eq(w.rollbacks, 2);
        ck_assert(w.record.last.result == RESULT_ROLLED_BACK && streq(w.installed, OLD_DRIVER));
}
END_TEST

START_TEST(with_rollback_off_it_goes_back_only_on_request) {
        World w = world_with_defaults(true);

        w.settings.rollback = ROLLBACK_NO;
        compute_wrongly(&w, NEW_DRIVER);
        w.installed = NEW_DRIVER;
        world_run_with_reboots(&w);
        ck_assert(w.record.state == STATE_FAILED);
        ASSERT_SAYS("reason", w.reason, "To go back to driver " OLD_DRIVER ": `lockstepctl rollback`");

        world_ask(&w, (Request){ .verb = VERB_ROLLBACK });
        world_run_with_reboots(&w);
        assert_is_on_kept_driver(&w);
}
END_TEST

static const struct {
        const char *says;
        Answer bridge;
        bool needs_new_kernel, is_saved;
} ways_back[] = {
        { NULL },
        { "Bridge=no", .bridge = ANSWER_NO },
        { "do not fit the kernel", .needs_new_kernel = true },
        { NULL, .needs_new_kernel = true, .is_saved = true },
};

START_TEST(a_missing_way_back_is_told_beforehand) {
        World w = world_with_defaults(false);

        w.settings.bridge = ways_back[_i].bridge;
        w.only_next_kernel = ways_back[_i].needs_new_kernel;
        w.saved = ways_back[_i].is_saved ? OLD_DRIVER : NULL;
        w.installed = NEW_DRIVER;

        Facts f = world_facts(&w);
        ASSERT_SAYS("warning", way_back_explain_absence(scratch, &f, &w.record), ways_back[_i].says);
}
END_TEST

static const struct {
        const char *rollout, *says;
} holds[] = {
        { ROLLOUT("", "{\"pool\": \"default\", \"version\": \"" NEW_DRIVER
                      "\", \"canaries\": [{\"node\": \"a\", \"uid\": \"1\"}]}"),
          "has yet to pass the canaries" },
        { ROLLOUT("{\"id\": \"1\", \"version\": \"" NEW_DRIVER "\", \"reason\": \"bad\"}", ""),
          "it is rejected (bad)" },
};

START_TEST(a_bridged_node_follows_the_rollout_without_the_gate) {
        World w = world_with_defaults(true);

        w.rollout = holds[_i].rollout;
        w.rollout_revision = "1";
        w.installed = NEW_DRIVER;
        world_run(&w, USEC_PER_HOUR);
        ck_assert(w.reloads == 0 && w.has_pod && world_is_as_found(&w));
        ASSERT_SAYS("reason", w.reason, holds[_i].says);
}
END_TEST

START_TEST(a_canary_keeps_its_way_back_through_the_soak) {
        World w = world_with_defaults(true);

        w.settings.soak = USEC_PER_HOUR;
        w.installed = NEW_DRIVER;
        world_run(&w, 10 * USEC_PER_MINUTE);

        /* Neither of these lasts. */
        w.smi_times_out = true;
        world_run(&w, 10 * USEC_PER_MINUTE);
        world_boot(&w);
        world_run(&w, 10 * USEC_PER_MINUTE);
        ck_assert(w.record.soak.state == SOAK_RUNNING && w.record.rejections.n == 0 && w.spare);

        w.xid = _i == 1 ? "Xid 119" : NULL;
        world_run(&w, 2 * USEC_PER_HOUR);
        if (w.xid)
                assert_is_on_kept_driver(&w);
        else
                ck_assert(w.record.soak.state == SOAK_PASSED && !w.spare);
}
END_TEST

static World world_with_gate(bool in_cluster) {
        World w = world_behind_gate(NEW_DRIVER);

        w.in_cluster = w.has_pod = in_cluster;
        w.keeps = true;
        w.saved = OLD_DRIVER;
        return w;
}

START_TEST(the_gate_stops_nobody_on_a_shared_server) {
        World w = world_with_gate(false);

        w.stranger = true;
        for (int i = 0; i < 30; i++) {
                world_step(&w);
                ck_assert(w.persistenced && world_facts(&w).diagnosis->verdict == VERDICT_OK);
        }
        ck_assert(streq(w.installed, NEW_DRIVER) && w.record.state == STATE_WAITING);

        w.stranger = false;
        world_run_with_reboots(&w);
        ck_assert(w.record.last.result == RESULT_REPAIRED && w.record.last.serial == 1);
}
END_TEST

START_TEST(an_install_under_the_bridge_waits_for_the_window) {
        World w = world_with_gate(false);

        w.stranger = true;
        windows_parse(scratch, "23:00-23:30", &w.settings.calendar.windows);
        while (!streq(w.installed, NEW_DRIVER) && w.uptime < USEC_PER_DAY)
                world_step(&w);
        ck_assert(streq(w.installed, NEW_DRIVER) && w.uptime >= 23 * USEC_PER_HOUR);
}
END_TEST

START_TEST(an_install_under_the_bridge_heeds_a_rejection_at_the_last_moment) {
        World w = world_with_gate(true);

        w.pending.needs_reboot = true;
        w.install_death = DIES_BEFORE;
        for (int i = 0; i < 100 && !w.record.attempt.operation.id; i++)
                world_step(&w);
        ck_assert(w.record.attempt.operation.type == OPERATION_UPGRADE && !w.record.attempt.id);

        Facts f = world_facts(&w);
        ASSERT_TEXT("before", guard_blocker(scratch, &f, &w.record), NULL);

        w.rollout = ROLLOUT("{\"id\": \"1\", \"version\": \"" NEW_DRIVER "\", \"reason\": \"bad\"}", "");
        f = world_facts(&w);
        ASSERT_SAYS("after", guard_blocker(scratch, &f, &w.record), "rejected in the fleet");
}
END_TEST

START_TEST(without_a_bridge_the_gate_waits_for_a_free_host) {
        World w = world_with_gate(false);

        w.stranger = true;
        w.bridge_failure = "the linker picks another library";
        world_run(&w, USEC_PER_HOUR);
        ck_assert(streq(w.installed, OLD_DRIVER));

        w.stranger = false;
        world_run_with_reboots(&w);
        ck_assert(w.record.last.result == RESULT_REPAIRED);
}
END_TEST

START_TEST(the_gate_installs_what_needs_a_reboot_that_is_not_allowed) {
        World w = world_with_gate(true);

        w.pending.needs_reboot = true;
        world_run(&w, USEC_PER_HOUR);
        ck_assert(streq(w.installed, NEW_DRIVER) && w.has_pod && world_is_as_found(&w));
        ck_assert(w.outlook == OUTLOOK_NEEDS_PERSON);
        ASSERT_SAYS("canaries", w.rollout, "node-uid");
        ASSERT_SAYS("reason", w.reason, "--reboot");
}
END_TEST

START_TEST(an_install_under_the_bridge_that_breaks_off_is_undone) {
        World w = world_with_gate(false);

        w.stranger = true;
        w.install_fails = _i == 0;
        w.install_death = _i == 0 ? DIES_NEVER : DIES_HALFWAY;
        world_run_to_result(&w);

        ck_assert(w.record.last.result == RESULT_ROLLED_BACK && !w.unfinished && w.reloads == 0);
        ck_assert_uint_eq(w.record.rejections.n, w.install_fails);
}
END_TEST

START_TEST(an_install_that_a_power_cut_breaks_off_gets_the_packages_back) {
        World w = world_with_gate(true);

        while (!streq(w.installed, NEW_DRIVER))
                world_step(&w);
        w.unfinished = true;
        world_boot(&w);
        world_run_to_result(&w);
        ck_assert(streq(w.installed, OLD_DRIVER) && !w.unfinished && w.record.rejections.n == 0);
}
END_TEST

START_TEST(a_job_that_starts_on_a_quiesced_host_gets_the_services_back) {
        World w = world_with_gate(false);

        w.settings.bridge = _i == 0 ? ANSWER_UNKNOWN : ANSWER_NO;
        while (w.persistenced || (_i == 2 && !streq(w.installed, NEW_DRIVER)))
                world_step(&w);

        w.stranger = true;
        world_run(&w, 30 * USEC_PER_SEC);
        ck_assert_msg(w.record.state == STATE_WAITING && w.persistenced, "%s", w.reason);
        ck_assert(w.record.last.result == RESULT_BACKED_OUT);
}
END_TEST

void suite_defaults(TCase *tc) {
        tcase_add_test(tc, the_bridge_is_up_only_from_the_upgrade_until_the_reload);
        tcase_add_loop_test(tc, it_stays_down_where_we_only_report, 0, 2);
        tcase_add_test(tc, after_a_week_on_the_bridge_a_person_is_needed);
        ADD_TABLE(tc, a_bad_driver_is_undone_and_a_fixed_one_is_taken, defects);
        tcase_add_test(tc, the_kept_driver_is_not_loaded_once_the_bridge_is_ruled_out);
        tcase_add_loop_test(tc, a_power_cut_after_any_step_ends_on_the_kept_driver, 0, 70);
        ADD_TABLE(tc, a_boot_into_a_bad_driver_goes_back_with_no_window_and_no_slot, defects);
        tcase_add_test(tc, a_good_driver_that_a_boot_brings_is_proved_in_service);
        tcase_add_test(tc, with_nothing_to_compare_a_proof_that_cannot_start_closes_no_host);
        tcase_add_test(tc, a_fault_that_both_drivers_have_rejects_neither);
        tcase_add_test(tc, a_proof_that_fails_on_both_gives_the_host_back);
        tcase_add_test(tc, a_module_that_will_not_unload_blames_no_driver);
        tcase_add_test(tc, a_stale_spec_blames_no_driver);
        ADD_TABLE(tc, a_reboot_is_tried_before_the_blame_if_the_way_back_survives_it, reboots);
        tcase_add_loop_test(tc, saved_packages_follow_the_kept_driver_or_take_its_place, 0, 2);
        tcase_add_test(tc, saved_packages_that_a_power_cut_interrupts_are_installed_again);
        tcase_add_test(tc, with_rollback_off_it_goes_back_only_on_request);
        ADD_TABLE(tc, a_missing_way_back_is_told_beforehand, ways_back);
        ADD_TABLE(tc, a_bridged_node_follows_the_rollout_without_the_gate, holds);
        tcase_add_loop_test(tc, a_canary_keeps_its_way_back_through_the_soak, 0, 2);
        tcase_add_test(tc, the_gate_stops_nobody_on_a_shared_server);
        tcase_add_test(tc, an_install_under_the_bridge_waits_for_the_window);
        tcase_add_test(tc, an_install_under_the_bridge_heeds_a_rejection_at_the_last_moment);
        tcase_add_test(tc, without_a_bridge_the_gate_waits_for_a_free_host);
        tcase_add_test(tc, the_gate_installs_what_needs_a_reboot_that_is_not_allowed);
        tcase_add_loop_test(tc, an_install_under_the_bridge_that_breaks_off_is_undone, 0, 2);
        tcase_add_test(tc, an_install_that_a_power_cut_breaks_off_gets_the_packages_back);
        tcase_add_loop_test(tc, a_bad_driver_calls_for_a_person_only_once_the_host_is_back, 0, 2);
        tcase_add_loop_test(tc, an_unload_that_hangs_fails_at_once_and_blames_no_driver, 0, 2);
        tcase_add_test(tc, a_failed_proof_stands_until_one_passes);
        tcase_add_test(tc, nvidia_smi_needs_a_person_only_if_it_keeps_failing);
        tcase_add_test(tc, a_paused_host_with_a_failed_proof_says_how_to_repeat_it);
        tcase_add_test(tc, a_request_repeats_the_failed_proof_of_a_driver_that_is_not_new);
        tcase_add_test(tc, a_fault_that_may_pass_needs_a_person_after_an_hour);
        tcase_add_test(tc, a_mistake_in_the_settings_holds_a_rollback_up_unless_it_is_wanted_now);
        tcase_add_loop_test(tc, a_repair_that_is_wanted_now_does_not_succeed_while_the_driver_is_too_young, 0, 2);
        tcase_add_loop_test(tc, a_job_that_starts_on_a_quiesced_host_gets_the_services_back, 0, 3);
}
