/* Reads one context of a kubeconfig: the server, its certificate authority, and the credential, which is a client
 * certificate, a token or an exec plugin. Nothing is run and no connection is made here; client.c does that. */

#include "kube/kubeconfig.h"
#include "base/yaml.h"

#define KUBECONFIG_MAX (4 * MEBIBYTE)

typedef struct Loader {
        const Root *root;
        Arena *arena;
        const char *path;
        Json *file;
        Error *error;
} Loader;

bool token_is_valid(const char *token) {
        return !isempty(token) && !matches(token, "*[![:graph:]]*");
}

static int base64_decode(Arena *arena, const char *text, Bytes *ret) {
        static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        char *data = arena_alloc(arena, strlen(text) + 1);
        unsigned bits = 0;
        unsigned n_bits = 0;
        size_t size = 0;

        for (; *text; text++) {
                const char *digit = strchr(alphabet, *text);

                if (strchr(WHITESPACE "=", *text))
                        continue;
                if (!digit)
                        return -EBADMSG;

                /* Each digit gives 6 bits, and each 8 bits give a byte. */
                bits = (bits << 6 | (unsigned) (digit - alphabet)) & 0xffff;
                n_bits += 6;
                if (n_bits >= 8) {
                        n_bits -= 8;
                        data[size] = (char) (bits >> n_bits);
                        size++;
                }
        }

        *ret = (Bytes){ data, size };
        return 0;
}

static const char *text_at(const Loader *l, Json *json, const char *path) {
        return arena_strdup(l->arena, or_else(json_string(json, path), NULL));
}

static bool flag_at(Json *json, const char *path) {
        return matches(json_string(json, path), "true True TRUE yes Yes on");
}

static int find_named(const Loader *l, const char *kind, const char *name, Json **ret) {
        JsonList items = json_items(l->arena, l->file, arena_printf(l->arena, "%ss", kind));

        FOREACH(item, items)
                if (streq(json_string(*item, "name"), name)) {
                        *ret = json_at(*item, kind);
                        return 0;
                }
        return fail(l->error, -EBADMSG, "%s: it has no %s \"%s\"", l->path, kind, or_else(name, ""));
}

/* A relative path starts from the kubeconfig's folder. */
static const char *beside_kubeconfig(const Loader *l, const char *path) {
        if (path[0] == '/')
                return path;

        int folder_length = (int) (path_basename(l->path) - l->path);
        return arena_printf(l->arena, "%.*s%s", folder_length, l->path, path);
}

static int load_path(const Loader *l, Json *holder, const char *key, const char **ret) {
        const char *path = text_at(l, holder, key);
        if (!path)
                return 0;
        path = beside_kubeconfig(l, path);

        /* libcurl's own error would not name the file. */
        _cleanup_(closep) int fd = root_open(l->root, path);
        if (fd < 0)
                return fail(l->error, fd, "%s: cannot read its %s %s: %s", l->path, key, path, describe_errno(fd));

        /* On the live host the link stays in the path: rotation points it at a new file. */
        if (!root_is_live(l->root))
                root_resolve(l->root, path, &path);
        *ret = root_outer_path(l->root, path);
        return 0;
}

static int load_pem(const Loader *l, Json *holder, const char *key, Pem *pem) {
        const char *data = text_at(l, holder, arena_printf(l->arena, "%s-data", key));

        if (!data)
                return load_path(l, holder, key, &pem->path);

        int r = base64_decode(l->arena, data, &pem->data);
        if (r < 0 || !strstr(pem->data.data, "-----BEGIN"))
                return fail(l->error, -EBADMSG, "%s: %s-data is not PEM in base64", l->path, key);
        return 0;
}

/* The URL without slashes at its end, or NULL if it is not a plain one. */
static const char *server_url(Arena *arena, const char *text) {
        if (isempty(text))
                return NULL;

        const char *default_scheme = strstr(text, "://") ? "" : "https://";
        char *url = arena_printf(arena, "%s%s", default_scheme, text);

        if (!matches(url, "https://?* http://?*"))
                return NULL;
        if (matches(url, "*[![:graph:]]* *@*"))
                return NULL;

        while (endswith(url, "/"))
                url[strlen(url) - 1] = '\0';
        return url;
}

static int load_cluster(const Loader *l, Json *cluster, Kubeconfig *config) {
        config->server = server_url(l->arena, json_string(cluster, "server"));
        if (!config->server)
                return fail(l->error, -EBADMSG, "%s: its cluster's server is missing, or is not a plain URL", l->path);

        config->server_name = text_at(l, cluster, "tls-server-name");
        config->proxy = text_at(l, cluster, "proxy-url");
        config->insecure = flag_at(cluster, "insecure-skip-tls-verify");
        config->ca_base64 = text_at(l, cluster, "certificate-authority-data");
        return load_pem(l, cluster, "certificate-authority", &config->ca);
}

static int load_exec(const Loader *l, Json *exec, ExecPlugin *plugin) {
        const char *command = text_at(l, exec, "command");

        if (!root_is_live(l->root))
                return fail(l->error, -EPERM,
                            "%s: it needs a program run, and none is run from --root; give --kubeconfig", l->path);
        if (!command)
                return fail(l->error, -EBADMSG, "%s: its exec plugin has no command", l->path);

        if (strchr(command, '/'))
                command = beside_kubeconfig(l, command);
        APPEND(l->arena, plugin->argv, command);

        JsonList arguments = json_items(l->arena, exec, "args");
        FOREACH(argument, arguments)
                APPEND(l->arena, plugin->argv, or_else(text_at(l, *argument, ""), ""));

        JsonList variables = json_items(l->arena, exec, "env");
        FOREACH(variable, variables)
                APPEND(l->arena, plugin->environment,
                       arena_printf(l->arena, "%s=%s", or_else(json_string(*variable, "name"), "_"),
                                    or_else(json_string(*variable, "value"), "")));

        plugin->api_version = or_else(text_at(l, exec, "apiVersion"), "client.authentication.k8s.io/v1");
        plugin->wants_cluster = flag_at(exec, "provideClusterInfo");
        return 0;
}

static int load_token(const Loader *l, Json *user, Kubeconfig *config) {
        const char *token = text_at(l, user, "token");
        if (!token)
                return 0;

        config->token = text_trim(l->arena, token);
        if (!token_is_valid(config->token))
                return fail(l->error, -EBADMSG, "%s: its token has spaces or control characters in it", l->path);
        return 0;
}

static int load_user(const Loader *l, Json *user, Kubeconfig *config) {
        int r = load_pem(l, user, "client-certificate", &config->certificate);
        if (r < 0)
                return r;

        r = load_pem(l, user, "client-key", &config->key);
        if (r < 0)
                return r;

        r = load_path(l, user, "tokenFile", &config->token_file);
        if (r < 0)
                return r;

        Json *exec = json_at(user, "exec");
        if (exec) {
                r = load_exec(l, exec, &config->exec);
                if (r < 0)
                        return r;
        }

        r = load_token(l, user, config);
        if (r < 0)
                return r;

        if (json_at(user, "auth-provider"))
                return fail(l->error, -EOPNOTSUPP, "%s: auth-provider is not supported; use an exec plugin", l->path);
        return 0;
}

static int load_context(const Loader *l, const char *name, Kubeconfig *config) {
        Json *context = NULL;
        Json *cluster = NULL;
        Json *user = NULL;

        int r = find_named(l, "context", name, &context);
        if (r < 0)
                return r;

        r = find_named(l, "cluster", json_string(context, "cluster"), &cluster);
        if (r < 0)
                return r;

        const char *user_name = json_string(context, "user");
        if (!isempty(user_name)) {
                r = find_named(l, "user", user_name, &user);
                if (r < 0)
                        return r;
        }

        r = load_cluster(l, cluster, config);
        if (r < 0)
                return r;

        return load_user(l, user, config);
}

int kubeconfig_load(const Root *root, const char *path, const char *context, Kubeconfig *ret, Error *error) {
        _cleanup_json_ Json *file = NULL;
        Kubeconfig config = {};
        Bytes text;

        int r = root_read(root, path, KUBECONFIG_MAX, &text);
        if (r < 0)
                return fail(error, r, "%s: %s", path, describe_errno(r));

        r = yaml_parse(text, &file, error);
        if (r < 0)
                return fail(error, r, "%s:%s", path, error->message);

        context = or_else(context, json_string(file, "current-context"));
        if (isempty(context))
                return fail(error, -EBADMSG, "%s: it has no current-context", path);

        const Loader loader = { .root = root, .arena = root->arena, .path = path, .file = file, .error = error };
        r = load_context(&loader, context, &config);
        if (r < 0)
                return r;

        *ret = config;
        return 0;
}
