#include "kube/policy.h"
#include "kube/cluster.h"
#include "kube/objects.h"

#define POLICY_PATH POLICY_FOLDER "/" POLICY_NAME

static int check_enrolment(BlockingClient *api, Error *error) {
        return blocking_client_call(api, (Query){ .path = POLICY_FOLDER "/" ENROLMENT_NAME }, NULL, error);
}

int policy_get(BlockingClient *api, Arena *arena, const Policy **ret, Error *error) {
        _cleanup_json_ Json *json = NULL;

        int r = blocking_client_call(api, (Query){ .path = POLICY_PATH }, &json, error);
        if (r == -ENOENT)
                r = check_enrolment(api, error);
        if (r < 0)
                return r;

        *ret = json ? policy_from_json(arena, json) : NEW(arena, Policy);
        return 0;
}

int policy_set(BlockingClient *api, const char *key, const char *value, Error *error) {
        _cleanup_json_ Json *body = must(json_object_new_object());
        Query patch = { .method = "PATCH", .path = POLICY_PATH, .content_type = PATCH_MERGE, .body = body };

        json_set_string(json_make(body, "data"), key, value);

        int r = blocking_client_call(api, patch, NULL, error);
        if (r != -ENOENT)
                return r;

        r = check_enrolment(api, error);
        if (r < 0)
                return r;
        if (!value)
                return 0;

        /* If somebody has created it meanwhile, this fails and theirs stays. */
        json_set_string(json_make(body, "metadata"), "name", POLICY_NAME);
        return blocking_client_call(api, (Query){ .method = "POST", .path = POLICY_FOLDER, .body = body }, NULL, error);
}
