#include "ctl/fleet.h"
#include "base/log.h"
#include "ctl/output.h"
#include "kube/cluster.h"
#include "kube/objects.h"

/* As kubectl finds it, but with no merging: of several files, the first that is there. */
static const char *find_kubeconfig(const Invocation *in) {
        Strings paths = text_split(in->arena, or_else(getenv("KUBECONFIG"), ""), ":");

        if (in->kubeconfig)
                return in->kubeconfig;
        FOREACH(path, paths)
                if (access(*path, F_OK) == 0)
                        return *path;
        return paths.n > 0 ? paths.items[0] : arena_printf(in->arena, "%s/.kube/config", or_else(getenv("HOME"), ""));
}

int fleet_read_slots(Arena *arena, BlockingClient *api, Objects *ret, Error *error) {
        return blocking_client_list(api, arena, SLOTS_PATH "?labelSelector=" SLOT_LABEL, slot_from_json, ret, error);
}

static int patch(BlockingClient *api, const char *path, const char *object, const char *key, const char *value,
                 Error *error) {
        _cleanup_json_ Json *body = must(json_object_new_object());

        json_set_string(json_make(body, object), key, value);
        return blocking_client_call(
                api, (Query){ .method = "PATCH", .path = path, .content_type = PATCH_MERGE, .body = body }, NULL,
                error);
}

static int set_paused(BlockingClient *api, const char *reason, Error *error) {
        int r = patch(api, POLICY_PATH, "data", "paused", reason, error);

        return r == -ENOENT ?
                       fail(error, r, "The cluster is not enrolled. Run: lockstepctl manifest | kubectl apply -f -") :
                       r;
}

static int request(const Invocation *in, BlockingClient *api, const char *verb, const char *name, Error *error) {
        const char *path = arena_printf(in->arena, "/api/v1/nodes/%s", url_escape(in->arena, name));
        _cleanup_json_ Json *json = NULL;
        Options options = in->options;

        int r = blocking_client_call(api, (Query){ .path = path }, &json, error);
        if (r < 0)
                return r;
        if (!label_get(((const Node *) node_from_json(in->arena, json))->labels, LABEL_STATE))
                return fail(error, -ESRCH, "gpu-lockstep has never reported from %s, so nobody would take the request",
                            name);

        for (size_t i = 0; i < option_names.n; i++)
                if (*option_by_name(&options, option_names.items[i]))
                        verb = arena_printf(in->arena, "%s --%s", verb, option_names.items[i]);
        return patch(api, path, "metadata.annotations", ANNOTATION_REQUEST, verb, error);
}

static int release(const Invocation *in, BlockingClient *api, const char *name, Error *error) {
        bool found = false;
        Objects slots;

        int r = fleet_read_slots(in->arena, api, &slots, error);
        if (r < 0)
                return r;

        FOREACH(object, slots) {
                _cleanup_json_ Json *body = must(json_object_new_object());
                const Slot *slot = *object;

                if (!streq(slot->node, name))
                        continue;

                /* By UID: the name may be another node's by now. */
                json_set_string(json_make(body, "preconditions"), "uid", slot->uid);
                r = blocking_client_call(
                        api,
                        (Query){ .method = "DELETE",
                                 .path = arena_printf(in->arena, SLOTS_PATH "/%s", url_escape(in->arena, slot->name)),
                                 .body = body },
                        NULL, error);
                if (r < 0 && r != -ENOENT)
                        return r;
                found = true;
        }
        return found ? 0 : fail(error, -ENOENT, "%s holds no slot", name);
}

static const char *misuse(const Invocation *in, const char *verb, Strings rest) {
        Options options = in->options;

        for (size_t i = 0; i < option_names.n; i++)
                if (*option_by_name(&options, option_names.items[i]) && !matches(verb, "repair retry"))
                        return arena_printf(in->arena, "Only fleet repair and fleet retry take --%s.",
                                            option_names.items[i]);

        if (matches(verb, "repair retry cancel disarm release"))
                return rest.n + (in->node != NULL) == 1 ? NULL :
                                                          arena_printf(in->arena, "fleet %s takes one NODE.", verb);
        if (streq(verb, "pause"))
                return rest.n > 0 && !in->node ? NULL : "fleet pause takes a REASON, and holds for all nodes.";
        if (streq(verb, "resume"))
                return rest.n == 0 && !in->node ? NULL : "fleet resume takes no arguments, and holds for all nodes.";
        return verb ? arena_printf(in->arena, "fleet has no verb \"%s\".", verb) : NULL;
}

int command_fleet(const Invocation *in) {
        const char *verb = in->arguments.n > 0 ? in->arguments.items[0] : NULL, *said;
        Strings rest = verb ? (Strings){ in->arguments.items + 1, in->arguments.n - 1 } : (Strings){};
        const char *node = rest.n > 0 ? rest.items[0] : in->node;
        Error error;
        int r;

        if (misuse(in, verb, rest))
                return log_error(EXIT_USAGE, "%s See lockstepctl --help.", misuse(in, verb, rest));

        _cleanup_(blocking_client_close) BlockingClient api =
                blocking_client_open(&(KubeSource){ .path = find_kubeconfig(in), .context = in->context });
        if (!verb)
                return fleet_show(in, &api, &error) < 0 ? log_error(EXIT_FAILURE, "%s.", error.message) : EXIT_SUCCESS;

        if (streq(verb, "pause")) {
                r = set_paused(&api, strings_join(in->arena, rest, " "), &error);
                said = "No repair starts until lockstepctl fleet resume. Those under way finish.";
        } else if (streq(verb, "resume")) {
                r = set_paused(&api, NULL, &error);
                said = "Repairs may start again.";
        } else if (streq(verb, "release")) {
                r = release(in, &api, node, &error);
                said = "The slot is free. The node's cordon and state are as they were.";
        } else {
                r = request(in, &api, verb, node, &error);
                said = "Requested. The node answers with an Event; follow it with lockstepctl fleet.";
        }
        if (r < 0)
                return log_error(EXIT_FAILURE, "%s.", error.message);

        print_message(in->json, said);
        return EXIT_SUCCESS;
}
