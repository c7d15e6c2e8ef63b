#include <curl/curl.h>
#include <signal.h>

#include "base/json.h"
#include "host/users/containers.h"

#define REPLY_MAX (4 * MEBIBYTE)
#define INSPECT_TIMEOUT (20 * USEC_PER_SEC)
/* Long, because each container has its own stop timeout. */
#define CHANGE_TIMEOUT (15 * USEC_PER_MINUTE)

#define HTTP_FIRST_NON_SUCCESS 300
#define HTTP_NOT_MODIFIED 304
#define EXIT_BY_SIGNAL(number) (128 + (number))

DEFINE_CLEANUP(CURL *, curl_easy_cleanup)

typedef struct Engine {
        const char *name, *socket;
} Engine;

/* Podman comes first: its Docker compatibility package links Docker's socket to Podman's. */
static const Engine engines[] = {
        { "podman", "/run/podman/podman.sock" },
        { "docker", "/run/docker.sock" },
};

static size_t on_data(const char *data, size_t size, size_t n, void *userdata) {
        Buffer *reply = userdata;

        if (reply->size + size * n > REPLY_MAX)
                return 0;
        buffer_append(reply, data, size * n);
        return size * n;
}

/* The verb "json" inspects the container. Any other changes it. ret may be NULL. */
static int engine_call(const Engine *engine, const char *id, const char *verb, Json **ret, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        _cleanup_(curl_easy_cleanupp) CURL *easy = must(curl_easy_init());
        _cleanup_(buffer_done) Buffer reply = {};
        _cleanup_json_ Json *json = NULL;
        bool inspects = streq(verb, "json");
        usec_t timeout = inspects ? INSPECT_TIMEOUT : CHANGE_TIMEOUT;
        long status = 0;

        curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, engine->socket);
        curl_easy_setopt(easy, CURLOPT_URL, arena_printf(arena, "http://localhost/containers/%s/%s", id, verb));
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
        curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
        curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long) (timeout / USEC_PER_MSEC));
        curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
        curl_easy_setopt(easy, CURLOPT_WRITEDATA, &reply);
        if (!inspects)
                curl_easy_setopt(easy, CURLOPT_POSTFIELDS, "");

        CURLcode code = curl_easy_perform(easy);
        if (code != CURLE_OK)
                return fail(error, -EIO, "no answer from %s: %s", engine->socket, curl_easy_strerror(code));

        curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
        json_parse((Bytes){ or_else(reply.data, ""), reply.size }, &json, &(Error){});

        /* "Not modified" means that the container is already in the wanted state. */
        if (status >= HTTP_FIRST_NON_SUCCESS && status != HTTP_NOT_MODIFIED)
                return fail(error, -EPROTO, "%s answered %ld: %s", engine->name, status,
                            text_excerpt(arena, or_else(json_string(json, "message"), "no reason given")));

        if (ret)
                *ret = TAKE_PTR(json);
        return 0;
}

static void identify(Arena *arena, User *user) {
        FOREACH_ELEMENT(engine, engines) {
                _cleanup_json_ Json *json = NULL;

                int r = engine_call(engine, user->container, "json", &json, &(Error){});
                if (r < 0)
                        continue;

                const char *name = json_string(json, "Name");
                if (isempty(name))
                        continue;
                if (name[0] == '/')
                        name++;

                user->engine = engine->name;
                user->container_name = arena_strdup(arena, name);
                user->removed_when_stopped = json_true(json, "HostConfig.AutoRemove");
                return;
        }
}

static const User *first_user_in_container(const Usage *usage, const char *container) {
        FOREACH(user, usage->users)
                if (streq(user->container, container))
                        return user;
        return NULL;
}

void containers_identify(Arena *arena, Usage *usage) {
        FOREACH(user, usage->users) {
                if (!user->container || user->pod_uid)
                        continue;

                /* The engines are asked only once for each container. */
                const User *first = first_user_in_container(usage, user->container);
                assert(first);
                if (first == user) {
                        identify(arena, user);
                        continue;
                }

                user->engine = first->engine;
                user->container_name = first->container_name;
                user->removed_when_stopped = first->removed_when_stopped;
        }
}

static bool is_hexadecimal(const char *text) {
        return !isempty(text) && !matches(text, "*[!0-9a-f]*");
}

static int call_by_handle(const char *handle, const char *verb, Json **ret, Error *error) {
        FOREACH_ELEMENT(engine, engines) {
                const char *rest = startswith(handle, engine->name);
                const char *id = startswith(rest, ":");

                if (is_hexadecimal(id))
                        return engine_call(engine, id, verb, ret, error);
        }
        return fail(error, -EINVAL, "%s names no container", handle);
}

int container_set_running(const char *handle, bool running, Error *error) {
        return call_by_handle(handle, running ? "start" : "stop", NULL, error);
}

int container_has_failed(const char *handle, Error *error) {
        _cleanup_json_ Json *json = NULL;

        int r = call_by_handle(handle, "json", &json, error);
        if (r < 0)
                return r;
        if (json_true(json, "State.Restarting"))
                return true;
        if (json_true(json, "State.Running"))
                return false;

        int64_t status = json_integer(json, "State.ExitCode");
        bool was_stopped = status == EXIT_BY_SIGNAL(SIGTERM) || status == EXIT_BY_SIGNAL(SIGKILL);
        return status != 0 && !was_stopped;
}
