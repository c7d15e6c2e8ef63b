#include "store/pool-order.h"

typedef struct Search {
        Arena *arena;
        Labels policy;
        Strings path;    /* each of these pools waits for the next */
        Strings cleared; /* no cycle can be reached from these */
} Search;

Settings policy_pool_settings(Arena *arena, Labels policy, const char *pool) {
        Settings common = config_trace(arena, policy, (Labels){}, (Layers){}, NULL);

        if (!common.pool_label)
                return common;

        Label label = { .key = common.pool_label, .value = pool };

        return config_trace(arena, policy, (Labels){ &label, 1 }, (Layers){}, NULL);
}

/* Returns whether it has found a cycle. The path then ends with a pool that is on it already. */
static bool visit(Search *s, const char *pool) {
        if (strings_contain(s->cleared, pool))
                return false;

        bool is_on_path = strings_contain(s->path, pool);
        APPEND(s->arena, s->path, pool);
        if (is_on_path)
                return true;

        Settings settings = policy_pool_settings(s->arena, s->policy, pool);
        FOREACH(earlier, settings.after)
                if (!streq(*earlier, pool) && visit(s, *earlier))
                        return true;

        s->path.n--;
        APPEND(s->arena, s->cleared, pool);
        return false;
}

static const char *describe_cycle(Arena *arena, Strings path) {
        const char *last = path.items[path.n - 1];

        while (!streq(path.items[0], last))
                path = (Strings){ path.items + 1, path.n - 1 };

        return arena_printf(arena, "After= has a cycle, so these pools never begin an upgrade: %s.",
                            strings_join(arena, path, " after "));
}

const char *policy_find_cycle(Arena *arena, Labels policy) {
        Search search = { .arena = arena, .policy = policy };

        if (!config_trace(arena, policy, (Labels){}, (Layers){}, NULL).pool_label)
                return NULL;

        /* The main file stands for each pool that has no file of its own. */
        FOREACH(file, policy) {
                if (!endswith(file->key, ".conf"))
                        continue;

                const char *pool = arena_strndup(arena, file->key, strlen(file->key) - strlen(".conf"));
                if (visit(&search, pool))
                        return describe_cycle(arena, search.path);
        }
        return NULL;
}
