#include "base/json.h"
#include "core/repair/explain.h"
#include "core/repair/undo.h"
#include "store/history.h"
#include "store/record-file.h"
#include "suites.h"

/* Format 1, with every field. Hosts have this on disk: it must read like this in every later version. */
static const char format_1[] =
        "{\"state\":\"reloading\",\"since\":1,\"boot_id\":\"b\",\"entered\":2,"
        "\"repair\":{\"id\":\"r\",\"requested\":true,\"cancel\":true,\"retry\":true,\"options\":{\"disable_eviction\":"
        "true,"
        "\"evict_bare_pods\":true,\"delete_empty_dir_data\":true,\"evict_jobs\":true},\"setback\":\"s\",\"setbacks\":3,"
        "\"not_before\":4},"
        "\"attempt\":{\"id\":\"a\",\"remedy\":\"reload\",\"from\":\"535.1\",\"target\":\"535.2\",\"gpus\":8,"
        "\"modules\":[\"nvidia_uvm\",\"nvidia\"],\"node_uid\":\"n\",\"slot_name\":\"default-0\",\"slot_uid\":\"u\","
        "\"cordon_seen\":true,\"counted\":true,\"order\":\"a-1\",\"order_remedy\":\"reload\",\"orders\":1,\"lost\":"
        "true,"
        "\"taken_apart\":true,\"recreation_planned\":true,\"ending\":\"repaired\"},"
        "\"undo\":[{\"kind\":\"label\",\"target\":\"k\",\"previous\":\"true\",\"ours\":\"paused\"}],"
        "\"last\":{\"serial\":5,\"id\":\"q\",\"result\":\"backed-out\",\"message\":\"m\",\"time\":6},"
        "\"attempts_target\":\"535.2\",\"attempts\":2,\"paused\":true,\"pause_reason\":\"p\",\"paused_until\":7,"
        "\"gpus_offered\":8,\"request_taken\":\"retry\",\"format\":1}";

static Bytes bytes_of(const char *text) {
        return (Bytes){ text, strlen(text) };
}

static void assert_has_all(Json *want, Json *got, const char *name) {
        Strings keys = json_keys(scratch, want);

        FOREACH(key, keys)
                assert_has_all(json_member(want, *key), json_member(got, *key), *key);

        if (json_object_is_type(want, json_type_array)) {
                ck_assert_uint_eq(json_object_array_length(got), json_object_array_length(want));
                for (size_t i = 0; i < json_object_array_length(want); i++)
                        assert_has_all(json_object_array_get_idx(want, i), json_object_array_get_idx(got, i), name);
        } else if (keys.n == 0)
                ASSERT_TEXT(name, json_format(got, false), json_format(want, false));
}

START_TEST(format_1_opens_whole) {
        _cleanup_json_ Json *before = NULL, *after = NULL;
        Record record;
        Error error;

        ck_assert_int_eq(record_parse(scratch, bytes_of(format_1), &record, &error), 0);
        ck_assert(record.state == STATE_RELOADING && undo_find(&record, UNDO_LABEL, "k"));

        ck_assert_int_eq(json_parse(bytes_of(format_1), &before, &error), 0);
        ck_assert_int_eq(json_parse(bytes_of(record_format(scratch, &record)), &after, &error), 0);

        /* These two are stored in another form now. */
        ck_assert(record.attempt.stage == STAGE_COMMITTED && streq(record.attempt.counted_for, "535.2"));
        json_object_object_del(json_member(before, "attempt"), "counted");
        json_object_object_del(json_member(before, "attempt"), "taken_apart");
        assert_has_all(before, after, "record");
}
END_TEST

START_TEST(a_stopped_container_is_found_after_a_restart) {
        Undo undo = { .kind = UNDO_CONTAINER, .target = "podman@1000:ab" };
        Record before = {}, after;

        APPEND(scratch, undo.podman_options, "--root");
        APPEND(scratch, undo.podman_options, "/srv/my store");
        undo_add(scratch, &before, undo);
        ck_assert_int_eq(record_parse(scratch, bytes_of(record_format(scratch, &before)), &after, &(Error){}), 0);

        Strings arguments = undo_arguments(scratch, undo_find(&after, UNDO_CONTAINER, undo.target));
        ASSERT_TEXT("arguments", strings_join(scratch, arguments, ","),
                    PODMAN_OPTION "--root," PODMAN_OPTION "/srv/my store");
}
END_TEST

static const struct {
        const char *text, *want;
} damaged[] = {
        { "", "not JSON" },
        { "{\"format\":1,\"state\":\"dra", "not JSON" },
        { "{}", "no format number" },
        { "{\"format\":2,\"state\":\"idle\"}", "newer version" },
        { "{\"format\":1,\"state\":\"dancing\"}", "unknown value \"dancing\"" },
        { "{\"format\":1,\"state\":\"idle\",\"undo\":[null]}", "\"undo\" has a value of the wrong kind" },
        { "{\"format\":1,\"state\":\"idle\",\"attempts\":-1}", "\"attempts\" has a value of the wrong kind" },
        { "{\"format\":1,\"state\":\"draining\"}", "contradict" },
};

START_TEST(a_damaged_record_is_refused) {
        Error error = {};

        ck_assert_int_lt(record_parse(scratch, bytes_of(damaged[_i].text), &(Record){}, &error), 0);
        ASSERT_SAYS(damaged[_i].text, error.message, damaged[_i].want);
}
END_TEST

/* Likewise the history's. */
static const char history_1[] = "{\"entries\":[{\"serial\":1,\"id\":\"r\",\"time\":2,\"result\":\"repaired\","
                                "\"message\":\"m\",\"cause\":\"c\",\"remedy\":\"reboot\","
                                "\"from\":\"535.1\",\"to\":\"535.2\",\"pods_moved\":3,\"pods\":[\"ml/"
                                "a\"],\"stays\":[{\"state\":\"rebooting\",\"length\":4}]}],"
                                "\"totals\":[{\"result\":\"repaired\",\"count\":5,\"length\":6}],\"format\":1}";

START_TEST(the_history_opens_whole_and_stays_bounded) {
        _cleanup_json_ Json *before = NULL, *after = NULL;
        RepairResult ending = { .id = "r",
                                .result = RESULT_REPAIRED,
                                .message = arena_printf(scratch, "%100000s", "long") };
        History history;
        Error error;

        ck_assert_int_eq(history_parse(scratch, bytes_of(history_1), &history, &error), 0);
        ck_assert_int_eq(json_parse(bytes_of(history_1), &before, &error), 0);
        ck_assert_int_eq(json_parse(bytes_of(history_format(scratch, &history)), &after, &error), 0);
        assert_has_all(before, after, "history");

        while (ending.statistics.pods.n < 500)
                APPEND(scratch, ending.statistics.pods, { "uid", "ml/train" });
        for (ending.serial = 2; ending.serial <= 300; ending.serial++)
                history = history_with(scratch, &history, &ending);

        ck_assert(history.entries.n == 100 && history.entries.items[99].serial == 300 &&
                  history.entries.items[0].pods_moved == 500);
        ck_assert(history.totals.items[0].count == 304 && strlen(history_format(scratch, &history)) < MEBIBYTE / 2);
}
END_TEST

START_TEST(revision_2_shows_only_by_its_state_which_driver_has_failed) {
        static const char text[] =
                "{\"format\": 1, \"revision\": 2, \"state\": \"failed\", \"repair\": {\"id\": \"a\"},"
                "\"attempt\": {\"target\": \"535.1\"}, \"rejections\": ["
                "{\"version\": \"535.1\", \"reason\": \"the reload failed\"},"
                "{\"version\": \"535.2\", \"reason\": \"somebody went back to 535.1\"}]}";
        Record record;

        ck_assert(record_parse(scratch, (Bytes){ text, strlen(text) }, &record, &(Error){}) >= 0);
        ck_assert(record.rejections.items[0].has_failed && !record.rejections.items[1].has_failed);
        ASSERT_TEXT("what a retry may load", record.repair.blamed, "535.1");
}
END_TEST

#define INSTALL "\"attempt\": {\"install\": {\"from\": \"535.1\", \"to\": \"535.2\""
#define ROLLBACK "\"rollback\": {\"from\": \"535.2\", \"to\": \"535.1\", \"cause\": \"c\""
#define SOAK "\"trial\": {\"version\": \"535.2\""

static const struct {
        const char *name, *fields;
        InstallState install;
        RollbackState rollback;
        SoakState soak;
        Result last;
} revision_2[] = {
        { "nothing", "\"trial\": {\"version\": null}" },
        { "an install", INSTALL "}}", .install = INSTALL_REVERSIBLE },
        { "one with no way back", INSTALL ", \"no_way_back\": \"Rollback=no\"}}", .install = INSTALL_IRREVERSIBLE },
        { "a rollback that is due", ROLLBACK "}", .rollback = ROLLBACK_STATE_DUE },
        { "one that is installed", ROLLBACK ", \"installed\": true}", .rollback = ROLLBACK_STATE_INSTALLED },
        { "one that has ended", "\"last\": {\"result\": \"failed\"}, \"rolled_back\": true",
          .last = RESULT_ROLLED_BACK },
        { "no canary", SOAK "}", .soak = SOAK_IDLE },
        { "a soak with no clock", SOAK ", \"boot_id\": \"b\"}", .soak = SOAK_STARTING },
        { "one that runs", SOAK ", \"boot_id\": \"b\", \"began\": 5}", .soak = SOAK_RUNNING },
        { "a shutdown", SOAK ", \"boot_id\": \"b\", \"began\": 5, \"service_stopped\": true}", .soak = SOAK_STOPPED },
        { "one that has passed", SOAK ", \"passed\": true}", .soak = SOAK_PASSED },
};

START_TEST(the_flags_of_revision_2_become_states_and_stay_so) {
        const char *text = arena_printf(scratch, "{\"format\": 1, \"revision\": 2, \"state\": \"idle\", %s}",
                                        revision_2[_i].fields);

        for (int save = 0; save < 2; save++) {
                Record r;

                ck_assert_int_eq(record_parse(scratch, bytes_of(text), &r, &(Error){}), 0);
                ck_assert_msg(r.attempt.install.state == revision_2[_i].install, "%s", revision_2[_i].name);
                ck_assert_msg(r.rollback.state == revision_2[_i].rollback, "%s", revision_2[_i].name);
                ck_assert_msg(r.soak.state == revision_2[_i].soak, "%s", revision_2[_i].name);
                ck_assert_msg(r.last.result == revision_2[_i].last, "%s", revision_2[_i].name);
                text = record_format(scratch, &r);
        }
}
END_TEST

START_TEST(stored_advice_gets_the_command_that_is_accepted_when_it_is_shown) {
        Advice cause = { "A hook said \"lockstepctl repair\".", "To reboot", "--reboot" };
        Record before = { .state = STATE_FAILED, .repair = { .id = "r", .error = cause } };
        Record r;

        ck_assert_int_eq(record_parse(scratch, bytes_of(record_format(scratch, &before)), &r, &(Error){}), 0);
        ASSERT_TEXT("failed", error_of(scratch, &r),
                    "A hook said \"lockstepctl repair\". To reboot: `lockstepctl retry --reboot`.");

        r.state = STATE_WAITING;
        record_pause(&r, "audit", 0);
        ASSERT_SAYS("paused", error_of(scratch, &r), "`lockstepctl resume && lockstepctl repair --reboot`");
}
END_TEST

void suite_record(TCase *tc) {
        tcase_add_test(tc, stored_advice_gets_the_command_that_is_accepted_when_it_is_shown);
        ADD_TABLE(tc, the_flags_of_revision_2_become_states_and_stay_so, revision_2);
        tcase_add_test(tc, revision_2_shows_only_by_its_state_which_driver_has_failed);
        tcase_add_test(tc, the_history_opens_whole_and_stays_bounded);
        tcase_add_test(tc, format_1_opens_whole);
        tcase_add_test(tc, a_stopped_container_is_found_after_a_restart);
        ADD_TABLE(tc, a_damaged_record_is_refused, damaged);
}
