#include "core/repair/guard.h"
#include "suites.h"
#include "world.h"

/* What can change between the last decision and the unload. */
static const struct {
        const char *want;
        bool uncordoned, slot_gone, api_down, stranger, pod_back, transaction;
        const char *installed, *node_uid;
} changes[] = {
        { .want = NULL },
        { "not cordoned", .uncordoned = true },
        { "slot is gone", .slot_gone = true },
        { "No answer", .api_down = true },
        { "bash (PID 3)", .stranger = true },
        { "pod ml/train is still here", .pod_back = true },
        { "verdict is now unknown", .transaction = true },
        { "libraries are now 535.3", .installed = "535.3" },
        { "not the one that was drained", .node_uid = "another" },
};

START_TEST(the_guard_objects) {
        World w = world_new(true);

        w.unload_refused = true;
        for (int i = 0; i < 100 && !w.record.attempt.operation.id; i++)
                world_step(&w);

        w.node.unschedulable = !changes[_i].uncordoned;
        w.node.uid = or_else(changes[_i].node_uid, w.node.uid);
        w.has_slot = !changes[_i].slot_gone;
        w.api_down = changes[_i].api_down;
        w.stranger = changes[_i].stranger;
        w.transaction = changes[_i].transaction;
        w.installed = or_else(changes[_i].installed, w.installed);

        Facts f = world_facts(&w);
        if (changes[_i].pod_back)
                APPEND(scratch, f.cluster.pods,
                       { "ml", "train", "2", "2", .kind = POD_CONTROLLED, .gpu_request = "asks" });

        const char *blocker = guard_blocker(scratch, &f, &w.record);
        if (changes[_i].want)
                ASSERT_SAYS(changes[_i].want, blocker, changes[_i].want);
        else
                ASSERT_TEXT("nothing has changed", blocker, NULL);
}
END_TEST

START_TEST(a_host_that_may_be_a_node_is_not_reloaded_undrained) {
        World w = world_new(false);

        w.unload_refused = true;
        for (int i = 0; i < 100 && !w.record.attempt.operation.id; i++)
                world_step(&w);

        Facts f = world_facts(&w);
        ASSERT_TEXT("standalone", guard_blocker(scratch, &f, &w.record), NULL);
        f.in_cluster = ANSWER_UNKNOWN;
        ASSERT_SAYS("unknown", guard_blocker(scratch, &f, &w.record), "was not drained");
}
END_TEST

void suite_guard(TCase *tc) {
        ADD_TABLE(tc, the_guard_objects, changes);
        tcase_add_test(tc, a_host_that_may_be_a_node_is_not_reloaded_undrained);
}
