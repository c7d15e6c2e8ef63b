#include <sys/queue.h>

#include "kube/claims.h"
#include "kube/objects.h"

/* The group became stable in Kubernetes 1.34. A version that is not served gives 404, as a missing claim does. */
static const char *const api_versions[] = { "v1", "v1beta2", "v1beta1" };

typedef struct Claim {
        TAILQ_ENTRY(Claim) link;
        const Reading *reading;
        Arena *arena;
        const char *pod_uid, *namespace, *name;
        size_t api_version;
        Answer for_gpu;
        bool wanted; /* set only during claims_apply() */
        unsigned failures;
        Error error;
        Call *call;
        Timer timer;
} Claim;

struct Claims {
        const Reading *reading;
        TAILQ_HEAD(, Claim) list;
};

static void claim_failed(Claim *claim, const char *message, usec_t retry_after) {
        error_format(&claim->error, "%s", message);
        if (claim->reading->once)
                return;

        claim->failures++;
        timer_after(&claim->timer, reading_back_off(claim->reading, claim->failures, retry_after));
}

static void on_claim(const Response *response, void *userdata) {
        Claim *claim = userdata;
        bool not_found = response->status == HTTP_NOT_FOUND;

        claim->call = call_free(claim->call);
        if (not_found && claim->api_version + 1 < ELEMENTSOF(api_versions)) {
                claim->api_version++;
                timer_after(&claim->timer, 0);
                return;
        }

        if (not_found)
                claim->for_gpu = ANSWER_NO;
        else if (response->error)
                claim_failed(claim, response->error, response->retry_after);
        else if (!streq(json_string(response->json, "kind"), "ResourceClaim"))
                claim_failed(claim, "The API server sent a reply that is not a ResourceClaim", response->retry_after);
        else
                claim->for_gpu = answer(claim_is_for_gpu(claim->arena, response->json));

        claim->reading->on_change(claim->reading->userdata);
}

static void fetch(void *userdata) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Claim *claim = userdata;

        assert(!claim->call);
        assert(claim->api_version < ELEMENTSOF(api_versions));

        const char *path = arena_printf(arena, "/apis/resource.k8s.io/%s/namespaces/%s/resourceclaims/%s",
                                        api_versions[claim->api_version], url_escape(arena, claim->namespace),
                                        url_escape(arena, claim->name));

        claim->call = client_call(claim->reading->client,
                                  &(Query){ .path = path, .on_response = on_claim, .userdata = claim });
}

static Claim *claim_get(Claims *claims, const Pod *pod, const char *name) {
        Claim *claim;

        /* By the pod's UID: a claim's name can be used again for another. */
        TAILQ_FOREACH(claim, &claims->list, link)
                if (streq(claim->pod_uid, pod->uid) && streq(claim->name, name))
                        return claim;

        Arena *arena = arena_new();
        claim = NEW(arena, Claim);
        *claim = (Claim){ .reading = claims->reading,
                          .arena = arena,
                          .pod_uid = arena_strdup(arena, pod->uid),
                          .namespace = arena_strdup(arena, pod->namespace),
                          .name = arena_strdup(arena, name) };
        timer_init(&claim->timer, claims->reading->event, fetch, claim);
        timer_after(&claim->timer, 0);
        TAILQ_INSERT_TAIL(&claims->list, claim, link);
        return claim;
}

static void forget_unwanted(Claims *claims) {
        for (Claim *claim = TAILQ_FIRST(&claims->list), *next; claim; claim = next) {
                next = TAILQ_NEXT(claim, link);
                if (claim->wanted) {
                        claim->wanted = false;
                        continue;
                }

                TAILQ_REMOVE(&claims->list, claim, link);
                call_free(claim->call);
                timer_done(&claim->timer);
                arena_free(claim->arena);
        }
}

static void apply_to_pod(Claims *claims, Arena *arena, Pod *pod, Source *pod_source) {
        if (pod->finished || pod->gpu_request)
                return;

        FOREACH(name, pod->claims) {
                Claim *claim = claim_get(claims, pod, *name);

                claim->wanted = true;
                if (claim->for_gpu == ANSWER_YES) {
                        pod->gpu_request = arena_printf(arena, "its resource claim %s is for an NVIDIA device", *name);
                        return;
                }
                if (claim->for_gpu == ANSWER_UNKNOWN)
                        *pod_source = (Source){ .error = or_else(claim->error.message, pod_source->error) };
        }
}

void claims_apply(Claims *claims, Arena *arena, ClusterFacts *facts) {
        if (!facts->pod_source.known)
                return;

        FOREACH(pod, facts->pods)
                apply_to_pod(claims, arena, pod, &facts->pod_source);

        forget_unwanted(claims);
        if (!facts->pod_source.known)
                facts->pods.n = 0;
}

Claims *claims_new(const Reading *reading) {
        Claims *claims = must(calloc(1, sizeof(Claims)));

        claims->reading = reading;
        TAILQ_INIT(&claims->list);
        return claims;
}

void claims_free(Claims *claims) {
        forget_unwanted(claims);
        free(claims);
}
