#include "suites.h"
#include "world.h"

static World with_pending(const char *version) {
        World w = world_new(true);

        w.installed = w.loaded;
        w.settings.upgrades = UPGRADES_GATE;
        w.pending.version = version;
        APPEND(scratch, w.pending.changes, { "libnvidia-compute", OLD_DRIVER, version });
        return w;
}

static const struct {
        const char *name, *version, *objection;
        bool needs_reboot;
        Reboot setting;
        unsigned evictions, reloads, reboots;
        const char *says; /* if nothing is installed */
} cases[] = {
        { "a new driver", NEW_DRIVER, .evictions = 1, .reloads = 1 },
        { "the same driver, for a new kernel", OLD_DRIVER, .evictions = 0 },
        { "it takes a reboot", NEW_DRIVER, .needs_reboot = true, .setting = REBOOT_WHEN_NEEDED, .evictions = 1,
          .reboots = 1 },
        { "which is not allowed", NEW_DRIVER, .needs_reboot = true, .says = "Reboot=never" },
        { "half published", NEW_DRIVER, "It does not resolve.", .says = "does not resolve" },
};

START_TEST(what_is_pending_is_installed_or_waits) {
        World w = with_pending(cases[_i].version);

        w.pending.objection = cases[_i].objection;
        w.pending.needs_reboot = cases[_i].needs_reboot;
        w.settings.reboot = cases[_i].setting;
        world_run_with_reboots(&w);

        ck_assert_msg(w.evictions == cases[_i].evictions && w.reloads == cases[_i].reloads &&
                              w.reboots == cases[_i].reboots && w.pending.changes.n == (cases[_i].says != NULL) &&
                              streq(w.loaded, w.installed) && world_is_as_found(&w),
                      "%s: %s", cases[_i].name, w.reason);

        ASSERT_SAYS(cases[_i].name, w.said, or_else(cases[_i].says, ""));
}
END_TEST

START_TEST(a_healthy_node_waits_cordoned_for_its_job_and_then_for_the_window) {
        World w = with_pending(NEW_DRIVER);

        w.pod_is_job = true;
        windows_parse(scratch, "1:00-2:00", &w.settings.calendar.windows);
        world_run_until(&w, STATE_DRAINING);
        for (int i = 0; i < 10; i++)
                world_step(&w);
        ASSERT_SAYS("reason", w.reason, "runs to completion");

        w.uptime = 3 * USEC_PER_DAY + 12 * USEC_PER_HOUR;
        w.has_pod = false;
        world_step(&w);
        ASSERT_SAYS("reason", w.reason, "window is shut");
        ck_assert(w.record.state == STATE_DRAINING && w.node.unschedulable && w.has_slot);

        world_run_until(&w, STATE_IDLE);
        ck_assert(w.reloads == 1 && w.evictions == 0 && world_is_as_found(&w));
}
END_TEST

START_TEST(only_settings_that_could_be_read_lift_the_gate) {
        World w = with_pending(NEW_DRIVER);

        w.pending.gated = true;
        w.settings.upgrades = UPGRADES_FOLLOW;
        w.api_down = _i == 1;
        w.settings.error = _i == 2 ? "a mistake" : NULL;
        world_run(&w, USEC_PER_MINUTE);
        ck_assert(w.pending.gated == (_i > 0));
}
END_TEST

void suite_gate(TCase *tc) {
        ADD_TABLE(tc, what_is_pending_is_installed_or_waits, cases);
        tcase_add_test(tc, a_healthy_node_waits_cordoned_for_its_job_and_then_for_the_window);
        tcase_add_loop_test(tc, only_settings_that_could_be_read_lift_the_gate, 0, 3);
}
