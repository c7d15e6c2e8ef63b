#include <sys/queue.h>

#include "kube/client.h"

#define CALL_TIMEOUT (30 * USEC_PER_SEC)

struct Client {
        sd_event *event;
        KubeSource source;
        Session *session;
        TAILQ_HEAD(, Call) calls;
};

struct Call {
        TAILQ_ENTRY(Call) link;
        Client *client;
        Arena *arena;
        Query query;
        const char *body;
        Timer start;
        Session *session;
        HttpCall *http;
};

static void respond(Call *call, const Response *response) {
        if (call->query.on_response)
                call->query.on_response(response, call->query.userdata);
        else
                call_free(call);
}

/* The next call reads the kubeconfig again, and connects again. */
static void invalidate_session(Call *call) {
        if (call->client->session == call->session)
                call->client->session = session_unref(call->client->session);
}

static const char *describe_refusal(Arena *arena, const Call *call, const HttpReply *reply, Json *status) {
        const char *server = call->session->peer.url;

        if (reply->status == HTTP_UNAUTHORIZED)
                return arena_printf(arena, "The API server %s refuses the credential in %s (401 Unauthorized)", server,
                                    call->client->source.path);

        /* Flow control and proxies answer in plain text. */
        char *message = text_excerpt(arena, or_else(json_string(status, "message"), reply->body.data));
        if (endswith(message, "."))
                message[strlen(message) - 1] = '\0';
        return arena_printf(arena, "The API server %s answered %ld: %s", server, reply->status,
                            or_else(message, "no reason given"));
}

static void on_reply(const HttpReply *reply, void *userdata) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        _cleanup_json_ Json *json = NULL;
        Call *call = userdata;
        const char *server = call->session->peer.url;
        Response response = { .status = reply->status, .retry_after = reply->retry_after };

        bool succeeded = reply->status >= HTTP_OK && reply->status <= HTTP_SUCCESS_LAST;
        bool parsed = json_parse(reply->body, &json, &(Error){}) >= 0;
        if (reply->status == 0)
                response.error = arena_printf(arena, "No answer from the API server %s: %s", server, reply->failure);
        else if (!succeeded)
                response.error = describe_refusal(arena, call, reply, json);
        else if (!parsed && !call->query.on_line)
                response = (Response){ .error = arena_printf(arena, "The API server %s sent a reply that is not JSON",
                                                             server) };
        response.json = json;

        if (response.status == 0 || response.status == HTTP_UNAUTHORIZED)
                invalidate_session(call);
        respond(call, &response);
}

static bool on_line(Bytes line, void *userdata) {
        const Call *call = userdata;

        return call->query.on_line(line, call->query.userdata);
}

static void on_session_ready(void *userdata) {
        Client *client = userdata;
        Call *call;

        TAILQ_FOREACH(call, &client->calls, link)
                if (call->session == client->session && !call->http)
                        timer_after(&call->start, 0);
}

static int join_session(Call *call, Error *error) {
        Client *client = call->client;

        if (!client->source.path)
                return fail(error, -ENOENT,
                            "none was found for the kubelet; set Kubeconfig=, or Enabled=no if this is no node");

        bool is_ready = client->session && !client->session->plugin;
        if (is_ready && session_is_stale(client->session))
                client->session = session_unref(client->session);
        if (!client->session) {
                int r = session_open(client->event, &client->source, on_session_ready, client, &client->session, error);
                if (r < 0)
                        return r;
        }

        call->session = session_ref(client->session);
        return 0;
}

static int ensure_session(Call *call, Error *error) {
        if (!call->session) {
                int r = join_session(call, error);
                if (r < 0)
                        return r;
        }

        if (call->session->failure) {
                invalidate_session(call);
                return fail(error, -EPROTO, "%s: %s", call->client->source.path, call->session->failure);
        }
        return 0;
}

static void send_request(Call *call) {
        const Query *query = &call->query;
        HttpRequest request = {
                .method = query->method,
                .path = query->path,
                .accept = query->accept,
                .content_type = or_else(query->content_type, "application/json"),
                .body = call->body,
                .timeout = query->timeout > 0 ? query->timeout : CALL_TIMEOUT,
                .on_line = query->on_line ? on_line : NULL,
                .on_reply = on_reply,
                .userdata = call,
        };

        assert(!call->http);

        call->http = http_call(call->session->http, &call->session->peer, &request);
}

static void on_start(void *userdata) {
        Call *call = userdata;
        Error error;

        int r = ensure_session(call, &error);
        if (r < 0) {
                error_format(&error, "Cannot use the kubeconfig: %s", error.message);
                respond(call, &(Response){ .error = error.message });
                return;
        }

        /* on_session_ready() starts the call again when the plugin has exited. */
        if (call->session->plugin)
                return;

        send_request(call);
}

Call *client_call(Client *client, const Query *query) {
        Call *call = must(calloc(1, sizeof(Call)));

        assert(query->path);

        *call = (Call){ .client = client, .arena = arena_new(), .query = *query };
        call->query.path = arena_strdup(call->arena, query->path);
        if (query->body)
                call->body = arena_strdup(call->arena, json_format(query->body, false));
        TAILQ_INSERT_TAIL(&client->calls, call, link);

        timer_init(&call->start, client->event, on_start, call);
        timer_after(&call->start, 0);
        return call;
}

Call *call_free(Call *call) {
        if (!call)
                return NULL;

        TAILQ_REMOVE(&call->client->calls, call, link);
        timer_done(&call->start);
        http_call_free(call->http);
        session_unref(call->session);
        arena_free(call->arena);
        free(call);
        return NULL;
}

Client *client_new(sd_event *event, const KubeSource *source) {
        Client *client = must(calloc(1, sizeof(Client)));

        *client = (Client){ .event = event, .source = *source };
        TAILQ_INIT(&client->calls);
        return client;
}

void client_free(Client *client) {
        for (Call *call = TAILQ_FIRST(&client->calls), *next; call; call = next) {
                next = TAILQ_NEXT(call, link);
                call_free(call);
        }
        session_unref(client->session);
        free(client);
}
