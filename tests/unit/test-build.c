#include "suites.h"
#include "world.h"

static World without_module(const char *loaded) {
        World w = world_new(true);

        w.lacks_module = true;
        w.loaded = loaded;
        w.has_pod = loaded;
        return w;
}

START_TEST(the_module_is_built_once_whenever_the_daemon_crashes) {
        const char *const loaded[] = { NULL, OLD_DRIVER };

        FOREACH_ELEMENT(version, loaded) {
                World w = without_module(*version);

                for (int i = 0; i < _i; i++)
                        world_step(&w);
                world_restart_daemon(&w);
                world_run_to_result(&w);

                ck_assert_msg(w.record.state == STATE_IDLE, "%s", w.record.last.message);
                ck_assert(w.builds == 1 && w.reloads == 1 && world_is_as_found(&w));
                ck_assert_uint_eq(w.evictions, *version != NULL);
        }
}
END_TEST

START_TEST(a_build_that_fails_is_not_tried_again_and_stops_nobody) {
        World w = without_module(OLD_DRIVER);

        w.build_fails = true;
        world_run(&w, 10 * USEC_PER_MINUTE);
        world_restart_daemon(&w);
        world_run(&w, 10 * USEC_PER_MINUTE);

        ck_assert(w.builds == 1 && w.evictions == 0 && world_is_as_found(&w));
        ASSERT_SAYS("advice", diagnosis_explain_errors(scratch, world_facts(&w).diagnosis).text, "Read /make.log");
}
END_TEST

START_TEST(nothing_is_built_in_report_mode_or_in_a_pause) {
        World w = without_module(OLD_DRIVER);

        if (_i)
                world_ask(&w, (Request){ .verb = VERB_PAUSE });
        else
                w.settings.mode = MODE_REPORT;
        world_run(&w, 10 * USEC_PER_MINUTE);
        ck_assert_uint_eq(w.builds, 0);

        world_ask(&w, (Request){ .verb = _i ? VERB_RESUME : VERB_REPAIR });
        world_run_to_result(&w);
        ck_assert(w.builds == 1 && w.reloads == 1);
}
END_TEST

START_TEST(a_shut_window_holds_up_the_reload_and_not_the_build) {
        World w = without_module(OLD_DRIVER);

        windows_parse(scratch, "12:00-13:00", &w.settings.calendar.windows);
        for (int i = 0; i < 100 && w.builds == 0; i++)
                world_step(&w);
        ck_assert(w.builds == 1 && w.uptime < 2 * USEC_PER_HOUR);

        world_run_until(&w, STATE_DRAINING);
        ck_assert(w.uptime >= 12 * USEC_PER_HOUR);
}
END_TEST

void suite_build(TCase *tc) {
        tcase_add_loop_test(tc, the_module_is_built_once_whenever_the_daemon_crashes, 0, 12);
        tcase_add_test(tc, a_build_that_fails_is_not_tried_again_and_stops_nobody);
        tcase_add_loop_test(tc, nothing_is_built_in_report_mode_or_in_a_pause, 0, 2);
        tcase_add_test(tc, a_shut_window_holds_up_the_reload_and_not_the_build);
}
