#include <inttypes.h>

#include "kube/claims.h"
#include "kube/cluster.h"
#include "kube/objects.h"

#define ALL_SLOTS SLOTS_PATH "?labelSelector=" SLOT_LABEL

enum { NODE, POLICY, SLOTS, PODS, BUDGETS, N_CACHES };

struct Cluster {
        Arena *arena;
        ClusterAccess access;
        Reading reading;
        void (*on_change)(void *userdata);
        void *userdata;

        const char *node_name; /* nothing is read before this is known */
        Call *naming;
        Timer naming_timer;
        unsigned naming_failures;
        Error naming_error;

        WatchCache caches[N_CACHES];
        Claims *claims;
        bool slots_await_policy;
        bool only_own_slots;
        const char *own_slots_path;
};

static void on_change(void *userdata) {
        Cluster *c = userdata;

        if (c->slots_await_policy && source_is_settled(&c->caches[POLICY].source)) {
                c->slots_await_policy = false;
                watch_cache_release(&c->caches[SLOTS]);
        }
        if (c->on_change)
                c->on_change(c->userdata);
}

static void start_reading(Cluster *c, const char *name) {
        c->node_name = arena_strdup(c->arena, name);
        c->own_slots_path =
                arena_printf(c->arena, ALL_SLOTS "," SLOT_NODE_LABEL "%%3D%s", slot_node_tag(c->arena, name));
        name = url_escape(c->arena, name);

        c->caches[NODE].path = arena_printf(c->arena, "/api/v1/nodes?fieldSelector=metadata.name%%3D%s", name);
        c->caches[PODS].path = arena_printf(c->arena, "/api/v1/pods?fieldSelector=spec.nodeName%%3D%s", name);
        FOREACH_ELEMENT(mirror, c->caches)
                watch_cache_release(mirror);
}

static void on_identity(const Response *response, void *userdata) {
        Cluster *c = userdata;
        const char *user = json_string(response->json, "status.userInfo.username"),
                   *name = startswith(user, "system:node:");

        c->naming = call_free(c->naming);
        if (!response->error && !isempty(name)) {
                start_reading(c, name);
                return;
        }

        if (response->status == 404)
                error_format(&c->naming_error,
                             "Before Kubernetes 1.28 the API server cannot tell a node its name; set NodeName=");
        else if (response->error)
                error_format(&c->naming_error, "%s", response->error);
        else
                error_format(&c->naming_error,
                             "The credential in %s is that of %s, not of a node; set NodeName= or give --node",
                             c->access.source.path, or_else(user, "nobody"));

        if (!c->reading.once)
                timer_after(&c->naming_timer,
                            reading_back_off(&c->reading, ++c->naming_failures, response->retry_after));
        on_change(c);
}

/* The server's word covers certificates, tokens and plugins alike. The host's name is often not the Node's. */
static void ask_identity(void *userdata) {
        _cleanup_json_ Json *review = must(json_object_new_object());
        Cluster *c = userdata;

        json_set_string(review, "apiVersion", "authentication.k8s.io/v1");
        json_set_string(review, "kind", "SelfSubjectReview");
        c->naming =
                client_call(c->reading.client, &(Query){ .method = "POST",
                                                         .path = "/apis/authentication.k8s.io/v1/selfsubjectreviews",
                                                         .body = review,
                                                         .on_response = on_identity,
                                                         .userdata = c });
}

Cluster *cluster_follow(sd_event *event, const ClusterAccess *access, void (*callback)(void *userdata),
                        void *userdata) {
        Arena *arena = arena_new();
        Cluster *c = NEW(arena, Cluster);

        *c = (Cluster){
                .arena = arena,
                .access = { { arena_strdup(arena, access->source.folder), arena_strdup(arena, access->source.path),
                              arena_strdup(arena, access->source.context) },
                            arena_strdup(arena, access->node_name) },
                .on_change = callback,
                .userdata = userdata,
        };
        c->reading = (Reading){ .event = sd_event_ref(event),
                                .client = client_new(event, &c->access.source),
                                .on_change = on_change,
                                .userdata = c };
        c->claims = claims_new(&c->reading);

        watch_cache_init(&c->caches[NODE], &c->reading, NULL, node_from_json);
        watch_cache_init(&c->caches[POLICY], &c->reading,
                         "/api/v1/namespaces/" POLICY_NAMESPACE
                         "/configmaps?fieldSelector=metadata.name%3D" POLICY_NAME,
                         policy_from_json);
        watch_cache_init(&c->caches[SLOTS], &c->reading, ALL_SLOTS, slot_from_json);
        watch_cache_init(&c->caches[PODS], &c->reading, NULL, pod_from_json);
        watch_cache_init(&c->caches[BUDGETS], &c->reading, "/apis/policy/v1/poddisruptionbudgets", budget_from_json);
        watch_cache_hold(&c->caches[PODS]);
        watch_cache_hold(&c->caches[BUDGETS]);

        timer_init(&c->naming_timer, event, ask_identity, c);
        if (access->node_name)
                start_reading(c, access->node_name);
        else
                timer_after(&c->naming_timer, 0);
        return c;
}

static bool all_settled(Cluster *c) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        ClusterFacts facts = cluster_facts(c, arena);

        return cluster_is_settled(&facts);
}

Cluster *cluster_read(const ClusterAccess *access) {
        _cleanup_(sd_event_unrefp) sd_event *event = NULL;

        if (sd_event_new(&event) < 0)
                abort();

        Cluster *c = cluster_follow(event, access, NULL, NULL);
        c->reading.once = true;
        cluster_set_repairing(c, true);

        /* Every call has a deadline, so this ends. */
        while (!all_settled(c) && sd_event_run(event, UINT64_MAX) >= 0)
                ;
        return c;
}

void cluster_free(Cluster *c) {
        if (!c)
                return;

        claims_free(c->claims);
        FOREACH_ELEMENT(mirror, c->caches)
                watch_cache_done(mirror);
        timer_done(&c->naming_timer);
        client_free(c->reading.client);
        sd_event_unref(c->reading.event);
        arena_free(c->arena);
}

bool cluster_is_reached_by(const Cluster *c, const ClusterAccess *access) {
        return streq(c->access.source.path, access->source.path) && streq(c->access.node_name, access->node_name);
}

static size_t n_known(const WatchCache *mirror) {
        return mirror->source.known ? mirror->n_items : 0;
}

ClusterFacts cluster_facts(Cluster *c, Arena *arena) {
        const WatchCache *m = c->caches;

        if (!c->node_name) {
                Source source = { .error = or_else(c->naming_error.message, NULL) };

                return (ClusterFacts){ NULL, source, source, source, source, source, .node = NULL };
        }

        ClusterFacts facts = {
                .node_name = c->node_name,
                .node_source = m[NODE].source,
                .policy_source = m[POLICY].source,
                .slot_source = m[SLOTS].source,
                .pod_source = m[PODS].source,
                .budget_source = m[BUDGETS].source,
                .node = n_known(&m[NODE]) > 0 ? m[NODE].items[0].object : NULL,
                .policy = n_known(&m[POLICY]) > 0 ? m[POLICY].items[0].object : NULL,
        };

        for (size_t i = 0; i < n_known(&m[SLOTS]); i++)
                APPEND(arena, facts.slots, *(const Slot *) m[SLOTS].items[i].object);
        for (size_t i = 0; i < n_known(&m[PODS]); i++)
                APPEND(arena, facts.pods, *(const Pod *) m[PODS].items[i].object);
        for (size_t i = 0; i < n_known(&m[BUDGETS]); i++)
                APPEND(arena, facts.budgets, *(const Budget *) m[BUDGETS].items[i].object);

        claims_apply(c->claims, arena, &facts);
        return facts;
}

Strings cluster_watch_errors(const Cluster *c, Arena *arena) {
        static const char *const names[N_CACHES] = { "the Node", "the policy", "the slots", "the pods",
                                                     "the disruption budgets" };
        Strings errors = {};

        for (size_t i = 0; i < N_CACHES; i++)
                if (c->caches[i].watch_error)
                        APPEND(arena, errors,
                               arena_printf(arena, "Cannot watch %s, so changes are noticed late. %s.", names[i],
                                            c->caches[i].watch_error));
        return errors;
}

void cluster_set_repairing(Cluster *c, bool repairing) {
        void (*change)(WatchCache *) = repairing ? watch_cache_release : watch_cache_hold;

        if (repairing == c->reading.hurried)
                return;

        c->reading.hurried = repairing;
        change(&c->caches[PODS]);
        change(&c->caches[BUDGETS]);

        if (!repairing) {
                watch_cache_forget_failures(&c->caches[PODS]);
                watch_cache_forget_failures(&c->caches[BUDGETS]);
                return;
        }

        /* A watch that was idle for long may have died in silence, and one in back-off would keep the repair waiting.
         */
        for (size_t i = NODE; i <= SLOTS; i++) {
                watch_cache_hold(&c->caches[i]);
                watch_cache_release(&c->caches[i]);
        }
        c->naming_failures = 0;
        if (timer_armed(&c->naming_timer))
                timer_after(&c->naming_timer, 0);
}

const char *slot_node_tag(Arena *arena, const char *node) {
        return arena_printf(arena, "%016" PRIx64, text_hash(node));
}

void cluster_set_idle(Cluster *c, bool idle) {
        WatchCache *slots = &c->caches[SLOTS];

        if (idle == c->only_own_slots || (idle && !slots->source.known))
                return;
        /* One that an earlier version left has no tag, and would drop out of sight. */
        for (size_t i = 0; idle && i < slots->n_items; i++)
                if (streq(((const Slot *) slots->items[i].object)->node, c->node_name))
                        return;

        c->only_own_slots = idle;
        watch_cache_hold(slots);
        slots->path = idle ? c->own_slots_path : ALL_SLOTS;
        watch_cache_release(slots);
}

Client *cluster_client(const Cluster *c) {
        return c->reading.client;
}

const char *cluster_node_name(const Cluster *c) {
        return c->node_name;
}

static void for_written_caches(Cluster *c, ActionType type, bool cordons, void (*function)(WatchCache *)) {
        if (type == ACTION_PATCH_NODE || type == ACTION_SET_CONDITION)
                function(&c->caches[NODE]);
        if (type == ACTION_UPDATE_SLOT || type == ACTION_DELETE_SLOT)
                function(&c->caches[SLOTS]);
        if (type == ACTION_CLAIM_SLOT)
                function(&c->caches[POLICY]);
        /* A pod may have been bound just before the cordon, with its event still on the way. */
        if (cordons)
                function(&c->caches[PODS]);
}

void cluster_write_begin(Cluster *c, ActionType type, bool cordons) {
        for_written_caches(c, type, cordons, watch_cache_hold);
        if (type == ACTION_CLAIM_SLOT)
                watch_cache_hold(&c->caches[SLOTS]);
}

void cluster_write_end(Cluster *c, ActionType type, bool cordons) {
        for_written_caches(c, type, cordons, watch_cache_release);

        /* After a claim, first the limit and then the count. */
        if (type == ACTION_CLAIM_SLOT && TAKE(c->slots_await_policy, true))
                watch_cache_release(&c->caches[SLOTS]);
}
