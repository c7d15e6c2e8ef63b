#include "core/repair/steps.h"
#include "suites.h"
#include "world.h"

static const Request rehearse = { VERB_REPAIR, .options.reload = true };

static World healthy(bool in_cluster) {
        World w = world_new(in_cluster);

        w.installed = w.loaded;
        w.keeps = true;
        w.power_limit = 250000;
        world_run(&w, 10 * USEC_PER_SEC);
        return w;
}

static const char *run_to_end(World *w) {
        for (int i = 0; i < 1000 && (w->record.last.serial == 0 || state_has_steps(w->record.state)); i++)
                world_step(w);
        return name_of(&result_names, w->record.last.result);
}

static void run_to_step(World *w, Step step) {
        for (int i = 0; i < 1000 && !step_is_current(&w->record.attempt, step); i++)
                world_step(w);
        ck_assert_msg(step_is_current(&w->record.attempt, step), "%s", w->reason);
}

static void assert_unharmed(World *w) {
        world_run(w, USEC_PER_HOUR);
        ck_assert(w->record.state == STATE_IDLE && world_is_as_found(w) && !w->bridge);
        ck_assert(w->record.rejections.n == 0 && w->reboots == 0 && streq(w->loaded, OLD_DRIVER));
}

START_TEST(it_loads_the_kept_driver_and_then_the_installed_one) {
        World w = healthy(_i);

        /* Neither has a part in it. */
        w.settings.reboot = REBOOT_ALWAYS;
        w.settings.mode = MODE_REPORT;
        world_ask(&w, rehearse);

        ASSERT_TEXT("result", run_to_end(&w), "repaired");
        ASSERT_SAYS("message", w.record.last.message, "has passed. The GPUs are as before (GPUs: 1, settings: 1).");
        ASSERT_SAYS("message", w.record.last.message, "The way back works: the kept driver loads. Time of each step: ");
        ASSERT_SAYS("message", w.record.last.message, " reload ");
        ck_assert(w.kept_loads == 1 && w.reloads == 2 && w.proofs == 2 && w.evictions == (unsigned) _i);
        ck_assert(w.power_limit == 250000);
        assert_unharmed(&w);
}
END_TEST

START_TEST(a_setting_that_does_not_come_back_is_named) {
        World w = healthy(true);

        w.restore_dies = true;
        world_ask(&w, rehearse);
        ASSERT_TEXT("result", run_to_end(&w), "differs");
        ASSERT_SAYS("message", w.record.last.message, "Lost in the reload: the power limit of 250 W on GPU-0.");
        assert_unharmed(&w);
}
END_TEST

START_TEST(a_kept_driver_that_does_not_load_is_a_fault_and_the_installed_one_comes_back) {
        World w = healthy(true);

        w.kept_load_fails = true;
        world_ask(&w, rehearse);
        ASSERT_TEXT("result", run_to_end(&w), "differs");
        ck_assert(w.power_limit == 250000);
        assert_unharmed(&w);
}
END_TEST

START_TEST(without_the_bridge_the_kept_driver_is_not_tried) {
        World w = healthy(false);

        w.settings.bridge = ANSWER_NO;
        world_ask(&w, rehearse);
        ASSERT_TEXT("result", run_to_end(&w), "repaired");
        ASSERT_SAYS("message", w.record.last.message, "not tried: Bridge=no");
        ck_assert(w.kept_loads == 0 && w.reloads == 1);
}
END_TEST

START_TEST(a_job_between_the_two_reloads_ends_it_with_the_settings_back) {
        World w = healthy(false);

        world_ask(&w, rehearse);
        while (w.kept_loads == 0)
                world_step(&w);
        w.stranger = true;

        ASSERT_TEXT("result", run_to_end(&w), "differs");
        ck_assert(w.reloads == 1 && w.power_limit == 250000);
        assert_unharmed(&w);
}
END_TEST

START_TEST(a_module_that_stays_pinned_leads_to_no_reboot) {
        World w = healthy(false);

        w.unload_refused = true;
        w.settings.reboot = REBOOT_WHEN_NEEDED;
        world_ask(&w, rehearse);
        ASSERT_TEXT("result", run_to_end(&w), "backed-out");

        world_run_with_reboots(&w);
        world_ask(&w, (Request){ VERB_DISARM });
        assert_unharmed(&w);
}
END_TEST

START_TEST(a_failed_validation_rejects_nothing) {
        World w = healthy(true);

        world_ask(&w, rehearse);
        world_run_until(&w, STATE_VALIDATING);
        w.cuda[0][0] = PROOF_WRONG;
        ASSERT_TEXT("result", run_to_end(&w), "failed");
        ck_assert(w.record.rejections.n == 0 && !w.rollout && w.node.unschedulable);

        w.cuda[0][0] = PROOF_PASSED;
        world_ask(&w, (Request){ VERB_RETRY });
        assert_unharmed(&w);
        ck_assert(w.reloads == 2);
}
END_TEST

START_TEST(cuda_that_failed_before_is_a_warning) {
        World w = healthy(false);

        w.cuda[0][0] = w.cuda[0][1] = PROOF_ERROR;
        world_ask(&w, rehearse);
        ASSERT_TEXT("result", run_to_end(&w), "repaired");
        ASSERT_SAYS("message", w.record.last.message, "Warning: CUDA failed before the reload too.");
}
END_TEST

/* A person who has asked for a rehearsal has not asked for an upgrade. */
START_TEST(it_never_becomes_an_upgrade) {
        World w = healthy(true);

        w.settings.mode = MODE_REPORT;
        world_ask(&w, rehearse);
        if (_i)
                run_to_step(&w, STEP_STOP_UNITS);
        w.installed = NEW_DRIVER;

        world_run(&w, USEC_PER_HOUR);
        ck_assert(w.record.last.result == RESULT_NOT_POSSIBLE && w.reloads == 0 && world_is_as_found(&w));
}
END_TEST

START_TEST(it_leaves_the_packages_behind_the_gate) {
        World w = world_behind_gate(NEW_DRIVER);

        w.settings.mode = MODE_REPORT;
        world_run(&w, 10 * USEC_PER_SEC);
        world_ask(&w, rehearse);
        ASSERT_TEXT("result", run_to_end(&w), "repaired");
        ck_assert(streq(w.installed, OLD_DRIVER) && w.reloads == 1);
}
END_TEST

static const struct {
        Request request;
        State state;
        const char *says;
} refusals[] = {
        { { VERB_REPAIR, .options = { .reload = true, .reboot = true } }, STATE_IDLE, "never reboots" },
        { { VERB_REPAIR, .options.reload = true }, STATE_WAITING, "needs no repair" },
        { { VERB_RETRY, .options.reload = true }, STATE_FAILED, "only for" },
        { { VERB_ROLLBACK, .options.reload = true }, STATE_IDLE, "only for" },
};

START_TEST(it_is_not_mixed_with_another_repair) {
        Record record = { .state = refusals[_i].state };
        Error error = {};

        ck_assert(request_apply(scratch, &record, &refusals[_i].request, "id", &error) < 0);
        ASSERT_SAYS("refusal", error.message, refusals[_i].says);
        ck_assert(!record.repair.options.reload);
}
END_TEST

START_TEST(a_new_module_is_no_difference_but_a_new_setting_is) {
        Snapshot before = {}, after = {};

        APPEND(scratch, before.features, { FEATURE_MODULE, "a" });
        APPEND(scratch, after.features, { FEATURE_MODULE, "b" });
        APPEND(scratch, after.features, { FEATURE_SETTING, "c" });
        ASSERT_TEXT("differences", snapshot_compare(scratch, &before, &after),
                    "Lost in the reload: a. New since the reload: c.");

        after = snapshot_parse(scratch, "{");
        ASSERT_SAYS("differences", snapshot_compare(scratch, &before, &after), "could not be read after");
}
END_TEST

void suite_rehearsal(TCase *tc) {
        tcase_add_loop_test(tc, it_loads_the_kept_driver_and_then_the_installed_one, 0, 2);
        tcase_add_test(tc, a_setting_that_does_not_come_back_is_named);
        tcase_add_test(tc, a_kept_driver_that_does_not_load_is_a_fault_and_the_installed_one_comes_back);
        tcase_add_test(tc, without_the_bridge_the_kept_driver_is_not_tried);
        tcase_add_test(tc, a_job_between_the_two_reloads_ends_it_with_the_settings_back);
        tcase_add_test(tc, a_module_that_stays_pinned_leads_to_no_reboot);
        tcase_add_test(tc, a_failed_validation_rejects_nothing);
        tcase_add_test(tc, cuda_that_failed_before_is_a_warning);
        tcase_add_loop_test(tc, it_never_becomes_an_upgrade, 0, 2);
        tcase_add_test(tc, it_leaves_the_packages_behind_the_gate);
        ADD_TABLE(tc, it_is_not_mixed_with_another_repair, refusals);
        tcase_add_test(tc, a_new_module_is_no_difference_but_a_new_setting_is);
}
