#pragma once

#include "base/error.h"
#include "base/root.h"

/* A certificate or key: a file, which is read again for each connection, or PEM text. */
typedef struct Pem {
        const char *path;
        Bytes data;
} Pem;

typedef struct ExecPlugin {
        Strings argv; /* empty if there is none */
        Strings environment;
        const char *api_version;
        bool wants_cluster;
} ExecPlugin;

/* One context of a kubeconfig. Paths are on this machine. */
typedef struct Kubeconfig {
        const char *server, *server_name, *proxy;
        bool insecure;
        Pem ca, certificate, key;
        const char *ca_base64;
        const char *token, *token_file;
        ExecPlugin exec;
} Kubeconfig;

/* With no context, the current one. An error never quotes the file, which holds secrets. */
int kubeconfig_load(const Root *root, const char *path, const char *context, Kubeconfig *ret, Error *error);

/* A token has to fit in an HTTP header. */
bool token_is_valid(const char *token);
