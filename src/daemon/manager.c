#include <systemd/sd-daemon.h>
#include <systemd/sd-id128.h>

#include "base/log.h"
#include "core/repair/decide.h"
#include "core/repair/undo.h"
#include "core/runner/reconcile.h"
#include "daemon/bus/object.h"
#include "daemon/manager.h"
#include "daemon/status/announce.h"
#include "daemon/status/notify.h"
#include "daemon/status/warnings.h"
#include "host/driver/kernel.h"
#include "store/record-file.h"

/* Long enough for a first verdict on most hosts, and short enough never to hold up a boot or an install. */
#define READY_PATIENCE (10 * USEC_PER_SEC)
/* Each decision looks at every pod. Made again for each pod that goes, a drain would cost the square of its size. */
#define PAUSE_PER_POD (USEC_PER_MSEC / 2)
#define HISTORY_RETRY (5 * USEC_PER_SEC)

/* One reconcile. */
typedef struct Round {
        Manager *m;
        const Facts *facts;
        Arena *old_record; /* the decision points into it until the round is over */
} Round;

static const char *fresh_id(Arena *arena) {
        char text[SD_ID128_STRING_MAX];
        sd_id128_t id;

        if (sd_id128_randomize(&id) < 0)
                abort();
        return arena_strndup(arena, sd_id128_to_string(id, text), 12);
}

static void schedule(void *userdata) {
        Manager *m = userdata;

        if (!timer_armed(&m->reconcile))
                timer_at(&m->reconcile, m->next_reconcile);
}

static int effect_save(const Record *record, void *userdata) {
        Round *round = userdata;

        if (record->state != round->m->storage.record.state) {
                jobs_forget_finished(round->m->jobs);
                schedule(round->m);
        }
        Arena *spare = storage_adopt(&round->m->storage, record);
        if (round->old_record)
                arena_free(spare);
        else
                round->old_record = spare;
        return storage_flush(&round->m->storage);
}

static void effect_act(const Action *action, void *userdata) {
        const Round *round = userdata;

        jobs_want(round->m->jobs, action, round->m->cluster, &round->facts->settings);
}

static void follow_cluster(Manager *m, Answer in_cluster) {
        const Settings *settings = &m->configuration.settings;
        const Record *record = &m->storage.record;
        const ClusterAccess access = { { .path = or_else(settings->kubeconfig, m->kubelet.kubeconfig) },
                                       settings->node_name };
        /* A cordon of ours has to be lifted even if the kubelet or its setting has gone meanwhile. */
        bool wanted = (in_cluster == ANSWER_YES || record->attempt.node.uid || record->fenced) &&
                      (access.source.path || m->kubelet_arena);

        if (m->cluster && (!wanted || (access.source.path && !cluster_is_reached_by(m->cluster, &access)))) {
                jobs_cancel_writes(m->jobs);
                cluster_free(TAKE_PTR(m->cluster));
        }
        if (wanted && !m->cluster)
                m->cluster = cluster_follow(m->event, &access, schedule, m);
        if (!m->cluster)
                return;

        bool plans = queries_have(&m->queries, QUERY_PLAN);
        cluster_set_idle(m->cluster, record->state == STATE_IDLE && !plans);
        cluster_set_repairing(m->cluster, record_is_repairing(record) || plans);
}

static Facts gather(Manager *m, Arena *arena) {
        Facts f = {
                .now = clock_now(CLOCK_REALTIME),
                .uptime = clock_now(CLOCK_MONOTONIC),
                .started = m->started,
                .boot_id = m->boot_id,
                .fresh_id = fresh_id(arena),
                .record_unsaved = m->storage.record_error < 0,
                .hooks = m->hooks,
                .driver = m->driver,
                .diagnosis = m->driver ? &m->diagnosis : NULL,
                .usage = m->usage,
                .driver_seen = m->driver_seen,
                .usage_seen = m->usage_seen,
                .usage_is_new = TAKE(m->usage_is_new, false),
        };

        f.in_cluster = cluster_membership(&m->configuration.settings, &m->kubelet);
        f.host_probed = m->kubelet_arena;
        follow_cluster(m, f.in_cluster);

        if (m->cluster)
                f.cluster = cluster_facts(m->cluster, arena);
        configuration_follow(&m->configuration, m->cluster ? &f.cluster : NULL);
        f.settings = m->configuration.settings;
        if (calendar_is_set(&f.settings.calendar))
                f.zone = zone_read(arena, f.settings.time_zone, f.now);

        jobs_report(m->jobs, arena, &f);
        return f;
}

static void update_exports(void *userdata) {
        Manager *m = userdata;
        int metrics_error = m->exports.metrics.error, notice_error = m->exports.notice.error;

        exports_update(&m->exports, &m->view, &m->storage.history, &m->configuration.settings);

        /* For the warning to come or go. */
        if (m->exports.metrics.error != metrics_error || m->exports.notice.error != notice_error)
                schedule(m);
        if (m->exports.metrics.path || m->exports.notice.error < 0)
                timer_after(&m->heartbeat, HEARTBEAT);
}

static void show(Manager *m, const Decision *decision) {
        _cleanup_(view_done) View old = m->view;
        Strings requests = {};

        if (m->request_notice)
                APPEND(decision->arena, requests, m->request_notice);
        if (decision->notice)
                APPEND(decision->arena, requests, decision->notice);

        m->view = view_next(&old, decision, warnings_gather(decision->arena, &m->storage, &m->exports, m->cluster));
        announce(&old, &m->view, requests, m->cluster);
        bus_object_emit(m, &old);
        update_exports(m);
        notify_hooks(m->bus, &old, &m->view, decision);

        /* With a verdict, so that "systemctl start" followed by "lockstepctl status" shows one. */
        if (!m->ready && (m->view.diagnosed || decision->f->uptime >= m->started + READY_PATIENCE)) {
                m->ready = true;
                sd_notify(false, "READY=1");
        }
}

static void on_reconcile(void *userdata) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Manager *m = userdata;
        Facts facts = gather(m, arena);
        Round round = { m, &facts, NULL };

        Decision decision = reconcile(arena, &facts, &m->storage.record, &(Effects){ effect_save, effect_act, &round });
        show(m, &decision);

        int missing = queries_answer(&m->queries, &decision);
        if (missing >= 0)
                jobs_want(m->jobs, &(Action){ .type = missing }, m->cluster, &facts.settings);
        if (m->queries.driver_began < m->driver_wanted && !decision.next.attempt.operation.id)
                jobs_want(m->jobs, &(Action){ .type = ACTION_PROBE_DRIVER }, m->cluster, &facts.settings);
        /* To let go of the pods, which were read only for that. */
        if (TAKE(m->queries.answered, false))
                schedule(m);

        if (m->storage.history_error < 0)
                wake_at(&decision, facts.uptime + HISTORY_RETRY);
        if (!m->ready)
                wake_at(&decision, m->started + READY_PATIENCE);

        if (decision.wake_at > 0)
                timer_at(&m->wake, decision.wake_at);
        else
                timer_stop(&m->wake);
        arena_free(round.old_record);

        m->next_reconcile = clock_now(CLOCK_MONOTONIC) + MIN(facts.cluster.pods.n * PAUSE_PER_POD, USEC_PER_SEC);
}

static void doubt_driver(Manager *m) {
        m->driver = NULL;
        arena_replace(&m->driver_arena, NULL);
        jobs_cancel(m->jobs, ACTION_PROBE_DRIVER);
        triggers_arm(m->triggers);
        schedule(m);
}

void manager_renew_driver(Manager *m) {
        m->driver_wanted = clock_now(CLOCK_MONOTONIC);
        if (!m->look_is_requested)
                doubt_driver(m);
        m->look_is_requested = true;
        schedule(m);
}

static void doubt_usage(Manager *m) {
        m->usage = NULL;
        jobs_cancel(m->jobs, ACTION_PROBE_USAGE);
        schedule(m);
}

static void on_hint(void *userdata) {
        doubt_driver(userdata);
}

void manager_query(Manager *m, QueryKind kind, sd_bus_message *call) {
        if (kind != QUERY_USERS)
                triggers_arm(m->triggers);
        queries_add(&m->queries, kind, call);
        schedule(m);
}

static Strings strings_copy(Arena *arena, Strings list) {
        Strings copy = {};

        FOREACH(text, list)
                APPEND(arena, copy, arena_strdup(arena, *text));
        return copy;
}

static void on_host_job(ActionType type, usec_t began, const Reply *reply, Arena *arena, void *userdata) {
        Manager *m = userdata;
        bool done = reply->status == STATUS_DONE;

        if (done && (type == ACTION_PROBE_DRIVER || type == ACTION_PROBE_USAGE)) {
                arena_replace(&m->kubelet_arena, arena_new());
                m->kubelet =
                        (Kubelet){ reply->kubelet.present, arena_strdup(m->kubelet_arena, reply->kubelet.kubeconfig) };
                m->hooks = (Hooks){ strings_copy(m->kubelet_arena, reply->hooks.phases),
                                    strings_copy(m->kubelet_arena, reply->hooks.refused) };
        }

        if (type == ACTION_PROBE_DRIVER) {
                arena_replace(&m->driver_arena, arena);
                m->driver = done ? &reply->driver : NULL;
                m->diagnosis = diagnose(arena, &reply->driver);
                m->driver_seen = clock_now(CLOCK_MONOTONIC);
                m->queries.driver_began = began;
                m->look_is_requested = false;
                triggers_follow(m->triggers, &reply->driver.transaction);
                return;
        }

        /* Anything else either is a new look at the users, or has made the last one void. */
        arena_replace(&m->usage_arena, arena);
        m->usage = done && type == ACTION_PROBE_USAGE ? &reply->usage : NULL;
        m->usage_seen = clock_now(CLOCK_MONOTONIC);
        m->queries.usage_began = began;
        m->usage_is_new = true;

        if (type == ACTION_START_UNIT || type == ACTION_RUN_OPERATION || type == ACTION_SURVEY ||
            (type == ACTION_RUN_HOOKS && m->storage.record.state == STATE_VALIDATING))
                doubt_driver(m);
}

static int take_request(Manager *m, Arena *arena, const Request *request, Error *error) {
        const Record before = m->storage.record;
        Record next = before;

        int r = request_apply(arena, &next, request, fresh_id(arena), error);
        if (r < 0)
                return r;

        /* `before` points into this. */
        _cleanup_(arena_freep) Arena *replaced = storage_adopt(&m->storage, &next);

        r = storage_flush(&m->storage);
        if (r >= 0)
                return 0;
        if (request_restrains(request))
                return fail(error, -EIO,
                            "Cannot write %s: %s. The request holds for now, but a restart of the service "
                            "would lose it until that file can be written.",
                            record_path(arena), describe_errno(r));

        arena_free(storage_adopt(&m->storage, &before));
        return fail(error, -EIO, "Cannot write %s: %s. The request has no effect.", record_path(arena),
                    describe_errno(r));
}

int manager_request(Manager *m, const Request *request, const char *caller, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *inheritance = request_inheritance(arena, request, m->view.armed);
        const char *answer;

        int r = take_request(m, arena, request, error);
        if (r < 0)
                answer = arena_printf(arena, "%s. %s", r == -EIO ? "not saved" : "refused", error->message);
        else
                answer = inheritance ? arena_printf(arena, "taken. %s", inheritance) : "taken.";

        /* Whoever asks has often just fixed something that sends no event. */
        if (r >= 0 && (request->verb == VERB_REPAIR || request->verb == VERB_RETRY)) {
                m->view.outdated = true;
                manager_read_configuration(m);
                manager_renew_driver(m);
        }

        /* At once, so that the caller's next question is answered from after its request. */
        m->request_notice = arena_printf(arena, "The request \"%s\" from %s was %s", request_format(arena, request),
                                         caller, answer);
        timer_stop(&m->reconcile);
        on_reconcile(m);
        m->request_notice = NULL;
        return r;
}

void manager_read_configuration(Manager *m) {
        configuration_read_files(&m->configuration);
        /* The units that were looked at depend on StopUnits=. */
        doubt_usage(m);
}

int manager_new(sd_event *event, Manager **ret) {
        _cleanup_(manager_freep) Manager *m = must(calloc(1, sizeof(Manager)));

        *m = (Manager){ .event = event, .arena = arena_new(), .started = clock_now(CLOCK_MONOTONIC) };
        timer_init(&m->reconcile, event, on_reconcile, m);
        timer_init(&m->wake, event, schedule, m);
        timer_init(&m->heartbeat, event, update_exports, m);
        m->jobs = jobs_new(event, &(JobEvents){ on_host_job, schedule, m });

        m->boot_id = kernel_boot_id(&(Root){ .arena = m->arena });
        if (!m->boot_id)
                return log_error(-ENOENT, "Cannot read the boot ID from /proc.");

        m->triggers = triggers_new(event, on_hint, schedule, m);

        /* The name first: a second daemon must not get as far as the record. */
        int r = bus_object_publish(m);
        if (r >= 0)
                r = storage_load(&m->storage, fresh_id(m->arena));
        if (r < 0)
                return r;

        m->view = (View){ .state = m->storage.record.state, .last.serial = m->storage.record.last.serial };
        manager_read_configuration(m);
        *ret = TAKE_PTR(m);
        return 0;
}

void manager_free(Manager *m) {
        jobs_free(m->jobs);
        cluster_free(m->cluster);
        triggers_free(m->triggers);
        queries_done(&m->queries);
        sd_bus_flush_close_unref(m->bus);
        timer_done(&m->reconcile);
        timer_done(&m->wake);
        timer_done(&m->heartbeat);
        view_done(&m->view);
        exports_done(&m->exports);
        storage_done(&m->storage);
        configuration_done(&m->configuration);

        Arena *arenas[] = { m->arena, m->driver_arena, m->usage_arena, m->kubelet_arena };
        FOREACH_ELEMENT(arena, arenas)
                arena_free(*arena);
        free(m);
}
