#include "suites.h"
#include "world.h"

/* Failed, and with another driver installed since, so that a retry has to reload. */
static World failed_world(void) {
        World w = world_new(true);

        w.bad_driver = true;
        world_run_until(&w, STATE_FAILED);
        w.bad_driver = false;
        w.installed = "535.3";
        return w;
}

/* Second by second, so that a blackout is not slept through. */
static void run_a_while(World *w) {
        for (int i = 0; i < 40; i++) {
                usec_t before = w->uptime;

                world_step(w);
                w->uptime = before + USEC_PER_SEC;
        }
}

static const struct {
        const char *says;
        bool paused, blackout, held, stranger;
} blockers[] = {
        { "lockstepctl resume", .paused = true },
        { "lockstepctl retry --now", .blackout = true },
        { LABEL_HOLD "=True", .held = true },
        { "lockstepctl retry --stop-users", .stranger = true },
};

START_TEST(a_retry_waits_for_what_a_repair_would) {
        World w = failed_world();

        w.stranger = blockers[_i].stranger;
        if (blockers[_i].paused)
                world_ask(&w, (Request){ .verb = VERB_PAUSE });
        if (blockers[_i].blackout)
                blackouts_parse(scratch, "1970-01-01..2999-01-01", &w.settings.calendar.blackouts);
        if (blockers[_i].held)
                APPEND(scratch, w.node.labels, { LABEL_HOLD, "True" });

        world_ask(&w, (Request){ .verb = VERB_RETRY });
        run_a_while(&w);
        ASSERT_SAYS("reason", w.reason, blockers[_i].says);
        ck_assert(w.record.state == STATE_FAILED && w.reloads == 1 && w.persistenced && w.node.unschedulable);

        w.stranger = false;
        w.node.labels = (Labels){};
        w.settings.calendar = (Calendar){};
        world_ask(&w, (Request){ .verb = VERB_RESUME });
        world_run_until(&w, STATE_IDLE);
        ck_assert(w.reloads == 2 && world_is_as_found(&w));
}
END_TEST

START_TEST(a_retry_does_not_overtake_a_cancel) {
        World w = failed_world();
        Error error;

        world_ask(&w, (Request){ .verb = VERB_CANCEL });
        ck_assert_int_eq(request_apply(scratch, &w.record, &(Request){ .verb = VERB_RETRY }, "id", &error), -EBUSY);
        ASSERT_SAYS("error", error.message, "being cancelled");
}
END_TEST

START_TEST(a_repair_is_not_lost_to_a_cancel) {
        World w = world_new(true);
        Error error;

        world_run_until(&w, STATE_QUIESCING);
        world_ask(&w, (Request){ .verb = VERB_CANCEL });
        if (_i) {
                world_run_until(&w, STATE_RESTORING);
                world_ask(&w, (Request){ .verb = VERB_RESUME });
        }

        ck_assert_int_eq(request_apply(scratch, &w.record, &(Request){ .verb = VERB_REPAIR }, "id", &error), -EBUSY);
        ASSERT_SAYS("error", error.message, "being cancelled");
}
END_TEST

START_TEST(a_retry_takes_the_option_that_it_is_told_to) {
        World w = failed_world();

        w.only_next_kernel = true;
        world_ask(&w, (Request){ .verb = VERB_RETRY });
        run_a_while(&w);
        ASSERT_SAYS("reason", w.reason, "lockstepctl retry --reboot");

        world_ask(&w, (Request){ .verb = VERB_RETRY, .options.reboot = true });
        world_run_with_reboots(&w);
        ck_assert(w.reboots == 1 && w.record.last.result == RESULT_REPAIRED && world_is_as_found(&w));
}
END_TEST

START_TEST(now_does_not_outlast_a_failure) {
        World w = world_new(true);

        w.bad_driver = true;
        blackouts_parse(scratch, "1970-01-01..2999-01-01", &w.settings.calendar.blackouts);
        world_ask(&w, (Request){ .verb = VERB_REPAIR, .options.now = true });
        world_run_until(&w, STATE_FAILED);

        w.installed = "535.3";
        world_ask(&w, (Request){ .verb = VERB_RETRY });
        run_a_while(&w);
        ck_assert_uint_eq(w.reloads, 1);
}
END_TEST

START_TEST(a_reboot_is_disarmed_after_any_step) {
        World w = world_new(true);

        world_ask(&w, (Request){ .verb = VERB_REPAIR, .options.reboot = true });
        for (int i = 0; i < _i && w.record.state != STATE_REBOOTING; i++)
                world_step(&w);
        world_ask(&w, (Request){ .verb = VERB_DISARM });
        world_run_with_reboots(&w);
        ck_assert(w.reboots == 0 && w.reloads == 1 && world_is_as_found(&w));
}
END_TEST

static const struct {
        const char *text, *means;
} annotations[] = {
        { "Retry --Reboot", "retry --reboot" },
        { "reboot now", "repair --now --reboot" },
        { "disarm", "disarm" },
        { "disarm --now", NULL },
        { "pause", NULL },
        { "bridge off", NULL },
        { "release", NULL },
};

START_TEST(an_annotation_is_read_as_it_was_meant) {
        Request request;

        int r = request_parse(annotations[_i].text, &request, &(Error){});
        ASSERT_TEXT(annotations[_i].text, (r < 0 ? NULL : request_format(scratch, &request)), annotations[_i].means);
}
END_TEST

START_TEST(a_verbs_row_is_complete) {
        const VerbTraits *verb = verb_traits(_i);

        ck_assert(verb->name && verb->apply);
        if (_i == VERB_BRIDGE_OFF)
                return;

        ck_assert(verb->action && verb->help);
        ck_assert_int_eq(verb_from_name(verb->name), _i);
        ck_assert_int_eq(verb_from_method(verb->method), _i);
        if (verb->on_node)
                ck_assert(verb->operands == OPERANDS_NONE || verb->operands == OPERANDS_OPTIONS);

        /* lockstepctl has words of its own for these. */
        bool is_special = _i == VERB_DISARM || _i == VERB_REJECT || _i == VERB_APPROVE || _i == VERB_BRIDGE;
        ck_assert_int_eq(verb->confirmation != NULL, verb->result == RESULT_NONE && !is_special);
}
END_TEST

void suite_requests(TCase *tc) {
        ADD_TABLE(tc, a_retry_waits_for_what_a_repair_would, blockers);
        tcase_add_test(tc, a_retry_does_not_overtake_a_cancel);
        tcase_add_loop_test(tc, a_repair_is_not_lost_to_a_cancel, 0, 2);
        tcase_add_test(tc, a_retry_takes_the_option_that_it_is_told_to);
        tcase_add_test(tc, now_does_not_outlast_a_failure);
        tcase_add_loop_test(tc, a_reboot_is_disarmed_after_any_step, 0, 12);
        ADD_TABLE(tc, an_annotation_is_read_as_it_was_meant, annotations);
        tcase_add_loop_test(tc, a_verbs_row_is_complete, 0, _VERB_MAX);
}
