#pragma once

/* What a node tells "lockstepctl fleet", besides its state and its reason. */

#include "base/arena.h"

#define ANNOTATION_VERSIONS "gpu-lockstep.io/versions"
/* An Outlook's name. It is absent while the node is settled. */
#define ANNOTATION_OUTLOOK "gpu-lockstep.io/outlook"
/* In seconds since 1970. It is absent unless the node is bridged. */
#define ANNOTATION_BRIDGED_SINCE "gpu-lockstep.io/bridged-since"

/* Each is NULL if there is none. */
typedef struct NodeVersions {
        const char *loaded;
        const char *installed; /* the libraries' */
        const char *pending;   /* behind the gate */
} NodeVersions;

/* One line of JSON. */
const char *node_versions_format(Arena *arena, const NodeVersions *versions);
/* What is not a valid version is left out. */
NodeVersions node_versions_parse(Arena *arena, const char *text);
