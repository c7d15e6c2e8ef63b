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

        if (paths.n > 0)
                return paths.items[0];
        return arena_printf(in->arena, "%s/.kube/config", or_else(getenv("HOME"), ""));
}

int fleet_read_slots(Arena *arena, BlockingClient *api, Objects *ret, Error *error) {
        return blocking_client_list(api, arena, SLOTS_PATH "?labelSelector=" SLOT_LABEL, slot_from_json, ret, error);
}

/* Sets one key of a map in the object, such as "data". A NULL value removes the key. */
static int patch(BlockingClient *api, const char *path, const char *map, const char *key, const char *value,
                 Error *error) {
        _cleanup_json_ Json *body = must(json_object_new_object());
        Query query = { .method = "PATCH", .path = path, .content_type = PATCH_MERGE, .body = body };

        json_set_string(json_make(body, map), key, value);
        return blocking_client_call(api, query, NULL, error);
}

static int set_paused(BlockingClient *api, const char *reason, Error *error) {
        int r = patch(api, POLICY_PATH, "data", "paused", reason, error);
        if (r == -ENOENT)
                return fail(error, r, "The cluster is not enrolled. Run: lockstepctl manifest | kubectl apply -f -");
        return r;
}

static int request(const Invocation *in, BlockingClient *api, const char *verb, const char *name, Error *error) {
        const char *path = arena_printf(in->arena, "/api/v1/nodes/%s", url_escape(in->arena, name));
        _cleanup_json_ Json *json = NULL;

        int r = blocking_client_call(api, (Query){ .path = path }, &json, error);
        if (r < 0)
                return r;

        const Node *node = node_from_json(in->arena, json);
        if (!label_get(node->labels, LABEL_STATE))
                return fail(error, -ESRCH, "gpu-lockstep has never reported from %s, so nobody would take the request",
                            name);

        Strings options = options_list(in->arena, in->options);
        const char *text = verb;
        FOREACH(option, options)
                text = arena_printf(in->arena, "%s --%s", text, *option);

        return patch(api, path, "metadata.annotations", ANNOTATION_REQUEST, text, error);
}

static int delete_slot(Arena *arena, BlockingClient *api, const Slot *slot, Error *error) {
        _cleanup_json_ Json *body = must(json_object_new_object());
        const char *path = arena_printf(arena, SLOTS_PATH "/%s", url_escape(arena, slot->name));

        /* By UID, since another node may have a slot of this name by now. */
        json_set_string(json_make(body, "preconditions"), "uid", slot->uid);

        int r = blocking_client_call(api, (Query){ .method = "DELETE", .path = path, .body = body }, NULL, error);
        if (r == -ENOENT)
                return 0;
        return r;
}

static int release(const Invocation *in, BlockingClient *api, const char *name, Error *error) {
        bool found = false;
        Objects slots;

        int r = fleet_read_slots(in->arena, api, &slots, error);
        if (r < 0)
                return r;

        FOREACH(object, slots) {
                const Slot *slot = *object;

                if (!streq(slot->node, name))
                        continue;

                r = delete_slot(in->arena, api, slot, error);
                if (r < 0)
                        return r;
                found = true;
        }

        if (!found)
                return fail(error, -ENOENT, "%s holds no slot", name);
        return 0;
}

/* What is wrong with the command line, or NULL. */
static const char *usage_mistake(const Invocation *in, const char *verb, Strings rest) {
        Strings options = options_list(in->arena, in->options);

        if (options.n > 0 && !matches(verb, "repair retry"))
                return arena_printf(in->arena, "Only fleet repair and fleet retry take --%s.", options.items[0]);
        if (!verb)
                return NULL;

        if (matches(verb, "repair retry cancel disarm release")) {
                size_t n_nodes = rest.n;

                if (in->node)
                        n_nodes++;
                if (n_nodes != 1)
                        return arena_printf(in->arena, "fleet %s takes one NODE.", verb);
        } else if (streq(verb, "pause")) {
                if (rest.n == 0 || in->node)
                        return "fleet pause takes a REASON, and holds for all nodes.";
        } else if (streq(verb, "resume")) {
                if (rest.n > 0 || in->node)
                        return "fleet resume takes no arguments, and holds for all nodes.";
        } else
                return arena_printf(in->arena, "fleet has no verb \"%s\".", verb);

        return NULL;
}

static int run_verb(const Invocation *in, BlockingClient *api, const char *verb, Strings rest, Error *error) {
        const char *node = rest.n > 0 ? rest.items[0] : in->node;
        const char *confirmation;
        int r;

        if (streq(verb, "pause")) {
                r = set_paused(api, strings_join(in->arena, rest, " "), error);
                confirmation = "No repair starts until lockstepctl fleet resume. Those under way finish.";
        } else if (streq(verb, "resume")) {
                r = set_paused(api, NULL, error);
                confirmation = "Repairs may start again.";
        } else if (streq(verb, "release")) {
                r = release(in, api, node, error);
                confirmation = "The slot is free. The node's cordon and state are as they were.";
        } else {
                r = request(in, api, verb, node, error);
                confirmation = "Requested. The node answers with an Event; follow it with lockstepctl fleet.";
        }
        if (r < 0)
                return r;

        print_message(in->json, confirmation);
        return 0;
}

int command_fleet(const Invocation *in) {
        const char *verb = NULL;
        Strings rest = {};
        Error error;
        int r;

        if (in->arguments.n > 0) {
                verb = in->arguments.items[0];
                rest = (Strings){ in->arguments.items + 1, in->arguments.n - 1 };
        }

        const char *mistake = usage_mistake(in, verb, rest);
        if (mistake)
                return log_error(EXIT_USAGE, "%s See lockstepctl --help.", mistake);

        KubeSource source = { .path = find_kubeconfig(in), .context = in->context };
        _cleanup_(blocking_client_close) BlockingClient api = blocking_client_open(&source);

        if (verb)
                r = run_verb(in, &api, verb, rest, &error);
        else
                r = fleet_show(in, &api, &error);
        if (r < 0)
                return log_error(EXIT_FAILURE, "%s.", error.message);
        return EXIT_SUCCESS;
}
