#include "kube/eviction.h"
#include "kube/blocking-client.h"

Query eviction_query(Arena *arena, const Action *action, Json *body) {
        const Pod *pod = action->pod;

        assert(pod);

        const char *path = arena_printf(arena, "/api/v1/namespaces/%s/pods/%s", url_escape(arena, pod->namespace),
                                        url_escape(arena, pod->name));

        /* By UID: a StatefulSet's replacement has the same name. */
        if (action->bypass_budgets) {
                assert(action->type == ACTION_EVICT);

                json_set_string(json_make(body, "preconditions"), "uid", pod->uid);
                return (Query){ .method = "DELETE", .path = path, .body = body };
        }

        json_set_string(json_make(body, "deleteOptions.preconditions"), "uid", pod->uid);
        json_set_string(body, "apiVersion", "policy/v1");
        json_set_string(body, "kind", "Eviction");
        json_set_string(json_make(body, "metadata"), "name", pod->name);
        json_set_string(json_make(body, "metadata"), "namespace", pod->namespace);

        const char *dry_run = action->type == ACTION_TRY_EVICTION ? "?dryRun=All" : "";
        return (Query){ .method = "POST", .path = arena_printf(arena, "%s/eviction%s", path, dry_run), .body = body };
}

static bool message_has(const Response *response, const char *text) {
        return strstr(or_else(json_string(response->json, "message"), ""), text);
}

/* KubeVirt keeps the first wording fixed for the descheduler's sake. A hotplug pod follows its virtual machine. */
bool eviction_starts_migration(const Response *response) {
        return message_has(response, "Eviction triggered evacuation of VMI") ||
               message_has(response, "cannot evict hotplug pod");
}

static bool has_cause(Arena *arena, const Response *response, const char *reason) {
        JsonList causes = json_items(arena, response->json, "details.causes");

        FOREACH(cause, causes)
                if (streq(json_string(*cause, "reason"), reason))
                        return true;
        return false;
}

/* A webhook or a policy chooses its own status code, so only the API server's wording tells who has answered. */
static bool is_from_admission(const Response *response) {
        return message_has(response, "admission webhook") || message_has(response, "failed calling webhook") ||
               message_has(response, "ValidatingAdmissionPolicy");
}

static Status dry_run_status(Arena *arena, const Response *response) {
        if (!response->error)
                return STATUS_DONE;
        if (eviction_starts_migration(response))
                return STATUS_DEFERRED;
        if (is_from_admission(response))
                return STATUS_REFUSED;

        /* The pod is gone, or has been replaced under its name. */
        if (response->status == HTTP_NOT_FOUND || response->status == HTTP_CONFLICT)
                return STATUS_DONE;

        /* Budgets are asked after admission, and the plan counts them itself. */
        if (has_cause(arena, response, "DisruptionBudget"))
                return STATUS_DONE;
        return STATUS_FAILED;
}

Outcome eviction_judge_dry_run(Arena *arena, const Response *response) {
        Status status = dry_run_status(arena, response);

        if (status != STATUS_REFUSED)
                return (Outcome){ .status = status, .detail = arena_strdup(arena, response->error) };

        char *message = text_excerpt(arena, json_string(response->json, "message"));
        if (endswith(message, "."))
                message[strlen(message) - 1] = '\0';
        return (Outcome){ .status = status, .detail = message };
}

typedef struct DryRun {
        Arena *arena;
        const Pod *pod;
        Outcomes *outcomes;
} DryRun;

static void on_dry_run(const Response *response, void *userdata) {
        const DryRun *run = userdata;
        Outcome outcome = eviction_judge_dry_run(run->arena, response);

        outcome.type = ACTION_TRY_EVICTION;
        outcome.target = run->pod->uid;
        outcome.last_status = outcome.status;
        APPEND(run->arena, *run->outcomes, outcome);
}

Outcomes eviction_try_all(Arena *arena, const KubeSource *source, PodRefs pods) {
        _cleanup_(blocking_client_close) BlockingClient api = blocking_client_open(source);
        Outcomes outcomes = {};

        FOREACH(pod, pods) {
                _cleanup_json_ Json *body = must(json_object_new_object());
                Query query = eviction_query(arena, &(Action){ .type = ACTION_TRY_EVICTION, .pod = *pod }, body);
                DryRun *run = NEW(arena, DryRun);

                *run = (DryRun){ arena, *pod, &outcomes };
                query.on_response = on_dry_run;
                query.userdata = run;
                client_call(api.client, &query);
        }

        /* Every call has a deadline, so this ends. */
        while (outcomes.n < pods.n)
                if (sd_event_run(api.event, UINT64_MAX) < 0)
                        break;
        return outcomes;
}
