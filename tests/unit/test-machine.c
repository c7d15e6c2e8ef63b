#include "core/repair/request.h"
#include "daemon/actions.h"
#include "suites.h"
#include "world.h"

/* More than an undisturbed repair takes. */
#define STEPS 30

static void settle(World *w) {
        for (int i = 0; i < 4 * STEPS; i++)
                world_step(w);
}

static void assert_healthy(const World *w) {
        ck_assert_msg(w->record.state == STATE_IDLE && streq(w->loaded, w->installed) && world_is_as_found(w),
                      "not whole, in %s: %s", name_of(&state_names, w->record.state), w->reason);
}

static World after_steps(int n) {
        World w = world_new(true);

        while (n-- > 0)
                world_step(&w);
        return w;
}

START_TEST(a_repair_goes_through_its_states) {
        World w = world_new(_i);
        Strings states = {};

        for (int i = 0; i < STEPS; i++) {
                world_step(&w);
                strings_add(scratch, &states, name_of(&state_names, w.record.state));
        }
        ASSERT_TEXT("states", strings_join(scratch, states, " "),
                    _i ? "waiting draining quiescing reloading validating restoring idle" :
                         "waiting quiescing reloading validating restoring idle");
        assert_healthy(&w);
        ck_assert(w.reloads == 1 && w.record.last.result == RESULT_REPAIRED);
}
END_TEST

START_TEST(a_crash_after_any_step) {
        World w = after_steps(_i);

        world_restart_daemon(&w);
        settle(&w);
        assert_healthy(&w);
        ck_assert(w.reloads == 1 && w.evictions == 1);
}
END_TEST

START_TEST(a_reboot_after_any_step) {
        World w = after_steps(_i);

        world_boot(&w);
        settle(&w);
        assert_healthy(&w);
}
END_TEST

/* The record on disk falls behind what is undone meanwhile. */
START_TEST(a_full_disk_and_then_a_crash_after_any_step) {
        World w = after_steps(_i);

        w.disk_full = true;
        world_run(&w, 2 * USEC_PER_MINUTE);
        w.disk_full = false;
        world_restart_daemon(&w);
        settle(&w);
        assert_healthy(&w);
}
END_TEST

START_TEST(an_outage_after_any_step) {
        World w = after_steps(_i);

        w.api_down = true;
        settle(&w);
        w.api_down = false;
        settle(&w);
        assert_healthy(&w);
}
END_TEST

START_TEST(a_second_upgrade_after_any_step) {
        World w = after_steps(_i);

        w.transaction = true;
        world_run(&w, 10 * USEC_PER_SEC);
        w.installed = "535.3";
        w.transaction = false;
        settle(&w);
        assert_healthy(&w);
}
END_TEST

START_TEST(a_cancel_after_any_step_with_a_full_disk) {
        World w = after_steps(_i);

        w.disk_full = true;
        world_run(&w, 20 * USEC_PER_SEC);
        if (!w.record.repair.id)
                world_ask(&w, (Request){ .verb = VERB_REPAIR });
        world_ask(&w, (Request){ .verb = VERB_CANCEL });
        settle(&w);
        ck_assert(world_is_as_found(&w) && w.record.state == STATE_IDLE && w.record.paused);
}
END_TEST

START_TEST(a_user_that_cannot_be_removed_changes_nothing) {
        World w = world_new(true);

        w.stranger = true;
        settle(&w);
        ck_assert(w.record.state == STATE_WAITING && world_is_as_found(&w) && w.has_pod);
        ASSERT_SAYS("reason", w.reason, "bash (PID 3)");

        w.stranger = false;
        settle(&w);
        assert_healthy(&w);
}
END_TEST

START_TEST(three_attempts_that_evict_and_no_more) {
        World w = world_new(true);

        w.unload_refused = true;
        for (int i = 0; i < 10 * STEPS; i++) {
                w.has_pod |= !w.node.unschedulable;
                world_step(&w);
        }
        ck_assert(w.evictions == 3 && world_is_as_found(&w));
        ASSERT_SAYS("reason", w.reason, "lockstepctl retry");

        w.unload_refused = false;
        world_ask(&w, (Request){ .verb = VERB_RETRY });
        settle(&w);
        assert_healthy(&w);
}
END_TEST

START_TEST(a_service_that_cannot_start_on_the_old_module_is_remembered) {
        World w = world_new(true);

        w.unload_refused = w.persistenced_needs_match = true;
        world_run_until(&w, STATE_RESTORING);
        world_run_until(&w, STATE_WAITING);
        ck_assert(!w.node.unschedulable && !w.persistenced);
        ASSERT_SAYS("result", w.record.last.message, "Could not start again: " PERSISTENCED);

        w.unload_refused = false;
        settle(&w);
        assert_healthy(&w);
}
END_TEST

START_TEST(a_failure_stays_until_a_retry_validates) {
        World w = world_new(true);

        w.bad_driver = true;
        world_run_until(&w, STATE_FAILED);
        world_ask(&w, (Request){ .verb = VERB_RETRY });
        world_step(&w);
        world_run_until(&w, STATE_FAILED);

        w.bad_driver = false;
        w.boot_id = "boot-2";
        world_restart_daemon(&w);
        settle(&w);
        ck_assert(w.record.state == STATE_FAILED && w.node.unschedulable && w.has_slot && w.slot.failure);
        ASSERT_SAYS("reason", w.reason, "exited 255");

        world_ask(&w, (Request){ .verb = VERB_RETRY });
        settle(&w);
        assert_healthy(&w);
}
END_TEST

START_TEST(a_service_that_a_person_stopped_stays_stopped) {
        World w = world_new(false);

        w.persistenced = false;
        settle(&w);
        ck_assert(w.reloads == 1 && !w.persistenced);
}
END_TEST

START_TEST(a_service_that_was_broken_before_does_not_fail_the_repair) {
        World w = world_new(true);

        w.persistenced = false;
        w.persistenced_broken = true;
        settle(&w);
        ck_assert(w.record.last.result == RESULT_REPAIRED && !w.node.unschedulable);
        ASSERT_SAYS("result", w.record.last.message, "Could not start again: " PERSISTENCED);
}
END_TEST

START_TEST(the_first_failure_to_start_a_service_is_told) {
        World w = world_new(true);

        world_run_until(&w, STATE_RELOADING);
        w.persistenced_broken = true;
        for (unsigned i = 0; i < STEPS && !strstr(or_else(w.reason, ""), "fail"); i++)
                world_step(&w);
        ASSERT_SAYS("reason", w.reason, "Starting " PERSISTENCED " has failed, and is tried again: ");
}
END_TEST

START_TEST(a_load_needs_no_slot_or_cordon) {
        World w = world_new(true);

        w.loaded = NULL;
        world_run_until(&w, STATE_RESTORING);
        ck_assert(streq(w.loaded, NEW_DRIVER) && w.has_pod && world_is_as_found(&w));
}
END_TEST

START_TEST(a_timed_pause_ends_by_itself) {
        World w = world_new(false);

        world_ask(&w, (Request){ .verb = VERB_PAUSE, .until = w.uptime + USEC_PER_DAY });
        world_run(&w, USEC_PER_HOUR);
        ck_assert(w.reloads == 0 && w.record.state == STATE_IDLE);
        settle(&w);
        assert_healthy(&w);
}
END_TEST

/* The world's clock starts at 01:00. */
static World with_window(const char *window) {
        World w = world_new(true);

        ck_assert_int_eq(windows_parse(scratch, window, &w.settings.calendar.windows), 0);
        return w;
}

START_TEST(a_repair_waits_for_its_window) {
        World w = with_window("3:00-4:00");

        for (int i = 0; i < 100 && w.record.state <= STATE_WAITING; i++) {
                ck_assert(world_is_as_found(&w) || w.uptime >= 3 * USEC_PER_HOUR);
                world_step(&w);
        }
        ck_assert(w.uptime >= 3 * USEC_PER_HOUR && w.uptime < 3 * USEC_PER_HOUR + USEC_PER_MINUTE);
        world_run_until(&w, STATE_IDLE);
        assert_healthy(&w);
}
END_TEST

START_TEST(a_window_that_closes_after_any_step) {
        World w = with_window("1:00-2:00");

        for (int i = 0; i < _i; i++)
                world_step(&w);
        bool has_evicted = w.evictions > 0;
        w.clock_offset = 2 * USEC_PER_HOUR;

        /* Before the first eviction it is undone, and after it, it runs to its end. */
        for (int i = 0; i < 2 * STEPS && w.uptime < 2 * USEC_PER_HOUR; i++)
                world_step(&w);
        ck_assert(world_is_as_found(&w) && w.reloads == has_evicted && w.evictions == has_evicted);
}
END_TEST

static const struct {
        const char *name;
        bool when_idle, has_pod, blackout, now, begins;
} exceptions[] = {
        { "shut", .begins = false },
        { "--now", .has_pod = true, .blackout = true, .now = true, .begins = true },
        { "idle", .when_idle = true, .begins = true },
        { "not idle", .when_idle = true, .has_pod = true },
        { "idle in a blackout", .when_idle = true, .blackout = true },
};

START_TEST(exceptions_to_the_window) {
        World w = with_window("3:00-4:00");

        w.has_pod = exceptions[_i].has_pod;
        w.settings.repair_when_idle = exceptions[_i].when_idle;
        if (exceptions[_i].blackout)
                blackouts_parse(scratch, "1970-01-01", &w.settings.calendar.blackouts);
        world_ask(&w, (Request){ .verb = VERB_REPAIR, .options.now = exceptions[_i].now });

        while (w.uptime < 2 * USEC_PER_HOUR && w.reloads == 0)
                world_step(&w);
        ck_assert_msg(w.reloads == exceptions[_i].begins, "%s: %s", exceptions[_i].name, w.reason);
}
END_TEST

START_TEST(a_service_that_a_cancel_could_not_start_is_started_once_it_can_be) {
        World w = world_new(false);

        w.persistenced_needs_match = true;
        world_run_until(&w, STATE_RELOADING);
        world_ask(&w, (Request){ .verb = VERB_CANCEL });
        settle(&w);
        ck_assert(!w.persistenced);

        w.loaded = w.installed;
        settle(&w);
        assert_healthy(&w);
}
END_TEST

START_TEST(a_retry_whose_slot_was_released_queues_anew) {
        World w = world_new(true);

        w.bad_driver = true;
        world_run_until(&w, STATE_FAILED);
        w.bad_driver = w.has_slot = false;
        w.installed = "535.3";
        world_ask(&w, (Request){ .verb = VERB_RETRY });
        settle(&w);
        assert_healthy(&w);
}
END_TEST

static const struct {
        const char *name;
        bool dies_later, stopped_by_hand, mended_by_hand;
} leftovers[] = {
        { "its start fails", .dies_later = false },
        { "it dies after its start", .dies_later = true },
        { "a person reloads the module", .dies_later = true, .mended_by_hand = true },
        { "a person has stopped it meanwhile", .dies_later = true, .stopped_by_hand = true },
};

START_TEST(a_workload_that_a_cancel_left_dead_is_started_once_the_driver_works) {
        World w = world_new(false);

        APPEND(scratch, w.settings.stop_units, MODEL);
        w.has_model = w.model_runs = true;
        w.model_dies_later = leftovers[_i].dies_later;
        world_run_until(&w, STATE_RELOADING);
        world_ask(&w, (Request){ .verb = VERB_CANCEL });
        settle(&w);
        ck_assert(!w.model_runs && undo_find(&w.on_disk, UNDO_UNIT, MODEL));

        w.model_failed = !leftovers[_i].stopped_by_hand;
        if (leftovers[_i].mended_by_hand)
                w.loaded = w.installed;
        else
                world_ask(&w, (Request){ .verb = VERB_RESUME });
        settle(&w);

        assert_healthy(&w);
        ck_assert_msg(w.model_runs == !leftovers[_i].stopped_by_hand && w.record.undo.n == 0, "%s", leftovers[_i].name);
}
END_TEST

START_TEST(one_timeout_of_nvidia_smi_passes_with_no_event) {
        World w = world_new(true);

        w.loaded = w.installed;
        w.started = w.uptime;
        w.smi_times_out = true;
        world_step(&w);
        ASSERT_SAYS("reason", w.reason, "did not end in time");

        world_run(&w, 10 * USEC_PER_SEC);
        ASSERT_TEXT("condition", w.node.condition.status, "True");
}
END_TEST

static const struct {
        const char *name;
        unsigned excluded, silent_before, silent_after;
        Result result;
} gpus[] = {
        { "excluded by the driver", .excluded = 1, .result = RESULT_REPAIRED },
        { "missing on the old driver too", .silent_before = 1, .silent_after = 1, .result = RESULT_REPAIRED },
        { "missing, and never seen on the old driver", .silent_after = 1, .result = RESULT_FAILED },
};

START_TEST(validation_wants_the_gpus_that_worked_before) {
        World w = world_new(false);

        w.excluded_gpus = gpus[_i].excluded;
        w.silent_gpus = gpus[_i].silent_after;
        if (gpus[_i].silent_before > 0) {
                w.installed = OLD_DRIVER;
                world_step(&w);
                w.installed = NEW_DRIVER;
        }

        world_run(&w, USEC_PER_HOUR);
        ck_assert_msg(w.record.last.result == gpus[_i].result, "%s: %s", gpus[_i].name, w.reason);
}
END_TEST

START_TEST(an_attempt_counts_for_a_version_that_came_during_it) {
        World w = world_new(true);

        w.unload_refused = true;
        world_run_until(&w, STATE_QUIESCING);
        w.installed = "535.3";
        for (int i = 0; i < 10 * STEPS; i++) {
                w.has_pod |= !w.node.unschedulable;
                world_step(&w);
        }
        ck_assert_uint_eq(w.evictions, 3);
}
END_TEST

START_TEST(a_lost_record_keeps_its_slot_although_the_node_is_read_last) {
        World w = world_new(true);

        world_run_until(&w, STATE_QUIESCING);
        w.on_disk = record_after_loss("lost", "The record is damaged.", w.uptime);
        world_restart_daemon(&w);
        w.node_unread = true;
        settle(&w);

        w.node_unread = false;
        settle(&w);
        ck_assert(w.has_slot && w.slot.failure);
}
END_TEST

START_TEST(a_hold_after_any_step_keeps_only_the_cordon) {
        World w = after_steps(_i / 2);
        bool cancels = _i % 2 && w.record.repair.id;
        bool was_cordoned = w.node.unschedulable;

        APPEND(scratch, w.node.labels, { LABEL_HOLD, "True" });
        if (cancels)
                world_ask(&w, (Request){ .verb = VERB_CANCEL });
        settle(&w);
        ck_assert_msg(w.node.unschedulable == was_cordoned && !w.has_slot && w.record.state <= STATE_WAITING, "%s",
                      w.reason);

        w.node.labels = (Labels){};
        world_ask(&w, (Request){ .verb = VERB_RESUME });
        settle(&w);
        assert_healthy(&w);
}
END_TEST

START_TEST(a_module_that_somebody_has_removed_is_loaded_only_on_request) {
        World w = world_new(false);

        w.installed = w.loaded;
        world_run(&w, USEC_PER_MINUTE);
        w.persistenced = false;
        w.loaded = NULL;
        world_run(&w, USEC_PER_MINUTE);
        world_restart_daemon(&w);
        world_run(&w, USEC_PER_MINUTE);
        ck_assert_ptr_null(w.loaded);
        ASSERT_SAYS("reason", w.reason, "Somebody has unloaded the nvidia module");

        if (_i == 0)
                world_ask(&w, (Request){ .verb = VERB_REPAIR });
        else {
                world_boot(&w);
                w.loaded = NULL;
        }
        world_run_to_result(&w);
        ASSERT_TEXT("loaded", w.loaded, OLD_DRIVER);
}
END_TEST

START_TEST(the_restore_hooks_wait_until_the_record_says_that_they_run) {
        World w = world_new(false);

        w.has_drain_hooks = true;
        world_run_until(&w, STATE_RELOADING);
        w.disk_full = true;
        world_ask(&w, (Request){ .verb = VERB_CANCEL });
        world_run(&w, USEC_PER_MINUTE);
        ASSERT_SAYS("reason", w.reason, "Cannot save the record");

        /* The cancel is lost, and the world checks that the reload finds the host drained. */
        w.disk_full = false;
        world_restart_daemon(&w);
        world_run_to_result(&w);
        ck_assert(w.reloads == 1 && !w.is_drained);
}
END_TEST

START_TEST(each_action_has_a_row_of_its_own) {
        const ActionInfo *info = &action_table[_i];

        ck_assert_ptr_nonnull(info->name);
        ck_assert_msg(action_runs_in_worker(info) == (info->run && info->timeout > 0), "%s", info->name);

        for (const ActionInfo *other = action_table; other < info; other++) {
                ck_assert_str_ne(other->name, info->name);
                ck_assert_msg(!info->unit.option || !streq(other->unit.option, info->unit.option), "%s", info->name);
        }
}
END_TEST

void suite_machine(TCase *tc) {
        tcase_add_loop_test(tc, each_action_has_a_row_of_its_own, 0, _ACTION_TYPE_MAX);
        tcase_add_loop_test(tc, a_module_that_somebody_has_removed_is_loaded_only_on_request, 0, 2);
        tcase_add_test(tc, the_restore_hooks_wait_until_the_record_says_that_they_run);
        ADD_TABLE(tc, a_workload_that_a_cancel_left_dead_is_started_once_the_driver_works, leftovers);
        tcase_add_test(tc, one_timeout_of_nvidia_smi_passes_with_no_event);
        ADD_TABLE(tc, validation_wants_the_gpus_that_worked_before, gpus);
        tcase_add_test(tc, an_attempt_counts_for_a_version_that_came_during_it);
        tcase_add_test(tc, a_lost_record_keeps_its_slot_although_the_node_is_read_last);
        tcase_add_loop_test(tc, a_hold_after_any_step_keeps_only_the_cordon, 0, 2 * STEPS);
        tcase_add_test(tc, a_repair_waits_for_its_window);
        tcase_add_loop_test(tc, a_window_that_closes_after_any_step, 0, STEPS / 2);
        ADD_TABLE(tc, exceptions_to_the_window, exceptions);
        tcase_add_test(tc, a_service_that_a_cancel_could_not_start_is_started_once_it_can_be);
        tcase_add_test(tc, a_retry_whose_slot_was_released_queues_anew);
        tcase_add_loop_test(tc, a_repair_goes_through_its_states, 0, 2);
        tcase_add_loop_test(tc, a_crash_after_any_step, 0, STEPS);
        tcase_add_loop_test(tc, a_reboot_after_any_step, 0, STEPS);
        tcase_add_loop_test(tc, a_full_disk_and_then_a_crash_after_any_step, 0, STEPS);
        tcase_add_loop_test(tc, an_outage_after_any_step, 0, STEPS);
        tcase_add_loop_test(tc, a_second_upgrade_after_any_step, 0, STEPS);
        tcase_add_loop_test(tc, a_cancel_after_any_step_with_a_full_disk, 0, STEPS);
        tcase_add_test(tc, a_user_that_cannot_be_removed_changes_nothing);
        tcase_add_test(tc, three_attempts_that_evict_and_no_more);
        tcase_add_test(tc, a_service_that_cannot_start_on_the_old_module_is_remembered);
        tcase_add_test(tc, a_failure_stays_until_a_retry_validates);
        tcase_add_test(tc, a_service_that_a_person_stopped_stays_stopped);
        tcase_add_test(tc, a_service_that_was_broken_before_does_not_fail_the_repair);
        tcase_add_test(tc, the_first_failure_to_start_a_service_is_told);
        tcase_add_test(tc, a_load_needs_no_slot_or_cordon);
        tcase_add_test(tc, a_timed_pause_ends_by_itself);
}
