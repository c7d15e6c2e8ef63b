#pragma once

/* A loaded kubeconfig, with its credentials and connections. When they stop working, a new
 * session takes over, and the old one lasts as long as its calls. */

#include "base/child.h"
#include "base/http.h"
#include "kube/kubeconfig.h"

/* Where the credentials are. The strings have to outlive the client. */
typedef struct KubeSource {
        const char *folder; /* the root that the kubeconfig lies under; NULL for this machine */
        const char *path;   /* NULL if a kubelet was found, but not its kubeconfig */
        const char *context;
} KubeSource;

/* A file as it was when the session read it. */
typedef struct WatchedFile {
        const char *path;
        struct stat st;
} WatchedFile;

typedef struct Session {
        unsigned references;
        Arena *arena;
        Kubeconfig config;
        Http *http;
        HttpPeer peer;
        LIST(int) files; /* in memory: libcurl 7.61 takes certificates only by path */
        LIST(WatchedFile) watched;
        usec_t expires; /* wall clock; 0 for never */

        Child *plugin;       /* not ready while this runs */
        const char *failure; /* of the plugin */
        void (*on_ready)(void *userdata);
        void *userdata;
} Session;

/* If a plugin has to run first, on_ready is called when it has exited. */
int session_open(sd_event *event, const KubeSource *source, void (*on_ready)(void *userdata), void *userdata,
                 Session **ret, Error *error);
Session *session_ref(Session *session);
Session *session_unref(Session *session);

/* Whether one of its files has changed, or its credential is about to expire. */
bool session_is_stale(const Session *session);
