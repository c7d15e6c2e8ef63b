#include "daemon/bus/queries.h"
#include "daemon/bus/values.h"

void queries_add(Queries *q, QueryKind kind, sd_bus_message *call) {
        if (q->n < ELEMENTSOF(q->waiting))
                q->waiting[q->n++] = (struct Waiting){ kind, sd_bus_message_ref(call), clock_now(CLOCK_MONOTONIC) };
        else
                sd_bus_reply_method_errorf(call, SD_BUS_ERROR_LIMITS_EXCEEDED, "Too many calls are waiting.");
}

bool queries_have(const Queries *q, QueryKind kind) {
        for (size_t i = 0; i < q->n; i++)
                if (q->waiting[i].kind == kind)
                        return true;
        return false;
}

static int missing_look(const Queries *q, const struct Waiting *w, const Facts *f) {
        if (w->kind != QUERY_USERS && (!f->driver || q->driver_began < w->asked))
                return ACTION_PROBE_DRIVER;
        if (w->kind != QUERY_CHECK && (!f->usage || q->usage_began < w->asked))
                return ACTION_PROBE_USAGE;
        return -1;
}

static int append_answer(sd_bus_message *reply, QueryKind kind, const Decision *d) {
        const Facts *f = d->f;
        int r;

        if (kind == QUERY_CHECK) {
                r = sd_bus_message_append(reply, "ss", name_of(&verdict_names, f->diagnosis->verdict),
                                          name_of(&remedy_names, f->diagnosis->remedy));
                return r < 0 ? r : append_findings(reply, f->diagnosis);
        }
        if (kind == QUERY_USERS) {
                r = append_users(reply, f->usage);
                return r < 0 ? r : sd_bus_message_append(reply, "b", f->usage->unreadable.n == 0);
        }

        Goal goal = goal_for(d->arena, f, &d->next);
        Plan plan = plan_make(d->arena, f, goal.remedy, goal.options);
        if (d->next.state == STATE_FAILED)
                plan_advise_retry(d->arena, &plan);
        return append_plan(reply, &plan);
}

/* True if the call has had its reply. */
static bool try_to_answer(const Queries *q, const struct Waiting *w, const Decision *d) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        int missing = missing_look(q, w, d->f);
        const Outcome *look = missing < 0 ? NULL : facts_outcome(d->f, missing, NULL);

        /* A look would have to wait for the order's end, which may be an hour away. */
        if (missing >= 0 && d->next.attempt.order)
                sd_bus_reply_method_errorf(w->call, LOCKSTEP_BUS_ERROR_REFUSED,
                                           "The driver is being changed just now.");
        else if (look && look->status == STATUS_FAILED && look->failures > 1)
                sd_bus_reply_method_errorf(w->call, SD_BUS_ERROR_FAILED, "Cannot probe the host: %s.",
                                           text_printable(d->arena, look->detail));
        else if (missing >= 0 ||
                 (w->kind == QUERY_PLAN && d->f->in_cluster == ANSWER_YES && !cluster_is_settled(&d->f->cluster)))
                return false;
        else {
                int r = sd_bus_message_new_method_return(w->call, &reply);
                if (r >= 0)
                        r = append_answer(reply, w->kind, d);
                if (r < 0 || (r = sd_bus_send(NULL, reply, NULL)) < 0)
                        sd_bus_reply_method_errno(w->call, r, NULL);
        }
        return true;
}

int queries_answer(Queries *q, const Decision *d) {
        int missing = -1;
        size_t left = 0;

        for (size_t i = 0; i < q->n; i++) {
                struct Waiting w = q->waiting[i];

                if (try_to_answer(q, &w, d)) {
                        sd_bus_message_unref(w.call);
                        q->answered = true;
                        continue;
                }

                q->waiting[left++] = w;
                if (missing < 0)
                        missing = missing_look(q, &w, d->f);
        }

        q->n = left;
        return missing;
}

void queries_done(Queries *q) {
        while (q->n > 0)
                sd_bus_message_unref(q->waiting[--q->n].call);
}
