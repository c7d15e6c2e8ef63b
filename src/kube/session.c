#include "kube/session.h"
#include "base/json.h"

#define PLUGIN_TIMEOUT USEC_PER_MINUTE
#define EXPIRY_MARGIN (10 * USEC_PER_SEC)

static void watch_file(Session *s, const char *path) {
        struct stat st;

        if (path && stat(path, &st) == 0)
                APPEND(s->arena, s->watched, { path, st });
}

bool session_is_stale(const Session *s) {
        FOREACH(file, s->watched) {
                struct stat now;

                if (stat(file->path, &now) < 0 || now.st_ino != file->st.st_ino ||
                    usec_from_timespec(now.st_mtim) != usec_from_timespec(file->st.st_mtim))
                        return true;
        }
        return s->expires > 0 && clock_now(CLOCK_REALTIME) >= s->expires;
}

static int use_pem(Session *s, Pem pem, const char **ret_path) {
        if (!pem.data.data) {
                watch_file(s, pem.path);
                *ret_path = pem.path;
                return 0;
        }

        int fd = file_in_memory(pem.data.data, pem.data.size);
        if (fd < 0)
                return fd;

        APPEND(s->arena, s->files, fd);
        *ret_path = fd_path(s->arena, fd);
        return 0;
}

static usec_t expiry_parse(const char *text) {
        usec_t now = clock_now(CLOCK_REALTIME), expires = timestamp_parse(text);

        /* Early enough for a call to arrive in time, yet never at once, or no call would get to use it. */
        return expires == 0 ? 0 : MAX(expires - MIN(expires, EXPIRY_MARGIN), now + USEC_PER_SEC);
}

/* Returns what is wrong with it. The output itself is a secret, and is never quoted. */
static const char *take_credential(Session *s, const Exit *exit) {
        _cleanup_json_ Json *reply = NULL;

        if (exit->status != 0)
                return exit_describe(s->arena, &(Exit){ .status = exit->status, .timed_out = exit->timed_out });
        if (json_parse((Bytes){ exit->output, strlen(exit->output) }, &reply, &(Error){}) < 0)
                return "printed no JSON";

        const char *token = json_string(reply, "status.token");
        const char *certificate = json_string(reply, "status.clientCertificateData"),
                   *key = json_string(reply, "status.clientKeyData");
        if (!token_is_valid(token) && !(certificate && key))
                return "gave neither a token nor a certificate";

        if (token_is_valid(token))
                s->peer.token = arena_strdup(s->arena, token);
        if (certificate && key &&
            (use_pem(s, (Pem){ .data = { certificate, strlen(certificate) } }, &s->peer.certificate) < 0 ||
             use_pem(s, (Pem){ .data = { key, strlen(key) } }, &s->peer.key) < 0))
                return "gave a certificate that could not be kept in memory";

        s->expires = expiry_parse(json_string(reply, "status.expirationTimestamp"));
        return NULL;
}

static void on_plugin_exit(const Exit *exit, void *userdata) {
        Session *s = userdata;
        const char *fault = take_credential(s, exit);

        if (fault)
                s->failure = arena_printf(s->arena, "its plugin %s %s", s->config.exec.argv.items[0], fault);
        s->plugin = child_free(s->plugin);
        s->on_ready(s->userdata);
}

static const char *exec_info(Session *s) {
        _cleanup_json_ Json *info = must(json_object_new_object());

        json_set_string(info, "apiVersion", s->config.exec.api_version);
        json_set_string(info, "kind", "ExecCredential");
        json_set(json_make(info, "spec"), "interactive", must(json_object_new_boolean(false)));
        if (s->config.exec.wants_cluster) {
                json_set_string(json_make(info, "spec.cluster"), "server", s->config.server);
                json_set_string(json_make(info, "spec.cluster"), "certificate-authority-data", s->config.ca_base64);
        }
        return arena_printf(s->arena, "KUBERNETES_EXEC_INFO=%s", json_format(info, false));
}

static int start_plugin(sd_event *event, Session *s, Error *error) {
        const ExecPlugin *exec = &s->config.exec;
        const char *name = exec->argv.items[0];
        Strings argv = {}, environment = {};

        /* As kubectl would: an administrator's plugin lives on their PATH and reads their environment. */
        const char *program =
                strchr(name, '/') ? name : program_find_in(s->arena, name, or_else(getenv("PATH"), SYSTEM_PATH));
        if (!program || access(program, X_OK) < 0)
                return fail(error, -ENOENT, "its plugin %s is not installed", name);

        FOREACH(word, exec->argv)
                APPEND(s->arena, argv, word == exec->argv.items ? program : *word);
        APPEND(s->arena, argv, NULL);

        /* Programs disagree on which of two values wins, so there is only one. */
        APPEND(s->arena, environment, exec_info(s));
        strings_extend(s->arena, &environment, exec->environment);
        for (char **variable = environ; *variable; variable++) {
                bool overridden = matches(*variable, "NOTIFY_SOCKET=* WATCHDOG_*");

                FOREACH(other, environment)
                        overridden |= strncmp(*other, *variable, strcspn(*variable, "=") + 1) == 0;
                if (!overridden)
                        APPEND(s->arena, environment, *variable);
        }
        APPEND(s->arena, environment, NULL);

        const Command command = { .argv = argv.items,
                                  .environment = environment.items,
                                  .timeout = PLUGIN_TIMEOUT,
                                  .errors = ERRORS_DISCARD };
        int r = child_start(event, &command, on_plugin_exit, s, &s->plugin);
        return r < 0 ? fail(error, r, "cannot run its plugin %s: %s", program, strerror(-r)) : 0;
}

static int prepare(sd_event *event, Session *s, Error *error) {
        const Kubeconfig *c = &s->config;
        Bytes token;

        s->peer = (HttpPeer){ .url = c->server,
                              .server_name = c->server_name,
                              .proxy = c->proxy,
                              .insecure = c->insecure,
                              .token = c->token };

        int r = use_pem(s, c->ca, &s->peer.ca);
        if (r >= 0)
                r = use_pem(s, c->certificate, &s->peer.certificate);
        if (r >= 0)
                r = use_pem(s, c->key, &s->peer.key);
        if (r < 0)
                return fail(error, r, "cannot keep a certificate in memory: %s", strerror(-r));

        if (c->token_file) {
                watch_file(s, c->token_file);
                if (file_read(s->arena, c->token_file, MEBIBYTE, &token) < 0 ||
                    !token_is_valid(text_trim(s->arena, token.data)))
                        return fail(error, -EBADMSG, "its tokenFile %s holds no token", c->token_file);
                s->peer.token = text_trim(s->arena, token.data);
        }

        return c->exec.argv.n > 0 ? start_plugin(event, s, error) : 0;
}

int session_open(sd_event *event, const KubeSource *source, void (*on_ready)(void *userdata), void *userdata,
                 Session **ret, Error *error) {
        Session *s = must(calloc(1, sizeof(Session)));

        *s = (Session){ .references = 1,
                        .arena = arena_new(),
                        .http = http_new(event),
                        .on_ready = on_ready,
                        .userdata = userdata };
        const Root root = { .arena = s->arena, .folder = source->folder };

        if (root_is_live(&root))
                watch_file(s, source->path);

        int r = kubeconfig_load(&root, source->path, source->context, &s->config, error);
        if (r >= 0 && (r = prepare(event, s, error)) < 0)
                error_format(error, "%s: %s", source->path, error->message);
        if (r < 0) {
                session_unref(s);
                return r;
        }

        *ret = s;
        return 0;
}

Session *session_unref(Session *s) {
        if (!s || --s->references > 0)
                return NULL;

        child_free(s->plugin);
        http_unref(s->http);
        FOREACH(fd, s->files)
                close(*fd);
        arena_free(s->arena);
        free(s);
        return NULL;
}
