#include "kube/session.h"
#include "base/json.h"

#define PLUGIN_TIMEOUT USEC_PER_MINUTE
#define TOKEN_FILE_MAX MEBIBYTE
#define EXPIRY_MARGIN (10 * USEC_PER_SEC)

static void watch_file(Session *s, const char *path) {
        struct stat st;

        if (!path)
                return;
        if (stat(path, &st) == 0)
                APPEND(s->arena, s->watched, { path, st });
}

static bool file_has_changed(const WatchedFile *file) {
        struct stat now;

        if (stat(file->path, &now) < 0)
                return true;
        if (now.st_ino != file->st.st_ino)
                return true;
        return usec_from_timespec(now.st_mtim) != usec_from_timespec(file->st.st_mtim);
}

bool session_is_stale(const Session *s) {
        FOREACH(file, s->watched)
                if (file_has_changed(file))
                        return true;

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

static int use_client_certificate(Session *s, Pem certificate, Pem key) {
        int r = use_pem(s, certificate, &s->peer.certificate);
        if (r < 0)
                return r;

        return use_pem(s, key, &s->peer.key);
}

static Pem pem_from_text(const char *text) {
        return (Pem){ .data = { text, strlen(text) } };
}

static usec_t expiry_parse(const char *text) {
        usec_t expires = timestamp_parse(text);
        if (expires == 0)
                return 0;

        /* Expire early, so that a call still arrives in time. Never expire at once, or no call could use it. */
        usec_t early = expires - MIN(expires, EXPIRY_MARGIN);
        usec_t soonest = clock_now(CLOCK_REALTIME) + USEC_PER_SEC;
        return MAX(early, soonest);
}

/* Returns what is wrong with the plugin's result, or NULL. Its output is a secret, and is never quoted. */
static const char *take_credential(Session *s, const Exit *exit) {
        _cleanup_json_ Json *reply = NULL;

        if (exit->status != 0)
                return exit_describe(s->arena, &(Exit){ .status = exit->status, .timed_out = exit->timed_out });
        if (json_parse((Bytes){ exit->output, strlen(exit->output) }, &reply, &(Error){}) < 0)
                return "printed no JSON";

        const char *token = json_string(reply, "status.token");
        const char *certificate = json_string(reply, "status.clientCertificateData");
        const char *key = json_string(reply, "status.clientKeyData");
        bool has_token = token_is_valid(token);
        bool has_certificate = certificate && key;

        if (!has_token && !has_certificate)
                return "gave neither a token nor a certificate";

        if (has_token)
                s->peer.token = arena_strdup(s->arena, token);
        if (has_certificate) {
                int r = use_client_certificate(s, pem_from_text(certificate), pem_from_text(key));
                if (r < 0)
                        return "gave a certificate that could not be kept in memory";
        }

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
        json_set_bool(json_make(info, "spec"), "interactive", false);
        if (s->config.exec.wants_cluster) {
                json_set_string(json_make(info, "spec.cluster"), "server", s->config.server);
                json_set_string(json_make(info, "spec.cluster"), "certificate-authority-data", s->config.ca_base64);
        }
        return arena_printf(s->arena, "KUBERNETES_EXEC_INFO=%s", json_format(info, false));
}

/* Whether the environment has a value for the name in "NAME=value". */
static bool environment_sets(Strings environment, const char *variable) {
        size_t length = strcspn(variable, "=") + 1;

        FOREACH(other, environment)
                if (strncmp(*other, variable, length) == 0)
                        return true;
        return false;
}

static Strings plugin_environment(Session *s) {
        Strings environment = {};

        APPEND(s->arena, environment, exec_info(s));
        strings_extend(s->arena, &environment, s->config.exec.environment);

        for (char **variable = environ; *variable; variable++) {
                if (matches(*variable, "NOTIFY_SOCKET=* WATCHDOG_*"))
                        continue;
                /* Programs disagree on which of two values wins, so pass only one. */
                if (environment_sets(environment, *variable))
                        continue;
                APPEND(s->arena, environment, *variable);
        }
        return environment;
}

static int start_plugin(sd_event *event, Session *s, Error *error) {
        assert(s->config.exec.argv.n > 0);
        assert(!s->plugin);

        const char *name = s->config.exec.argv.items[0];
        const char *program = name;

        /* As kubectl would: an administrator's plugin lives on their PATH and reads their environment. */
        if (!strchr(name, '/'))
                program = program_find_in(s->arena, name, or_else(getenv("PATH"), SYSTEM_PATH));
        if (!program || access(program, X_OK) < 0)
                return fail(error, -ENOENT, "its plugin %s is not installed", name);

        Strings argv = {};
        APPEND(s->arena, argv, program);
        for (size_t i = 1; i < s->config.exec.argv.n; i++)
                APPEND(s->arena, argv, s->config.exec.argv.items[i]);

        const Command command = {
                .argv = strings_argv(s->arena, argv),
                .environment = strings_argv(s->arena, plugin_environment(s)),
                .timeout = PLUGIN_TIMEOUT,
                .errors = ERRORS_DISCARD,
        };
        int r = child_start(event, &command, on_plugin_exit, s, &s->plugin);
        if (r < 0)
                return fail(error, r, "cannot run its plugin %s: %s", program, strerror(-r));
        return 0;
}

static int use_certificates(Session *s) {
        int r = use_pem(s, s->config.ca, &s->peer.ca);
        if (r < 0)
                return r;

        return use_client_certificate(s, s->config.certificate, s->config.key);
}

static int use_token_file(Session *s, const char *path) {
        Bytes content;

        watch_file(s, path);

        int r = file_read(s->arena, path, TOKEN_FILE_MAX, &content);
        if (r < 0)
                return r;

        const char *token = text_trim(s->arena, content.data);
        if (!token_is_valid(token))
                return -EBADMSG;

        s->peer.token = token;
        return 0;
}

static int prepare_credentials(sd_event *event, Session *s, Error *error) {
        const Kubeconfig *c = &s->config;

        s->peer = (HttpPeer){
                .url = c->server,
                .server_name = c->server_name,
                .proxy = c->proxy,
                .insecure = c->insecure,
                .token = c->token,
        };

        int r = use_certificates(s);
        if (r < 0)
                return fail(error, r, "cannot keep a certificate in memory: %s", strerror(-r));

        if (c->token_file) {
                r = use_token_file(s, c->token_file);
                if (r < 0)
                        return fail(error, -EBADMSG, "its tokenFile %s holds no token", c->token_file);
        }

        if (c->exec.argv.n > 0)
                return start_plugin(event, s, error);
        return 0;
}

DEFINE_CLEANUP(Session *, session_unref)

int session_open(sd_event *event, const KubeSource *source, void (*on_ready)(void *userdata), void *userdata,
                 Session **ret, Error *error) {
        assert(source->path);

        _cleanup_(session_unrefp) Session *s = must(calloc(1, sizeof(Session)));
        *s = (Session){
                .references = 1,
                .arena = arena_new(),
                .http = http_new(event),
                .on_ready = on_ready,
                .userdata = userdata,
        };

        const Root root = { .arena = s->arena, .folder = source->folder };
        if (root_is_live(&root))
                watch_file(s, source->path);

        int r = kubeconfig_load(&root, source->path, source->context, &s->config, error);
        if (r < 0)
                return r;

        r = prepare_credentials(event, s, error);
        if (r < 0)
                return fail(error, r, "%s: %s", source->path, error->message);

        *ret = TAKE_PTR(s);
        return 0;
}

Session *session_ref(Session *s) {
        assert(s->references > 0);

        s->references++;
        return s;
}

Session *session_unref(Session *s) {
        if (!s)
                return NULL;

        assert(s->references > 0);
        s->references--;
        if (s->references > 0)
                return NULL;

        child_free(s->plugin);
        http_unref(s->http);
        FOREACH(fd, s->files)
                close(*fd);
        arena_free(s->arena);
        free(s);
        return NULL;
}
