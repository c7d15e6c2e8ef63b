#pragma once

/* Only the tests need these. users.h has podman_identify(). */

#include "host/processes.h"
#include "host/users/cgroup.h"

typedef struct Conmon {
        uint64_t pid, uid;
        const char *id, *name; /* the container's; the name is the one with which it was started */
        bool removes;          /* the container, once that has stopped */
        Strings options;       /* Podman's own, which lead it to the container's storage */
        const char *pod;       /* its ID, or NULL */
        Cgroup cgroup;
} Conmon;

typedef struct Service {
        const char *name;   /* see user_unit_name() */
        const char *object; /* on the bus */
        Process main;       /* all zero if it has no main process */

        /* From service_read_details(). */
        bool is_transient;
        bool is_podmans;  /* Quadlet or "podman generate systemd" wrote it */
        bool has_stop;    /* an ExecStop= */
        bool only_starts; /* a container that is there already */
} Service;

typedef enum Relation {
        RELATION_NONE,    /* at most, it launched the container and left it alone */
        RELATION_UNCLEAR, /* it started the container, and may watch it or do other work */
        RELATION_RUNS,
} Relation;

Relation service_relation(const Service *service, const Conmon *conmon);
