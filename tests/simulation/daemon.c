#include <inttypes.h>
#include <stdio.h>

#include "fleet.h"
#include "store/record-file.h"

#define LATENCY (40 * USEC_PER_MSEC)
#define CALL_TIMEOUT SECONDS(30)

/* One reconcile. Its arena is kept only if something points into it. */
typedef struct Round {
        Machine *m;
        unsigned life;
        bool keep;
} Round;

static void on_reconcile(Machine *m, void *unused);

static void schedule(Machine *m) {
        if (m->daemon.running && !TAKE(m->daemon.reconcile_due, true))
                after(m, 1, 1, on_reconcile, NULL);
}

static void on_wake(Machine *m, void *unused) {
        if (m->daemon.wake > 0 && m->fleet->now >= m->daemon.wake) {
                m->daemon.wake = 0;
                schedule(m);
        }
}

static void wake(Machine *m, usec_t time) {
        if (m->daemon.wake > 0 && m->daemon.wake <= time)
                return;

        m->daemon.wake = MAX(time, m->fleet->now);
        after(m, m->daemon.wake - m->fleet->now, m->daemon.wake - m->fleet->now, on_wake, NULL);
}

/* The watches */

static void copy_watched(Machine *m, size_t which) {
        Daemon *d = &m->daemon;

        if (which == WATCH_NODE)
                d->node = m->node;
        else if (which == WATCH_POLICY)
                d->rules = m->fleet->rules;
        else if (which == WATCH_SLOTS)
                d->slots = m->fleet->slots;
        else {
                d->pods = m->pods;
                d->budget = m->fleet->budget;
        }
        schedule(m);
}

static void on_watch_event(Machine *m, void *argument) {
        Watch *watch = argument;

        watch->update_due = false;
        if (watch->known)
                copy_watched(m, (size_t) (watch - m->daemon.watches));
}

void daemon_notify(Machine *m, unsigned which) {
        Watch *watch = m->daemon.watches + which;

        if (watch->known && !TAKE(watch->update_due, true))
                after(m, 0, chance(m->fleet, 2 * m->fleet->trouble) ? SECONDS(5) : LATENCY, on_watch_event, watch);
}

static void release(Machine *m, size_t which);

static void on_list(Machine *m, void *argument) {
        Watch *watch = argument;
        size_t which = (size_t) (watch - m->daemon.watches);

        if (!m->daemon.running || watch->holds > 0 || watch->known)
                return;

        watch->failed = m->fleet->api_down;
        watch->known = !watch->failed;
        if (watch->failed)
                after(m, SECONDS(5), SECONDS(15), on_list, watch);
        else
                copy_watched(m, which);

        schedule(m);
        if (which == WATCH_POLICY && TAKE(m->daemon.slots_await_policy, false))
                release(m, WATCH_SLOTS);
}

static void hold(Machine *m, size_t which) {
        m->daemon.watches[which].holds++;
        m->daemon.watches[which].known = false;
}

static void release(Machine *m, size_t which) {
        Watch *watch = m->daemon.watches + which;

        watch->failed = false;
        if (--watch->holds == 0)
                after(m, 1, LATENCY, on_list, watch);
}

void daemon_lose_cluster(Machine *m) {
        for (size_t which = 0; which < N_WATCHES && m->daemon.running; which++) {
                hold(m, which);
                release(m, which);
        }
}

/* As kube/cluster.c does: what a write may change is unknown from its start, and is read anew after its end. */
static void for_written(Machine *m, const Action *action, void (*function)(Machine *m, size_t which)) {
        if (action->type == ACTION_PATCH_NODE || action->type == ACTION_SET_CONDITION)
                function(m, WATCH_NODE);
        if (action->type == ACTION_UPDATE_SLOT || action->type == ACTION_DELETE_SLOT)
                function(m, WATCH_SLOTS);
        if (action->type == ACTION_CLAIM_SLOT)
                function(m, WATCH_POLICY);
        if (action->patch.unschedulable == ANSWER_YES)
                function(m, WATCH_PODS);
}

/* The jobs */

static bool is_alive(const Machine *m, const Job *job) {
        return m->daemon.running && job->life == m->daemon.life;
}

static void job_finish(Machine *m, Job *job, Status status, const char *detail) {
        Outcome *outcome = &job->outcome;

        *outcome = (Outcome){ outcome->type,
                              outcome->target,
                              status,
                              status == STATUS_DONE ? 0 : outcome->failures + 1,
                              or_else(detail, "it said no"),
                              m->fleet->now - m->booted };
        job->not_before = m->fleet->now;
        if (outcome->type > ACTION_PROBE_USAGE)
                job->not_before +=
                        back_off(outcome->failures,
                                 action_is_on_host(outcome->type) ? USEC_PER_SEC : 100 * USEC_PER_MSEC, SECONDS(30));
        schedule(m);
}

void daemon_doubt_driver(Machine *m) {
        m->daemon.driver = NULL;
        schedule(m);
}

static void look(Machine *m, ActionType type) {
        Daemon *d = &m->daemon;
        Arena *arena = m->fleet->arena;

        d->has_looked = true;
        if (type == ACTION_PROBE_USAGE) {
                d->usage = host_usage(arena, m);
                d->usage_seen = m->fleet->now - m->booted;
                d->usage_is_new = true;
                return;
        }

        Diagnosis *diagnosis = NEW(arena, Diagnosis);
        d->driver = host_driver(arena, m);
        *diagnosis = diagnose(arena, d->driver);
        d->diagnosis = diagnosis;
        d->driver_seen = m->fleet->now - m->booted;
        m->looked_healthy = host_is_healthy(m);
}

static void on_worker(Machine *m, void *argument) {
        Job *job = argument;
        ActionType type = job->action.type;

        /* systemd finishes what it was asked for, whoever has died meanwhile. */
        if (m->up && (type == ACTION_STOP_UNIT || type == ACTION_START_UNIT))
                m->service = type == ACTION_START_UNIT && m->loaded;
        if (!is_alive(m, job))
                return;

        if (type == ACTION_RUN_OPERATION && m->order_status == STATUS_RUNNING) {
                after(m, SECONDS(1), SECONDS(1), on_worker, job);
                return;
        }

        if (type == ACTION_SURVEY)
                m->surveyed = m->fleet->now;
        if (type <= ACTION_PROBE_USAGE)
                look(m, type);
        else
                m->daemon.usage = NULL;
        if (type > ACTION_STOP_UNIT)
                daemon_doubt_driver(m);

        job_finish(m, job,
                   type == ACTION_RUN_OPERATION             ? m->order_status :
                   type == ACTION_START_UNIT && !m->service ? STATUS_FAILED :
                                                              STATUS_DONE,
                   NULL);
}

/* One request on its way. The job may have given up on it, and sent another. */
typedef struct Message {
        Job *job;
        Action action;
        bool answered;
        Status status;
        const char *detail;
} Message;

static void on_reply(Machine *m, void *argument) {
        const Message *message = argument;

        if (!is_alive(m, message->job))
                return;

        for_written(m, &message->action, release);
        if (message->action.type == ACTION_CLAIM_SLOT && TAKE(m->daemon.slots_await_policy, true))
                release(m, WATCH_SLOTS);
        job_finish(m, message->job, message->answered ? message->status : STATUS_FAILED,
                   message->answered ? message->detail : NULL);
}

static void on_arrival(Machine *m, void *argument) {
        Message *message = argument;

        message->status = m->fleet->api_down ? STATUS_FAILED : api_perform(m, &message->action, &message->detail);
        if (message->answered)
                after(m, 1, LATENCY, on_reply, message);
}

static void send_request(Machine *m, Job *job) {
        Message *message = NEW(m->fleet->arena, Message);

        *message = (Message){ job, job->action, .answered = !chance(m->fleet, m->fleet->trouble) };
        for_written(m, &job->action, hold);
        if (job->action.type == ACTION_CLAIM_SLOT)
                hold(m, WATCH_SLOTS);

        /* With no answer, it is lost, or its reply is, or it arrives long after we have given up. */
        if (!message->answered)
                after(m, 1, chance(m->fleet, 50) ? LATENCY : CALL_TIMEOUT, on_reply, message);
        if (message->answered || chance(m->fleet, 66))
                after(m, 1,
                      chance(m->fleet, message->answered ? m->fleet->trouble : 50) ?
                              (message->answered ? 1 : 3) * CALL_TIMEOUT :
                              LATENCY,
                      on_arrival, message);
}

static bool survives(Round *round) {
        Machine *m = round->m;

        if (m->daemon.life == round->life && round->keep && roll(m->fleet, 500) < m->fleet->trouble)
                daemon_crash(m);
        return m->daemon.life == round->life;
}

static void effect_act(const Action *action, void *userdata) {
        Round *round = userdata;
        Machine *m = round->m;
        Job *job = NULL;

        for (Job *other = m->daemon.jobs; other; other = other->next) {
                if (action_is_on_host(action->type) && action_is_on_host(other->action.type) &&
                    other->outcome.status == STATUS_RUNNING)
                        return;
                if (other->action.type == action->type && streq(other->action.target, action->target))
                        job = other;
        }
        if ((job && job->outcome.status == STATUS_RUNNING) || !survives(round))
                return;
        if (job && m->fleet->now < job->not_before) {
                wake(m, job->not_before);
                return;
        }

        if (!job) {
                job = NEW(m->fleet->arena, Job);
                *job = (Job){ .outcome = { action->type, action->target },
                              .life = m->daemon.life,
                              .next = m->daemon.jobs };
                m->daemon.jobs = job;
        }
        job->action = *action;
        job->outcome.status = STATUS_RUNNING;
        round->keep = true;

        trace(m, "  action %d %s%s", action->type, or_else(action->target, ""),
              action->patch.unschedulable == ANSWER_UNKNOWN ? "" :
              action->patch.unschedulable == ANSWER_YES     ? "cordon" :
                                                              "uncordon");
        promises_on_action(m, action);
        if (action->type == ACTION_RUN_OPERATION)
                host_order(m, action->target);
        if (action_is_on_host(action->type))
                after(m, 20 * USEC_PER_MSEC, 300 * USEC_PER_MSEC, on_worker, job);
        else
                send_request(m, job);
}

/* The record */

static int effect_save(const Record *record, void *userdata) {
        Round *round = userdata;
        Machine *m = round->m;
        Daemon *d = &m->daemon;

        d->record.cache = record->cache;
        /* By its bytes: a pointer that has changed may lead into this round's arena. */
        round->keep |= memcmp((const char *) &d->record, (const char *) record, offsetof(Record, cache)) != 0;
        if (!survives(round))
                return -EIO;

        if (record->state != d->record.state) {
                trace(m, "is %s (%s)", name_of(&state_names, record->state), or_else(record->repair.setback, ""));
                for (Job **job = &d->jobs; *job;)
                        if ((*job)->outcome.status == STATUS_RUNNING)
                                job = &(*job)->next;
                        else
                                *job = (*job)->next;

                d->reason[0] = '\0';
                schedule(m);
        }

        promises_on_save(m, &d->record, record, !m->disk_full);
        d->record = *record;
        if (m->disk_full)
                return memcmp((const char *) &m->on_disk, (const char *) record, offsetof(Record, cache)) == 0 ?
                               0 :
                               -ENOSPC;

        m->on_disk = *record;
        return 0;
}

Facts daemon_basic_facts(const Machine *m, const Rules *rules) {
        Facts f = { .now = m->fleet->now,
                    .uptime = m->fleet->now - m->booted,
                    .boot_id = m->boot_id,
                    .settings = m->fleet->settings,
                    .host_probed = true,
                    .in_cluster = ANSWER_YES };

        f.settings.pool = m->pool;
        if (rules)
                f.settings.max_unavailable = rules->limit;
        return f;
}

static Source source_of(const Watch *watch) {
        return (Source){ .known = watch->known, .error = watch->failed ? "No answer from the API server" : NULL };
}

static Facts gather(Machine *m, Arena *arena) {
        Daemon *d = &m->daemon;
        const Watch *w = d->watches;
        Facts f = daemon_basic_facts(m, d->rules);

        f.started = d->started;
        f.fresh_id = arena_printf(arena, "%012" PRIx64, roll(m->fleet, UINT64_C(1) << 48));
        f.driver = d->driver;
        f.diagnosis = d->driver ? d->diagnosis : NULL;
        f.usage = d->usage;
        f.driver_seen = d->driver_seen;
        f.usage_seen = d->usage_seen;
        f.usage_is_new = TAKE(d->usage_is_new, false);
        f.host_probed = d->has_looked;

        f.cluster = (ClusterFacts){ m->name,
                                    source_of(w + WATCH_NODE),
                                    source_of(w + WATCH_POLICY),
                                    source_of(w + WATCH_SLOTS),
                                    source_of(w + WATCH_PODS),
                                    source_of(w + WATCH_PODS),
                                    .node = w[WATCH_NODE].known ? d->node : NULL,
                                    .policy = w[WATCH_POLICY].known ? &d->rules->policy : NULL };
        if (w[WATCH_SLOTS].known)
                memcpy(&f.cluster.slots, &d->slots, sizeof d->slots);
        if (w[WATCH_PODS].known) {
                memcpy(&f.cluster.pods, &d->pods, sizeof d->pods);
                APPEND(arena, f.cluster.budgets, api_budget(d->budget));
        }

        for (const Job *job = d->jobs; job; job = job->next)
                APPEND(arena, f.outcomes, job->outcome);
        return f;
}

static void on_reconcile(Machine *m, void *unused) {
        Daemon *d = &m->daemon;

        if (!TAKE(d->reconcile_due, false))
                return;

        Arena *arena = arena_new();
        Round round = { m, d->life, false };
        Facts facts = gather(m, arena);
        Record before = d->record;
        Decision decision = reconcile(arena, &facts, &before, &(Effects){ effect_save, effect_act, &round });

        m->fleet->totals->steps++;
        if (survives(&round) && decision.wake_at > 0)
                wake(m, m->booted + decision.wake_at);
        if (d->running && decision.reason && strncmp(decision.reason, d->reason, sizeof d->reason - 1) != 0) {
                snprintf(d->reason, sizeof d->reason, "%s", decision.reason);
                trace(m, "says: %s", d->reason);
        }

        if (round.keep)
                APPEND(m->fleet->arena, m->fleet->kept, arena);
        else
                arena_free(arena);
}

void daemon_request(Machine *m, Request request) {
        Daemon *d = &m->daemon;

        if (!d->running || request_apply(m->fleet->arena, &d->record, &request, new_id(m->fleet), &(Error){}) < 0)
                return;

        trace(m, "is asked for verb %d", request.verb);
        m->may_leave_failed |= request.verb == VERB_RETRY || request.verb == VERB_CANCEL;
        m->reboot_requested |= request.options.reboot;
        if (request.verb == VERB_RETRY || request.options.reboot)
                m->rebooted_for = NULL;
        if (request.verb == VERB_APPROVE)
                m->rejected = NULL;
        if (request.verb == VERB_RETRY)
                m->evicting_attempts = 0;
        daemon_doubt_driver(m);
}

void daemon_start(Machine *m, void *unused) {
        Daemon *d = &m->daemon;
        const char *text = record_format(m->fleet->arena, &m->on_disk);
        Error error = {};

        if (!m->up || d->running)
                return;

        *d = (Daemon){ .running = true, .life = d->life, .started = m->fleet->now - m->booted };
        /* Through the real format, so that only what is stored survives. */
        promise(m, record_parse(m->fleet->arena, (Bytes){ text, strlen(text) }, &d->record, &error) >= 0, 4,
                "the record does not read back: %s", error.message);
        m->on_disk = d->record;
        daemon_lose_cluster(m);
        schedule(m);
}

void daemon_crash(Machine *m) {
        if (!m->daemon.running)
                return;

        trace(m, "loses its daemon");
        m->fleet->totals->crashes++;
        m->daemon = (Daemon){ .life = m->daemon.life + 1, .record = m->on_disk };
        after(m, SECONDS(2), SECONDS(3), daemon_start, NULL);
}
