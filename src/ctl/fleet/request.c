#include <stdio.h>

#include "base/log.h"
#include "ctl/fleet/fleet.h"
#include "ctl/fleet/poller.h"
#include "ctl/output.h"
#include "ctl/request.h"
#include "kube/events.h"
#include "kube/objects.h"

#define EVENTS_PATH "/api/v1/namespaces/default/events"
/* Events are sent once, so the one with the result may be lost. */
#define EVENT_PATIENCE (30 * USEC_PER_SEC)

typedef struct Event {
        const char *uid, *message;
        Answer taken; /* unknown unless it answers a request */
        Result result;
        const char *result_message;
        uint64_t version; /* to order them: their times are whole seconds */
} Event;

/* Follows a request by the Events of its node. */
typedef struct Pursuit {
        const Invocation *in;
        BlockingClient *api;
        const char *node;
        Strings seen; /* the UIDs of Events */
        Answer taken;
        const char *refusal;
        AttemptOutput attempt;
} Pursuit;

static const char *node_path(Arena *arena, const char *name) {
        return arena_printf(arena, "/api/v1/nodes/%s", url_escape(arena, name));
}

static int read_node(Arena *arena, BlockingClient *api, const char *name, const Node **ret, Error *error) {
        _cleanup_json_ Json *json = NULL;

        int r = blocking_client_call(api, (Query){ .path = node_path(arena, name) }, &json, error);
        if (r < 0)
                return r;

        *ret = node_from_json(arena, json);
        return 0;
}

static int check_node(Arena *arena, BlockingClient *api, const char *name, Error *error) {
        const Node *node;

        int r = read_node(arena, api, name, &node, error);
        if (r < 0)
                return r;

        if (!label_get(node->labels, LABEL_STATE))
                return fail(error, -ESRCH, "gpu-lockstep has never reported from %s, so nobody would take the request",
                            name);
        return 0;
}

static int annotate(const Invocation *in, BlockingClient *api, Verb verb, const char *name, Error *error) {
        _cleanup_json_ Json *body = must(json_object_new_object());
        Query query = {
                .method = "PATCH", .path = node_path(in->arena, name), .content_type = PATCH_MERGE, .body = body
        };
        const char *text = request_format(in->arena, &(Request){ .verb = verb, .options = in->options });

        json_set_string(json_make(body, "metadata.annotations"), ANNOTATION_REQUEST, text);
        return blocking_client_call(api, query, NULL, error);
}

static void *event_from_json(Arena *arena, Json *json) {
        Json *annotations = json_at(json, "metadata.annotations");
        const char *reply = json_string(json_member(annotations, EVENT_ANSWER), "");
        int result = value_of(&result_names, json_string(json_member(annotations, EVENT_RESULT), ""));
        Event *event = NEW(arena, Event);

        event->uid = or_else(json_strdup(arena, json, "metadata.uid"), "");
        event->message = or_else(json_strdup(arena, json, "message"), "");
        parse_number(json_string(json, "metadata.resourceVersion"), &event->version);

        if (reply)
                event->taken = answer(streq(reply, EVENT_ANSWER_TAKEN));
        if (result >= 0)
                event->result = (Result) result;
        event->result_message = json_strdup(arena, json_member(annotations, EVENT_RESULT_MESSAGE), "");
        return event;
}

static int compare_events(const void *left, const void *right) {
        const Event *a = *(Event *const *) left;
        const Event *b = *(Event *const *) right;

        return (a->version > b->version) - (a->version < b->version);
}

/* Those that the pursuit has not seen yet, the oldest first. */
static int read_new_events(Arena *arena, Pursuit *p, Objects *ret, Error *error) {
        const char *selector =
                arena_printf(arena, "source=gpu-lockstep,involvedObject.kind=Node,involvedObject.name=%s", p->node);
        const char *path = arena_printf(arena, EVENTS_PATH "?fieldSelector=%s", url_escape(arena, selector));
        Objects events = {};
        Objects all;

        int r = blocking_client_list(p->api, arena, path, event_from_json, &all, error);
        if (r < 0)
                return r;

        FOREACH(object, all) {
                const Event *event = *object;

                if (strings_contain(p->seen, event->uid))
                        continue;
                APPEND(p->in->arena, p->seen, arena_strdup(p->in->arena, event->uid));
                APPEND(arena, events, *object);
        }

        if (events.n > 1)
                qsort(events.items, events.n, sizeof(void *), compare_events);
        *ret = events;
        return 0;
}

/* The answer may come after the Events that follow from it, since each is sent by itself. */
static void take_event(Pursuit *p, const Event *event) {
        if (event->result != RESULT_NONE) {
                p->attempt.result = event->result;
                p->attempt.message = arena_strdup(p->in->arena, event->result_message);
                return;
        }

        if (event->taken != ANSWER_UNKNOWN && p->taken != ANSWER_NO)
                p->taken = event->taken;
        if (event->taken == ANSWER_NO) {
                p->refusal = arena_strdup(p->in->arena, event->message);
                return;
        }

        if (!p->in->json)
                print_message(false, event->message);
}

static bool is_at_rest(const Node *node) {
        if (label_get(node->annotations, ANNOTATION_REQUEST))
                return false;
        if (streq(label_get(node->annotations, ANNOTATION_OUTLOOK), name_of(&outlook_names, OUTLOOK_BUSY)))
                return false;
        return streq(label_get(node->labels, LABEL_STATE), "idle");
}

/* Gives 1 if the node has nothing more to say. */
static int poll_node(Pursuit *p, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Node *node;
        Objects events;

        int r = read_new_events(arena, p, &events, error);
        if (r < 0)
                return r;

        FOREACH(event, events)
                take_event(p, *event);
        fflush(stdout);

        r = read_node(arena, p->api, p->node, &node, error);
        if (r < 0)
                return r;
        return is_at_rest(node);
}

static int pursue(Pursuit *p, Verb verb) {
        bool leads_to_result = verb_traits(verb)->result != RESULT_NONE;
        Poller poller = poller_start(p->in);
        usec_t last_activity = poller.began;

        do {
                Error error;

                int r = poll_node(p, &error);
                if (poller_note(&poller, r, &error) < 0)
                        return EXIT_FAILURE;
                if (r <= 0)
                        last_activity = poller.began;

                if (p->taken == ANSWER_NO)
                        return log_error(EXIT_FAILURE, "%s", p->refusal);
                if (p->taken == ANSWER_YES && leads_to_result && p->attempt.result != RESULT_NONE)
                        return attempt_report(p->in, verb, &p->attempt);
                if (p->taken == ANSWER_YES && !leads_to_result) {
                        if (p->in->json)
                                print_message(true, "The node has taken the request.");
                        return EXIT_SUCCESS;
                }

                if (poller.began > last_activity + EVENT_PATIENCE)
                        return log_error(EXIT_UNKNOWN,
                                         "%s is idle, and no Event says how the request ended. Run lockstepctl "
                                         "history there.",
                                         p->node);
        } while (poller_sleep(&poller) >= 0);

        return EXIT_UNKNOWN;
}

static int send_request(Pursuit *p, Verb verb, Error *error) {
        int r = check_node(p->in->arena, p->api, p->node, error);
        if (r < 0)
                return r;

        if (p->in->wait) {
                Objects earlier;

                r = read_new_events(p->in->arena, p, &earlier, error);
                if (r < 0)
                        return r;
        }

        return annotate(p->in, p->api, verb, p->node, error);
}

int fleet_request(const Invocation *in, BlockingClient *api, Verb verb, const char *node) {
        Pursuit pursuit = { .in = in, .api = api, .node = node };
        Error error;

        int r = send_request(&pursuit, verb, &error);
        if (r < 0)
                return log_error(EXIT_FAILURE, "%s.", error.message);

        if (in->wait)
                return pursue(&pursuit, verb);

        print_message(in->json, "Requested. The node answers with an Event. To follow it: lockstepctl fleet");
        return EXIT_SUCCESS;
}
