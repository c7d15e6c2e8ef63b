#include "daemon/bus/values.h"
#include "core/plan/pods.h"

/* These go on from `r`, and do nothing after an error. */

static int put_texts(int r, sd_bus_message *m, const char *const *texts, size_t n) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        for (size_t i = 0; r >= 0 && i < n; i++)
                r = sd_bus_message_append(m, "s", text_printable(arena, or_else(texts[i], "")));
        return r;
}

#define PUT_TEXTS(r, m, ...) \
        put_texts(r, m, (const char *[]){ __VA_ARGS__ }, sizeof((const char *[]){ __VA_ARGS__ }) / sizeof(char *))

static int enter(int r, sd_bus_message *m, char type, const char *contents) {
        return r < 0 ? r : sd_bus_message_open_container(m, type, contents);
}

static int leave(int r, sd_bus_message *m) {
        return r < 0 ? r : sd_bus_message_close_container(m);
}

static int put_strings(int r, sd_bus_message *m, Strings list) {
        return leave(put_texts(enter(r, m, 'a', "s"), m, list.items, list.n), m);
}

static int put_entry(int r, sd_bus_message *m, const char *a, const char *b, const char *c, const char *d) {
        return leave(PUT_TEXTS(enter(r, m, 'r', "ssss"), m, a, b, c, d), m);
}

int append_findings(sd_bus_message *m, const Diagnosis *diagnosis) {
        int r = enter(0, m, 'a', "(ssss)");

        FOREACH(f, diagnosis->findings)
                r = put_entry(r, m, f->code, name_of(&severity_names, f->severity), f->message, f->advice);
        return leave(r, m);
}

int append_blockers(sd_bus_message *m, Blockers blockers) {
        int r = enter(0, m, 'a', "(ssss)");

        FOREACH(b, blockers)
                r = put_entry(r, m, b->code, b->object, b->message, b->advice);
        return leave(r, m);
}

int append_rejections(sd_bus_message *m, Rejections rejections) {
        int r = enter(0, m, 'a', "(ss)");

        FOREACH(rejection, rejections)
                r = leave(PUT_TEXTS(enter(r, m, 'r', "ss"), m, rejection->version, rejection->reason), m);
        return leave(r, m);
}

int append_warnings(sd_bus_message *m, Warnings warnings) {
        int r = enter(0, m, 'a', "(ss)");

        FOREACH(warning, warnings)
                r = leave(PUT_TEXTS(enter(r, m, 'r', "ss"), m, warning->code, warning->message), m);
        return leave(r, m);
}

int append_users(sd_bus_message *m, const Usage *usage) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        int r = enter(0, m, 'a', "(usssss)");

        FOREACH(user, usage->users) {
                r = enter(r, m, 'r', "usssss");
                if (r >= 0)
                        r = sd_bus_message_append(m, "u", (uint32_t) user->pid);
                r = leave(PUT_TEXTS(r, m, user->comm, name_of(&use_names, user->use), user->path,
                                    user_owner(arena, user), user_handle(arena, user)),
                          m);
        }
        return leave(r, m);
}

int append_plan(sd_bus_message *m, const Plan *plan) {
        int r = enter(sd_bus_message_append(m, "sb", name_of(&remedy_names, plan->remedy), plan->blocked), m, 'a',
                      "(ssss)");

        FOREACH(pod, plan->pods)
                r = put_entry(r, m, pod->namespace, pod->name, name_of(&pod_action_names, pod->action), pod->reason);
        r = put_strings(put_strings(leave(r, m), m, plan->units), m, plan->modules);
        return r < 0 ? r : append_blockers(m, plan->blockers);
}

int append_history(sd_bus_message *m, const History *history) {
        int r = enter(0, m, 'a', "(" BUS_HISTORY_ENTRY ")");

        FOREACH(e, history->entries) {
                r = PUT_TEXTS(enter(r, m, 'r', BUS_HISTORY_ENTRY), m, e->id);
                if (r >= 0)
                        r = sd_bus_message_append(m, "t", e->time);
                r = PUT_TEXTS(r, m, name_of(&result_names, e->result), e->message, e->cause,
                              name_of(&remedy_names, e->remedy), e->from, e->to);
                if (r >= 0)
                        r = sd_bus_message_append(m, "u", (uint32_t) e->pods_moved);

                r = enter(put_strings(r, m, e->pods), m, 'a', "(st)");
                FOREACH(stay, e->stays)
                        if (r >= 0)
                                r = sd_bus_message_append(m, "(st)", name_of(&state_names, stay->state), stay->length);
                r = leave(leave(r, m), m);
        }
        return leave(r, m);
}
