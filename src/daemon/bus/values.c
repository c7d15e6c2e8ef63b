#include "daemon/bus/values.h"
#include "core/plan/pods.h"

/* NULL becomes the empty string. */
static const char *printable(Arena *arena, const char *text) {
        return text_printable(arena, or_else(text, ""));
}

static int append_texts(sd_bus_message *m, Strings texts) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Strings safe = {};

        FOREACH(text, texts)
                APPEND(arena, safe, printable(arena, *text));
        return bus_append_strings(m, safe);
}

static int append_pair(sd_bus_message *m, const char *a, const char *b) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        return sd_bus_message_append(m, "(ss)", printable(arena, a), printable(arena, b));
}

/* One item of BUS_ENTRIES. */
static int append_entry(sd_bus_message *m, const char *a, const char *b, const char *c, const char *d) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        return sd_bus_message_append(m, "(ssss)", printable(arena, a), printable(arena, b), printable(arena, c),
                                     printable(arena, d));
}

int append_findings(sd_bus_message *m, const Diagnosis *diagnosis) {
        int r = sd_bus_message_open_container(m, 'a', "(ssss)");
        if (r < 0)
                return r;

        FOREACH(finding, diagnosis->findings) {
                const char *severity = name_of(&severity_names, finding->severity);

                r = append_entry(m, finding->code, severity, finding->message, finding->advice);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_close_container(m);
}

int append_blockers(sd_bus_message *m, Blockers blockers) {
        int r = sd_bus_message_open_container(m, 'a', "(ssss)");
        if (r < 0)
                return r;

        FOREACH(blocker, blockers) {
                r = append_entry(m, blocker->code, blocker->object, blocker->message, blocker->advice);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_close_container(m);
}

int append_rejections(sd_bus_message *m, Rejections rejections) {
        int r = sd_bus_message_open_container(m, 'a', "(ss)");
        if (r < 0)
                return r;

        FOREACH(rejection, rejections) {
                r = append_pair(m, rejection->version, rejection->reason);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_close_container(m);
}

int append_warnings(sd_bus_message *m, Warnings warnings) {
        int r = sd_bus_message_open_container(m, 'a', "(ss)");
        if (r < 0)
                return r;

        FOREACH(warning, warnings) {
                r = append_pair(m, warning->code, warning->message);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_close_container(m);
}

static int append_user(sd_bus_message *m, const User *user) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *comm = printable(arena, user->comm);
        const char *use = name_of(&use_names, user->use);
        const char *path = printable(arena, user->path);
        const char *owner = printable(arena, user_owner(arena, user));
        const char *handle = printable(arena, user_handle(arena, user));

        return sd_bus_message_append(m, "(usssss)", (uint32_t) user->pid, comm, use, path, owner, handle);
}

int append_users(sd_bus_message *m, const Usage *usage) {
        int r = sd_bus_message_open_container(m, 'a', "(usssss)");
        if (r < 0)
                return r;

        FOREACH(user, usage->users) {
                r = append_user(m, user);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_close_container(m);
}

static int append_pods(sd_bus_message *m, const Plan *plan) {
        int r = sd_bus_message_open_container(m, 'a', "(ssss)");
        if (r < 0)
                return r;

        FOREACH(pod, plan->pods) {
                r = append_entry(m, pod->namespace, pod->name, name_of(&pod_action_names, pod->action), pod->reason);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_close_container(m);
}

int append_plan(sd_bus_message *m, const Plan *plan) {
        int r = sd_bus_message_append(m, "sb", name_of(&remedy_names, plan->remedy), plan->blocked);
        if (r < 0)
                return r;

        r = append_pods(m, plan);
        if (r < 0)
                return r;

        r = append_texts(m, plan->units);
        if (r < 0)
                return r;

        r = append_texts(m, plan->modules);
        if (r < 0)
                return r;

        return append_blockers(m, plan->blockers);
}

static int append_state_times(sd_bus_message *m, const HistoryEntry *e) {
        int r = sd_bus_message_open_container(m, 'a', "(st)");
        if (r < 0)
                return r;

        FOREACH(stay, e->stays) {
                r = sd_bus_message_append(m, "(st)", name_of(&state_names, stay->state), stay->length);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_close_container(m);
}

static int append_history_entry(sd_bus_message *m, const HistoryEntry *e) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        int r = sd_bus_message_open_container(m, 'r', BUS_HISTORY_ENTRY);
        if (r < 0)
                return r;

        r = sd_bus_message_append(m, "stss", printable(arena, e->id), e->time, name_of(&result_names, e->result),
                                  printable(arena, e->message));
        if (r < 0)
                return r;

        r = sd_bus_message_append(m, "ssss", printable(arena, e->cause), name_of(&remedy_names, e->remedy),
                                  printable(arena, e->from), printable(arena, e->to));
        if (r < 0)
                return r;

        r = sd_bus_message_append(m, "u", (uint32_t) e->pods_moved);
        if (r < 0)
                return r;

        r = append_texts(m, e->pods);
        if (r < 0)
                return r;

        r = append_state_times(m, e);
        if (r < 0)
                return r;

        return sd_bus_message_close_container(m);
}

int append_history(sd_bus_message *m, const History *history) {
        int r = sd_bus_message_open_container(m, 'a', "(" BUS_HISTORY_ENTRY ")");
        if (r < 0)
                return r;

        FOREACH(entry, history->entries) {
                r = append_history_entry(m, entry);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_close_container(m);
}
